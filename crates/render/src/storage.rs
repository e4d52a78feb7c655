//! The default StorageClass, and the rights with which the agent serves folders on the nodes.

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, ValidatingAdmissionPolicySpec};
use k8s_openapi::api::core::v1::{TopologySelectorLabelRequirement, TopologySelectorTerm};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seatrial_spec::{Class, Driver};
use serde_json::Value;

use crate::addon::{
    admission_policy, cluster_rights, named, on_operations, rule, strings, subject, to_value, validation,
};
use crate::key_order::{self, ordered};
use crate::keys::{NODE_USER, NODES_GROUP};

pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// This label of a node-local PersistentVolume names the node that holds it.
pub const VOLUME_NODE: &str = "seatrial/node";
/// A node-local PersistentVolume has this annotation until its node has made the folder.
/// After that, a missing folder is lost data.
pub const VOLUME_PENDING: &str = "seatrial/folder-pending";
/// This annotation of a cloud's Node lists the volume folders on its disk that hold data.
pub const NODE_FOLDERS: &str = "seatrial/volume-folders";
pub const LOCAL_PROVISIONER: &str = Driver::Local.provisioner();
/// The prefix of a node-local volume's name, which is also the name of its folder.
pub const VOLUME_PREFIX: &str = "folder-";

pub fn storage_class(class: &Class) -> Value {
    let annotations = Some([(DEFAULT_CLASS.into(), "true".into())].into());
    let mut object = StorageClass {
        metadata: ObjectMeta { annotations, ..named(&class.name) },
        provisioner: class.driver.provisioner().into(),
        reclaim_policy: Some(class.reclaim_policy.to_string()),
        // A disk lives in one zone and a folder on one node, so the pod is placed first.
        volume_binding_mode: Some("WaitForFirstConsumer".into()),
        allow_volume_expansion: Some(class.driver != Driver::Local),
        ..Default::default()
    };
    if !class.parameters.is_empty() {
        object.parameters = Some(class.parameters.clone().into_iter().collect());
    }
    if !class.mount_options.is_empty() {
        object.mount_options = Some(class.mount_options.clone());
    }
    if let Some(key) = class.driver.zone_key().filter(|_| !class.zones.is_empty()) {
        let zones = TopologySelectorLabelRequirement { key: key.into(), values: class.zones.clone() };
        object.allowed_topologies = Some(vec![TopologySelectorTerm { match_label_expressions: Some(vec![zones]) }]);
    }
    ordered(to_value(object), key_order::STORAGE)
}

/// RBAC cannot tell one node's volumes from another's, so a policy narrows the rights to patch and delete.
pub(crate) fn node_rights() -> Vec<Value> {
    let endpoints = rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]);
    let rules = vec![
        rule("", &["persistentvolumes"], &["list", "watch", "patch", "delete"]),
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["create", "get"]),
        PolicyRule { resource_names: strings(&["kubernetes"]), ..endpoints },
    ];
    let rights = cluster_rights(NODES_GROUP, rules, &subject("Group", NODES_GROUP));
    let policy = admission_policy("seatrial-node-volumes", own_volumes_only());
    rights.into_iter().chain(policy).map(|object| ordered(object, key_order::STORAGE)).collect()
}

fn own_volumes_only() -> ValidatingAdmissionPolicySpec {
    let is_own = format!(
        "has(oldObject.metadata.labels) && '{VOLUME_NODE}' in oldObject.metadata.labels && \
         request.userInfo.username == '{NODE_USER}' + oldObject.metadata.labels['{VOLUME_NODE}']"
    );
    let may_delete = format!("request.operation != 'DELETE' || {is_own} && oldObject.status.phase == 'Released'");
    let kept = ["spec", "metadata.labels", "metadata.?finalizers", "metadata.?ownerReferences"]
        .map(|field| format!("object.{field} == oldObject.{field}"))
        .join(" && ");
    let may_update = format!(
        "request.operation != 'UPDATE' || {is_own} && {kept} && '{VOLUME_PENDING}' in oldObject.metadata.annotations && \
         !('{VOLUME_PENDING}' in object.metadata.annotations)"
    );
    let by_a_node =
        MatchCondition { name: "by-a-node".into(), expression: format!("'{NODES_GROUP}' in request.userInfo.groups") };
    ValidatingAdmissionPolicySpec {
        match_constraints: Some(on_operations(&["UPDATE", "DELETE"], "", "v1", "persistentvolumes")),
        match_conditions: Some(vec![by_a_node]),
        validations: Some(vec![
            validation(may_delete, "a node may delete only its own released volumes"),
            validation(may_update, "a node may only report that it has made its own volume's folder"),
        ]),
        ..Default::default()
    }
}
