//! The commands that need no cluster.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn the_binary_is_static_so_that_it_runs_on_any_node() {
    let ldd = Outcome::of(Command::new("ldd").arg(BINARY));
    assert_has(&(ldd.stdout + &ldd.stderr), &["statically linked"]);
}

#[test]
fn usage_errors_exit_with_2() {
    let project = Project::new(LOCAL);
    project.run("creat cluster").fails(2, &["create"]);
    project.run("explain installconfig.compute.replica").fails(2, &["did you mean `replicas`"]);
    project.run("explain installconfig.fips").fails(2, &["not supported"]);
    project.run("explain installconfig.kubernetes.kubelet.config.maxPods").fails(2, &["passed on as they are"]);
    project.run("status").fails(1, &["no cluster was made from /"]);
    project.run("check --dir install-config.yaml").fails(2, &["--dir takes the folder"]);
    assert_ne!(project.run("restore install-config.yaml --dir new").code, 0);
    assert!(!project.path("new").exists());
    assert_has(&project.ok("version"), &[env!("CARGO_PKG_VERSION")]);
}

#[test]
fn a_signal_ends_a_command_that_is_blocked_on_a_read() {
    let project = Project::new(&format!("{LOCAL}pullSecret: {{fromFile: ./fifo}}\n"));
    Outcome::of(Command::new("mkfifo").arg(project.path("fifo"))).ok();
    for (args, signal) in [("check --depth file", Signal::TERM), ("import inventory fifo", Signal::INT)] {
        let mut child = project.spawn(args);
        // This returns once the command has opened the other end.
        let _silent_writer = std::fs::File::options().write(true).open(project.path("fifo")).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let deadline = Instant::now() + Duration::from_secs(10);
        eventually("it ends", || child.try_wait().unwrap().is_some() || Instant::now() > deadline);
        child.kill().unwrap();
        Outcome::from(child.wait_with_output().unwrap()).fails(8, &["interrupted"]);
    }
}

#[test]
fn explain_follows_the_layout_of_openshift_install() {
    let project = Project::new("");
    let text = project.ok("explain installconfig.networking");
    let parts = [
        "KIND:     InstallConfig",
        "RESOURCE: <object>",
        "FIELDS:",
        "    networkType <string>\n      Default: Routed\n      Valid Values: \"Routed\",",
    ];
    assert_has(&text, &parts);
    assert_has(&text, &["Example: networkType: None", "On change: cannot change"]);
    assert_has(&project.ok("explain installconfig.compute.taints"), &["key <string> -required-"]);
    assert_has(&project.ok("explain too-many-pods"), &["maxPods", "`allow`"]);
}

#[test]
fn the_schema_takes_what_check_takes() {
    let project = Project::new("");
    project.write("schema.json", project.ok("schema"));
    let verdict = |yaml: &str| {
        project.write("file.json", serde_saphyr::from_str::<serde_json::Value>(yaml).unwrap().to_string());
        let script = "import json, jsonschema; jsonschema.validate(json.load(open('file.json')), json.load(open('schema.json')))";
        Outcome::of(Command::new("/usr/bin/python3").args(["-c", script]).current_dir(project.folder.path()))
    };
    verdict(include_str!("full.yaml")).ok();
    verdict(&format!("{LOCAL}fips: false\ncompute: [{{hyperthreading: Enabled}}]")).ok();
    verdict(&format!("{LOCAL}fips: true")).fails(1, &["ValidationError"]);
    verdict(&format!("{LOCAL}compute: [{{replica: 1}}]")).fails(1, &["'replica' was unexpected"]);
}

#[test]
fn create_install_config_writes_a_file_that_passes_and_overwrites_none() {
    for flags in [
        "",
        "--name no --workers 0 --kubernetes-version 1.33.4",
        "--platform ssh --ssh-user admin --control-plane-hosts 192.0.2.1,192.0.2.2,192.0.2.3 --worker-hosts w.example.test",
        "--platform gcp --project made-up --region us-east1",
        "--platform ibmcloud --region eu-de",
        "--platform existing --kubeconfig ../install-config.yaml",
    ] {
        let project = Project::new("");
        project.write("new/.keep", "");
        project.ok(&format!("create install-config --dir new {flags}"));
        assert_eq!(project.ok("check --depth file --dir new"), "no findings\n");
        project.run("create install-config --dir new").fails(2, &["already"]);
    }
    let project = Project::new("");
    project.run("create install-config --dir new --control-planes 2").fails(3, &["even-control-planes"]);
    project.run("create install-config --dir new --name 'a: b'").fails(3, &["cluster name"]);
    project.run("create install-config --dir new --platform gcp").fails(2, &["--project"]);
    project.run("create install-config --dir new --region x").fails(2, &["--region has no effect"]);
    assert!(!project.path("new").exists());
    project.ok("create install-config --dir new --artifacts upstream --kubernetes-version 1.36.6");
    assert_has(&project.read("new/install-config.yaml"), &["source: upstream"]);
}

#[test]
fn create_install_config_asks_on_a_terminal() {
    let project = Project::new("");
    // The first round's two control planes are refused, and the second keeps the other answers.
    let answers = r"for keys in 'asked\r' '\r' '2\r' '1\r' y '\r' '\r' '3\r' '\r'; do sleep 0.5; printf $keys; done";
    sh(&format!(
        "cd '{}'; ({answers}) | timeout 60 script -qec '{BINARY} create install-config --dir new' /dev/null",
        project.folder.path().display()
    ));
    assert_has(&project.read("new/install-config.yaml"), &["name: asked", "local:", "replicas: 3", "replicas: 1"]);
}

#[test]
fn completions_are_valid_and_hide_the_internal_commands() {
    let project = Project::new("");
    project.write("completion", project.ok("completion bash"));
    Outcome::of(Command::new("bash").arg("-n").arg(project.path("completion"))).ok();
    let script = project.ok("completion fish");
    assert!(script.contains("install-config") && !script.contains("trial-sandbox"));
}

#[test]
fn manifests_show_everything_but_keys_and_secrets() {
    let settings =
        "kubernetes: {apiServer: {env: {A: {fromFile: secret}, B: plain}, files: [{path: /etc/k, from: key}]}}\n";
    let project = Project::new(&format!(
        "{LOCAL}{settings}pullSecret: '{{\"auths\": {{\"m.test\": {{\"auth\": \"bWFkZTp1cHZhbHVl\"}}}}}}'\nimageDigestSources: [{{source: a.test, mirrors: [m.test]}}]\n"
    ));
    project.write("secret", "hun\"ter$2\n");
    project.write("key", &certificates("a")[2]);
    project.ok("create manifests");
    let all = sh(&format!("cd '{}'; grep -r '' manifests", project.folder.path().display()));
    assert_has(
        &all,
        &["master-0/etc/systemd/system/etcd.service:", "B=\"plain\"", "deployment-coredns.yaml", "etc/k:# Left out"],
    );
    assert!(
        ["ter$2", "ter\\$2", "PRIVATE KEY", "client-key-data", "bWFkZT", "upvalue"]
            .iter()
            .all(|secret| !all.contains(secret)),
        "{all}"
    );
    project.ok("create manifests");
    project.write("manifests/mine.yaml", "");
    project.run("create manifests").fails(1, &["mine.yaml"]);
}
