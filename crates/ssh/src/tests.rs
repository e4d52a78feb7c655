use seatrial_base::{ExitCode, Failure};
use seatrial_check::{Checked, Options};
use seatrial_node::Preflight;
use seatrial_spec::Spec;

use crate::fitness::{Asked, judge};
use crate::report::Report;

const CONFIG: &str = "apiVersion: v1\nmetadata: {name: test}\nplatform: {ssh: {}}
controlPlane: {platform: {ssh: {hosts: [{address: 192.0.2.1}]}}}
compute: [{platform: {ssh: {hosts: [{address: 192.0.2.2}]}}}]\n";

fn spec() -> Spec {
    Checked::text("test", CONFIG.into(), Options::default(), seatrial_platforms::REGISTRY).spec().unwrap()
}

/// What a fit host at 192.0.2.`number` reports.
fn fit_host(number: u8) -> String {
    format!(
        "systemd yes\nkernel 6.1.0\nlibc 2.36\nmemory 4194304\ndisk 41943040\narch {}\nhostname host{number}\n\
         machine-id id{number}\naddress eth0 192.0.2.{number}/24\nroute 192.0.2.0/24 dev eth0\n",
        std::env::consts::ARCH
    )
}

/// The control plane is fit, and the worker gives this answer.
fn preflight(worker: Result<String, Failure>) -> Preflight {
    let spec = spec();
    let mut hosts = Vec::new();
    for (pool, answer) in spec.pools.iter().zip([Ok(fit_host(1)), worker]) {
        let machine = &pool.machines[0];
        let report = answer.map(|lines| Report { lines, clock_skew: 0 });
        hosts.push(Asked {
            pool,
            machine,
            login: machine.login.as_ref().unwrap(),
            is_control_plane: hosts.is_empty(),
            report,
        });
    }
    judge(&spec, None, &hosts)
}

fn messages(worker: String) -> Vec<String> {
    preflight(Ok(worker)).findings.into_iter().map(|finding| finding.message).collect()
}

#[test]
fn fit_hosts_get_no_finding_and_are_named_after_their_hostnames() {
    let found = preflight(Ok(fit_host(2)));
    assert!(found.findings.is_empty(), "{:?}", found.findings);
    let mut names: Vec<_> = found.identities.into_values().map(|identity| identity.name).collect();
    names.sort();
    assert_eq!(names, ["host1", "host2"]);
}

#[test]
fn all_that_is_wrong_with_a_host_is_reported_at_once() {
    let worker = fit_host(2).replace("6.1.0", "5.4.0") + "swap on\nport 10250\nport 6443\n";
    let expected = [
        "192.0.2.2 runs Linux 5.4.0",
        "192.0.2.2 has swap on, so the kubelet would not start",
        "192.0.2.2 has something listening on port 10250",
    ];
    assert_eq!(messages(worker), expected);
}

#[test]
fn a_clone_and_another_clusters_host_are_refused() {
    assert_eq!(messages(fit_host(2).replace("id2", "id1")), ["192.0.2.2 has the same machine id as 192.0.2.1: id1"]);
    let taken = messages(fit_host(2) + "owner other-1234 other node1\n");
    assert_eq!(taken, ["192.0.2.2 belongs to another cluster, `other` with the id other-1234"]);
}

#[test]
fn nothing_is_assumed_about_a_host_that_does_not_answer() {
    let found = preflight(Err(Failure::new(ExitCode::Infrastructure, "cannot log in").help("check the key")));
    assert_eq!((found.findings.len(), found.identities.len()), (1, 1));
    assert_eq!(found.findings[0].message, "cannot log in");
}
