//! What `status` and `plan` say of hand edits, and what `apply` does about them.

use crate::support::*;

#[test]
fn an_item_that_is_added_to_a_list_is_drift() {
    let cluster = shared::local();
    let append = |object: &str, list: &str, item: &str| {
        cluster.kubectl(&format!(
            r#"patch {object} --type json -p '[{{"op": "add", "path": "{list}", "value": {item}}}]'"#
        ))
    };
    append("clusterrolebinding seatrial:cluster-admins", "/subjects/-", r#"{"kind": "User", "name": "intern"}"#);
    append("clusterrole seatrial:nodes", "/rules/-", r#"{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}"#);
    let (dns, pod) = ("-n kube-system deployment coredns", "/spec/template/spec");
    append(dns, &format!("{pod}/containers/-"), r#"{"name": "extra", "image": "none.invalid/a:1"}"#);
    append(dns, &format!("{pod}/initContainers"), r#"[{"name": "first", "image": "none.invalid/a:1"}]"#);
    assert_has(&cluster.ok("plan"), &["intern", "ClusterRole seatrial:nodes", "name: extra", "initContainers"]);

    cluster.ok("apply");
    cluster.run("kubectl -- auth can-i '*' '*' --as intern").fails(1, &["no"]);
    cluster.run("kubectl -- auth can-i get secrets --as a --as-group seatrial:nodes").fails(1, &["no"]);
    assert_eq!(cluster.kubectl(&format!("get {dns} -o jsonpath={{..image}}")), "seatrial.invalid/coredns:bundled");
    cluster.assert_no_changes();
}

/// Another release may have written the same object with its keys in another order.
#[test]
fn another_digest_is_a_change_only_if_the_object_differs() {
    let cluster = shared::local();
    let deployment = "-n kube-system deployment coredns";
    cluster.kubectl(&format!("annotate --overwrite {deployment} seatrial/digest=other"));
    cluster.assert_no_changes();

    cluster.kubectl(&format!("label --overwrite {deployment} k8s-app=other"));
    assert_has(&cluster.ok("plan"), &["Deployment coredns"]);
    cluster.ok("apply");
    cluster.assert_no_changes();
}

#[test]
fn a_releases_objects_are_restored_but_for_what_an_autoscaler_owns() {
    let cluster = shared::local();
    // Helm reads the mode as octal.
    let volume = "volumes: [{name: a, secret: {secretName: shop, defaultMode: 0400}}]";
    cluster.edit("chart/templates/all.yaml", "      containers:\n", &format!("      {volume}\n      containers:\n"));
    cluster.write(
        "chart/templates/frozen.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, data: {a: b}}",
    );
    cluster.append("charts: [{name: shop, chart: ./chart}]");
    cluster.ok("apply");
    let data = || cluster.kubectl("-n shop get configmap shop -o jsonpath={.data}");
    let before = data();
    cluster.kubectl("-n shop delete deployment shop");
    cluster.kubectl(r#"-n shop patch configmap shop -p '{"data": {"greeting": "by hand"}}'"#);
    assert_has(&cluster.ok("status"), &["Deployment shop: deleted", "ConfigMap shop: edited in data.greeting"]);
    cluster.ok("apply");
    assert_eq!(data(), before);

    cluster.kubectl("-n shop autoscale deployment shop --min 2 --max 3");
    eventually("the autoscaler has scaled it", || {
        cluster.kubectl("-n shop get deployment shop -o jsonpath={.spec.replicas}") == "2"
    });
    let plan = cluster.run("plan");
    assert!(plan.stdout.starts_with("No changes") && !plan.stderr.contains("cannot be compared"), "{plan:?}");
    cluster.kubectl("-n shop delete hpa shop");

    cluster.kubectl(r#"-n shop patch configmap frozen -p '{"data": {"a": "c"}, "immutable": true}'"#);
    let applied = cluster.run("apply");
    assert_has(&applied.stderr, &["the edit of ConfigMap frozen cannot be undone"]);
    applied.ok();
}

#[test]
fn a_label_or_taint_that_was_first_set_by_hand_leaves_with_the_file() {
    let cluster = shared::local();
    cluster.kubectl("label node worker-0 team=blue");
    cluster.kubectl("taint node worker-0 team=blue:PreferNoSchedule");
    let tags = "labels: {team: blue}, taints: [{key: team, value: blue, effect: PreferNoSchedule}]";
    cluster.edit("install-config.yaml", "replicas: 1", &format!("replicas: 1, {tags}"));
    cluster.ok("apply");
    cluster.revert();
    cluster.ok("apply");
    let node = cluster.kubectl("get node worker-0 -o jsonpath={.metadata.labels}{.spec.taints}");
    assert!(!node.contains("team"), "{node}");
}

#[test]
fn the_plan_blames_nobody_for_seatrials_own_files() {
    let cluster = shared::local();
    cluster.append("kubernetes: {apiServer: {args: {anonymous-auth: false}}}");
    let plan = cluster.ok("plan");
    assert_has(&plan, &["authentication.yaml: is removed"]);
    assert!(!plan.contains("outside seatrial"), "{plan}");
    cluster.revert();
}

#[test]
fn a_missing_unit_file_is_only_drift() {
    let cluster = shared::local();
    cluster.on("master-0", "rm /etc/systemd/system/kube-apiserver.service");
    assert_has(&cluster.ok("plan"), &["kube-apiserver.service: was removed outside seatrial"]);
    cluster.ok("apply");
    cluster.assert_no_changes();
}

#[test]
fn status_fails_when_it_cannot_look_for_drift() {
    let cluster = shared::local();
    assert_has(&cluster.ok("status"), &["Leader", " MiB", "9 of 9 active", "The API answers at", "DNS answers"]);
    cluster.append("broken: [");
    cluster.run("status").fails(7, &["cannot tell whether it matches the file"]);
    cluster.revert();
}

#[test]
fn a_damaged_ledger_is_named_and_taken_from_a_control_plane() {
    let cluster = shared::local();
    cluster.write("state/ledger.json", "{");
    cluster.run("status").fails(7, &["ledger.json is damaged"]);
    assert_has(&cluster.run("destroy cluster --dry-run").stderr, &["ledger.json is damaged"]);
    cluster.ok("backup ledger.backup");
    assert_has(&sh(&format!("tar -xzOf '{}' state.json", cluster.path("ledger.backup").display())), &["api/ready"]);
    assert_has(&cluster.ok("apply"), &["nothing changed"]);
    cluster.ok("status");
}
