//! Real clusters on the local platform.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use rustix::process::Signal;
use seatrial_config::shape::{Field, INSTALL_CONFIG};
use seatrial_config::{Path, Step};
use serde_json::{Value, json};

use crate::support::mirror::Server;
use crate::support::schedule::Demand;
use crate::support::*;

const FULL: &str = include_str!("full.yaml");
const SECRET: &str = "made-up-hunter2";

/// What a cluster could change on this computer. Network settings are those of the test's own namespace.
fn host_state() -> String {
    sh("cd /proc/sys; grep -r . vm/overcommit_memory vm/panic_on_oom kernel/panic* kernel/keys/root_max* kernel/core_pattern \
          kernel/pid_max fs/file-max fs/inotify net/ipv4/ip_forward
        cut -d' ' -f2 /proc/mounts | grep -v '/\\.tmp' | sort; ip -br link; ip route; nft list ruleset")
}

#[track_caller]
fn assert_nothing_is_left(project: &Project, id: &str) {
    let script = format!(
        "find /sys/fs/cgroup /var/lib -maxdepth 5 -name '*{id}*' 2>/dev/null || true; grep -ls {id} /proc/[0-9]*/cgroup /proc/mounts || true"
    );
    assert_eq!(sh(&script), "");
    assert!(["auth", "state", "metadata.json"].iter().all(|name| !project.path(name).exists()));
    assert!(project.path("install-config.yaml").exists());
}

fn run_pod(project: &Project, name: &str, node: &str, script: &str) {
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    let spec = json!({"nodeSelector": {"kubernetes.io/hostname": node}, "tolerations": [{"operator": "Exists"}], "containers": [container]});
    project.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}).to_string()).ok();
    project.kubectl(&format!("wait --for=condition=Ready --timeout=120s pod/{name}"));
}

#[test]
fn one_file_becomes_a_cluster_and_destroy_leaves_nothing() {
    let _turn = isolate_as(Demand::Heavy);
    let mut project = Project::new(FULL);
    project.env.push(("TEST_SECRET", SECRET.into()));
    project.write("audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n");
    project.write("scheduler.yaml", "percentageOfNodesToScore: 42\n");
    project.write("ca.pem", &certificates("192.0.2.1")[0]);
    // On most computers mounts are shared, so that a careless unmount in another namespace reaches them.
    let volume = Mounted::shared_tmpfs();
    std::fs::write(volume.0.path().join("data"), "precious").unwrap();
    let before = host_state();

    let mut creating = project.spawn("create cluster");
    eventually("the command has begun", || {
        project.path("metadata.json").exists() || creating.try_wait().unwrap().is_some()
    });
    project.run("apply").fails(1, &["another seatrial command"]);
    let output = creating.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(project.path("auth/kubeconfig").metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(host_state(), before);
    assert!(volume.0.path().join("data").exists());

    pods_talk_to_each_other(&project);
    every_setting_is_in_force(&project);
    it_is_secure_without_asking(&project);
    nothing_changes_the_second_time(&project);
    every_field_changes_the_plan_or_is_refused(&project);
    an_image_is_loaded_on_every_node(&project);
    an_edit_of_a_shared_artifact_stays_on_its_node(&project);

    let id = project.cluster_id();
    let claim = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: kept}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv}}}";
    project.create(claim).ok();
    project.run("destroy cluster --yes").fails(1, &["the volume kept", "--delete-volumes"]);
    project.run("destroy cluster --delete-volumes").fails(2, &["--yes"]);
    assert_has(&project.ok("destroy cluster --dry-run"), &["Will delete", "general-0", "Will keep"]);
    let (source, machine) = (volume.0.path().display(), format!("/var/lib/seatrial-local/{id}/machine-general-0"));
    sh(&format!("mount --bind {source} {machine}/var-lib/kubelet/plugins"));

    project.ok("destroy cluster --yes --delete-volumes");
    assert_nothing_is_left(&project, &id);
    assert_eq!(std::fs::read_to_string(volume.0.path().join("data")).unwrap(), "precious");
    assert_eq!(host_state(), before);
    assert_has(&project.ok("destroy cluster"), &["nothing to destroy"]);
}

/// A mount, and the shared mount that holds it.
struct Mounted(tempfile::TempDir, tempfile::TempDir);

impl Mounted {
    fn shared_tmpfs() -> Self {
        let outer = tempfile::tempdir().unwrap();
        sh(&format!("mount -t tmpfs --make-shared tmpfs {}", outer.path().display()));
        let inner = tempfile::tempdir_in(outer.path()).unwrap();
        sh(&format!("mount -t tmpfs tmpfs {}", inner.path().display()));
        Self(inner, outer)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        sh(&format!("umount --recursive --lazy {}", self.1.path().display()));
    }
}

fn pods_talk_to_each_other(project: &Project) {
    assert_has(&project.ok("verify"), &["each of 3 nodes", "traffic between nodes", "ok: DNS"]);
    for (name, node) in [("a", "general-0"), ("b", "batch-0")] {
        run_pod(project, name, node, "hostname | tee /tmp/index.html; exec httpd -f -p 8080 -h /tmp");
        assert_eq!(project.kubectl(&format!("logs {name}")), format!("{name}\n"));
    }
    let address = project.kubectl("get pod b -o jsonpath={.status.podIP}");
    assert!(address.starts_with("10.64."), "{address}");
    assert_eq!(project.kubectl(&format!("exec a -- wget -qO- http://{address}:8080")), "b\n");
    project.kubectl("create service clusterip b --tcp 8080");
    eventually("the Service answers by name", || {
        project.run("kubectl -- exec a -- timeout 3 wget -qO- http://b.default.svc.cluster.local:8080").stdout == "b\n"
    });
    assert_eq!(project.kubectl("exec a -- cat /sys/class/net/eth0/mtu"), "1400\n");
}

fn every_setting_is_in_force(project: &Project) {
    let nodes = project.kubectl("get nodes -o wide -L tier");
    let row = |name: &str| nodes.lines().find(|line| line.starts_with(name)).unwrap();
    assert_has(row("cp-0"), &[" control-plane ", "v1.34.3", "192.168.77.", " control"]);
    assert_has(row("general-0"), &[" worker ", " general"]);
    assert_has(
        &project.kubectl("get node batch-0 -o jsonpath={.spec.taints}"),
        &[r#"{"effect":"NoSchedule","key":"dedicated","value":"batch"}"#],
    );
    assert_has(&project.kubectl("get node cp-0 -o jsonpath={.spec.taints}"), &["control-plane"]);
    for (node, pods) in [("general-0", 61), ("batch-0", 60)] {
        let live: Value =
            serde_json::from_str(&project.kubectl(&format!("get --raw /api/v1/nodes/{node}/proxy/configz"))).unwrap();
        let live = &live["kubeletconfig"];
        assert_eq!(
            [&live["maxPods"], &live["containerLogMaxFiles"], &live["featureGates"]["ImageVolume"]],
            [&json!(pods), &json!(3), &json!(true)]
        );
    }
    assert_has(
        &project.kubectl("get --raw /metrics"),
        &[r#"kubernetes_feature_enabled{name="ImageVolume",stage="BETA"} 1"#],
    );
    assert_eq!(project.kubectl("get service kubernetes -o jsonpath={.spec.clusterIP}"), "172.20.0.1");

    let file: Value = serde_saphyr::from_str(FULL).unwrap();
    let written = |pointer: &str| file["kubernetes"].pointer(pointer).unwrap().as_str().unwrap();
    for (node, unit, part, entry) in [
        ("cp-0", "kube-apiserver", "cmdline", "--max-requests-inflight=801".to_owned()),
        (
            "cp-0",
            "kube-apiserver",
            "cmdline",
            format!("--audit-log-path={}", written("/apiServer/args/audit-log-path")),
        ),
        ("cp-0", "kube-apiserver", "environ", format!("AWKWARD={}", written("/apiServer/env/AWKWARD"))),
        ("cp-0", "kube-apiserver", "environ", format!("PASSED_IN={SECRET}")),
        ("cp-0", "kube-controller-manager", "cmdline", "--terminated-pod-gc-threshold=502".into()),
        ("cp-0", "kube-scheduler", "cmdline", "--feature-gates=ImageVolume=true".into()),
        ("cp-0", "etcd", "cmdline", "--quota-backend-bytes=3000000000".into()),
        ("general-0", "kubelet", "environ", "POOL=general".into()),
    ] {
        let found = project.process(node, unit, part);
        assert!(found.contains(&entry), "{entry:?} is not in {found:?}");
    }
    assert_eq!(project.on("general-0", "cat /etc/pool.txt"), "general");
    assert_has(
        &project.on("cp-0", "cat /etc/seatrial/kube-scheduler.yaml ~/.ssh/authorized_keys"),
        &["percentageOfNodesToScore: 42", " first"],
    );
    assert_has(&project.on("batch-0", "journalctl -u containerd"), &["MaxConcurrentDownloads:7"]);
    assert_has(&fetch(project, "batch-0", "http://127.0.0.1:10249/configz"), &[r#""SyncPeriod":"11s""#]);
    assert_has(
        &project.on("cp-0", "openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -text"),
        &["api.full.example.test"],
    );
    assert_eq!(project.on("batch-0", "ctr -n k8s.io images ls | grep -c 'bundled.*pinned=pinned'"), "3\n");
    // Nothing that seatrial brings may load a library of the machine's but the C library.
    let loaded = project.on("cp-0", "ldd /opt/seatrial/bin/* /opt/cni/bin/* 2>/dev/null | grep '=>' || true");
    let is_allowed = |line: &&str| {
        ["libc.so", "libresolv.so", "libpthread.so", "libdl.so", "=> /opt/seatrial/"].iter().any(|it| line.contains(it))
    };
    assert_eq!(loaded.lines().filter(|line| !is_allowed(line)).collect::<Vec<_>>(), [""; 0]);
}

/// curl's output and status code, from a machine's own network and with no credentials.
fn fetch(project: &Project, node: &str, url: &str) -> String {
    let pid = std::fs::read_to_string(format!("/var/lib/seatrial-local/{}/machine-{node}/pid", project.cluster_id()))
        .unwrap();
    let outcome = Outcome::of(Command::new("nsenter").args([
        "-t",
        &pid,
        "-n",
        "curl",
        "-sSk",
        "--tls-max",
        "1.2",
        "--noproxy",
        "*",
        "-m",
        "10",
        "-w",
        " %{http_code}",
        url,
    ]));
    outcome.stdout + &outcome.stderr
}

fn it_is_secure_without_asking(project: &Project) {
    let from_a_worker = |url: &str| fetch(project, "general-0", &url.replace("CP", "https://192.168.77.2"));
    assert_eq!(from_a_worker("CP:6443/readyz"), "ok 200");
    for url in ["CP:6443/version", "CP:6443/api/v1/secrets", "CP:10250/pods"] {
        assert!(from_a_worker(url).ends_with(" 401"), "{url}");
    }
    for port in [2379, 2380] {
        assert_has(&from_a_worker(&format!("CP:{port}/version")), &[" 000", "alert"]);
    }

    project.kubectl("create secret generic plain --from-literal key=in-the-clear");
    let tls = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    let stored =
        project.on("cp-0", &format!("cd /etc/kubernetes/pki/etcd; etcdctl {tls} get /registry/secrets/default/plain"));
    assert!(stored.contains("k8s:enc:secretbox:") && !stored.contains("in-the-clear"), "{stored}");
    let as_node = "kubectl -- --as system:node:general-0 --as-group system:nodes";
    project.run(&format!("{as_node} label node batch-0 a=b")).fails(1, &["Forbidden"]);
    project.run(&format!("{as_node} get secret plain")).fails(1, &["Forbidden"]);

    let authority_key = project.on("cp-0", "sed -n 2p /etc/kubernetes/pki/ca.key");
    assert_eq!(
        project.on("general-0", &format!("grep -rlF '{}' /etc /var/lib/seatrial || true", authority_key.trim())),
        ""
    );
    assert_eq!(
        project.on(
            "cp-0",
            &format!("find /etc /var/lib/seatrial -type f -perm -o=r | xargs grep -lE 'PRIVATE KEY|{SECRET}' || true")
        ),
        ""
    );
    let policy =
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}";
    project.create(policy).fails(1, &["does not enforce NetworkPolicy", "unenforcedPolicies"]);
}

fn nothing_changes_the_second_time(project: &Project) {
    let state = || ["cp-0", "general-0", "batch-0"].map(|node| project.invocation_ids(node));
    let before =
        (state(), project.read("metadata.json"), project.read("seatrial.lock"), project.read("auth/kubeconfig"));
    assert_eq!(project.changes(), [Value::Null; 0]);
    assert_has(&project.ok("create cluster"), &["nothing changed"]);
    assert_has(&project.ok("status"), &["No changes", "is healthy"]);
    assert_eq!(
        (state(), project.read("metadata.json"), project.read("seatrial.lock"), project.read("auth/kubeconfig")),
        before
    );
    assert!(!project.read("state/ledger.json").contains(SECRET));
}

/// Every field of the file format is given another value in turn, starting from its example where the file lacks it.
fn every_field_changes_the_plan_or_is_refused(project: &Project) {
    fn leaves(field: &Field, path: &Path, found: &mut Vec<(Path, Value)>) {
        let path = if matches!(field.shape, seatrial_config::shape::Shape::List(_)) && !field.shape.fields().is_empty()
        {
            path.index(0)
        } else {
            path.clone()
        };
        field.shape.fields().iter().for_each(|inner| leaves(inner, &path.key(&inner.name), found));
        if field.shape.fields().is_empty() {
            found.push((path, serde_saphyr::from_str(field.example.as_ref().unwrap()).unwrap()));
        }
    }
    let (full, mut fields): (Value, _) = (serde_saphyr::from_str(FULL).unwrap(), Vec::new());
    leaves(&INSTALL_CONFIG, &Path::default(), &mut fields);
    // Where artifacts come from and how fast an upgrade goes change no cluster, and the others say what is so already.
    let inert = [
        "compute[0].maxUnavailable",
        "artifacts.mirror",
        "platform.local",
        "controlPlane.platform.local",
        "compute[0].platform.local",
        "gpuOperator.enabled",
    ];
    for (path, example) in fields.into_iter().filter(|(path, _)| !inert.contains(&path.to_string().as_str())) {
        let value = match path.find(&full) {
            _ if example == json!({}) => json!({"featureGates": {"ImageVolume": false}}),
            _ if path.last_key() == "architecture" => {
                json!(if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" })
            }
            Some(Value::String(same)) if example == **same => json!(format!("{same}x")),
            Some(same) if *same == example => json!(null),
            _ => example,
        };
        let mut changed = full.clone();
        *path.0.iter().fold(&mut changed, |parent, step| match step {
            Step::Key(key) => &mut parent[key],
            Step::Index(_) if parent.is_null() => {
                *parent = json!([{}]);
                &mut parent[0]
            }
            Step::Index(index) => &mut parent[index],
        }) = value.clone();
        project.configure(&changed.to_string());
        if project.findings("--depth file").is_empty() {
            let status = project.run("status");
            let wants_chart = status.stderr.contains("cannot fetch the chart");
            let is_noticed = wants_chart || status.stderr.contains("error[") || status.stdout.contains(" to change, ");
            assert!(is_noticed, "{path}: {value} was ignored: {status:?}");
        }
    }
    project.configure(FULL);
}

fn an_edit_of_a_shared_artifact_stays_on_its_node(project: &Project) {
    let sum = |node| project.on(node, "sha256sum /opt/cni/bin/portmap");
    let before = sum("cp-0");
    project.on("general-0", "echo edited >>/opt/cni/bin/portmap");
    assert_ne!(sum("general-0"), before);
    assert_eq!(sum("cp-0"), before);
    project.ok("apply");
    assert_eq!(sum("general-0"), before);
}

fn an_image_is_loaded_on_every_node(project: &Project) {
    project.on("cp-0", &format!("ctr -n k8s.io images tag {BUSYBOX} example.test/loaded:1; ctr -n k8s.io images export /var/lib/loaded.tar example.test/loaded:1"));
    project.ok(&format!("image load /var/lib/seatrial-local/{}/machine-cp-0/var-lib/loaded.tar", project.cluster_id()));
    assert_has(&project.on("batch-0", "ctr -n k8s.io images ls -q"), &["example.test/loaded:1"]);
    project.kubectl("run loaded --image example.test/loaded:1 --image-pull-policy Never -- sleep 1000");
    project.kubectl("wait --for=condition=Ready --timeout=120s pod/loaded");
    project.run("image load install-config.yaml").fails(1, &["error"]);
}

#[test]
fn two_clusters_run_side_by_side_and_only_one_reaches_the_outside() {
    let _turn = isolate();
    sh("ip address add 198.51.100.7/32 dev lo");
    let outside = Server::start("198.51.100.7", [("/".into(), b"outside"[..].into())].into());
    let private = Server::start("127.0.0.1", [("/".into(), b"private"[..].into())].into());
    let (open, closed) = (
        Project::new(LOCAL),
        Project::new(&format!("{}kubernetes: {{version: 1.31.4}}\n", LOCAL.replace("{}", "{egress: false}"))),
    );
    let fetch = |project: &Project, url: &str| {
        project.run(&format!("kubectl -- exec client -- timeout 5 wget -qO- {url}/")).stdout
    };
    for project in [&open, &closed] {
        project.ok("create cluster");
        // With no workers, the control plane takes pods.
        project.kubectl(&format!("run client --image {BUSYBOX} -- sleep 1000"));
        project.kubectl("wait --for=condition=Ready --timeout=120s pod/client");
    }
    assert_has(&closed.kubectl("version"), &["Client Version: v1.31.4", "Server Version: v1.31.4"]);
    assert_eq!([fetch(&open, &outside.url), fetch(&closed, &outside.url)], ["outside", ""]);
    assert_eq!(fetch(&open, &private.url.replace("127.0.0.1", "169.254.77.2")), "");

    closed.configure(&LOCAL.replace("{}", "{egress: true}"));
    closed.ok("apply");
    open.configure(&LOCAL.replace("{}", "{egress: false}"));
    open.ok("apply");
    assert_eq!([fetch(&open, &outside.url), fetch(&closed, &outside.url)], ["", "outside"]);
    open.ok("destroy cluster --yes");
    closed.ok("verify");
}

#[test]
#[ignore = "make soak"]
fn after_a_kill_at_any_stage_the_same_command_finishes() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}compute: [{{replicas: 1}}]\n"));
    assert_eq!(signal_at(project.spawn("create cluster"), "this computer: network", Signal::INT), Some(8));
    for step in [
        "root file system",
        ": machine",
        "copy of",
        "master-0: etcd",
        "master-0: containerd",
        "cluster: API",
        ": kube-proxy",
    ] {
        signal_at(project.spawn("create cluster"), step, Signal::KILL);
    }
    project.ok("create cluster");
    project.ok("verify");
    assert_eq!(project.changes(), [Value::Null; 0]);

    // As after a restart of the computer: every process is gone, and the disks are there.
    let id = project.cluster_id();
    project.kubectl("create configmap survivor");
    sh(&format!("cd /var/lib/seatrial-local/{id}; kill -9 $(for file in */pid; do cat $file; echo; done)"));
    project.run("status").fails(7, &["not healthy"]);
    project.ok("apply");
    project.kubectl("get configmap survivor");
    project.ok("verify");

    signal_at(project.spawn("destroy cluster --yes"), "remove API", Signal::KILL);
    project.run("apply").fails(1, &["half destroyed"]);
    project.ok("destroy cluster --yes");
    assert_nothing_is_left(&project, &id);
}

#[test]
fn after_a_kill_at_any_stage_destroy_cleans_up() {
    let _turn = isolate();
    let project = Project::new(LOCAL);
    for (step, loses_state) in [
        ("folder and cgroups", false),
        ("egress", false),
        (": machine", true),
        ("copy of containerd", false),
        ("cluster: API", true),
    ] {
        signal_at(project.spawn("create cluster"), step, Signal::KILL);
        let id = project.cluster_id();
        if loses_state {
            std::fs::remove_dir_all(project.path("state")).unwrap();
        }
        project.ok("destroy cluster --yes");
        assert_nothing_is_left(&project, &id);
    }
}

#[test]
fn a_unit_that_fails_stops_the_command_with_its_log_and_a_fixed_file_goes_on() {
    let _turn = isolate();
    // Only a real machine can tell that it has less memory than this.
    let pool = "{replicas: 1, kubelet: {config: {systemReserved: {memory: 900Ti}}}}";
    let project = Project::new(&format!("{LOCAL}compute: [{pool}]\n"));
    // The folder is a user's who ran the command with sudo.
    std::os::unix::fs::chown(project.folder.path(), Some(4321), Some(4321)).unwrap();
    let too_large = project.read("install-config.yaml");
    // etcd opens this port only after its own, and the trial cannot know the node's addresses.
    project.configure(&format!(
        "{LOCAL}kubernetes: {{etcd: {{args: {{listen-metrics-urls: 'http://192.0.2.9:2381'}}}}}}\n"
    ));
    let outcome = project.run("create cluster");
    assert_ne!(outcome.code, 0);
    assert_has(&outcome.stderr, &["etcd exited; its last log lines", "cannot assign requested address"]);
    project.configure(&too_large);
    project.run("create cluster").fails(6, &["worker-0", "kubelet exited; its last log lines", "Node Allocatable"]);
    project.configure(LOCAL);
    project.ok("create cluster --yes");
    // The worker never came up. Its Node goes all the same, and so does the other's taint.
    assert_eq!(project.kubectl("get node master-0 -o jsonpath={.spec.taints}"), "");
    assert_eq!(project.kubectl("get nodes -o name"), "node/master-0\n");
    for file in ["auth", "auth/kubeconfig", "state/cluster.json", "metadata.json", "seatrial.lock", ".gitignore"] {
        assert_eq!(project.path(file).metadata().unwrap().uid(), 4321, "{file}");
    }
    assert_eq!(project.path("state").metadata().unwrap().permissions().mode() & 0o777, 0o700);

    // What a kill leaves in the middle of making a Service.
    project.kubectl("delete service kube-dns --namespace kube-system");
    let parent = "{resource: services, namespace: kube-system, name: kube-dns}";
    let head = "apiVersion: networking.k8s.io/v1\nkind: IPAddress\nmetadata: {name: 172.30.0.10}";
    project.write("leaked.yaml", format!("{head}\nspec: {{parentRef: {parent}}}\n"));
    project.kubectl("create --filename leaked.yaml");

    project.configure(&format!("{LOCAL}compute: [{{replicas: 1}}]\n"));
    project.ok("apply");
    assert_has(&project.kubectl("get node master-0 -o jsonpath={.spec.taints}"), &["control-plane"]);
    project.configure(LOCAL);
    project.run("apply").fails(2, &["worker-0", "needs approval"]);
    project.ok("apply --yes");
    assert_eq!(project.kubectl("get nodes -o name"), "node/master-0\n");
    assert_eq!(project.kubectl("get node master-0 -o jsonpath={.spec.taints}"), "");
    assert_eq!(project.changes(), [Value::Null; 0]);
}
