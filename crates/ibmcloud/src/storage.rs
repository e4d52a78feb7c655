//! The CSI driver for VPC block storage.

use seatrial_config::Finding;
use seatrial_config::model::InstallConfig;
use seatrial_render::addon::namespace;
use seatrial_render::csi::{CsiDriver, SecretMount};
use seatrial_render::secret;
use seatrial_spec::{Class, Cloud, Parameters, StorageDriver, refuse_parameter};
use serde_json::Value;

/// The driver reads a Secret with a fixed name from its pod's namespace. The controller therefore has its own
/// namespace, which keeps the real API key from the node plugin.
const CONTROLLER_NAMESPACE: &str = "ibm-vpc-block-csi";
const SECRET: SecretMount = SecretMount { name: "storage-secret-store", path: "/etc/storage_ibmc" };
/// The node plugin does not start without a key, but never calls the cloud.
const NODE_CONFIG: &str = "[vpc]\nprovider_type = \"g2\"\ng2_api_key = \"none\"\n";

pub struct VpcBlock;

impl StorageDriver for VpcBlock {
    fn parameters(&self) -> &'static [&'static str] {
        &["profile", "iops", "throughput", "zone", "region", "resourceGroup", "tags", "encrypted", "encryptionKey"]
    }

    fn choices(&self, key: &str) -> &'static [&'static str] {
        match key {
            "profile" => &["10iops-tier", "5iops-tier", "general-purpose", "custom", "sdp"],
            "encrypted" => &["true", "false"],
            _ => &[],
        }
    }

    fn complete(&self, parameters: &mut Parameters, _: &InstallConfig) -> Vec<Finding> {
        let profile = parameters.entry("profile".into()).or_insert("10iops-tier".into());
        let mut findings = Vec::new();
        if !matches!(profile.as_str(), "custom" | "sdp") {
            findings.extend(refuse_parameter(parameters, "iops", "is read only with the profile `custom` or `sdp`"));
        }
        if parameters.get("encrypted").is_none_or(|value| value != "true") {
            findings.extend(refuse_parameter(parameters, "encryptionKey", "is read only with `encrypted: true`"));
        }
        findings
    }

    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str> {
        if credentials.is_some_and(|text| text.to_lowercase().contains("[vpc]")) {
            return Ok(());
        }
        Err("the text of an slclient.toml")
    }

    fn objects(&self, class: &Class, _: Option<&Cloud>) -> Vec<Value> {
        let env = [
            ("SECRET_CONFIG_PATH", SECRET.path),
            ("VPC_ENABLED", "True"),
            ("VPC_API_TIMEOUT", "90s"),
            ("VPC_RETRY_ATTEMPT", "10"),
            ("VPC_RETRY_INTERVAL", "60"),
        ];
        let driver = CsiDriver {
            name: "ibm-vpc-block-csi",
            provisioner: class.driver.provisioner(),
            image: "registry.k8s.io/cloud-provider-ibm/ibm-vpc-block-csi-driver:v5.2.21",
            controller_namespace: CONTROLLER_NAMESPACE,
            controller_args: vec!["--lock_enabled=false".into()],
            controller_env: env.to_vec(),
            node_args: Vec::new(),
            node_env: env.into_iter().chain([("IS_NODE_SERVER", "true")]).collect(),
            secret: Some(SECRET),
            reads_secret_from_api: true,
            pod_info_on_mount: true,
            host_network: false,
        };
        let config = |namespace, text| secret(namespace, SECRET.name, &[("slclient.toml", text)]);
        let mut objects = vec![namespace(CONTROLLER_NAMESPACE), config("kube-system", NODE_CONFIG)];
        objects.extend(class.credentials().map(|text| config(CONTROLLER_NAMESPACE, text)));
        objects.extend(driver.objects());
        objects
    }
}
