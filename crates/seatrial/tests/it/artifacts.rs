//! Downloads, through a mirror on the loopback.

use std::io::Write;

use crate::support::mirror::{Fault, Server, upstream};
use crate::support::*;

fn project(mirror: &Server, cache: &tempfile::TempDir) -> Project {
    let mut project = Project::new(&format!(
        "{LOCAL}kubernetes: {{version: 1.34.3}}\nartifacts: {{source: upstream, mirror: '{}'}}\n",
        mirror.url
    ));
    project.env.push(("SEATRIAL_CACHE", cache.path().display().to_string()));
    project
}

#[test]
fn a_bad_download_is_never_used_and_a_warm_cache_needs_no_network() {
    let _turn = isolate();
    let (mirror, cache) = (Server::start("127.0.0.1", upstream()), tempfile::tempdir().unwrap());
    let cached = |name: &str| sh(&format!("find {} -name {name}", cache.path().display()));
    let (first, second) = (project(&mirror, &cache), project(&mirror, &cache));
    for (fault, complaint) in [(Fault::Cut, "cannot download"), (Fault::Corrupt, "SHA-256")] {
        mirror.served.lock().unwrap().fault = Some(("/kubelet", fault));
        first.run("plan").fails(4, &["kubelet", complaint]);
        assert_eq!(cached("kubelet"), "");
    }

    *mirror.served.lock().unwrap() = mirror::Served { files: upstream(), ..Default::default() };
    for child in [first.spawn("plan"), second.spawn("plan")] {
        assert!(child.wait_with_output().unwrap().status.success());
    }
    let downloads = || mirror.requests().iter().filter(|line| line.contains("/kubelet ")).count();
    assert_eq!(downloads(), 1);
    let requests = mirror.requests().len();
    project(&mirror, &cache).ok("plan");
    assert_eq!(mirror.requests().len(), requests);

    // A file that rots in the cache keeps its size.
    std::fs::File::options().write(true).open(cached("kubelet").trim()).unwrap().write_all(b"rot").unwrap();
    first.edit("install-config.yaml", "1.34.3}", "1.34.3, kubelet: {config: {maxPods: 50}}}");
    first.ok("check --depth trial");
    assert_eq!(downloads(), 2);
}

#[test]
fn with_no_network_and_no_cache_the_way_out_is_named() {
    let _turn = isolate();
    let cache = tempfile::tempdir().unwrap();
    let mut project = Project::new(&format!("{LOCAL}artifacts: {{mirror: 'http://me:made-up@127.0.0.1:9'}}\n"));
    project.env.push(("SEATRIAL_CACHE", cache.path().display().to_string()));
    let said = project.run("stage").fails(4, &["cannot", "`artifacts.bundle`"]);
    assert!(!said.contains("made-up"), "{said}");
}

#[test]
fn the_lock_file_pins_every_artifact_and_the_release() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}kubernetes: {{version: 1.32.3}}\n"));
    project.ok("stage");
    let lock = project.read("seatrial.lock");
    assert_has(
        &lock,
        &["name: kubernetes-server", "name: etcd-server", "name: containerd", "name: runc", "name: coredns"],
    );
    project.configure(LOCAL);
    project.ok("stage");
    assert_eq!(project.read("seatrial.lock"), lock);

    let digest = lock.split("sha256: ").nth(1).unwrap().lines().next().unwrap().trim_matches('"');
    project.write("seatrial.lock", lock.replace(digest, &"a".repeat(64)));
    project.run("stage").fails(4, &["busybox"]);
    project.write("seatrial.lock", lock.replace(digest, "../../etc"));
    project.run("stage").fails(3, &["seatrial.lock", "sha256"]);
    project.write("seatrial.lock", lock.replace("format: 1", "format: 2"));
    project.run("stage").fails(3, &["newer seatrial"]);
}
