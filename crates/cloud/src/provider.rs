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

/// Instances and their pods' routes: all that the Machine controller needs. Each change can be repeated.
#[async_trait]
pub trait Compute: Send + Sync {
    fn cloud(&self) -> &Cloud;

    fn login_user(&self) -> &'static str;

    async fn instances(&self) -> Result<Vec<Instance>>;

    /// Makes or starts it, and waits until it runs. One of that name without the cluster's tag is an error.
    async fn launch(&self, order: &LaunchRequest, keys: &SshKeys) -> Result<Instance>;

    /// Deletes it with all that the cloud made for it, and waits until it is gone.
    async fn terminate(&self, instance: &Instance) -> Result<()>;

    async fn route(&self, instance: &Instance) -> Result<()>;

    async fn unroute(&self, pods: Ipv4Net) -> Result<()>;

    /// Its public SSH host keys, each as `TYPE BASE64`. Empty until it has told the cloud of them.
    async fn host_keys(&self, instance: &Instance, keys: &SshKeys) -> Result<Vec<String>>;
}

/// Everything under and around the instances. What is not async answers from the last [`Self::list_resources`].
#[async_trait]
pub trait InfrastructureProvider: Compute {
    /// Lists what there is, and returns the cluster's instances.
    async fn list_resources(&self, ledger: &Entries) -> Result<Vec<Instance>>;

    /// The zones that a pool can use if the file names none.
    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>>;

    /// All that stands in the way of the file.
    async fn preflight(&self, spec: &Spec, zones: &[Vec<String>], demands: &[QuotaRequest<'_>])
    -> Result<Vec<Finding>>;

    fn template(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> ProviderSpec;

    fn bastion(&self, zone: &str) -> ProviderSpec;

    /// `control_planes` has each one's name and zone.
    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        keys: &SshKeys,
    ) -> Vec<Arc<dyn Resource>>;

    /// Those of its resources that an instance needs.
    fn needs(&self, spec: &ProviderSpec, purpose: Purpose) -> Vec<ResourceId>;

    fn is_routed(&self, instance: &Instance) -> bool;

    /// The name or address of the API's load balancer.
    fn api_host(&self) -> Option<String>;

    /// Gives the default class the cluster's tag, and its driver what that needs.
    fn bind(&self, spec: &mut Spec);

    fn objects(&self) -> Vec<Value> {
        Vec::new()
    }

    /// See [`seatrial_node::Platform::owned_resources`].
    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>>;

    /// Returns why it stays, if it must.
    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>>;
}
