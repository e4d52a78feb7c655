//! Amazon's EBS driver, for hosts of the user's that run on AWS.

use seatrial_config::Finding;
use seatrial_config::model::InstallConfig;
use seatrial_render::secret;
use seatrial_spec::{Class, Cloud, Parameters, StorageDriver, refuse_parameter};
use serde_json::Value;

pub(crate) struct Ebs;

impl StorageDriver for Ebs {
    fn parameters(&self) -> &'static [&'static str] {
        &[
            "type",
            "iops",
            "iopsPerGB",
            "throughput",
            "allowAutoIOPSPerGBIncrease",
            "allowAutoIOPSIncreaseOnModify",
            "encrypted",
            "kmsKeyId",
            "blockSize",
            "inodeSize",
            "bytesPerInode",
            "numberOfInodes",
            "ext4BigAlloc",
            "ext4ClusterSize",
            "ext4EncryptionSupport",
            "volumeInitializationRate",
            "blockAttachUntilInitialized",
            "zone",
            "zones",
        ]
    }

    fn takes_unlisted(&self, key: &str) -> bool {
        key.starts_with("tagSpecification_")
    }

    fn takes_in_tree_parameters(&self) -> bool {
        true
    }

    fn choices(&self, key: &str) -> &'static [&'static str] {
        match key {
            "type" => &["gp3", "gp2", "io1", "io2", "sc1", "st1", "standard"],
            "encrypted" => &["true", "false"],
            _ => &[],
        }
    }

    fn complete(&self, parameters: &mut Parameters, _: &InstallConfig) -> Vec<Finding> {
        parameters.entry("type".into()).or_insert("gp3".into());
        parameters.entry("encrypted".into()).or_insert("true".into());
        if parameters.contains_key("iopsPerGB") {
            parameters.entry("allowAutoIOPSPerGBIncrease".into()).or_insert("true".into());
        }
        let mut findings = Vec::new();
        if parameters.contains_key("iops") {
            findings.extend(refuse_parameter(parameters, "iopsPerGB", "cannot stand beside `iops`"));
        }
        if parameters["type"] != "gp3" {
            findings.extend(refuse_parameter(parameters, "throughput", "is read only with `type: gp3`"));
        }
        if parameters["encrypted"] != "true" {
            findings.extend(refuse_parameter(parameters, "kmsKeyId", "is read only with `encrypted: true`"));
        }
        findings
    }

    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str> {
        if credentials.is_none_or(|text| text.contains(':')) {
            return Ok(());
        }
        Err("KEY_ID:SECRET_KEY, or nothing to use the instances' profile")
    }

    fn chart(&self) -> Option<[&'static str; 3]> {
        Some(["https://kubernetes-sigs.github.io/aws-ebs-csi-driver", "aws-ebs-csi-driver", "2.64.0"])
    }

    fn objects(&self, class: &Class, _: Option<&Cloud>) -> Vec<Value> {
        let Some((id, key)) = class.credentials().and_then(|text| text.split_once(':')) else { return Vec::new() };
        vec![secret("kube-system", "aws-secret", &[("key_id", id), ("access_key", key)])]
    }
}
