//! The CSI driver for Persistent Disks.

use seatrial_config::model::InstallConfig;
use seatrial_config::{Code, Finding, Path};
use seatrial_render::csi::{CsiDriver, SecretMount};
use seatrial_render::secret;
use seatrial_spec::{Class, Cloud, Parameters, StorageDriver};
use serde_json::Value;

use crate::defaults::resolve_pool;
use crate::machine_types::refuses_disk;

const NAMESPACE: &str = "kube-system";
const SECRET: SecretMount = SecretMount { name: "cloud-sa", path: "/etc/cloud-sa" };

pub struct PersistentDisk;

impl StorageDriver for PersistentDisk {
    fn parameters(&self) -> &'static [&'static str] {
        &[
            "type",
            "replication-type",
            "disk-encryption-kms-key",
            "labels",
            "resource-tags",
            "provisioned-iops-on-create",
            "availability-class",
            "provisioned-throughput-on-create",
            "access-mode",
            "enable-confidential-storage",
            "zone",
            "zones",
        ]
    }

    fn takes_in_tree_parameters(&self) -> bool {
        true
    }

    fn choices(&self, key: &str) -> &'static [&'static str] {
        match key {
            "type" => &[
                "pd-balanced",
                "pd-ssd",
                "pd-standard",
                "pd-extreme",
                "hyperdisk-balanced",
                "hyperdisk-balanced-high-availability",
                "hyperdisk-extreme",
                "hyperdisk-ml",
                "hyperdisk-throughput",
            ],
            "replication-type" => &["none", "regional-pd"],
            _ => &[],
        }
    }

    fn complete(&self, parameters: &mut Parameters, config: &InstallConfig) -> Vec<Finding> {
        let machine_types = machine_types(config);
        let refusing = |disk: &str| machine_types.iter().find(|(_, machine_type)| refuses_disk(machine_type, disk));
        let default = ["pd-balanced", "hyperdisk-balanced"].into_iter().find(|disk| refusing(disk).is_none());
        let disk = parameters.entry("type".into()).or_insert(default.unwrap_or("pd-balanced").into());
        let Some((pool, machine_type)) = refusing(disk) else { return Vec::new() };
        let message = format!("`{machine_type}` machines cannot attach the class's `{disk}` disks");
        let help = "set the class's `type` to one that every pool takes; if there is none, allow this and give that \
            pool a class of its own";
        let path = Path::of("storage.defaultClass.parameters.type");
        vec![Finding::error(Code::BreaksCluster, &path, message, help).given(pool)]
    }

    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str> {
        if credentials.is_none_or(|text| text.contains("private_key")) {
            return Ok(());
        }
        Err("a service account's JSON key, or nothing to use the instances' account")
    }

    fn objects(&self, class: &Class, cloud: Option<&Cloud>) -> Vec<Value> {
        let mut driver = CsiDriver {
            name: "csi-gce-pd",
            provisioner: class.driver.provisioner(),
            image: "registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.26.0",
            controller_namespace: NAMESPACE,
            controller_args: vec![
                "--run-node-service=false".into(),
                "--supports-dynamic-iops-provisioning=hyperdisk-balanced,hyperdisk-extreme".into(),
                "--supports-dynamic-throughput-provisioning=hyperdisk-balanced,hyperdisk-throughput,hyperdisk-ml"
                    .into(),
            ],
            controller_env: Vec::new(),
            node_args: vec!["--run-controller-service=false".into(), "--node-name=$(KUBE_NODE_NAME)".into()],
            node_env: Vec::new(),
            secret: None,
            reads_secret_from_api: false,
            pod_info_on_mount: false,
            // The driver needs the instance's metadata service.
            host_network: true,
        };
        if let Some(cloud) = cloud {
            // With this label, destroy also finds the disks of the user's own classes.
            driver.controller_args.push(format!("--extra-labels={}={}", Cloud::TAG, cloud.cluster_id));
        }
        let mut objects = Vec::new();
        if let Some(key) = class.credentials() {
            objects.push(secret(NAMESPACE, SECRET.name, &[("cloud-sa.json", key)]));
            driver.secret = Some(SECRET);
            driver.controller_env.push(("GOOGLE_APPLICATION_CREDENTIALS", "/etc/cloud-sa/cloud-sa.json"));
        }
        objects.extend(driver.objects());
        objects
    }
}

/// Returns the machine type, and its path in the file, for each pool that runs pods. It is empty on other platforms.
fn machine_types(config: &InstallConfig) -> Vec<(Path, String)> {
    let mut machine_types = Vec::new();
    for at in config.pools() {
        let takes_pods = !at.is_control_plane || config.compute.is_empty();
        if takes_pods && config.platform.gcp.is_some() {
            let machine_type = resolve_pool(config, &at).r#type.unwrap_or_default();
            machine_types.push((at.path.keys("platform.gcp.type"), machine_type));
        }
    }
    machine_types
}
