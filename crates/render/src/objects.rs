//! What seatrial creates through the API.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicySpec;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::PolicyRule;
use seatrial_config::model::{NetworkType, UnenforcedPolicies};
use seatrial_spec::{Registry, Spec};
use serde_json::Value;

use crate::addon::{
    admission_policy, cluster_binding, cluster_rights, named_in, on_operations, rule, strings, subject, to_value,
    validation,
};
use crate::key_order::{self, ordered};
use crate::keys::{ADMIN_GROUP, APPROVER, KUBELET_CLIENT, SIGNER};
use crate::{dns, load_balancers, machine_objects, storage};

/// Returns every object except the Nodes.
pub fn objects(spec: &Spec, registry: &dyn Registry) -> Vec<Value> {
    let mut objects = access_rights();
    objects.extend(dns::objects(spec));
    objects.extend(storage::node_rights());
    if let Some(class) = &spec.storage {
        objects.extend(registry.storage_driver(class.driver).objects(class, spec.cloud()));
    }
    if spec.networking.network_type == NetworkType::Routed
        && spec.networking.unenforced_policies == UnenforcedPolicies::Refuse
    {
        objects.extend(refuse_network_policies());
    }
    if let Some(cloud) = spec.cloud() {
        let definition = registry.cloud(cloud.kind());
        objects.extend(machine_objects::objects(spec, cloud, definition));
        objects.extend(load_balancers::objects(cloud, definition));
    }
    objects
}

pub fn secret(namespace: &str, name: &str, entries: &[(&str, &str)]) -> Value {
    let data = entries.iter().map(|(key, text)| (key.to_string(), ByteString(text.as_bytes().into()))).collect();
    let secret = Secret { metadata: named_in(namespace, name), data: Some(data), ..Default::default() };
    ordered(to_value(secret), key_order::ACCESS)
}

/// The rights of administrators, the API server, kubelets and the agents of control planes.
fn access_rights() -> Vec<Value> {
    let renewal = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    let mut objects = vec![
        cluster_binding(ADMIN_GROUP, "cluster-admin", &subject("Group", ADMIN_GROUP)),
        cluster_binding("seatrial:apiserver-to-kubelet", "system:kubelet-api-admin", &subject("User", KUBELET_CLIENT)),
        cluster_binding("seatrial:kubelet-certificate-renewal", renewal, &subject("Group", "system:nodes")),
    ];
    objects.extend(cluster_rights(APPROVER, agent_rules(), &subject("User", APPROVER)));
    objects.into_iter().map(|object| ordered(object, key_order::ACCESS)).collect()
}

fn agent_rules() -> Vec<PolicyRule> {
    let group = "certificates.k8s.io";
    let for_signer = |name: &str, verbs: &[&str]| PolicyRule {
        resource_names: strings(&[name]),
        ..rule(group, &["signers"], verbs)
    };
    vec![
        rule(group, &["certificatesigningrequests"], &["get", "list", "watch"]),
        rule(
            group,
            &["certificatesigningrequests/approval", "certificatesigningrequests/status"],
            &["patch", "update"],
        ),
        for_signer("kubernetes.io/kubelet-serving", &["approve"]),
        for_signer(SIGNER, &["approve", "sign"]),
        rule("", &["persistentvolumeclaims"], &["list", "watch"]),
        rule("", &["persistentvolumes", "events"], &["create"]),
        rule("storage.k8s.io", &["storageclasses"], &["get"]),
        PolicyRule { non_resource_urls: strings(&["/metrics"]), verbs: vec!["get".into()], ..Default::default() },
    ]
}

/// Refuses NetworkPolicies, since one that is stored but not enforced would give a false sense of protection.
fn refuse_network_policies() -> [Value; 2] {
    let message = "this cluster's pod network, Routed, does not enforce NetworkPolicy; to store such objects anyway, \
        set networking.unenforcedPolicies: Allow in install-config.yaml";
    let policy = ValidatingAdmissionPolicySpec {
        match_constraints: Some(on_operations(&["CREATE"], "networking.k8s.io", "*", "networkpolicies")),
        validations: Some(vec![validation("false", message)]),
        ..Default::default()
    };
    admission_policy("seatrial-unenforced-network-policies", policy).map(|object| ordered(object, key_order::ACCESS))
}
