//! What the cloud platforms share. A cloud implements [`Compute`] and [`InfrastructureProvider`], and [`CloudPlatform`]
//! does the rest.
//!
//! The cloud's list of instances is the source of truth for a cluster's nodes, because the Machine controller changes
//! it without the cluster folder. So each instance carries [`InstanceTags`] from its creation.

mod access;
mod conflicts;
mod instance;
mod json;
mod keys;
mod layout;
mod listing;
mod platform;
mod provider;
mod resources;
mod sets;
mod sync;
mod tags;
mod wait;

pub use conflicts::{in_the_way, overlap, shadowing_route};
pub use instance::{Instance, LaunchRequest, PREPARE, QuotaRequest, Rejected, State};
pub use json::Json;
pub use keys::SshKeys;
pub use platform::CloudPlatform;
pub use provider::{Compute, InfrastructureProvider};
pub use resources::{ExternalResource, instance_meta, route_meta};
pub use sync::locked;
pub use tags::{CLUSTER_TAG, InstanceTags, Purpose};
pub use wait::poll;

#[cfg(test)]
mod tests;
