//! Everything that seatrial ships, as a pure function of the spec, the layout, the keys and each machine's facts.
//!
//! `apply`, `plan`, `create manifests` and the trial all start from here, so they cannot disagree.

pub mod addon;
mod address;
mod agent;
mod authentication;
mod blueprint;
mod context;
mod control_plane;
pub mod csi;
mod dns;
mod facts;
mod key_order;
pub mod keys;
mod kubeconfig;
mod layout;
mod load_balancers;
pub mod machine_api;
mod machine_crds;
mod machine_objects;
mod machine_policy;
pub mod machine_types;
mod node_object;
mod node_unit;
mod objects;
pub mod paths;
mod runtime;
mod storage;
mod toolkit;
mod unit_file;
mod units;
mod worker;
mod yaml;

pub use address::NodeAddress;
pub use agent::{AgentConfig, ApiEndpoints};
pub use blueprint::Blueprint;
pub use control_plane::{DEFAULT_ISSUER, etcd_membership};
pub use facts::Facts;
pub use keys::Keyring;
pub use kubeconfig::{Endpoint, kubeconfig, read_kubeconfig, token_kubeconfig};
pub use layout::{Identity, Layout, Node, Placement, Role};
pub use node_object::{LabelsAndTaints, STARTUP_TAINT, api_taint, labels_and_taints, node_object};
pub use node_unit::{File, HealthCheck, NodeUnit};
pub use objects::{objects, secret};
pub use storage::{
    DEFAULT_CLASS, LOCAL_PROVISIONER, NODE_FOLDERS, VOLUME_NODE, VOLUME_PENDING, VOLUME_PREFIX, storage_class,
};
pub use unit_file::{Process, UNIT_HEADER};
pub use yaml::yaml;
