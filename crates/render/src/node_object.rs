//! The labels, taints and pod subnet that seatrial sets on the Node that a kubelet registers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use seatrial_config::model::{Taint, TaintEffect};
use seatrial_spec::Spec;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::addon::{named, to_value};
use crate::layout::{Node, Role};

/// A kubelet registers its Node with this taint, which keeps pods away until the Node has its labels and taints.
pub const STARTUP_TAINT: &str = "seatrial/uninitialized";

/// The labels and taints that the file gives a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelsAndTaints {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

pub fn labels_and_taints(spec: &Spec, node: &Node) -> LabelsAndTaints {
    let pool = node.pool_in(spec);
    let mut labels = BTreeMap::from([(format!("node-role.kubernetes.io/{}", node.role.name()), String::new())]);
    let mut taints = pool.taints.clone();
    if node.role == Role::ControlPlane && spec.has_workers() {
        let reserved = control_plane_taint();
        if taints.iter().all(|taint| taint.key != reserved.key) {
            taints.push(reserved);
        }
        if spec.cloud().is_some() {
            // An instance can be behind only one of Google's load balancers, and a control plane is behind the API's.
            labels.insert("node.kubernetes.io/exclude-from-external-load-balancers".into(), String::new());
        }
    }
    if let Some(placement) = &node.placement {
        labels.extend(placement.labels.clone());
    }
    labels.extend(pool.labels.clone());
    LabelsAndTaints { labels, taints }
}

pub fn node_object(spec: &Spec, node: &Node) -> Value {
    let LabelsAndTaints { labels, taints } = labels_and_taints(spec, node);
    let node_spec = k8s::NodeSpec {
        pod_cidr: Some(node.pod_subnet.to_string()),
        provider_id: node.placement.as_ref().and_then(|placement| placement.provider_id.clone()),
        taints: Some(taints.iter().map(api_taint).collect()),
        ..Default::default()
    };
    let metadata = ObjectMeta { labels: Some(labels), ..named(&node.name) };
    to_value(k8s::Node { metadata, spec: Some(node_spec), status: None })
}

pub fn api_taint(taint: &Taint) -> k8s::Taint {
    k8s::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.to_string(),
        time_added: None,
    }
}

pub(crate) fn control_plane_taint() -> Taint {
    Taint { key: "node-role.kubernetes.io/control-plane".into(), value: None, effect: TaintEffect::NoSchedule }
}
