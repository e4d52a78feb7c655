//! The data in volumes is the user's, and `destroy` removes only what is on record.

use serde_json::json;

use crate::support::hosts::{Hosts, machines};
use crate::support::*;

const VOLUMES: &str = "/var/lib/seatrial-volumes";

fn remove_the_worker(project: &Project) {
    project.edit("install-config.yaml", "replicas: 1", "replicas: 0");
}

#[test]
fn a_volume_of_an_unknown_driver_may_be_on_the_nodes() {
    let cluster = shared::local();
    cluster.add_volume("replicated", "csi: {driver: driver.longhorn.io, volumeHandle: a}");
    cluster.add_volume("remote", "csi: {driver: ebs.csi.aws.com, volumeHandle: a}");
    remove_the_worker(&cluster);
    let refusal =
        cluster.run("apply --yes").fails(1, &["the volume replicated", "driver.longhorn.io", "--delete-volumes"]);
    assert!(!refusal.contains("the volume remote"), "{refusal}");
    cluster.revert();
    cluster
        .run("destroy cluster --yes")
        .fails(1, &["the volume replicated", "remote keeps its data", "--delete-volumes"]);
    cluster.kubectl("delete pv replicated remote");
}

#[test]
fn the_volume_guard_waits_for_an_api_that_is_down() {
    let cluster = shared::local();
    cluster.add_volume("by-hand", "hostPath: {path: /srv}");
    cluster.stop_api("master-0");
    remove_the_worker(&cluster);
    cluster.run("apply --yes").fails(1, &["the volume by-hand", "--delete-volumes"]);
    cluster.kubectl("delete pv by-hand");
    assert_eq!(cluster.kubectl("get node worker-0 -o jsonpath={.spec.unschedulable}"), "");
}

#[test]
fn a_folder_that_a_restore_orphans_is_named_and_guarded() {
    let cluster = shared::local();
    cluster.ok("backup orphan.backup");
    let folder = cluster.fill_claim("newer", "worker-0");
    let restored = cluster.run("restore orphan.backup --yes");
    assert_has(&restored.stderr, &[&folder, "no PersistentVolume owns"]);
    restored.ok();
    assert_has(&cluster.run("status").stderr, &[&folder]);
    remove_the_worker(&cluster);
    cluster.run("apply --yes").fails(1, &[&folder, "--delete-volumes"]);
    cluster.revert();
    cluster.on("worker-0", &format!("rm -r {folder}"));
}

#[test]
fn a_volume_whose_data_is_gone_does_not_come_back_empty() {
    let cluster = shared::local();
    let folder = cluster.fill_claim("older", "worker-0");
    let has_folder = || cluster.run(&format!("shell worker-0 -- test -e {folder}")).code == 0;
    cluster.ok("backup loss.backup");
    cluster.kubectl("delete pvc older");
    eventually("the folder is gone", || !has_folder());
    let restored = cluster.run("restore loss.backup --yes");
    assert_has(&restored.stderr, &["the claim default/older has lost its data"]);
    restored.ok();
    cluster.start_with_claim("older", "worker-0", "true");
    eventually("the kubelet refuses it", || cluster.kubectl("describe pod older").contains("FailedMount"));
    assert!(!has_folder());
    cluster.run("status").fails(7, &["default/older has lost its data"]);
    cluster.kubectl("delete pod/older pvc/older");
}

#[test]
fn a_node_may_change_nothing_of_a_volume_but_that_its_folder_is_made() {
    let cluster = shared::local();
    cluster.fill_claim("narrow", "worker-0");
    let volume = cluster.kubectl("get pvc narrow -o jsonpath={.spec.volumeName}");
    let policy = r#"'{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}'"#;
    // kubectl reads the object first, which a node may not.
    cluster.kubectl("create clusterrolebinding test-read --clusterrole system:persistent-volume-provisioner --user seatrial:node:worker-0");
    let as_node = "kubectl -- --as seatrial:node:worker-0 --as-group seatrial:nodes";
    cluster.run(&format!("{as_node} patch pv {volume} -p {policy}")).fails(1, &["a node may only report"]);
    cluster.kubectl("delete clusterrolebinding/test-read pvc/narrow");
    eventually("the volume is gone", || cluster.kubectl("get pv -o name").is_empty());
}

#[test]
fn a_copy_of_the_folder_with_a_new_name_cannot_destroy_the_original() {
    let cluster = shared::local();
    assert_has(&cluster.ok("destroy cluster --dry-run"), &["the cluster test:"]);
    cluster.edit("install-config.yaml", "name: test", "name: scratch");
    assert!(!cluster.run("apply").fails(3, &["cannot-change"]).contains("destroy"));
    cluster.run("destroy cluster --yes").fails(3, &["names `scratch`", "cluster is `test`"]);
    cluster.append("networking: [");
    cluster.run("destroy cluster --yes").fails(3, &["names `scratch`"]);
    cluster.revert();
    cluster.kubectl("get nodes");
}

#[test]
fn destroy_deletes_only_this_clusters_folders_and_leaves_the_users_mount() {
    let hosts = Hosts::boot(1);
    hosts.run(
        1,
        &format!("mkdir {VOLUMES}; mount -t tmpfs tmpfs {VOLUMES}; cd {VOLUMES}; mkdir by-hand; echo a >by-hand/a"),
    );
    let project = hosts.project(&machines(&[1], &[]));
    project.ok("create cluster");
    let earlier = project.fill_claim("earlier", "");
    assert_has(&project.ok("destroy cluster --yes"), &[&earlier, "stays, unless --delete-volumes"]);

    project.ok("create cluster");
    let own = project.fill_claim("own", "");
    // A folder from before folders had records is put on record once its volume shows whose it is.
    let record = own.replace("/folder-", "/.owners/folder-");
    hosts.run(1, &format!("rm -f {record}; systemctl restart seatrial-agent"));
    eventually("it is on record", || hosts.run(1, &format!("cat {record} || true")).trim() == project.cluster_id());
    let listed = project.ok("destroy cluster --yes --delete-volumes");
    assert_has(
        &listed,
        &[
            &format!("{own} on its host, which is deleted"),
            &format!("{earlier} on host1 stays"),
            "by-hand on host1 stays",
        ],
    );
    assert_eq!(
        hosts.run(1, &format!("mountpoint -q {VOLUMES}; ! test -e {own}; cat {earlier}/file {VOLUMES}/by-hand/a")),
        "precious\na\n"
    );
}

#[test]
fn destroy_leaves_foreign_chains_namespaces_files_and_mounts_whatever_their_names() {
    let hosts = Hosts::boot(1);
    let foreign = |chain: &str, netns: &str| {
        let rules = format!(
            "iptables -N {chain}; iptables -A {chain} -s 192.0.2.1 -j DROP; iptables -A INPUT -p tcp --dport 6443 -j {chain}"
        );
        format!("{rules}; ip netns add {netns}")
    };
    hosts.run(
        1,
        &(foreign("KUBE-API-ALLOW", "cni-podman1") + "; iptables -N CNI-ADMIN; iptables -A CNI-ADMIN -j RETURN"),
    );
    let before = hosts.inventory(1);
    let project = hosts.project(&machines(&[1], &[]));
    project.ok("create cluster");
    let container = json!({"name": "a", "image": BUSYBOX, "command": ["sleep", "1000"], "ports": [{"containerPort": 80, "hostPort": 8080}]});
    project
        .create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [container]}})
                .to_string(),
        )
        .ok();
    project.kubectl("wait --for=condition=Ready --timeout=120s pod/a");
    let netns = "cni-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f";
    let files = "/opt/cni/bin/mine /etc/cni/mine /var/lib/cni/mine";
    hosts.run(
        1,
        &format!("{}; touch {files}; mount -t tmpfs tmpfs /var/log/containers", foreign("KUBE-SVC-MINE", netns)),
    );

    let destroyed = project.run("destroy cluster --yes");
    assert_has(&destroyed.stderr, &["these files stay", "/opt/cni/bin/mine"]);
    destroyed.ok();
    // Each of these fails if destroy has taken its object.
    hosts.run(
        1,
        &format!(
            "rm {files}; rmdir /opt/cni/bin /opt/cni /etc/cni /var/lib/cni; ip netns delete {netns}
        umount /var/log/containers; rm -r /var/log/containers
        iptables -D INPUT -p tcp --dport 6443 -j KUBE-SVC-MINE; iptables -D KUBE-SVC-MINE 1"
        ),
    );
    hosts.assert_as_before(1, &before);
}

#[test]
fn a_host_that_has_lost_its_records_is_never_called_clean() {
    let hosts = Hosts::boot(2);
    let before = hosts.inventory(2);
    let project = hosts.project(&machines(&[1], &[2]));
    project.ok("create cluster");
    hosts.run(2, "mv /var/lib/seatrial /var/lib/lost");
    project.run("status").fails(7, &["host2: it has no record of this cluster"]);
    project.run("apply").fails(3, &["has lost its records"]);
    project.run("destroy cluster --yes").fails(4, &["host2", "was not cleaned", "kubelet.service", "--forget host2"]);
    hosts.run(2, "mv /var/lib/lost /var/lib/seatrial");
    project.ok("destroy cluster --yes");
    hosts.assert_as_before(2, &before);
}
