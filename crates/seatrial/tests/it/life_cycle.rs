//! Upgrades, certificates, backups, reboots, bundles and `gather`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use rustix::process::Signal;
use seatrial_local::LocalCluster;
use serde_json::{Value, json};

use crate::support::hosts::{Hosts, address};
use crate::support::schedule::Demand;
use crate::support::writer::Writer;
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const PLANTED: [&str; 3] = ["planted-$in-the-%environment", "planted-in-a-secret", "planted-in-a-pod"];

fn versions(project: &Project) -> String {
    project.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}")
}

fn site(project: &Project) -> LocalCluster {
    LocalCluster::new(&project.cluster_id(), Path::new(BINARY))
}

/// Two pods behind a Service, of which one must always be there.
fn serve(project: &Project) {
    let container = json!({
        "name": "web", "image": BUSYBOX, "command": ["sh", "-c", "echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 3}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    project
        .create(
            &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
                .to_string(),
        )
        .ok();
    project.kubectl("create service clusterip web --tcp 8080 --clusterip 172.30.0.80");
    project.kubectl("create poddisruptionbudget web --selector app=web --min-available 1");
    project.kubectl("rollout status deployment web --timeout=120s");
}

/// The longest time, in seconds, for which the Service has not answered while `work` ran.
fn longest_outage(project: &Project, work: impl FnOnce()) -> u64 {
    let ask = r#"timeout 1 bash -c 'exec 3<>/dev/tcp/172.30.0.80/8080; printf "GET / HTTP/1.0\r\n\r\n" >&3; grep -qx ok <&3'"#;
    project.on("master-0", &format!("cat >/root/ask <<'END'\nwhile sleep 0.3; do {ask} && date +%s; done >/root/answers\nEND\nsystemd-run --quiet --unit ask bash /root/ask"));
    work();
    let answers = project.on("master-0", "systemctl stop ask; cat /root/answers; date +%s");
    let times: Vec<u64> = answers.lines().map(|line| line.parse().unwrap()).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

#[test]
fn five_nodes_are_upgraded_under_load_and_restored_from_the_file_alone() {
    let mut turn = isolate_as(Demand::Alone);
    let settings = "controlPlane: {replicas: 3}\ncompute: [{name: worker, replicas: 2, kubelet: {config: {maxPods: 61}}}]\n\
                    kubernetes: {version: 1.33.4, apiServer: {args: {event-ttl: 2h}}}\n";
    let project = Project::new(&format!("{LOCAL}{settings}"));
    project.ok("create cluster");
    serve(&project);

    let writer = Writer::start(&project);
    let silence = longest_outage(&project, || {
        project.edit("install-config.yaml", "1.33.4", "1.34.3");
        assert_eq!(signal_at(project.spawn("apply"), "worker-0: drain", Signal::KILL), None);
        assert!(versions(&project).ends_with("v1.33.4"));
        // Only the end of its own upgrade may uncordon the node.
        assert!(project.changes().iter().all(|change| change["id"] != "node/worker-0"));
        project.ok("apply");
    });
    writer.finish(&project, "an upgrade");
    assert!(silence <= 5, "the Service was silent for {silence} s");
    assert_eq!(versions(&project), ["v1.34.3"; 5].join(" "));
    assert_eq!(project.kubectl("get nodes -o jsonpath={.items[*].spec.unschedulable}"), "");
    assert_eq!(project.kubectl("get node worker-1 -o jsonpath={.status.capacity.pods}"), "61");
    assert!(project.process("master-2", "kube-apiserver", "cmdline").contains(&"--event-ttl=2h".into()));
    assert_eq!(project.on("master-2", "ls /var/lib/seatrial/backups"), "before-1.34.3.backup\n");
    assert_eq!(project.changes(), [Value::Null; 0]);
    project.edit("install-config.yaml", "1.34.3", "1.33.4");
    project.run("apply").fails(3, &["cannot go back"]);
    project.edit("install-config.yaml", "1.33.4", "1.34.3");

    certificates_are_renewed_without_a_restart(&project);
    turn.share();
    all_control_planes_are_lost_and_restored(&project);
}

fn certificates_are_renewed_without_a_restart(project: &Project) {
    let certificate = || project.on("master-1", "cat /etc/kubernetes/pki/apiserver.crt");
    let (writer, before) = (Writer::start(project), (certificate(), project.invocation_ids("master-1")));
    project.ok("certs renew");
    writer.finish(project, "a renewal");
    assert_ne!(certificate(), before.0);
    assert_eq!(project.invocation_ids("master-1"), before.1);
}

fn all_control_planes_are_lost_and_restored(project: &Project) {
    project.kubectl(&format!("create secret generic kept --from-literal key={}", PLANTED[1]));
    project.fill_claim("data", "");

    let (fresh, key) = (Project::new(""), age::pq::Identity::generate());
    std::fs::remove_file(fresh.path("install-config.yaml")).unwrap();
    fresh.write("key.txt", key.to_string().expose_secret());
    assert_has(
        &project.ok(&format!("backup '{}' -r {}", fresh.path("a.backup").display(), key.to_public())),
        &["5 nodes"],
    );
    assert_eq!(fresh.path("a.backup").metadata().unwrap().mode() & 0o777, 0o600);
    project.kubectl("create configmap later");
    (0..3).for_each(|at| block_on(site(project).discard(&format!("master-{at}"))).unwrap());
    project.run("apply").fails(4, &["seatrial restore"]);

    fresh.run("restore a.backup --yes").fails(2, &["is encrypted", "--identity"]);
    fresh.run("restore a.backup -i key.txt").fails(2, &["--yes"]);
    fresh.ok("restore a.backup -i key.txt --yes");
    assert_eq!(fresh.kubectl("get secret kept -o go-template='{{.data.key | base64decode}}'"), PLANTED[1]);
    fresh.run("kubectl -- get configmap later").fails(1, &["NotFound"]);
    fresh.kubectl("rollout status deployment web --timeout=120s");
    fresh.start_with_claim("data", "", "cat /data/file");
    fresh.kubectl("wait --for=jsonpath={.status.phase}=Succeeded --timeout=120s pod/data");
    assert_eq!(fresh.kubectl("logs data"), "precious\n");
    assert_has(&fresh.ok("verify"), &["each of 5 nodes"]);
    assert_eq!(fresh.changes(), [Value::Null; 0]);
}

#[test]
fn what_a_later_release_has_dropped_is_refused_before_any_node_changes() {
    let _turn = isolate();
    let project = Project::new(&format!(
        "{LOCAL}kubernetes:\n  version: 1.31.4\n  apiServer:\n    args:\n      cloud-provider: external\n"
    ));
    project.ok("create cluster");
    let before = project.invocation_ids("master-0");
    project.kubectl("get --raw /apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas");
    project.edit("install-config.yaml", "1.31.4", "1.34.3");
    project.run("apply").fails(
        3,
        &["install-config.yaml:8:", "cloud-provider", "clients still call flowschemas", "nothing was changed"],
    );
    assert_eq!(project.invocation_ids("master-0"), before);
    assert_has(&project.read("seatrial.lock"), &["1.31.4"]);
}

#[test]
#[ignore = "make soak"]
fn one_apply_walks_three_minors_and_the_backup_leads_back() {
    let _turn = isolate();
    let project = Project::new(&format!(
        "{LOCAL}compute: [{{replicas: 3, maxUnavailable: 2}}]\nkubernetes: {{version: 1.31.4}}\n"
    ));
    project.ok("create cluster");
    serve(&project);
    project.edit("install-config.yaml", "1.31.4", "1.34.3");
    let applied = project.run("apply");
    // A step's line has its end, and then how long it took.
    let span = |step: &str| {
        let line = applied.stderr.lines().find(|line| line.contains(step)).unwrap_or_else(|| panic!("{applied:?}"));
        let seconds = |text: &str| text.trim_matches(['[', ' ']).split('s').next().unwrap().parse::<f64>().unwrap();
        (seconds(line) - seconds(line.rsplit('(').next().unwrap()), seconds(line))
    };
    let first_is_back = span("worker-0: back in service").1;
    assert!(span("worker-1: drain").0 < first_is_back - 1.0 && span("worker-2: drain").1 >= first_is_back);
    applied.ok();
    assert_eq!(versions(&project), ["v1.34.3"; 4].join(" "));
    let kept = project.on("master-0", "ls /var/lib/seatrial/backups");
    assert!(RELEASES[1..].iter().all(|version| kept.contains(&format!("before-{version}.backup"))));
    project.ok("verify");

    // A worker that the backup's file lacks is not the restore's to remove.
    project.edit("install-config.yaml", "1.34.3", "1.33.4");
    project.edit("install-config.yaml", "replicas: 3", "replicas: 2");
    let restored = project.run("restore before-1.34.3.backup --yes");
    assert_has(&restored.stderr, &["the data that it had is kept in"]);
    restored.ok();
    assert!(site(&project).machine("worker-2").is_some());
    project.edit("install-config.yaml", "replicas: 2", "replicas: 3");
    project.ok("apply");
    eventually("the nodes are back on 1.33", || versions(&project) == ["v1.33.4"; 4].join(" "));
    project.ok("verify");
}

#[test]
#[ignore = "make soak"]
fn a_backup_is_restored_onto_other_hosts_when_all_else_is_lost() {
    let hosts = Hosts::boot(4);
    let pools = |control_plane: &str| {
        format!(
            "controlPlane: {{platform: {{ssh: {{hosts: [{control_plane}]}}}}}}\ncompute: [{{platform: {{ssh: {{hosts: [{{address: {}}}]}}}}}}]\n\
             kubernetes: {{scheduler: {{env: {{A: {{fromFile: secret}}}}}}}}\n",
            address(2)
        )
    };
    let project = hosts.project(&pools(&format!("{{address: {}, name: cp}}", address(1))));
    project.write("secret", "kept");
    project.ok("create cluster");
    project.ok("backup a.backup");
    // First another host takes the same name, and then yet another a new one. Neither folder has the secret's file.
    for (dead, entry, flags) in [
        (1, format!("{{address: {}, name: cp}}", address(3)), ""),
        (3, format!("{{address: {}}}", address(4)), "--forget cp"),
    ] {
        hosts.cut_power(dead);
        let fresh = hosts.project(&pools(&entry));
        fresh.ok(&format!("restore '{}' --yes {flags}", project.path("a.backup").display()));
        assert_has(&fresh.ok("verify"), &["each of 2 nodes"]);
        fresh.write("secret", "kept");
        assert_eq!(fresh.changes(), [Value::Null; 0]);
    }
}

#[test]
fn short_lived_certificates_are_outlived_and_expired_ones_revived() {
    let turn = isolate();
    let project =
        Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\nkubernetes: {{certificateValidity: 1m}}\n"));
    project.ok("create cluster");
    // What follows is mostly waiting, so no test need wait for it.
    drop(turn);
    let two_lives = || std::thread::sleep(Duration::from_secs(130));
    two_lives();
    project.ok("verify");
    assert!(!project.ok("certs").contains("expired"));

    ["master-0", "worker-0"].iter().for_each(|node| drop(project.on(node, "systemctl stop seatrial-agent")));
    eventually("the API's certificate has expired", || project.run("kubectl -- get nodes").stderr.contains("expired"));
    assert_has(&project.run("certs").stderr, &["past renewal", "certs renew"]);
    project.ok("certs renew");
    project.ok("verify");
}

#[test]
fn a_cluster_from_a_bundle_survives_reboots_and_keeps_its_secrets() {
    let _turn = isolate();
    let settings = "compute: [{replicas: 1}]\nkubernetes: {apiServer: {env: {A: {fromEnv: TOKEN}}, args: {service-account-issuer: {fromEnv: TOKEN}}}}\n";
    let mut project = Project::new(&format!("{LOCAL}{settings}charts: [{{name: web, chart: chart}}]\n")).with_chart();
    project.env.push(("TOKEN", PLANTED[0].into()));
    project.run("bundle install-config.yaml").fails(2, &["exists, and is no bundle"]);
    project.ok("bundle all.bundle");
    project.env.push(("SEATRIAL_CACHE", project.path("empty-cache").display().to_string()));
    project.configure(&(project.read("install-config.yaml") + "artifacts: {bundle: all.bundle}\n"));
    project.ok("create cluster");
    project.kubectl(&format!("create secret generic kept --from-literal key={}", PLANTED[1]));
    project.kubectl(&format!("run kept --image {BUSYBOX} --env KEY={} -- sleep 1000", PLANTED[2]));

    let boot = |node: &str| {
        project.run(&format!("shell {node} -- systemctl show --value -p UserspaceTimestampMonotonic")).stdout
    };
    let before = ["master-0", "worker-0"].map(|node| (node, boot(node)));
    before.iter().for_each(|(node, _)| {
        drop(
            project.on(node, "systemd-run --quiet --on-active=100ms --timer-property=AccuracySec=1ms systemctl reboot"),
        )
    });
    eventually("both have booted again", || {
        before.iter().all(|(node, old)| ![old.as_str(), ""].contains(&boot(node).as_str()))
    });
    eventually("the cluster is back", || project.run("status").code == 0);
    project.ok("verify");

    // What a restart of this computer leaves: the files, and no process.
    sh(&format!("kill -9 $(grep -ls {} /proc/[0-9]*/cgroup | cut -d/ -f3) 2>/dev/null || true", project.cluster_id()));
    eventually("the cluster is down", || site(&project).machine("master-0").is_none());
    project.ok("apply");
    project.kubectl("get secret kept");

    project.edit("install-config.yaml", "artifacts:", "baseDomain: example.test\nartifacts:");
    project.ok("apply");
    let pem = project.on("master-0", "cat /etc/kubernetes/pki/apiserver.crt");
    project.write("api.crt", pem);
    assert_has(
        &sh(&format!("openssl x509 -noout -text -in '{}'", project.path("api.crt").display())),
        &["api.test.example.test"],
    );

    for api_is_up in [true, false] {
        project.run("gather all.bundle").fails(2, &["exists, and is no"]);
        project.write("all.tar.gz", "");
        project.ok("gather all.tar.gz");
        let content = sh(&format!("tar -xzvOf '{}' 2>&1", project.path("all.tar.gz").display()));
        assert_has(&content, &["nodes/worker-0/logs/kubelet.log", "ExecStart=", "ActiveState=active"]);
        assert_eq!(content.contains("api/pods.json"), api_is_up);
        assert!(!content.contains("planted-") && !content.contains("PRIVATE KEY"));
        project.stop_api("master-0");
    }
}

/// The fixtures have fixed cluster ids, so two tests at once would find each other's machines.
static FIXED_IDS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn fixture(name: &str) -> Project {
    let project = Project::new("");
    Outcome::of(std::process::Command::new("cp").arg("-r").arg(format!("{FIXTURES}/{name}/.")).arg(project.path("")))
        .ok();
    project
}

#[test]
fn every_released_folder_opens_and_a_newer_or_damaged_one_is_refused() {
    let _turn = isolate();
    let _ids = FIXED_IDS.blocking_lock();
    for (name, expiry) in [("folder-2", "2036-12-29"), ("folder-3", "2036-12-30")] {
        let project = fixture(name);
        assert_has(&project.ok("certs"), &["front-proxy-ca", expiry]);
        assert_has(&project.ok("destroy cluster --dry-run"), &["master-0: the machine"]);
        project.run("plan").fails(4, &["no control plane has the cluster's data any more"]);

        let mut state: Value = serde_json::from_str(&project.read("state/cluster.json")).unwrap();
        state["keys"]["authorities"]["cluster"]["key"] = rcgen::KeyPair::generate().unwrap().serialize_pem().into();
        project.write("state/cluster.json", state.to_string());
        project.run("apply").fails(1, &["cluster.json is damaged"]);
        state["format"] = 99.into();
        project.write("state/cluster.json", state.to_string());
        project.run("apply").fails(1, &["a newer seatrial wrote", "upgrade seatrial"]);
    }
}

#[test]
fn every_released_backup_is_restored_and_a_bad_one_is_refused() {
    let _turn = isolate();
    let _ids = FIXED_IDS.blocking_lock();
    let backup = std::fs::read(format!("{FIXTURES}/format-1.tar.gz")).unwrap();
    let project = Project::new("");
    std::fs::remove_file(project.path("install-config.yaml")).unwrap();
    let mut flipped = backup.clone();
    flipped[backup.len() / 2] ^= 1;
    for damaged in [&backup[..backup.len() - 4], &flipped] {
        project.write("a.backup", damaged);
        project.run("restore a.backup --yes").fails(1, &["is damaged"]);
    }
    project.write("backup.json", r#"{"format": 99}"#);
    sh(&format!("cd '{}'; tar -czf a.backup backup.json", project.path("").display()));
    project.run("restore a.backup --yes").fails(1, &["a newer seatrial wrote"]);
    assert!(!project.path("metadata.json").exists());

    let another = fixture("folder-3");
    another.write("a.backup", &backup);
    another.run("restore a.backup --yes").fails(2, &["the backup is of the cluster"]);

    project.write("a.backup", &backup);
    project.ok("restore a.backup --yes");
    assert_eq!(project.kubectl("get secret sample -o go-template='{{.data.key | base64decode}}'"), "sample");
}
