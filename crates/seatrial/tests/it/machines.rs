//! Day two on a cloud: what stands between an instance and its deletion.

use seatrial_cloud::Json;

use crate::support::cloud::{MACHINES, await_machines};
use crate::support::*;

fn worker_set(project: &Project) -> String {
    format!("{}-worker-a", project.cluster_id())
}

fn control_plane(project: &Project) -> String {
    project.kubectl("get nodes -l node-role.kubernetes.io/control-plane -o jsonpath={.items[0].metadata.name}")
}

#[test]
fn a_new_type_replaces_the_instance_once_its_hook_is_gone_even_with_the_api_down() {
    let mut cluster = shared::gcp();
    let set = worker_set(&cluster);
    let old = await_machines(&cluster, &set, &["Running"]).remove(0);
    let hook = |hooks: &str| {
        let patch = format!(r#"{{"spec": {{"lifecycleHooks": {{"preTerminate": {hooks}}}}}}}"#);
        cluster.kubectl(&format!("{MACHINES} patch machine {old} --type merge -p '{patch}'"))
    };
    hook(r#"[{"name": "hold", "owner": "test"}]"#);
    cluster.edit("install-config.yaml", "n2-standard-2", "n2-standard-4");
    cluster.stop_api(&control_plane(&cluster));
    cluster.run("apply").fails(2, &["needs approval"]);
    cluster.run("apply --yes").fails(1, &["has the hook \"hold\""]);
    hook("null");
    cluster.ok("apply --yes");
    cluster.keep_config();

    let new = await_machines(&cluster, &set, &["Running"]).remove(0);
    let workers: Vec<_> = cluster
        .platform()
        .state()
        .all("instances")
        .filter(|it| it.text("/name").contains("-worker-"))
        .cloned()
        .collect();
    assert_ne!(new, old);
    assert_eq!(workers.iter().map(|it| it.text("/name")).collect::<Vec<_>>(), [new]);
    assert!(workers[0].text("/machineType").ends_with("n2-standard-4"));
    cluster.assert_no_changes();
}

#[test]
fn a_machine_with_the_data_of_a_volume_waits_for_consent() {
    let cluster = shared::gcp();
    let set = worker_set(&cluster);
    let name = await_machines(&cluster, &set, &["Running"]).remove(0);
    let folder = cluster.fill_claim("data", &name);
    let volume = folder.rsplit('/').next().unwrap();
    // Only the disk knows of the data then.
    cluster.kubectl(&format!(r#"patch pv {volume} -p '{{"spec": {{"persistentVolumeReclaimPolicy": "Retain"}}}}'"#));
    cluster.kubectl(&format!("delete pvc/data pv/{volume}"));
    let node = || cluster.kubectl(&format!("get node {name} -o jsonpath={{.metadata.annotations}}"));
    cluster.add_volume("by-hand", "hostPath: {path: /srv}");

    cluster.kubectl(&format!("{MACHINES} delete machine {name} --wait=false"));
    let reason = || cluster.kubectl(&format!("{MACHINES} get machine {name} -o jsonpath={{.status.errorMessage}}"));
    eventually("it says why it waits", || {
        [volume, "by-hand", "seatrial/delete-volumes"].iter().all(|it| reason().contains(it))
    });
    assert_has(&node(), &[volume]);
    cluster.kubectl(&format!("{MACHINES} annotate machine {name} seatrial/delete-volumes=true"));
    let replacement = await_machines(&cluster, &set, &["Running"]).remove(0);
    assert_ne!(replacement, name);
    cluster.kubectl("delete pv by-hand");
    cluster.kubectl(&format!("wait --for=condition=Ready --timeout=120s node/{replacement}"));
    cluster.ok("apply");
}

#[test]
fn a_label_that_leaves_the_file_is_not_put_back_by_the_controller() {
    let cluster = shared::gcp();
    let labels = |kind: &str| cluster.kubectl(&format!("{MACHINES} get {kind} -o jsonpath={{..labels}}"));
    let name = await_machines(&cluster, &worker_set(&cluster), &["Running"]).remove(0);
    cluster.edit("install-config.yaml", "name: worker, ", "name: worker, labels: {team: blue}, ");
    cluster.ok("apply");
    // A Machine that was made while the label was in the file has it in its spec.
    let patch = r#"{"spec": {"metadata": {"labels": {"team": "blue"}}}}"#;
    cluster.kubectl(&format!("{MACHINES} patch machine {name} --type merge -p '{patch}'"));
    cluster.revert();
    cluster.ok("apply");
    assert!(!(labels("machines") + &labels("nodes")).contains("blue"));
}

#[test]
fn create_infrastructure_refuses_a_folder_that_is_behind() {
    let cluster = shared::gcp();
    let stale = cluster.copy();
    cluster.edit("install-config.yaml", "controlPlane: {", "controlPlane: {labels: {from: colleague}, ");
    cluster.ok("apply");
    stale.run("create infrastructure").fails(1, &["another copy of this folder", "--supersede"]);
}

#[test]
fn destroy_asks_the_api_for_volumes_when_ssh_does_not_answer() {
    let cluster = shared::gcp();
    cluster.add_volume("by-hand", "hostPath: {path: /srv}");
    sh(
        "nft 'add table ip test; add chain ip test out { type filter hook output priority 0; }; add rule ip test out tcp dport 22 reject'",
    );
    let refused = cluster.run("destroy cluster --yes");
    sh("nft delete table ip test");
    refused.fails(1, &["the volume by-hand", "cannot be read", "--delete-volumes"]);
    cluster.kubectl("delete pv by-hand");
}
