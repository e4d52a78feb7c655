//! Kills, full disks and lost hosts. Each ends in a clear error or in success, and the next run converges.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::Value;

use crate::support::hosts::{Hosts, machines};
use crate::support::*;

/// More than any of these commands has.
const MOST_STEPS: usize = 100;

/// Reads a command's progress to its end. `at_step` gets each finished step.
fn follow(mut child: Child, mut at_step: impl FnMut(&str, &mut Child)) -> Outcome {
    let mut stderr = String::new();
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if let Some((step, _)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")?.1.rsplit_once(" (")) {
            at_step(step, &mut child);
        }
        stderr += &(line + "\n");
    }
    Outcome { stderr, ..child.wait_with_output().unwrap().into() }
}

/// Kills a command as each of its steps ends, and runs it again each time. Outside `make soak`, it spares most steps.
fn kill_and_rerun(project: &Project, args: &str) {
    let (chosen, mut seen, mut kills) = (sample(MOST_STEPS, 8), HashSet::new(), 0);
    loop {
        let mut is_dead = false;
        let outcome = follow(project.spawn(args), |step, child| {
            let is_new = !is_dead && !step.starts_with("trial") && seen.insert(step.to_owned());
            if is_new && (seen.len() == 2 || chosen.contains(&seen.len())) {
                println!("`{args}` is killed after {step}");
                is_dead = child.kill().is_ok();
            }
        });
        kills += usize::from(is_dead);
        if outcome.code != -1 {
            assert!(kills > 0 && seen.len() < MOST_STEPS);
            return drop(outcome.ok());
        }
    }
}

#[test]
fn every_command_gets_there_however_often_it_is_killed() {
    let hosts = Hosts::boot(2);
    let before = [1, 2].map(|host| hosts.inventory(host));
    let project = hosts.project(&format!("{}kubernetes: {{version: 1.33.4, etcd: {{}}}}\n", machines(&[1], &[2])));
    kill_and_rerun(&project, "create cluster");
    project.kubectl("create configmap kept");
    if is_soak() {
        project.edit("install-config.yaml", "etcd: {}", "etcd: {env: {GOGC: 90}}, kubelet: {config: {maxPods: 50}}");
        kill_and_rerun(&project, "apply");
    }
    project.edit("install-config.yaml", "1.33.4", "1.34.3");
    kill_and_rerun(&project, "apply");
    project.ok("backup a.backup");
    kill_and_rerun(&project, "restore a.backup --yes");
    project.kubectl("get configmap kept");
    project.ok("verify");
    assert_eq!(project.changes(), [Value::Null; 0]);
    kill_and_rerun(&project, "destroy cluster --yes");
    [1, 2].into_iter().zip(before).for_each(|(host, before)| hosts.assert_as_before(host, &before));
}

#[test]
#[ignore = "make soak"]
fn full_disks_and_a_host_that_drops_off_are_named_and_outlasted() {
    let hosts = Hosts::boot(2);
    let before = [1, 2].map(|host| hosts.inventory(host));
    let project = hosts.project(&machines(&[1], &[2]));

    let state = project.path("state").display().to_string();
    sh(&format!("mkdir '{state}'; mount -t tmpfs -o size=32k,mode=700 tmpfs '{state}'"));
    let full = project.run("create cluster");
    sh(&format!("cd '{state}/..'; cp -a state kept; umount state; rmdir state; mv kept state"));
    assert_ne!(full.code, 0);
    assert_has(&full.stderr, &["cannot write", "state/", "No space left"]);

    let store = seatrial_render::paths::STORE;
    hosts.run(2, &format!("mkdir -p {store}; mount -t tmpfs -o size=8m tmpfs {store}"));
    project.run("create cluster").fails(4, &["host2", "No space left"]);
    hosts.run(2, &format!("umount {store}"));

    let cut = follow(project.spawn("create cluster"), |step, _| {
        if step == "host2: containerd" {
            hosts.cut_power(2);
        }
    });
    assert_ne!(cut.code, 0);
    assert_has(cut.stderr.split_once("error").unwrap().1, &["host2"]);
    hosts.power_on(2);
    project.ok("create cluster");
    project.ok("verify");
    project.ok("destroy cluster --yes");
    [1, 2].into_iter().zip(before).for_each(|(host, before)| hosts.assert_as_before(host, &before));
}
