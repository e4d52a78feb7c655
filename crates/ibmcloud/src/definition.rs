//! IBM Cloud's entry in the registry of platforms.

use seatrial_config::model::{IbmMachine, InstallConfig, ProviderSpec};
use seatrial_config::{Document, Path, PoolAt};
use seatrial_spec::{
    AdmissionRule, ApiKeySource, Cloud, CloudDefinition, CloudProfile, Driver, Hardware, ResolvedPool,
};
use serde_json::Value;

use crate::{defaults, rules};

/// The variable is the one that `openshift-install` reads.
pub(crate) const API_KEY: ApiKeySource = ApiKeySource { variable: "IC_API_KEY", secret_key: "ibmcloud_api_key" };

const SERVICES: &[&str] = &[
    "IAM",
    "VPC",
    "ResourceManager",
    "ResourceController",
    "GlobalTagging",
    "GlobalSearch",
    // Only OpenShift calls the services below. seatrial never does, so their endpoints are accepted and unused.
    "CIS",
    "COS",
    "COSConfig",
    "DNSServices",
    "GlobalCatalog",
    "HyperProtect",
    "KeyProtect",
];

pub struct Definition;

impl CloudDefinition for Definition {
    fn profile(&self) -> &'static CloudProfile {
        &CloudProfile {
            storage_driver: Driver::IbmVpc,
            has_arm64: false,
            services: SERVICES,
            network_fields: &["vpcName", "networkResourceGroupName", "controlPlaneSubnets", "computeSubnets"],
            immutable_fields: &[
                "region",
                "resourceGroupName",
                "networkResourceGroupName",
                "vpcName",
                "controlPlaneSubnets",
                "computeSubnets",
            ],
            credentials_secret: IbmMachine::CREDENTIALS,
            api_key: Some(API_KEY),
            project_field: None,
            example_region: "eu-de",
        }
    }

    fn resolve_pool(&self, config: &InstallConfig, pool: &PoolAt<'_>) -> ResolvedPool {
        let hardware = Hardware::Ibm(defaults::resolve_pool(config, pool));
        ResolvedPool { has_gpus: defaults::has_nvidia_gpus(hardware.instance_type()), service_account: None, hardware }
    }

    fn check(&self, config: &InstallConfig, document: &mut Document) {
        for at in config.pools() {
            rules::check_pool(&defaults::resolve_pool(config, &at), &at, document);
        }
    }

    fn check_provider_spec(&self, spec: &ProviderSpec, path: &Path, document: &mut Document) {
        if let ProviderSpec::Ibm(machine) = spec {
            rules::check_provider_spec(machine, path, document);
        }
    }

    fn admission_rules(&self, _: &Cloud) -> Vec<AdmissionRule> {
        Vec::new()
    }

    fn load_balancer_controller(&self, _: &Cloud) -> Option<Vec<Value>> {
        None
    }
}
