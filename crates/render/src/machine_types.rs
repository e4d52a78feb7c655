//! The Machine API's objects as they are stored in the cluster.
//!
//! Users write these objects too, so each part of a spec keeps the fields that it does not name in `other`, and an object
//! can be read and written back without loss.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::machine_api::{API_VERSION, FINALIZER, GROUP, NAMESPACE, POOL_SET, name_digest};

macro_rules! resource {
    ($kind:ident, $plural:literal, $spec:ty, $status:ty) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $kind {
            api_version: String,
            kind: String,
            pub metadata: ObjectMeta,
            pub spec: $spec,
            #[serde(default, skip_serializing_if = "is_default")]
            pub status: $status,
        }

        impl $kind {
            fn with_metadata(metadata: ObjectMeta, spec: $spec) -> Self {
                let (api_version, kind) = (API_VERSION.into(), stringify!($kind).into());
                Self { api_version, kind, metadata, spec, status: Default::default() }
            }
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &str = API_VERSION;
            const GROUP: &str = GROUP;
            const KIND: &str = stringify!($kind);
            const VERSION: &str = "v1beta1";
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Machine, "machines", MachineSpec, MachineStatus);
resource!(MachineSet, "machinesets", MachineSetSpec, MachineSetStatus);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// The labels and annotations of its Node.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<MachineTaint>,
    #[serde(skip_serializing_if = "is_default")]
    pub lifecycle_hooks: LifecycleHooks,
    #[serde(rename = "providerID", skip_serializing_if = "is_default")]
    pub provider_id: Option<String>,
    pub provider_spec: ProviderSpecHolder,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateMeta {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The schema does not check `timeAdded`, so with Kubernetes' own type one bad Machine would make the list unreadable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineTaint {
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LifecycleHooks {
    #[serde(skip_serializing_if = "is_default")]
    pub pre_drain: Vec<LifecycleHook>,
    #[serde(skip_serializing_if = "is_default")]
    pub pre_terminate: Vec<LifecycleHook>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LifecycleHook {
    pub name: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderSpecHolder {
    /// Its type depends on the cloud.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Value,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// Only the controller writes it, as a merge patch, so a field that is `None` is written as `null`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    pub phase: Option<Phase>,
    /// The controller sets this once the Machine has had an instance.
    pub addresses: Option<Vec<MachineAddress>>,
    pub provider_status: Option<ProviderStatus>,
    pub node_ref: Option<ObjectReference>,
    pub error_reason: Option<String>,
    pub error_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Provisioning,
    Provisioned,
    Running,
    Deleting,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineAddress {
    #[serde(rename = "type")]
    pub type_: String,
    pub address: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderStatus {
    pub instance_id: Option<String>,
    pub instance_state: Option<String>,
    pub pod_subnet: Option<Ipv4Net>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSetSpec {
    /// The API server defaults it to 1.
    pub replicas: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub min_ready_seconds: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub delete_policy: Option<DeletePolicy>,
    pub selector: Selector,
    pub template: MachineTemplate,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletePolicy {
    /// The schema allows an empty string, which OpenShift's tools write.
    #[serde(alias = "")]
    Random,
    Newest,
    Oldest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: BTreeMap<String, String>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineTemplate {
    pub metadata: TemplateMeta,
    pub spec: MachineSpec,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSetStatus {
    pub replicas: usize,
    pub ready_replicas: usize,
    pub available_replicas: usize,
    pub observed_generation: Option<i64>,
    pub label_selector: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Machine {
    pub fn has_failed(&self) -> bool {
        self.status.phase == Some(Phase::Failed)
    }
}

impl MachineAddress {
    pub fn internal(address: Option<Ipv4Addr>) -> Self {
        Self { type_: "InternalIP".into(), address: address.map(|address| address.to_string()) }
    }
}

impl MachineSet {
    /// The MachineSet of one of the file's pools.
    pub fn of_pool(name: &str, labels: BTreeMap<String, String>, spec: MachineSetSpec) -> Self {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            namespace: Some(NAMESPACE.into()),
            labels: Some(labels),
            annotations: Some([(POOL_SET.into(), name_digest(name))].into()),
            ..ObjectMeta::default()
        };
        Self::with_metadata(metadata, spec)
    }

    /// Whether this is a pool's set. A user's own set is not, even if it is a renamed copy of a pool's.
    pub fn is_of_a_pool(&self) -> bool {
        let recorded = self.metadata.annotations.as_ref().and_then(|annotations| annotations.get(POOL_SET));
        recorded == Some(&name_digest(self.metadata.name.as_deref().unwrap_or_default()))
    }

    /// A Machine as the template describes it. It has no owner yet, since the set may not be stored yet.
    pub fn machine(&self, name: &str) -> Machine {
        let template = &self.spec.template;
        let metadata = ObjectMeta {
            name: Some(name.into()),
            namespace: Some(NAMESPACE.into()),
            labels: Some(template.metadata.labels.clone()),
            annotations: Some(template.metadata.annotations.clone()),
            finalizers: Some(vec![FINALIZER.into()]),
            ..ObjectMeta::default()
        };
        Machine::with_metadata(metadata, template.spec.clone())
    }

    /// The reference that makes a Machine a member of this set, which must have been read from the API.
    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.metadata.name.clone().unwrap_or_default(),
            uid: self.metadata.uid.clone().unwrap_or_default(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_users_set_is_written_back_with_every_field() {
        let spec = json!({
            "metadata": {"labels": {"empty": ""}, "generateName": "a"},
            "taints": [{"key": "a", "effect": "NoSchedule", "timeAdded": "no time"}],
            "lifecycleHooks": {"preDrain": [{"name": "a", "owner": "b"}], "later": 1},
            "providerSpec": {"value": {"gpus": [{"count": 1}]}, "later": 1},
            "authoritativeAPI": "MachineAPI",
        });
        let written = json!({
            "apiVersion": API_VERSION,
            "kind": "MachineSet",
            "metadata": {"name": "a"},
            "spec": {
                "replicas": 0,
                "minReadySeconds": 0,
                "deletePolicy": "Oldest",
                "selector": {"matchLabels": {"a": "b"}, "matchExpressions": []},
                "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec, "later": 1},
                "authoritativeAPI": "MachineAPI",
            },
        });
        let set: MachineSet = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(serde_json::to_value(&set).unwrap(), written);
        assert_eq!(serde_json::to_value(set.machine("b").spec).unwrap(), spec);
    }

    #[test]
    fn a_renamed_copy_of_a_pools_set_is_the_users() {
        let mut set = MachineSet::of_pool("a", BTreeMap::new(), MachineSetSpec::default());
        assert!(set.is_of_a_pool());
        set.metadata.name = Some("b".into());
        assert!(!set.is_of_a_pool());
    }
}
