//! Storage and releases on a real cluster, and on the same cluster as someone else's.

use std::process::Command;

use seatrial_base::Artifact;
use serde_json::{Value, json};

use crate::support::mirror::{Registry, Server, packaged};
use crate::support::*;

fn helm(project: &Project, args: &str) -> String {
    let mut command = Command::new(packaged(Artifact::Helm));
    command.args(shell_words::split(args).unwrap()).current_dir(project.folder.path());
    Outcome::of(command.env("KUBECONFIG", project.path("auth/kubeconfig"))).ok()
}

fn shop(rest: &str, values: &str) -> String {
    format!("{LOCAL}{rest}charts:\n- {{name: shop, chart: ./chart, values: {{claim: true, {values}}}}}\n")
}

#[test]
fn add_ons_are_installed_changed_and_removed() {
    let _turn = isolate();
    let project = Project::new(&shop("", "password: made-up-first, replicas: 1.0, metrics: {port: null}")).with_chart();
    project.ok("create cluster");
    assert_has(&helm(&project, "list --all-namespaces"), &["shop-1.0.0", "deployed"]);
    assert_eq!(project.changes(), [Value::Null; 0]);

    a_volume_outlives_its_pod_its_node_and_its_class(&project);
    a_release_is_upgraded_with_its_crds_or_rolled_back(&project);
    someone_elses_cluster_gets_add_ons_and_keeps_all_else(&project);

    project.configure(LOCAL);
    project.run("apply --yes").fails(1, &["the claim shop", "--delete-volumes"]);
    project.run("apply --delete-volumes").fails(2, &["needs approval"]);
    project.ok("apply --yes --delete-volumes");
    eventually("the volume's folder is gone", || project.on("master-0", "ls /var/lib/seatrial-volumes").is_empty());
    assert!(!project.kubectl("get crd -o name").contains("widgets") && !project.read("seatrial.lock").contains("shop"));
    the_toolkits_edits_are_no_drift(&project);
}

fn a_volume_outlives_its_pod_its_node_and_its_class(project: &Project) {
    project.kubectl("-n shop exec deploy/shop -- sh -c 'echo precious >/data/note'");
    project.run("destroy cluster --yes").fails(1, &["--delete-volumes"]);
    project.kubectl("-n shop delete pods --all");
    sh(&format!("kill -9 $(cat /var/lib/seatrial-local/{}/machine-master-0/pid)", project.cluster_id()));
    eventually("the node is down", || project.run("shell master-0 -- true").code != 0);
    project.run("destroy cluster --yes").fails(1, &["--delete-volumes"]);
    project
        .configure(&shop("storage: {defaultClass: {name: kept, reclaimPolicy: Retain}}\n", "password: made-up-first"));
    project.ok("apply");
    eventually("a new pod reads the data", || {
        project.run("kubectl -- -n shop exec deploy/shop -- cat /data/note").stdout == "precious\n"
    });
    let classes = project.kubectl("get storageclass");
    assert!(
        classes.contains("kept (default)") && classes.contains("standard") && classes.matches("(default)").count() == 1,
        "{classes}"
    );

    let volume = project.kubectl("get pv -o name");
    let as_node = format!("kubectl -- --as seatrial:node:master-0 --as-group seatrial:nodes delete {}", volume.trim());
    project.run(&as_node).fails(1, &["only its own released volumes"]);
}

fn a_release_is_upgraded_with_its_crds_or_rolled_back(project: &Project) {
    let greeting = || project.kubectl("-n shop get configmap shop -o jsonpath={.data.greeting}");
    project.edit("chart/crds/widgets.yaml", "name: {type: string},", "name: {type: string}, unit: {type: string},");
    project.edit("chart/Chart.yaml", "\nversion: 1.0.0", "\nversion: 1.1.0");
    project.configure(&shop("", "password: made-up-second, sauce: made-up-third, gadgets: true, greeting: ahoy, widget: {env: [{name: a, unit: m}]}"));
    let plan = project.ok("plan");
    assert_has(&plan, &["release shop/shop", "1.1.0", "greeting: \"ahoy\""]);
    assert!(!plan.contains("made-up") && !plan.contains("bWFkZS11cC"), "{plan}");
    project.ok("apply");
    assert_eq!(project.kubectl("-n shop get widget shop -o jsonpath={.spec.env[0].unit}"), "m");

    let good = project.read("install-config.yaml");
    project.create("apiVersion: example.test/v1\nkind: Gadget\nmetadata: {name: mine}").ok();
    for (part, loss) in
        [("claim", "the claim shop and its data"), ("gadgets", "the CRD gadgets.example.test and with it mine")]
    {
        project.configure(&good.replace(&format!("{part}: true"), &format!("{part}: false")));
        project.run("apply --yes").fails(1, &[loss, "--delete-volumes"]);
    }
    project.configure(&shop("", "greeting: broken, gadgets: true, check: 'exit 1'"));
    project.run("apply").fails(6, &["rolled back"]);
    assert_eq!(greeting(), "ahoy");
    project.configure(&good);
    assert_eq!(project.changes(), [Value::Null; 0]);

    helm(project, "upgrade shop ./chart --namespace shop --reuse-values --set greeting=by-hand");
    assert_has(&project.ok("plan"), &["was changed outside"]);
    project.ok("apply");
    assert_eq!(greeting(), "ahoy");
}

fn someone_elses_cluster_gets_add_ons_and_keeps_all_else(owner: &Project) {
    let guest = Project::new("").with_chart();
    guest.write("theirs.conf", owner.read("auth/kubeconfig"));
    helm(&guest, "package chart");
    let archive = std::fs::read(guest.path("shop-1.0.0.tgz")).unwrap();
    let index = json!({"apiVersion": "v1", "entries": {"shop": [{"apiVersion": "v2", "name": "shop", "version": "1.0.0", "urls": ["shop.tgz"]}]}});
    let repository = Server::start(
        "127.0.0.1",
        [("/index.yaml".into(), index.to_string().as_bytes().into()), ("/shop.tgz".into(), archive.into())].into(),
    );
    guest.write("registry.yaml", "{version: '0.1', storage: {inmemory: {}}, http: {addr: '127.0.0.1:5000'}}");
    let _registry = Registry::start(&guest);
    eventually("the registry listens", || std::net::TcpStream::connect("127.0.0.1:5000").is_ok());
    helm(&guest, "push shop-1.0.0.tgz oci://127.0.0.1:5000/charts --plain-http");

    let existing = |charts: &str| {
        format!(
            "apiVersion: v1\nmetadata: {{name: guest}}\nplatform: {{existing: {{kubeconfig: theirs.conf}}}}\ncharts:\n{charts}"
        )
    };
    guest.configure(&existing("- {name: shop, chart: ./chart}\n"));
    guest.run("apply").fails(3, &["not-ours", "install-config.yaml:5:"]);
    guest.configure(&existing(&format!(
        "- {{name: from-repo, chart: shop, repo: '{}', wait: false}}
- {{name: from-registry, namespace: default, chart: 'oci://127.0.0.1:5000/charts/shop', wait: false}}
- {{name: from-archive, chart: shop-1.0.0.tgz, wait: false}}\n",
        repository.url
    )));
    guest.ok("apply");
    assert_has(&helm(owner, "list --all-namespaces"), &["from-repo", "from-registry", "from-archive"]);
    assert_has(&guest.read("seatrial.lock"), &["release: from-repo/from-repo", "1.0.0"]);
    let asked = repository.requests().len();
    assert_has(&guest.ok("status"), &["is healthy"]);
    assert_eq!((guest.changes().len(), repository.requests().len()), (0, asked));

    let uid = owner.kubectl("get namespace kube-system -o jsonpath={.metadata.uid}");
    guest.edit("metadata.json", &uid, "another");
    for command in ["apply", "destroy cluster --yes"] {
        guest.run(command).fails(3, &["another cluster"]);
    }
    guest.edit("metadata.json", "another", &uid);

    guest.kubectl("-n from-repo create configmap the-users");
    std::fs::remove_dir_all(guest.path("state")).unwrap();
    guest.ok("destroy cluster --yes");
    assert_eq!(helm(owner, "list --all-namespaces --short"), "shop\n");
    owner.kubectl("-n from-repo get configmap the-users");
    owner.kubectl("get crd/widgets.example.test storageclass/standard");
    eventually("the empty namespace is gone", || !owner.kubectl("get namespaces").contains("from-archive"));
}

fn the_toolkits_edits_are_no_drift(project: &Project) {
    project.edit("chart/Chart.yaml", "name: shop", "name: gpu-operator");
    let operator = |version: &str| format!("{LOCAL}gpuOperator: {{chart: ./chart, version: {version}, wait: false}}\n");
    project.configure(&operator("v25.3.4"));
    project.ok("apply");
    assert_has(&project.kubectl("get namespace gpu-operator --show-labels"), &["enforce=privileged"]);
    let runtime =
        "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.nvidia]\nruntime_type = \"io.containerd.runc.v2\"";
    project.on("master-0", &format!("echo '{runtime}' >>/etc/containerd/config.toml"));
    assert_eq!(project.changes(), [Value::Null; 0]);

    project.configure(&format!("{}kubernetes: {{containerd: {{config: {{oom_score: 1}}}}}}\n", operator("v26.3.2")));
    assert_has(&project.ok("plan"), &["turns CDI on", "runtimeClassName: nvidia"]);
    project.ok("apply");
    assert_has(&project.on("master-0", "cat /etc/containerd/config.toml"), &["oom_score = 1", "runtimes.nvidia"]);
    assert_eq!(project.changes(), [Value::Null; 0]);
}
