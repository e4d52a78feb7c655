//! What a cloud's crate tells the rest of seatrial, before any call to the cloud.

use seatrial_config::model::{Hardware, InstallConfig, ProviderSpec};
use seatrial_config::{Document, Path, PoolAt, SecretText};
use serde_json::Value;

use crate::cloud::Cloud;
use crate::storage::Driver;

/// A cloud's defaults, rules and add-ons. Every method is pure, so they can be called in any order.
pub trait CloudDefinition: Sync {
    fn profile(&self) -> &'static CloudProfile;

    /// Applies a pool's settings on top of `defaultMachinePlatform` and the cloud's defaults.
    fn resolve_pool(&self, config: &InstallConfig, pool: &PoolAt<'_>) -> ResolvedPool;

    /// Runs this cloud's own checks. The name, region, zones and endpoints have been checked already.
    fn check(&self, config: &InstallConfig, document: &mut Document);

    /// Checks a Machine's `providerSpec.value`, which is at `path`.
    fn check_provider_spec(&self, spec: &ProviderSpec, path: &Path, document: &mut Document);

    /// Returns the admission rules for a `providerSpec` on this cluster, besides the rule for its region.
    fn admission_rules(&self, cloud: &Cloud) -> Vec<AdmissionRule>;

    /// The objects that serve Services of the type `LoadBalancer`. With `None`, the cluster refuses such Services.
    fn load_balancer_controller(&self, cloud: &Cloud) -> Option<Vec<Value>>;
}

/// A cloud's constants. Field names in it refer to the cloud's section under `platform`.
pub struct CloudProfile {
    pub storage_driver: Driver,
    pub has_arm64: bool,
    /// The names that `serviceEndpoints` takes.
    pub services: &'static [&'static str],
    /// These fields select an existing network, so all or none of them must be set.
    pub network_fields: &'static [&'static str],
    /// These fields cannot change once the cluster exists.
    pub immutable_fields: &'static [&'static str],
    /// The one name that a Machine's `credentialsSecret` may have.
    pub credentials_secret: &'static str,
    /// `None` if the cloud's client finds its own credentials.
    pub api_key: Option<ApiKeySource>,
    /// The field that `create install-config --project` sets, if the cloud has projects.
    pub project_field: Option<&'static str>,
    /// `create install-config` shows this when it asks for the region.
    pub example_region: &'static str,
}

/// Where a cloud's API key is found.
pub struct ApiKeySource {
    /// The user's key is in this environment variable.
    pub variable: &'static str,
    /// The Machine controller's key is in this entry of the credentials Secret.
    pub secret_key: &'static str,
}

/// How a cloud's client logs in.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub caller: Caller,
    /// `None` if the cloud has no API keys, or the user has set none.
    pub api_key: Option<SecretText>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The command runs on the user's computer, with the user's credentials.
    User,
    /// The Machine controller runs on a control plane, with the instance's own account where there is one.
    ControlPlane,
}

pub struct ResolvedPool {
    pub hardware: Hardware,
    /// The instances have GPUs that NVIDIA's operator drives.
    pub has_gpus: bool,
    /// The user's service account that the instances run as.
    pub service_account: Option<String>,
}

/// One validation of an admission policy.
pub struct AdmissionRule {
    /// This CEL expression must hold. `variables.value` is the Machine's `providerSpec.value`.
    pub expression: String,
    pub message: String,
}

impl AdmissionRule {
    pub fn new(expression: impl Into<String>, message: impl Into<String>) -> Self {
        Self { expression: expression.into(), message: message.into() }
    }

    /// The `providerSpec` must leave `field` out, or give it this value.
    pub fn field_is(field: &str, value: impl Into<Value>, message: impl Into<String>) -> Self {
        Self::new(format!("!has(variables.value.{field}) || variables.value.{field} == {}", value.into()), message)
    }
}

/// A pool's list replaces the default one unless it is empty.
pub fn list_or_default<T>(own: Vec<T>, default: Vec<T>) -> Vec<T> {
    if own.is_empty() { default } else { own }
}
