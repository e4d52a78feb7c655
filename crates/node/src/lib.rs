//! One machine's files, units and etcd membership, as resources. This is the same code on every platform.

pub mod etcd;
mod host;
mod installation;
mod machine;
mod platform;
mod service;
mod staging;
mod survey;
pub mod units;

pub use host::{Host, Power, Session, Shell};
pub use installation::{Installation, Owner, Presence};
pub use machine::{Artifacts, Machine};
pub use platform::{Platform, Preflight, Prompt};
use seatrial_engine::ResourceId;
pub use service::UnitResource;
pub use staging::{Staging, preload_images};

/// The resource that a platform provides for each node. Everything else on the node lives in it.
pub fn machine_id(node: &str) -> ResourceId {
    ResourceId::Machine(node.into())
}

pub fn installation_id(node: &str) -> ResourceId {
    ResourceId::Installation(node.into())
}

pub fn unit_id(node: &str, service: seatrial_base::Unit) -> ResourceId {
    ResourceId::Unit(node.into(), service)
}
