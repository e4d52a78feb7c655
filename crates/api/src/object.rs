//! Accessors for the optional fields of Kubernetes objects that seatrial reads most.

use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, Service, Taint};
use serde_json::Value;

pub trait ObjectExt: kube::Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }
}

impl<K: kube::Resource> ObjectExt for K {}

pub trait NodeExt {
    fn ready_condition(&self) -> Option<&NodeCondition>;

    fn is_cordoned(&self) -> bool;

    fn taints(&self) -> &[Taint];

    fn pod_cidr(&self) -> Option<&str>;

    fn provider_id(&self) -> Option<&str>;

    /// The version is `None` until the kubelet has posted its status.
    fn kubelet_version(&self) -> Option<&str>;

    fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|condition| condition.status == "True")
    }
}

impl NodeExt for Node {
    fn ready_condition(&self) -> Option<&NodeCondition> {
        self.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }

    fn is_cordoned(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
    }

    fn taints(&self) -> &[Taint] {
        self.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
    }

    fn pod_cidr(&self) -> Option<&str> {
        self.spec.as_ref()?.pod_cidr.as_deref()
    }

    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }

    fn kubelet_version(&self) -> Option<&str> {
        let info = self.status.as_ref()?.node_info.as_ref()?;
        Some(info.kubelet_version.as_str()).filter(|version| !version.is_empty())
    }
}

pub trait PodExt {
    fn is_ready(&self) -> bool;

    fn phase(&self) -> Option<&str>;

    fn node_name(&self) -> Option<&str>;
}

impl PodExt for Pod {
    fn is_ready(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions).flatten();
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }
}

pub fn cluster_ip(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.cluster_ip.as_deref()
}

/// The name in a manifest of any kind.
pub fn name_of(manifest: &Value) -> &str {
    manifest["metadata"]["name"].as_str().unwrap_or_default()
}
