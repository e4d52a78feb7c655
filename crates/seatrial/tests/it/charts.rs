//! Charts and classes before the trial.

use serde_json::{Value, json};

use crate::support::mirror::Server;
use crate::support::*;

const TRIAL: &str = "--depth trial --artifacts packages";

#[test]
fn refused_and_dead_values_are_traced_to_their_lines() {
    let _turn = isolate();
    let marked = format!(
        "{LOCAL}charts:
- name: shop
  chart: ./chart
  values:
    greeting: hi
    unlisted: read, though the defaults lack it
    replica: 2  # no-effect: did you mean `replicas`
    port: 80  # no-effect: metrics.port
    dropped: {{a: 1, b: 2}}  # no-effect: another version
    onUpgrade: x  # inactive: real cluster
    routes: {{mine: {{redirect: true, target: a}}}}  # inactive: other settings
    metrics: {{port: 9100}}  # inactive: `metrics.enabled` is off
    extra: {{colour: red}}  # inactive: `extra.enabled` is off
    widget:
      env:
      - {{name: A, value: a}}
      - name: B
        value_type: text  # refused: not declared
      - name: C
        value: true  # refused: quote the value
- name: lost
  chart: ./missing  # unreadable-file: neither"
    );
    assert_findings(&Project::new("").with_chart(), TRIAL, &marked);
}

#[test]
fn a_chart_is_checked_with_helms_own_flags_and_the_operators_rules() {
    let _turn = isolate();
    let project = Project::new("").with_chart();
    project.write("a.yaml", "\u{feff}greeting: first\r\n\r\nreplica: 1\r\n");
    let flags = r"--set 'widget.env[0].name=A\,B,widget.env[0].value=1' --set-string 'widget.env[1].name=B,widget.env[1].value=1' --set pasword=x";
    let place =
        |it: &Value| format!("{}:{} {}", it["file"].as_str().unwrap(), it["line"], it["code"].as_str().unwrap());
    let places: Vec<_> = project.findings(&format!("--chart ./chart -f a.yaml {flags}")).iter().map(place).collect();
    assert_eq!(places, ["command line:2 refused", "command line:3 no-effect", "a.yaml:3 no-effect"]);
    project.run("check --set a=b").fails(2, &["--chart"]);

    let closed =
        json!({"properties": {"metrics": {"additionalProperties": false, "properties": {"enabled": {}, "port": {}}}}});
    project.write("chart/values.schema.json", closed.to_string());
    let report = project.run("check --chart ./chart --set metrics.prot=1 --set metrics.other=1");
    report.fails(3, &["command line:2", "did you mean `port`", "command line:3", "2 errors"]);

    project.edit("chart/Chart.yaml", "name: shop", "name: gpu-operator");
    project.edit("chart/templates/all.yaml", ".Values.widget.env", ".Values.toolkit.env");
    let flags = "--chart ./chart --set-string toolkit.env[0].name=CONTAINERD_SET_AS_DEFAULT,toolkit.env[0].value=true --version";
    assert_eq!(project.findings(&format!("{flags} v25.3.4")), [Value::Null; 0]);
    project.run(&format!("check {flags} v26.3.2")).fails(3, &["with CDI on"]);
    assert_has(&project.ok(&format!("check {flags} v30.1.0")), &["are older than v30.1.0"]);
}

#[test]
fn the_operators_section_is_judged_without_its_chart() {
    let marked = format!(
        "{LOCAL}kubernetes: {{version: 1.31.4}}
gpuOperator:
  version: v26.3.2  # unsupported-pairing: 1.32 to 1.36
  containerd: tkgi  # breaks-cluster: standard paths
  values:
    toolkit:
      env:
      - {{name: CONTAINERD_SOCKT, value: a}}  # no-effect: CONTAINERD_SOCKET
      - {{name: RUNTIME_SOCKET, value: a}}  # no-effect: overwrites"
    );
    assert_findings(&Project::new(""), "--depth file", &marked);
}

#[test]
fn a_pod_network_is_a_chart_that_gets_the_files_networks_and_comes_through_the_mirror() {
    let _turn = isolate();
    let project = Project::new("").with_chart();
    project.edit("chart/Chart.yaml", "name: shop\nversion: 1.0.0", "name: tigera-operator\nversion: v3.30.3-test");
    sh(&format!("tar -czC '{}' -f '{}' chart", project.path("").display(), project.path("a.tgz").display()));

    let entry = json!({"name": "tigera-operator", "version": "v3.30.3-test", "urls": ["a.tgz"]});
    let index = json!({"apiVersion": "v1", "entries": {"tigera-operator": [entry]}}).to_string().into_bytes();
    let files = [("index.yaml", index), ("a.tgz", std::fs::read(project.path("a.tgz")).unwrap())];
    let mirror = Server::start(
        "127.0.0.1",
        files.map(|(name, bytes)| (format!("/docs.tigera.io/calico/charts/{name}"), bytes.into())).into(),
    );
    project.configure(&format!(
        "{LOCAL}artifacts: {{mirror: '{}'}}
networking: {{networkType: Calico, clusterNetwork: [{{cidr: 10.64.0.0/16, hostPrefix: 24}}]}}
charts: [{{name: calico, version: '>=3.0.0-0', values: {{greeting: hi}}}}]\n",
        mirror.url.replace("://", "://user:made-up-password@")
    ));
    assert_eq!(project.findings(TRIAL), [Value::Null; 0]);
    assert!(mirror.requests().iter().any(|line| line.contains("a.tgz")));
    project.ok("create manifests");
    assert_has(
        &project.read("manifests/releases/tigera-operator/calico/values.yaml"),
        &["10.64.0.0/16", "greeting: hi"],
    );
}

fn on_hosts(cloud: &str, class: &str) -> String {
    let hosts = "controlPlane: {platform: {ssh: {hosts: [{address: 192.0.2.1}]}}}";
    format!(
        "apiVersion: v1\nmetadata: {{name: a}}\nplatform: {{ssh: {{cloudProvider: {cloud}}}}}\n{hosts}\nstorage:\n  defaultClass: {class}\n"
    )
}

#[test]
fn a_provisioners_names_give_one_class_and_its_driver_passes_the_trial() {
    let _turn = isolate();
    let project = Project::new("");
    let classes = ["gce-pd", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"].map(|name| {
        project.configure(&on_hosts(
            "gce",
            &format!("{{provisioner: {name}, parameters: {{fsType: xfs, zone: us-east1-b}}}}"),
        ));
        project.ok("create manifests");
        project.read("manifests/cluster/storageclass-standard.yaml")
    });
    assert!(classes.iter().all(|class| *class == classes[0]));
    assert_has(
        &classes[0],
        &["provisioner: pd.csi.storage.gke.io", "csi.storage.k8s.io/fstype: xfs", "topology.gke.io/zone"],
    );
    assert!(project.path("manifests/cluster/csidriver-pd.csi.storage.gke.io.yaml").exists());

    project.configure(&on_hosts("ibmcloud", "{credentials: '[VPC] made-up-key'}"));
    assert_eq!(project.findings(TRIAL), [Value::Null; 0]);
    project.ok("create manifests");
    assert_has(&sh(&format!("cat '{}'/secret-*", project.path("manifests/cluster").display())), &["Left out"]);

    for (class, mark) in [
        ("{provisioner: glusterfs}", "unsupported: removed GlusterFS"),
        ("{provisioner: aws-ebs}", "conflict: use `gce-pd`"),
        ("{parameters: {typ: pd-ssd}}", "unknown-field: `type`"),
    ] {
        assert_findings(&project, "--depth file", &on_hosts("gce", &format!("{class}  # {mark}")));
    }
}
