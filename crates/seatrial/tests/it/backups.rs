//! A cluster's identity, what a backup holds, and where secrets must not go.

use crate::support::hosts::{Hosts, address, machines};
use crate::support::*;

const OTHER_CLUSTER: &[u8] = include_bytes!("../fixtures/format-1.tar.gz");

fn uid(project: &Project) -> String {
    project.kubectl("get namespace kube-system -o jsonpath={.metadata.uid}")
}

fn empty_etcd(project: &Project) {
    project.stop_api("master-0");
    project.on("master-0", "systemctl stop etcd kube-apiserver; rm -r /var/lib/etcd/member");
}

#[test]
fn an_emptied_etcd_starts_no_new_cluster_even_after_a_reboot() {
    let cluster = shared::local();
    let before = uid(&cluster);
    cluster.ok("backup emptied.backup");
    empty_etcd(&cluster);
    cluster.on("master-0", "systemd-run --quiet --on-active=100ms --timer-property=AccuracySec=1ms systemctl reboot");
    eventually("etcd has been tried since", || {
        let tried =
            cluster.run("shell master-0 -- sh -c 'journalctl -u etcd | grep \"has lost its data\"; ls /var/lib/etcd'");
        assert!(!tried.stdout.contains("member\n"), "etcd has started anew");
        tried.stdout.contains("has lost its data")
    });
    let refusal = cluster.run("apply").fails(4, &["no control plane has the cluster's data", "seatrial restore"]);
    assert!(!refusal.contains("destroy"), "{refusal}");
    cluster.run("destroy cluster --yes").fails(1, &["etcd has lost the cluster's data", "--delete-volumes"]);
    cluster.ok("restore emptied.backup --yes");
    assert_eq!(uid(&cluster), before);
}

#[test]
fn other_data_in_etcd_is_not_taken_for_the_cluster() {
    let cluster = shared::local();
    cluster.ok("backup daily.backup");
    let good = std::fs::read(cluster.path("daily.backup")).unwrap();
    empty_etcd(&cluster);
    // Someone has found the way around the unit's check.
    let start = "cd /var/lib/seatrial; sed -i s/=existing/=new/ etcd-membership.env; touch etcd-joining
                 systemctl start etcd kube-apiserver; rm etcd-joining";
    cluster.on("master-0", start);
    eventually("an empty cluster answers", || cluster.run("kubectl -- get --raw /readyz").code == 0);
    for command in ["backup daily.backup", "apply"] {
        cluster.run(command).fails(4, &["etcd does not hold this cluster's data", "seatrial restore"]);
    }
    cluster.run("status").fails(7, &["etcd does not hold this cluster's data"]);
    assert!(std::fs::read(cluster.path("daily.backup")).unwrap() == good);
    cluster.ok("restore daily.backup --yes");
}

#[test]
fn a_backup_replaces_only_one_of_the_same_cluster() {
    let cluster = shared::local();
    cluster.write("theirs.backup", OTHER_CLUSTER);
    cluster.run("backup theirs.backup").fails(2, &["a backup of another cluster"]);
    assert!(std::fs::read(cluster.path("theirs.backup")).unwrap() == OTHER_CLUSTER);

    let key = age::pq::Identity::generate().to_public();
    cluster.write("theirs.backup", age::encrypt(&key, OTHER_CLUSTER).unwrap());
    cluster.run(&format!("backup theirs.backup -r {key}")).fails(2, &["does not tell which cluster"]);
    cluster.ok(&format!("backup ours.backup -r {key}"));
    cluster.ok("backup ours.backup");
}

#[test]
fn a_backup_holds_the_last_change_that_succeeded() {
    let cluster = shared::local();
    let good = cluster.read("install-config.yaml");
    cluster.append("kubernetes: {kubelet: {config: {cgroupRoot: /nope}}}");
    cluster.run("apply").fails(6, &["rolled back"]);
    cluster.revert();
    cluster.ok("backup last.backup");
    assert_eq!(sh(&format!("tar -xzOf '{}' install-config.yaml", cluster.path("last.backup").display())), good);
}

#[test]
fn a_backup_goes_only_to_a_file_that_git_leaves_out() {
    let cluster = shared::local();
    for command in ["backup -", "gather -", "backup /nonexistent/x", "backup ."] {
        assert!(!cluster.run(command).fails(2, &["name a file"]).contains("snapshot"));
    }
    assert!(!cluster.path("-").exists());
    cluster.ok("backup 'my [keys]'");
    let folder = cluster.folder.path().display();
    sh(&format!("cd '{folder}'; git init -q; git check-ignore 'my [keys]'; rm -r .git"));
}

#[test]
fn gather_holds_no_secret_that_has_left_the_file() {
    let cluster = shared::local();
    cluster.write("header", "planted-and-then-removed");
    let registry = "{registry: {headers: {X-Team: [{fromFile: header}]}}}";
    cluster.append(&format!(
        "kubernetes: {{containerd: {{config: {{plugins: {{io.containerd.grpc.v1.cri: {registry}}}}}}}}}"
    ));
    cluster.ok("apply");
    assert_has(&cluster.on("worker-0", "journalctl -u containerd"), &["planted-and-then-removed"]);
    cluster.revert();
    cluster.ok("apply");
    cluster.ok("gather all.tar.gz");
    let content = sh(&format!("tar -xzOf '{}'", cluster.path("all.tar.gz").display()));
    assert!(content.contains("X-Team") && !content.contains("planted-"));
}

#[test]
fn metadata_holds_no_secret_and_the_file_is_then_enough_to_destroy() {
    let hosts = Hosts::boot(1);
    let before = hosts.inventory(1);
    let mut project = hosts.project(&machines(&[1], &[]).replace(&address(1).to_string(), "{fromEnv: HOST}"));
    project.env.push(("HOST", address(1).to_string()));
    project.ok("create cluster");
    assert!(!project.read("metadata.json").contains(&address(1).to_string()));

    let variable = project.env.pop().unwrap();
    project.ok("shell host1 -- true");
    std::fs::remove_dir_all(project.path("state")).unwrap();
    project.run("destroy cluster --yes").fails(3, &["only install-config.yaml has it"]);
    project.env.push(variable);
    project.ok("destroy cluster --yes");
    hosts.assert_as_before(1, &before);
}

#[test]
fn a_full_etcd_is_named_backed_up_and_fixed() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}kubernetes: {{etcd: {{args: {{quota-backend-bytes: 8000000}}}}}}\n"));
    project.ok("create cluster");
    project.write("big", "x".repeat(900_000));
    let store = |name: &str| project.run(&format!("kubectl -- create secret generic {name} --from-file big"));
    let mut count = 0;
    eventually("etcd is full", || {
        count += 1;
        store(&format!("big-{count}")).stderr.contains("database space exceeded")
    });
    project.run("status").fails(7, &["NOSPACE"]);
    project.ok("backup full.backup");
    project.edit("install-config.yaml", "8000000", "80000000");
    project.ok("apply");
    store("more").ok();
    project.ok("status");
}

#[test]
fn an_upgrade_needs_the_api_and_leaves_its_backup_on_the_control_planes() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\nkubernetes: {{version: 1.33.4}}\n"));
    project.ok("create cluster");
    project.edit("install-config.yaml", "1.33.4", "1.34.3");
    let key = "/etc/kubernetes/pki/seatrial/agent.key";
    project.on("master-0", &format!("mv {key} /root/key"));
    project.run("apply").fails(3, &["cannot ask the API server on master-0 which APIs are still called"]);
    project.on("master-0", &format!("mv /root/key {key}"));
    project.stop_api("master-0");
    project.run("apply").fails(7, &["nothing was changed", "no node can be drained"]);
    assert_has(&project.ok("plan"), &["drain"]);

    // An upgrade that has begun goes on without the API, and still drains.
    project.on("master-0", "systemctl start kube-apiserver");
    eventually("the API answers", || project.run("kubectl -- get --raw /readyz").code == 0);
    assert_eq!(
        signal_at(project.spawn("apply"), "master-0: copy of kube-apiserver", rustix::process::Signal::KILL),
        None
    );
    project.stop_api("master-0");
    let resumed = project.run("apply");
    assert_has(&resumed.stderr, &["master-0: drain", "worker-0: drain"]);
    resumed.ok();

    assert_eq!(sh(&format!("find '{}' -name '*.backup'", project.folder.path().display())), "");
    project.run("restore before.backup --yes").fails(2, &["before-1.34.3.backup"]);
    project.edit("install-config.yaml", "1.34.3", "1.33.4");
    project.ok("restore before-1.34.3.backup --yes");
    assert_has(&project.kubectl("get --raw /version"), &["v1.33.4"]);
}
