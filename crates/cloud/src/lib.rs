//! What the cloud platforms share. A cloud implements [`Compute`] and [`InfrastructureProvider`]; [`CloudPlatform`] does the rest.
//!
//! The cloud's list of instances is the truth about a cluster's nodes: the Machine controller changes it while no
//! folder is at hand. So each instance carries [`InstanceTags`] from the moment that it exists.

mod access;
mod keys;
mod layout;
mod listing;
mod marks;
mod platform;
mod resources;
mod sets;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use ipnet::Ipv4Net;
pub use keys::SshKeys;
pub use marks::{InstanceTags, Purpose};
pub use platform::CloudPlatform;
pub use resources::{ExternalResource, instance_meta, route_meta};
use seatrial_base::{ExitCode, Failure};
use seatrial_config::model::ProviderSpec;
use seatrial_config::{Code, Finding, Path};
use seatrial_engine::{Entries, Resource, ResourceId, ResourceMeta};
use seatrial_render::Placement;
use seatrial_spec::{Cloud, Pool, Spec};
use serde_json::Value;

pub const CLUSTER_MARK: &str = Cloud::MARK;
/// Stock images differ in whether they have it.
pub const PREPARE: &str = "command -v iptables >/dev/null || { apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install iptables; }";

/// One of the cluster's instances.
#[derive(Clone, Debug)]
pub struct Instance {
    pub name: String,
    pub zone: String,
    pub instance_type: String,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    pub public_address: Option<Ipv4Addr>,
    pub marks: InstanceTags,
    pub provider_id: String,
    /// What the cloud's storage driver looks for on a node.
    pub driver_labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    Stopped,
    /// It is being deleted, or has never run and never will.
    Gone,
}

/// An instance to make.
pub struct LaunchRequest {
    pub name: String,
    pub spec: ProviderSpec,
    pub marks: InstanceTags,
    /// Public keys that may log in besides seatrial's own.
    pub guest_keys: Vec<String>,
    /// What it runs as root when it first starts.
    pub script: Option<String>,
}

/// An instance that `apply` would add.
pub struct QuotaRequest<'a> {
    /// `None` for the bastion.
    pub pool: Option<&'a Pool>,
    pub spec: ProviderSpec,
    /// An instance that is gone by the time that the last is added.
    pub frees: Option<&'a Instance>,
}

/// The cloud's no to an instance, which asking again would not change.
#[derive(Debug)]
pub struct Rejected(pub String);

impl std::fmt::Display for Rejected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Rejected {}

/// Instances and their pods' routes: all that the Machine controller needs. Each change can be repeated.
#[async_trait]
pub trait Compute: Send + Sync {
    fn cloud(&self) -> &Cloud;

    fn login_user(&self) -> &'static str;

    async fn instances(&self) -> Result<Vec<Instance>>;

    /// Makes or starts it, and waits until it runs. One of that name without the cluster's marks is an error.
    async fn launch(&self, order: &LaunchRequest, keys: &SshKeys) -> Result<Instance>;

    /// Deletes it with all that the cloud made for it, and waits until it is gone.
    async fn terminate(&self, instance: &Instance) -> Result<()>;

    async fn route(&self, instance: &Instance) -> Result<()>;

    async fn unroute(&self, pods: Ipv4Net) -> Result<()>;

    /// Its public SSH host keys, each as `TYPE BASE64`. Empty until it has told the cloud of them.
    async fn host_keys(&self, instance: &Instance, keys: &SshKeys) -> Result<Vec<String>>;
}

/// Everything under and around the instances. What is not async answers from the last [`Self::look`].
#[async_trait]
pub trait InfrastructureProvider: Compute {
    /// Lists what there is, and returns the cluster's instances.
    async fn look(&self, ledger: &Entries) -> Result<Vec<Instance>>;

    /// The zones that a pool can use if the file names none.
    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>>;

    /// All that stands in the way of the file.
    async fn judge(&self, spec: &Spec, zones: &[Vec<String>], demands: &[QuotaRequest<'_>]) -> Result<Vec<Finding>>;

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

    /// Gives the default class the cluster's mark, and its driver what that needs.
    fn bind(&self, spec: &mut Spec);

    fn objects(&self) -> Vec<Value> {
        Vec::new()
    }

    /// See [`seatrial_node::Platform::owned_resources`].
    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>>;

    /// Returns why it stays, if it must.
    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>>;
}

impl Instance {
    pub fn placement(&self, cloud: &Cloud) -> Placement {
        let mut placement = placement(cloud, &self.zone, &self.instance_type);
        placement.labels.extend(self.driver_labels.clone());
        Placement { provider_id: self.provider_id.clone(), ..placement }
    }
}

fn placement(cloud: &Cloud, zone: &str, instance_type: &str) -> Placement {
    let labels = [
        ("topology.kubernetes.io/region", cloud.region()),
        ("topology.kubernetes.io/zone", zone),
        ("node.kubernetes.io/instance-type", instance_type),
    ];
    Placement {
        zone: zone.into(),
        provider_id: String::new(),
        labels: labels.map(|(key, it)| (key.into(), it.into())).into(),
    }
}

/// Repeats `attempt`, for up to `timeout`, while `is_retryable` says so, given the error and the time so far.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
    is_retryable: impl Fn(&anyhow::Error, Duration) -> bool,
) -> Result<T> {
    let (began, pauses) =
        (Instant::now(), ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter());
    let pauses = pauses.with_max_delay(Duration::from_secs(10)).without_max_times();
    attempt.retry(pauses).when(|error| began.elapsed() < timeout && is_retryable(error, began.elapsed())).await
}

/// Asks until there is an answer, less eagerly as time goes by.
pub async fn poll<T, F>(what: &str, timeout: Duration, ask: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let began = Instant::now();
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        anyhow::ensure!(
            began.elapsed() < timeout,
            "gave up after {} minutes of waiting for {what}",
            timeout.as_secs() / 60
        );
        tokio::time::sleep((began.elapsed() / 12).clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
    }
}

pub fn in_the_way(what: &str) -> anyhow::Error {
    let failure = Failure::new(ExitCode::Infrastructure, format!("{what} exists, but was not made for this cluster"));
    failure.help("seatrial takes nothing over: rename or remove it").into()
}

/// A borrowed subnet that pods or Services would shadow, or that is not where the file has the machines.
pub fn overlap(spec: &Spec, subnet: &str, range: &str, path: &Path) -> Option<Finding> {
    let range: Ipv4Net = range.parse().ok()?;
    let mut inner = spec.pod_networks().into_iter().chain([spec.service_network()]);
    let Some(other) = inner.find(|other| other.contains(&range) || range.contains(other)) else {
        let machines = Some(spec.cloud()?.machine_network).filter(|machines| !machines.contains(&range))?;
        let message = format!("the subnet `{subnet}`, {range}, lies outside the machine network {machines}");
        return Some(Finding::error(
            Code::Conflict,
            path,
            message,
            "set `networking.machineNetwork` to a range that holds every subnet",
        ));
    };
    let message = format!("the subnet `{subnet}`, {range}, overlaps {other}");
    Some(Finding::error(Code::NetworkOverlap, path, message, "choose other ranges under `networking`"))
}

/// Someone else's route into the pods' range, as another cluster in the same network would have.
pub fn shadowing_route(spec: &Spec, name: &str, destination: &str) -> Option<Finding> {
    let destination: Ipv4Net = destination.parse().ok()?;
    let message = format!("the network has a route `{name}` to {destination} already, which is in the pods' range");
    let finding = Finding::error(
        Code::NetworkOverlap,
        &Path::of("networking.clusterNetwork"),
        message,
        "choose another `clusterNetwork`",
    );
    spec.pod_networks().iter().any(|pods| pods.contains(&destination)).then_some(finding)
}

/// A cloud's JSON, where what is absent is empty.
pub trait Json {
    fn text(&self, pointer: &str) -> &str;

    fn each(&self, pointer: &str) -> impl Iterator<Item = &Value>;

    /// Every text inside it.
    fn texts(&self) -> Vec<&str>;
}

impl Json for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn each(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }

    fn texts(&self) -> Vec<&str> {
        match self {
            Self::String(text) => vec![text],
            Self::Array(items) => items.iter().flat_map(Json::texts).collect(),
            Self::Object(map) => map.values().flat_map(Json::texts).collect(),
            _ => Vec::new(),
        }
    }
}

/// A cache's lock. Whatever a panic left in it is still a list of what was seen.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
