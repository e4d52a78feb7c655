//! CoreDNS.

use seatrial_base::Artifact;
use seatrial_config::model::TaintEffect;
use seatrial_spec::{Pool, Spec};
use serde_json::{Value, json};

use crate::objects::{binding, control_plane_taint, role};

const REPLICAS: usize = 2;

const COREFILE: &str = ".:53 {
    errors
    health {
        lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    prometheus :9153
    forward . /etc/resolv.conf
    cache 30
    loop
    reload
    loadbalance
}
";

pub(crate) fn objects(spec: &Spec) -> Vec<Value> {
    let labels = json!({"k8s-app": "kube-dns"});
    let object = |api_version: &str, kind: &str, name: &str, key: &str, body: Value| {
        let mut object = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": "kube-system", "labels": labels},
        });
        object[key] = body;
        object
    };
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "namespaces", "pods", "services"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let nodes: usize = spec.pools.iter().map(|pool| pool.machines.len()).sum();
    let deployment = json!({
        "replicas": nodes.min(REPLICAS),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod(spec, &labels)},
    });
    let service = json!({
        "clusterIP": spec.dns_address(),
        "selector": labels,
        "ports": [
            {"name": "dns", "port": 53, "protocol": "UDP"},
            {"name": "dns-tcp", "port": 53, "protocol": "TCP"},
            {"name": "metrics", "port": 9153, "protocol": "TCP"},
        ],
    });
    let budget =
        json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    vec![
        object("v1", "ServiceAccount", "coredns", "automountServiceAccountToken", true.into()),
        role("seatrial:coredns", &rules),
        binding(
            "seatrial:coredns",
            "seatrial:coredns",
            &json!({"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}),
        ),
        object("v1", "ConfigMap", "coredns", "data", json!({"Corefile": COREFILE})),
        object("v1", "Service", "kube-dns", "spec", service),
        object("apps/v1", "Deployment", "coredns", "spec", deployment),
        object("policy/v1", "PodDisruptionBudget", "coredns", "spec", budget),
    ]
}

fn pod(spec: &Spec, labels: &Value) -> Value {
    // However the workers are tainted, the control planes can always take it.
    let mut taints = vec![control_plane_taint()];
    taints.extend(spec.pools[0].taints.iter().cloned());
    let repels = |pool: &Pool| pool.taints.iter().any(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    let workers = &spec.pools[1..];
    let open_workers: usize = workers.iter().filter(|pool| !repels(pool)).map(|pool| pool.machines.len()).sum();
    if spec.pools[0].machines.len() + open_workers < REPLICAS {
        // The second replica has no other machine to go to.
        taints.extend(workers.iter().flat_map(|pool| pool.taints.iter().cloned()));
    }
    let tolerations: Value = taints.iter().map(|taint| json!({"key": taint.key, "operator": "Exists"})).collect();
    // Only replicas of one revision keep apart, so that a rollout finds room on a cluster of one or two nodes.
    let apart = json!({
        "labelSelector": {"matchLabels": labels},
        "matchLabelKeys": ["pod-template-hash"],
        "topologyKey": "kubernetes.io/hostname",
    });
    json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "tolerations": tolerations,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}],
        },
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
        "containers": [{
            "name": "coredns",
            "image": Artifact::CoreDnsImage.image_name(),
            "imagePullPolicy": "Never",
            "args": ["-conf", "/etc/coredns/Corefile"],
            "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
            "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 10},
            "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 5},
        }],
    })
}
