//! What a cloud's crate implements.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use ipnet::Ipv4Net;
use seatrial_config::Finding;
use seatrial_config::model::ProviderSpec;
use seatrial_engine::{Entries, Resource, ResourceId, ResourceMeta};
use seatrial_spec::{Cloud, Pool, Spec};
use serde_json::Value;

use crate::{Instance, LaunchRequest, Purpose, QuotaRequest, SshKeys};

/// Manages instances and pod routes, which is all that the Machine controller needs. Every change is idempotent.
#[async_trait]
pub trait Compute: Send + Sync {
    fn cloud(&self) -> &Cloud;

    fn login_user(&self) -> &'static str;

    async fn instances(&self) -> Result<Vec<Instance>>;

    /// Creates or starts the instance, and waits until it runs. An instance of the same name without the cluster's tag
    /// is an error.
    async fn launch(&self, order: &LaunchRequest, keys: &SshKeys) -> Result<Instance>;

    /// Deletes the instance and everything that the cloud created for it, and waits until it is gone.
    async fn terminate(&self, instance: &Instance) -> Result<()>;

    async fn route(&self, instance: &Instance) -> Result<()>;

    async fn unroute(&self, pods: Ipv4Net) -> Result<()>;

    /// Returns the instance's public SSH host keys as `TYPE BASE64`, or none until it has published them.
    async fn host_keys(&self, instance: &Instance, keys: &SshKeys) -> Result<Vec<String>>;
}

/// Manages the network, load balancer and other infrastructure that instances need. Methods that are not async answer
/// from the last [`Self::list_resources`].
#[async_trait]
pub trait InfrastructureProvider: Compute {
    /// Refreshes the cached list of resources, and returns the cluster's instances.
    async fn list_resources(&self, ledger: &Entries) -> Result<Vec<Instance>>;

    /// The zones that a pool can use if the file names none.
    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>>;

    /// Returns the findings that would keep the spec from being applied in this cloud.
    async fn preflight(&self, spec: &Spec, zones: &[Vec<String>], demands: &[QuotaRequest<'_>])
    -> Result<Vec<Finding>>;

    fn template(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> ProviderSpec;

    fn bastion(&self, zone: &str) -> ProviderSpec;

    /// `control_planes` holds each control plane's name and zone.
    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        keys: &SshKeys,
    ) -> Vec<Arc<dyn Resource>>;

    /// Returns the ids of the resources that must exist before such an instance.
    fn needs(&self, spec: &ProviderSpec, purpose: Purpose) -> Vec<ResourceId>;

    fn is_routed(&self, instance: &Instance) -> bool;

    /// The name or address of the API's load balancer.
    fn api_host(&self) -> Option<String>;

    /// Adds the cluster's tag to the default StorageClass, and fills in the settings that its driver needs.
    fn bind(&self, spec: &mut Spec);

    fn objects(&self) -> Vec<Value> {
        Vec::new()
    }

    /// See [`seatrial_node::Platform::owned_resources`].
    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>>;

    /// Deletes the resource, or returns the reason why it must stay.
    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>>;
}
