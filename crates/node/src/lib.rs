//! One machine's files, units and etcd membership, as resources. This is the same code on every platform.

pub mod etcd;
mod host;
mod installation;
mod node_host;
mod platform;
mod staging;
mod survey;
mod unit;
pub mod unit_states;

pub use host::{Host, Power, Session, Shell};
pub use installation::{Installation, Owner, Presence};
pub use node_host::{Artifacts, NodeHost};
pub use platform::{Identities, Inventory, Platform, PlatformResources, Preflight, Prompt, Replace, lay_out_hosts};
pub use staging::{Staging, preload_images};
pub use unit::UnitResource;

#[cfg(test)]
mod tests;
