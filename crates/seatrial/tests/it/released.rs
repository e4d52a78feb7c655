//! Clusters and backups that the released binary has made go on under this one.

use std::path::PathBuf;

use seatrial_cloud::Json;
use seatrial_simulator::{Cloud, Simulator};
use serde_json::Value;

use crate::support::cloud::{Rig, SMALL, booted};
use crate::support::hosts::{Hosts, machines};
use crate::support::*;

fn released_binary() -> PathBuf {
    let path =
        std::env::var_os("SEATRIAL_RELEASED").expect("SEATRIAL_RELEASED names the released binary; run `make soak`");
    assert!(
        std::fs::read(&path).unwrap() != std::fs::read(BINARY).unwrap(),
        "SEATRIAL_RELEASED is the binary under test"
    );
    path.into()
}

/// Has the released binary create a cluster and back it up, and this one apply, restore and destroy it.
/// `machines` returns what would change if a machine were replaced.
fn goes_on(mut project: Project, machines: impl Fn(&Project) -> Vec<String>) {
    project.binary = released_binary();
    project.ok("create cluster");
    project.kubectl("create secret generic kept --from-literal key=kept");
    project.fill_claim("data", "");
    project.ok("backup released.backup");
    project.kubectl("create configmap later");
    let nodes = |project: &Project| project.kubectl("get nodes -o jsonpath={.items[*].metadata.uid}");
    let before = (machines(&project), nodes(&project));
    assert!(before.0.len() >= 2, "{before:?}");

    project.binary = BINARY.into();
    let assert_intact = || {
        assert_has(&project.ok("verify"), &["each of 2 nodes"]);
        assert_eq!((machines(&project), nodes(&project)), before);
        assert_eq!(project.kubectl("get secret kept -o go-template='{{.data.key | base64decode}}'"), "kept");
        project.start_with_claim("data", "", "cat /data/file");
        project.kubectl("wait --for=jsonpath={.status.phase}=Succeeded --timeout=120s pod/data");
        assert_eq!(project.kubectl("logs data"), "precious\n");
        project.kubectl("delete pod data");
        project.assert_no_changes();
    };
    // Without `--yes`, anything that deletes or replaces a machine is refused.
    project.ok("apply");
    assert_intact();
    project.kubectl("get configmap later");

    project.ok("restore released.backup --yes");
    assert_intact();
    project.run("kubectl -- get configmap later").fails(1, &["NotFound"]);
    project.ok("destroy cluster --yes --delete-volumes");
}

#[test]
#[ignore = "make soak"]
fn a_local_cluster_goes_on() {
    let _turn = isolate();
    let ids = |project: &Project| ["master-0", "worker-0"].map(|node| project.on(node, "cat /etc/machine-id")).into();
    goes_on(Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\n")), ids);
}

#[test]
#[ignore = "make soak"]
fn a_cluster_on_ssh_hosts_goes_on_and_leaves_them_as_they_were() {
    let hosts = Hosts::boot(2);
    let before = [1, 2].map(|host| hosts.inventory(host));
    let ids = |project: &Project| ["host1", "host2"].map(|node| project.on(node, "cat /etc/machine-id")).into();
    goes_on(hosts.project(&machines(&[1], &[2])), ids);
    hosts.assert_as_before(1, &before[0]);
    hosts.assert_as_before(2, &before[1]);
}

fn goes_on_in_a_cloud<C: Cloud>(rig: &Rig<C>, instances: impl Fn(&C) -> Vec<&Value>) {
    let before = rig.inventory();
    let ids = |_: &Project| instances(&rig.state()).iter().map(|instance| instance.text("/id").into()).collect();
    goes_on(rig.project("demo", "", SMALL), ids);
    rig.assert_as_before(&before);
}

#[test]
#[ignore = "make soak"]
fn a_gcp_cluster_goes_on_with_the_same_instances() {
    goes_on_in_a_cloud(&Rig::new(Simulator::gcp, &booted()), |gcp| gcp.all("instances").collect());
}

#[test]
#[ignore = "make soak"]
fn an_ibm_cloud_cluster_goes_on_with_the_same_instances() {
    goes_on_in_a_cloud(&Rig::new(Simulator::ibm, &booted()), |ibm| ibm.all("instances").collect());
}
