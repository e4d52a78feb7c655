//! "Ready" means that a new pod has just worked, and a change after which none does is rolled back.

use serde_json::{Value, json};

use crate::support::hosts::{Hosts, config, machines};
use crate::support::*;

fn cri(settings: Value) -> String {
    format!("kubernetes: {}", json!({"containerd": {"config": {"plugins": {"io.containerd.grpc.v1.cri": settings}}}}))
}

fn with_worker_kubelet(project: &Project, kubelet: &str) {
    project.edit("install-config.yaml", "[{replicas: 1}]", &format!("[{{replicas: 1, kubelet: {kubelet}}}]"));
}

#[test]
fn a_runtime_that_starts_no_pod_is_rolled_back_and_reaches_no_second_node() {
    let cluster = shared::local();
    let worker = cluster.invocation_ids("worker-0");
    for settings in [
        json!({"containerd": {"runtimes": {"runc": {"options": {"BinaryName": "/usr/bin/crun"}}}}}),
        json!({"containerd": {"default_runtime_name": "gone", "runtimes": {"gone": {"runtime_type": "io.containerd.gone.v1"}}}}),
        json!({"sandbox_image": "127.0.0.1:9/pause:1"}),
    ] {
        cluster.append(&cri(settings));
        cluster.run("apply").fails(6, &["master-0", "containerd cannot start a pod", "rolled back", "runs as before"]);
        cluster.revert();
    }
    assert_eq!(cluster.invocation_ids("worker-0"), worker);
    cluster.assert_no_changes();
}

/// Under this the kubelet is healthy, and starts no pod.
const BAD_RESOLVER: &str = "{config: {resolvConf: /etc/no-such-resolv.conf}}";

#[test]
fn a_kubelet_that_starts_no_pod_is_rolled_back_even_if_its_probe_was_interrupted() {
    let cluster = shared::local();
    let worker = cluster.invocation_ids("worker-0");
    cluster.append(&format!("kubernetes: {{kubelet: {BAD_RESOLVER}}}"));
    let mut applying = cluster.spawn("apply");
    eventually("the change waits for its probe", || {
        let changed = "grep -q no-such /var/lib/kubelet/config.yaml && ! pgrep -f '[a]gent install'";
        cluster.run(&format!("shell master-0 -- sh -c \"{changed}\"")).code == 0
    });
    applying.kill().and_then(|()| applying.wait()).unwrap();
    cluster.run("status").fails(7, &["a new pod does not start on master-0"]);
    cluster.run("apply").fails(6, &["a new pod does not start on master-0", "no-such-resolv.conf", "rolled back"]);
    assert_eq!(cluster.invocation_ids("worker-0"), worker);
    cluster.revert();
    cluster.assert_no_changes();
}

#[test]
fn a_change_of_a_unit_that_is_down_is_probed_too() {
    let cluster = shared::local();
    cluster.on("worker-0", "systemctl stop kubelet");
    with_worker_kubelet(&cluster, BAD_RESOLVER);
    cluster.run("apply").fails(6, &["a new pod does not start on worker-0", "rolled back"]);
    cluster.revert();
    cluster.assert_no_changes();
}

#[test]
fn an_apply_with_nothing_left_to_change_still_makes_the_probe_that_was_cut_short() {
    let cluster = shared::local();
    cluster.kubectl("label node worker-0 node-role.kubernetes.io/worker-");
    signal_at(cluster.spawn("apply"), "cluster: nodes take pods", rustix::process::Signal::KILL);
    cluster.assert_no_changes();
    assert_has(&cluster.run("apply").stderr, &["a new pod starts on each node"]);
    assert!(!cluster.run("apply").stderr.contains("a new pod"));
}

#[test]
fn the_pause_image_comes_back_by_itself() {
    let cluster = shared::local();
    cluster.on("worker-0", "ctr -n k8s.io images rm seatrial.invalid/pause:bundled");
    eventually("it is back", || cluster.on("worker-0", "ctr -n k8s.io images ls -q").contains("pause:bundled"));
}

#[test]
fn a_rollback_brings_back_the_users_drop_in() {
    let cluster = shared::local();
    let drop_in = "/etc/systemd/system/kubelet.service.d/mine.conf";
    cluster.on("worker-0", &format!("printf '[Service]\\nEnvironment=MINE=yes\\n' | install -D /dev/stdin {drop_in}"));
    with_worker_kubelet(&cluster, "{config: {cgroupRoot: /nope}}");
    cluster.run("apply").fails(6, &["rolled back"]);
    assert!(cluster.process("worker-0", "kubelet", "environ").contains(&"MINE=yes".into()));
}

#[test]
fn a_scheduler_that_places_no_pod_is_rolled_back() {
    let cluster = shared::local();
    let term = json!({"matchExpressions": [{"key": "nowhere", "operator": "Exists"}]});
    let args =
        json!({"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let config = json!({"profiles": [{"pluginConfig": [{"name": "NodeAffinity", "args": args}]}]});
    cluster.append(&format!("kubernetes: {{scheduler: {{config: {config}}}}}"));
    cluster.run("apply").fails(6, &["a new pod is not scheduled", "rolled back"]);
    cluster.revert();
    cluster.assert_no_changes();
}

#[test]
fn running_pods_tokens_outlive_a_new_issuer() {
    let cluster = shared::local();
    let token = cluster.kubectl("create token default");
    cluster.append("kubernetes: {apiServer: {args: {service-account-issuer: 'https://oidc.example.test'}}}");
    cluster.ok("apply");
    let review =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token.trim()}});
    cluster.write("review.json", review.to_string());
    assert_eq!(cluster.kubectl("create -f review.json -o jsonpath={.status.authenticated}"), "true");
    assert_has(
        &cluster.kubectl("get --raw /.well-known/openid-configuration"),
        &[r#""issuer":"https://oidc.example.test""#],
    );
    cluster.assert_no_changes();
}

#[test]
fn an_api_server_that_rejects_running_pods_tokens_is_rolled_back() {
    let cluster = shared::local();
    cluster.append("kubernetes: {apiServer: {args: {api-audiences: sts.example.test}}}");
    cluster.run("apply").fails(6, &["the tokens of running pods are not accepted", "rolled back", "api-audiences"]);
    cluster.revert();
    cluster.assert_no_changes();
}

#[test]
fn pod_security_taints_and_full_nodes_do_not_fail_the_probe() {
    let cluster = shared::local();
    cluster.kubectl("label namespace kube-system pod-security.kubernetes.io/enforce=restricted");
    cluster.kubectl("taint nodes --all mine=yes:NoSchedule");
    let dns = || cluster.kubectl("-n kube-system get pods -l k8s-app=kube-dns -o name");
    let before = dns();
    // Each node has a DNS pod already.
    cluster.append("kubernetes: {kubelet: {config: {maxPods: 1}}}");
    let applied = cluster.run("apply");
    assert!(!applied.stderr.contains("note:"), "{}", applied.stderr);
    assert_has(&applied.stderr, &["a new pod starts on each node"]);
    applied.ok();
    assert_eq!(dns(), before);
    cluster.kubectl("taint nodes --all mine-");
}

#[test]
fn a_cluster_without_a_pod_network_is_probed_on_the_hosts() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}networking: {{networkType: None}}\n"));
    project.ok("create cluster");
    project.append("kubernetes: {kubelet: {config: {maxPods: 50}}, scheduler: {env: {GOGC: 90}}}");
    let applied = project.run("apply");
    assert!(!applied.stderr.contains("even before the change"), "{}", applied.stderr);
    assert_has(&applied.stderr, &["a new pod starts on each node"]);
    applied.ok();
}

#[test]
fn a_frozen_agent_is_named_and_replaced_by_itself() {
    let cluster = shared::local();
    let pid = || cluster.on("worker-0", "systemctl show --value -p MainPID seatrial-agent");
    let frozen = pid();
    cluster.on("worker-0", &format!("kill -STOP {frozen}"));
    cluster.run("status").fails(7, &["worker-0: seatrial-agent is frozen"]);
    eventually("systemd has started another agent", || ![&frozen, "0\n"].contains(&pid().as_str()));
    eventually("the cluster is healthy", || cluster.run("status").code == 0);
}

#[test]
fn a_frozen_kubelet_is_fixed_by_apply() {
    let cluster = shared::local();
    cluster.on("worker-0", "systemctl kill --signal=STOP kubelet");
    assert_has(&cluster.ok("plan"), &["worker-0\n  ~ kubelet"]);
    cluster.ok("apply");
    cluster.ok("status");
}

#[test]
fn a_node_that_was_deleted_comes_back_whole() {
    let cluster = shared::local();
    cluster.kubectl("delete node worker-0");
    cluster.ok("apply");
    assert_has(&cluster.kubectl("get node worker-0 --show-labels"), &["kubernetes.io/hostname=worker-0", "/worker="]);
    assert_eq!(cluster.kubectl("get node worker-0 -o jsonpath={.spec.taints}"), "");
    eventually("it has its CSINode", || cluster.run("kubectl -- get csinode worker-0").code == 0);
}

#[test]
fn a_static_pod_starts_on_a_new_node() {
    let cluster = shared::local();
    let container = json!({"name": "a", "image": BUSYBOX, "command": ["sleep", "1000"]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": {"containers": [container]}});
    let file = json!({"path": "/etc/kubernetes/manifests/static.yaml", "content": pod.to_string()});
    let kubelet = json!({"config": {"staticPodPath": "/etc/kubernetes/manifests"}, "files": [file]});
    let pools = format!("[{{replicas: 1}}, {{name: extra, replicas: 1, kubelet: {kubelet}}}]");
    cluster.edit("install-config.yaml", "[{replicas: 1}]", &pools);
    cluster.ok("apply");
    eventually("its container runs", || cluster.on("extra-0", "ps -eo args").contains("sleep 1000"));
}

#[test]
fn an_api_address_that_does_not_answer_is_named() {
    let hosts = Hosts::boot(1);
    let project = hosts.project("");
    project.configure(&config(&machines(&[1], &[])).replace("user: admin", "user: admin, apiAddress: 10.77.0.50"));
    assert_has(&project.ok("check"), &["warning[host-unreachable]", "nothing answers at 10.77.0.50:6443"]);
    let created = project.run("create cluster");
    assert_has(&created.stderr, &["the kubeconfig's address 10.77.0.50:6443 does not answer"]);
    created.ok();
    project.run("status").fails(7, &["the kubeconfig's address 10.77.0.50:6443 does not answer"]);
}

#[test]
fn dns_spreads_over_two_machines_when_the_cluster_grows() {
    let _turn = isolate();
    let project = Project::new(&format!("{LOCAL}compute: [{{replicas: 0}}]\n"));
    project.ok("create cluster");
    // With the workers tainted, the scheduler's own wish to spread is not enough.
    project.edit("install-config.yaml", "replicas: 0", "replicas: 1, taints: [{key: gpu, effect: NoSchedule}]");
    project.ok("apply");
    assert_has(&project.ok("status"), &["DNS answers, with pods on master-0 and worker-0"]);
}
