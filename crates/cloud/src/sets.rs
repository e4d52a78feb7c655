//! The file's pools as objects of the Machine API.

use seatrial_render::machine_api::{
    API_VERSION, CLUSTER_LABEL, FINALIZER, NAMESPACE, POOL_SET, SET_LABEL, seal, without_blanks,
};
use seatrial_render::{Blueprint, Node};
use seatrial_spec::Cloud;
use serde_json::{Value, json};

use crate::layout::Set;
use crate::marks::provider_value;

/// A MachineSet, and a Machine for each of `nodes`.
pub(crate) fn objects(cloud: &Cloud, set: &Set, nodes: &[&Node], blueprint: &Blueprint) -> (Value, Vec<Value>) {
    let pool = &blueprint.spec.pools[set.pool];
    let selector = json!({CLUSTER_LABEL: cloud.cluster_id, SET_LABEL: set.name});
    let mut labels = selector.clone();
    labels["machine.openshift.io/cluster-api-machine-role"] = "worker".into();
    labels["machine.openshift.io/cluster-api-machine-type"] = "worker".into();
    let mut spec =
        without_blanks(json!({"taints": pool.taints, "providerSpec": {"value": provider_value(&set.template)}}));
    if !pool.labels.is_empty() {
        spec["metadata"] = json!({"labels": pool.labels});
    }
    let machine = |node: &&Node| {
        let metadata = json!({"name": node.name, "namespace": NAMESPACE, "labels": labels, "finalizers": [FINALIZER]});
        let mut machine = json!({"apiVersion": API_VERSION, "kind": "Machine", "metadata": metadata, "spec": spec});
        machine["spec"]["providerID"] = json!(node.placement.as_ref().map(|it| &it.provider_id));
        machine
    };
    let machine_set = json!({
        "apiVersion": API_VERSION,
        "kind": "MachineSet",
        "metadata": {
            "name": set.name,
            "namespace": NAMESPACE,
            "labels": {CLUSTER_LABEL: cloud.cluster_id},
            "annotations": {POOL_SET: seal(&set.name)},
        },
        "spec": {
            "replicas": set.replicas,
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    });
    (machine_set, nodes.iter().map(machine).collect())
}
