//! What seatrial creates through the API.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1 as k8s;
use seatrial_config::model::{NetworkType, Taint, TaintEffect, UnenforcedPolicies};
use seatrial_spec::{Registry, Spec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::keys::{ADMIN_GROUP, SIGNER};
use crate::{Node, Role};

pub(crate) const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
pub(crate) const APPROVER: &str = "seatrial:agent";
/// A kubelet registers its Node with this taint, which keeps pods away until the Node has its labels and taints.
pub const STARTUP_TAINT: &str = "seatrial/uninitialized";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The labels and taints that the file gives a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelsAndTaints {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

pub fn labels_and_taints(spec: &Spec, node: &Node) -> LabelsAndTaints {
    let pool = node.pool_in(spec);
    let role = (format!("node-role.kubernetes.io/{}", node.role.name()), String::new());
    let mut taints = pool.taints.clone();
    let reserved = control_plane_taint();
    if node.role == Role::ControlPlane && spec.has_workers() && taints.iter().all(|taint| taint.key != reserved.key) {
        taints.push(reserved);
    }
    let placement = node.placement.iter().flat_map(|placement| placement.labels.clone());
    // An instance can be behind only one of Google's load balancers, and a control plane is behind the API's.
    let is_taken = node.role == Role::ControlPlane && spec.cloud().is_some() && spec.has_workers();
    let excluded =
        is_taken.then(|| ("node.kubernetes.io/exclude-from-external-load-balancers".to_owned(), String::new()));
    LabelsAndTaints {
        labels: [role].into_iter().chain(excluded).chain(placement).chain(pool.labels.clone()).collect(),
        taints,
    }
}

pub fn api_taint(taint: &Taint) -> k8s::Taint {
    k8s::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.to_string(),
        time_added: None,
    }
}

/// What seatrial sets on the Node that the kubelet registers.
pub fn node_object(spec: &Spec, node: &Node) -> Value {
    let LabelsAndTaints { labels, taints } = labels_and_taints(spec, node);
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": labels},
        "spec": {"podCIDR": node.pod_subnet, "taints": taints},
    });
    if let Some(placement) = &node.placement {
        object["spec"]["providerID"] = placement.provider_id.as_str().into();
    }
    object
}

/// Where the API serves one of our objects.
pub fn api_path(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (version, kind, namespace) = (text("/apiVersion"), text("/kind").to_lowercase(), text("/metadata/namespace"));
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{version}{scope}/{plural}/{}", text("/metadata/name"))
}

pub(crate) fn control_plane_taint() -> Taint {
    Taint { key: "node-role.kubernetes.io/control-plane".into(), value: None, effect: TaintEffect::NoSchedule }
}

/// Every object but the Nodes.
pub fn objects(spec: &Spec, registry: &dyn Registry) -> Vec<Value> {
    let csr = "certificates.k8s.io";
    let approver_rules = json!([
        {"apiGroups": [csr], "resources": ["certificatesigningrequests"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [csr], "resources": ["certificatesigningrequests/approval", "certificatesigningrequests/status"], "verbs": ["patch", "update"]},
        {"apiGroups": [csr], "resources": ["signers"], "resourceNames": ["kubernetes.io/kubelet-serving"], "verbs": ["approve"]},
        {"apiGroups": [csr], "resources": ["signers"], "resourceNames": [SIGNER], "verbs": ["approve", "sign"]},
        {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["persistentvolumes", "events"], "verbs": ["create"]},
        {"apiGroups": ["storage.k8s.io"], "resources": ["storageclasses"], "verbs": ["get"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    let renewal = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    let mut objects = vec![
        binding(ADMIN_GROUP, "cluster-admin", &group(ADMIN_GROUP)),
        binding("seatrial:apiserver-to-kubelet", "system:kubelet-api-admin", &user(KUBELET_CLIENT)),
        binding("seatrial:kubelet-certificate-renewal", renewal, &group("system:nodes")),
        role(APPROVER, &approver_rules),
        binding(APPROVER, APPROVER, &user(APPROVER)),
    ];
    objects.extend(crate::dns::objects(spec));
    objects.extend(crate::storage::node_rights());
    if let Some(class) = &spec.storage {
        objects.extend(registry.storage_driver(class.driver).objects(class, spec.cloud()));
    }
    if spec.networking.network_type == NetworkType::Routed
        && spec.networking.unenforced_policies == UnenforcedPolicies::Refuse
    {
        objects.extend(policy_refusal());
    }
    if let Some(cloud) = spec.cloud() {
        let definition = registry.cloud(cloud.kind());
        objects.extend(crate::machine_objects::objects(spec, cloud, definition));
        objects.extend(crate::load_balancers::objects(cloud, definition));
    }
    objects
}

pub fn secret(namespace: &str, name: &str, entries: &[(&str, &str)]) -> Value {
    let data: Value = entries.iter().map(|(key, text)| (*key, BASE64_STANDARD.encode(text))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "data": data})
}

pub(crate) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub(crate) fn user(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "User", "name": name})
}

pub(crate) fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

pub(crate) fn role(name: &str, rules: &Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub(crate) fn binding(name: &str, role: &str, subject: &Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

/// A NetworkPolicy that is stored but not enforced would promise a protection that is not there.
fn policy_refusal() -> [Value; 2] {
    let message = "this cluster's pod network, Routed, does not enforce NetworkPolicy; to store such objects anyway, \
        set networking.unenforcedPolicies: Allow in install-config.yaml";
    let rule = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["networkpolicies"]});
    let validation = json!({"expression": "false", "message": message});
    admission_policy(
        "seatrial-unenforced-network-policies",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
    )
}

pub(crate) fn admission_policy(name: &str, spec: Value) -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    [
        object("ValidatingAdmissionPolicy", spec),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ]
}
