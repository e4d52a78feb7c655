//! GCP's entry in the registry of platforms.

use seatrial_config::model::{GcpMachine, InstallConfig, ProviderSpec};
use seatrial_config::{Document, Path, PoolAt};
use seatrial_spec::{AdmissionRule, Cloud, CloudDefinition, CloudProfile, Driver, Hardware, ResolvedPool, Vendor};
use serde_json::Value;

use crate::{config_rules, defaults, load_balancers, machine_types, provider_spec};

pub struct Definition;

impl CloudDefinition for Definition {
    fn profile(&self) -> &'static CloudProfile {
        &CloudProfile {
            storage_driver: Driver::GcePd,
            has_arm64: true,
            services: &["compute", "iam", "cloudresourcemanager"],
            network_fields: &["network", "controlPlaneSubnet", "computeSubnet"],
            immutable_fields: &["projectID", "region", "network", "controlPlaneSubnet", "computeSubnet", "userLabels"],
            credentials_secret: GcpMachine::CREDENTIALS,
            api_key: None,
            project_field: Some("projectID"),
            example_region: "us-central1",
        }
    }

    fn resolve_pool(&self, config: &InstallConfig, pool: &PoolAt<'_>) -> ResolvedPool {
        let settings = defaults::resolve_pool(config, pool);
        ResolvedPool {
            has_gpus: machine_types::has_gpus(settings.r#type.as_deref().unwrap_or_default(), &settings.gpus),
            service_account: settings.service_account.clone(),
            hardware: Hardware::Gcp(Box::new(settings)),
        }
    }

    fn check(&self, config: &InstallConfig, document: &mut Document) {
        config_rules::check(config, document);
    }

    fn check_provider_spec(&self, spec: &ProviderSpec, path: &Path, document: &mut Document) {
        if let ProviderSpec::Gcp(machine) = spec {
            provider_spec::check(machine, path, document);
        }
    }

    fn admission_rules(&self, cloud: &Cloud) -> Vec<AdmissionRule> {
        let Vendor::Gcp(settings) = &cloud.vendor else { return Vec::new() };
        provider_spec::admission_rules(cloud, &settings.project_id)
    }

    fn load_balancer_controller(&self, cloud: &Cloud) -> Option<Vec<Value>> {
        let Vendor::Gcp(settings) = &cloud.vendor else { return None };
        Some(load_balancers::controller(cloud, settings))
    }
}
