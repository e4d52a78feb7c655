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
use seatrial_engine::Id;
pub use service::ServiceResource;
pub use staging::{Staging, preload_images};

/// The resource that a platform provides for each node. Everything else on the node lives in it.
pub fn machine_id(node: &str) -> Id {
    Id::new("machine", node)
}

pub fn installation_id(node: &str) -> Id {
    Id::new("installation", node)
}

pub fn service_id(node: &str, service: &str) -> Id {
    Id::new("service", &format!("{node}/{service}"))
}

/// The answering API. Kubernetes objects and etcd's members live in it.
pub fn api_id() -> Id {
    Id::new("api", "ready")
}
