//! Everything that seatrial ships, as a pure function of the spec, the layout, the keys and each machine's facts.
//!
//! `apply`, `plan`, `create manifests` and the trial all start from here, so they cannot disagree.

pub mod addon;
mod agent;
mod authentication;
mod control_plane;
pub mod csi;
mod dns;
mod facts;
pub mod keys;
mod kubeconfig;
mod layout;
mod load_balancers;
pub mod machine_api;
mod machine_crds;
mod machine_objects;
mod machine_policy;
pub mod machine_types;
mod objects;
pub mod paths;
mod runtime;
mod service;
mod storage;
mod toolkit;
mod unit;
mod worker;

pub use agent::{AgentConfig, ApiEndpoints};
pub use control_plane::{DEFAULT_ISSUER, etcd_membership};
pub use facts::Facts;
pub use keys::Keyring;
pub use kubeconfig::{Endpoint, kubeconfig, read_kubeconfig, token_kubeconfig};
pub use layout::{Identity, Layout, Node, Placement, Role};
pub use objects::{
    LabelsAndTaints, STARTUP_TAINT, api_path, api_taint, labels_and_taints, node_object, objects, secret,
};
use seatrial_base::{Arch, Artifact};
use seatrial_spec::Spec;
pub use service::{File, NodeUnit, Probe, Process};
pub use storage::{
    DEFAULT_CLASS, LOCAL_PROVISIONER, NODE_FOLDERS, VOLUME_NODE, VOLUME_PENDING, VOLUME_PREFIX, storage_class,
};
pub use unit::UNIT_HEADER;

/// All that decides what is shipped, but for the machines' facts.
#[derive(Clone)]
pub struct Blueprint {
    pub spec: Spec,
    pub layout: Layout,
    /// Nodes on their way out, which must stay reachable until they are drained.
    pub leaving: Vec<Node>,
    pub keys: Keyring,
}

impl Blueprint {
    /// A blueprint for hosts that have not been asked, with keys made for the occasion.
    pub fn provisional(spec: Spec) -> anyhow::Result<Self> {
        let layout = Layout::provisional(&spec)?;
        let mut keys = Keyring::generate()?;
        keys.provide(&spec, &layout)?;
        Ok(Self { spec, layout, leaving: Vec::new(), keys })
    }

    /// What the nodes need, with repeats.
    pub fn artifacts(&self) -> Vec<(Artifact, Arch)> {
        let mut kinds: Vec<_> = self.layout.0.iter().collect();
        kinds.sort_by_key(|node| (node.role.name(), node.arch));
        kinds.dedup_by_key(|node| (node.role, node.arch));
        let of_node = |node: &Node| {
            let artifacts = self.units(node, &Facts::default()).into_iter().flat_map(|service| service.artifacts);
            artifacts.map(|(artifact, _)| (artifact, node.arch)).collect::<Vec<_>>()
        };
        kinds.into_iter().flat_map(of_node).collect()
    }

    /// The services of one node, each after those that it needs.
    pub fn units(&self, node: &Node, facts: &Facts) -> Vec<NodeUnit> {
        let mut units = Context { blueprint: self, spec: &self.spec, node, facts }.units();
        if !self.spec.secrets.is_empty() {
            let masked = Context { blueprint: self, spec: &self.spec.masked(), node, facts }.units();
            let files = units.iter_mut().flat_map(|service| &mut service.files);
            for (file, masked) in files.zip(masked.into_iter().flat_map(|service| service.files)) {
                file.shown = masked.shown.map(|text| self.spec.secrets.redact(&text));
            }
        }
        units
    }
}

/// What one node's services are rendered from.
struct Context<'a> {
    blueprint: &'a Blueprint,
    /// The blueprint's own, or its masked twin.
    spec: &'a Spec,
    node: &'a Node,
    facts: &'a Facts,
}

impl Context<'_> {
    fn units(&self) -> Vec<NodeUnit> {
        let mut units = vec![self.agent()];
        if self.node.role == Role::ControlPlane {
            units.extend([self.etcd(), self.api_server(), self.controller_manager(), self.scheduler()]);
        }
        units.extend([self.cni(), self.containerd(), runtime::images(), self.kubelet(), self.kube_proxy()]);
        units.extend(self.ssh_keys());
        units
    }
}

pub fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).expect("any JSON value can be written as YAML")
}
