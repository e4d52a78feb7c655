//! The objects that set up the Machine API: its namespace, definitions, policies and rights.

use k8s_openapi::api::rbac::v1::PolicyRule;
use seatrial_config::shape::MachineKind;
use seatrial_spec::{Cloud, CloudDefinition, Spec};
use serde_json::Value;

use crate::addon::{cluster_binding, cluster_rights, namespace, namespaced_rights, rule, subject};
use crate::keys::APPROVER;
use crate::machine_api::{GROUP, NAMESPACE, user_data_secret_names};
use crate::{machine_crds, machine_policy};

pub(crate) fn objects(spec: &Spec, cloud: &Cloud, definition: &dyn CloudDefinition) -> Vec<Value> {
    let user_data: Vec<_> = user_data_secret_names(spec).into_iter().map(|(name, _)| name).collect();
    let mut objects = vec![namespace(NAMESPACE)];
    for kind in MachineKind::ALL {
        objects.push(machine_crds::definition(kind, cloud.kind()));
        objects.extend(machine_policy::objects(kind, cloud, definition, &user_data));
    }
    objects.extend(controller_rights());
    objects.extend(joining_rights(user_data));
    objects
}

fn controller_rights() -> Vec<Value> {
    let name = "seatrial:machines";
    let controller = subject("User", APPROVER);
    let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let cluster_rules = vec![
        rule(GROUP, &["machines", "machines/status", "machinesets", "machinesets/status"], &all),
        rule("", &["nodes"], &all),
        rule("", &["pods", "persistentvolumes"], &["list"]),
        rule("", &["pods/eviction"], &["create"]),
    ];
    let own_rules = vec![rule("", &["secrets"], &["get"]), rule("coordination.k8s.io", &["leases"], &all)];
    let token_rules = vec![rule("", &["secrets"], &["create", "patch", "delete"])];
    let mut objects = Vec::from(cluster_rights(name, cluster_rules, &controller));
    objects.extend(namespaced_rights(NAMESPACE, name, own_rules, &controller));
    objects.extend(namespaced_rights("kube-system", name, token_rules, &controller));
    objects
}

/// Lets a new machine's bootstrap token read its user data and request the kubelet's certificate.
fn joining_rights(user_data: Vec<String>) -> Vec<Value> {
    let name = "seatrial:joining-machines";
    let bootstrappers = subject("Group", "system:bootstrappers");
    let read = PolicyRule { resource_names: Some(user_data), ..rule("", &["secrets"], &["get"]) };
    let mut objects = Vec::from(namespaced_rights(NAMESPACE, name, vec![read], &bootstrappers));
    objects.push(cluster_binding(name, "system:node-bootstrapper", &bootstrappers));
    objects
}
