//! The default StorageClass, and the rights with which the agent serves folders on the nodes.

use seatrial_spec::{Class, Driver};
use serde_json::{Value, json};

use crate::keys::NODE_USER;
use crate::objects::{admission_policy, binding, group, role, rule};

pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// On a node-local PersistentVolume: the node that holds it.
pub const VOLUME_NODE: &str = "seatrial/node";
/// On a node-local PersistentVolume until its node has made the folder. After that, a missing folder is lost data.
pub const VOLUME_PENDING: &str = "seatrial/folder-pending";
/// On a cloud's Node: the volume folders on its disk that hold data.
pub const NODE_FOLDERS: &str = "seatrial/volume-folders";
pub const LOCAL_PROVISIONER: &str = Driver::Local.provisioner();
/// The start of such a volume's name, which is also its folder's.
pub const VOLUME_PREFIX: &str = "folder-";
pub(crate) const NODES: &str = "seatrial:nodes";

pub fn storage_class(class: &Class) -> Value {
    let mut object = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": class.name, "annotations": {DEFAULT_CLASS: "true"}},
        "provisioner": class.driver.provisioner(),
        "reclaimPolicy": class.reclaim_policy,
        // A disk lives in one zone and a folder on one node, so the pod is placed first.
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": class.driver != Driver::Local,
    });
    if !class.parameters.is_empty() {
        object["parameters"] = json!(class.parameters);
    }
    if !class.mount_options.is_empty() {
        object["mountOptions"] = json!(class.mount_options);
    }
    if !class.zones.is_empty() {
        object["allowedTopologies"] =
            json!([{"matchLabelExpressions": [{"key": class.driver.zone_key(), "values": class.zones}]}]);
    }
    object
}

/// RBAC cannot tell one node's volumes from another's, so a policy narrows the rights to patch and delete.
pub(crate) fn node_rights() -> Vec<Value> {
    let mut api_servers = rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]);
    api_servers["resourceNames"] = json!(["kubernetes"]);
    let rules = json!([
        rule("", &["persistentvolumes"], &["list", "watch", "patch", "delete"]),
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["create", "get"]),
        api_servers,
    ]);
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
    let policy = json!({
        "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE", "DELETE"], "resources": ["persistentvolumes"]}]},
        "matchConditions": [{"name": "by-a-node", "expression": format!("'{NODES}' in request.userInfo.groups")}],
        "validations": [
            {"expression": may_delete, "message": "a node may delete only its own released volumes"},
            {"expression": may_update, "message": "a node may only report that it has made its own volume's folder"},
        ],
    });
    [role(NODES, &rules), binding(NODES, NODES, &group(NODES))]
        .into_iter()
        .chain(admission_policy("seatrial-node-volumes", policy))
        .collect()
}
