//! The rules for a `GCPMachineProviderSpec`.

use seatrial_base::one_of;
use seatrial_config::model::{ConfidentialCompute, GcpMachine, HostMaintenance, RestartPolicy, Switch};
use seatrial_config::{Code, Document, Finding, Fix, Path};
use seatrial_spec::{AdmissionRule, Cloud};
use serde_json::Value;

use crate::config_rules::{check_label, check_tags};
use crate::hardware_rules::{self, Hardware};
use crate::machine_types;

/// These rules hold on OpenShift too.
pub(crate) fn check(machine: &GcpMachine, path: &Path, document: &mut Document) {
    let disk_path = |at: usize| path.key("disks").index(at);
    let disks = machine.disks.iter().enumerate();
    let hardware = Hardware {
        machine_type: (machine.machine_type(), path.key("machineType")),
        gpus: (machine.gpus.iter().map(|gpu| (gpu.r#type.as_str(), gpu.count.max(1))).collect(), path.key("gpus")),
        maintenance: (machine.on_host_maintenance, path.key("onHostMaintenance")),
        disks: disks.clone().filter_map(|(at, disk)| Some((disk.r#type?, disk_path(at).key("type")))).collect(),
    };
    hardware_rules::check(&hardware, document);
    if !machine.gpus.is_empty() && machine.on_host_maintenance.is_none() {
        missing_maintenance(path, document);
    }
    for (at, disk) in disks {
        if (1..16).contains(&disk.size_gb) {
            document.report(conflict(&disk_path(at).key("sizeGb"), "a disk has at least 16 GB"));
        }
    }
    for (key, value) in &machine.labels {
        let place = path.key("labels").key(key);
        check_label((key, &place), (value, &place), document);
    }
    check_tags(&machine.tags, path, document);
    check_conflicts(machine, path, document);
}

fn check_conflicts(machine: &GcpMachine, path: &Path, document: &mut Document) {
    let is_spot = machine.provisioning_model.is_some();
    let shielding = &machine.shielded_instance_config;
    let families: &[&str] = match machine.confidential_compute {
        ConfidentialCompute::Disabled => &[],
        ConfidentialCompute::Enabled | ConfidentialCompute::Sev => &["n2d", "c2d", "c3d", "c4d"],
        ConfidentialCompute::SevSnp => &["n2d"],
        ConfidentialCompute::Tdx => &["c3"],
    };
    let is_confidential = !families.is_empty();
    let is_interruptible = is_spot || machine.preemptible;
    let mut refuse = |keys: &str, message: &str| document.report(conflict(&path.keys(keys), message));
    if is_spot && machine.preemptible {
        refuse("preemptible", "an instance is preemptible or Spot, not both");
    }
    if is_interruptible && machine.restart_policy == Some(RestartPolicy::Always) {
        refuse("restartPolicy", "GCP does not restart a preemptible or Spot instance");
    }
    if is_interruptible && machine.on_host_maintenance == Some(HostMaintenance::Migrate) {
        refuse("onHostMaintenance", "a preemptible or Spot instance cannot migrate");
    }
    if machine.service_accounts.len() > 1 {
        refuse("serviceAccounts", "an instance has one service account");
    }
    if !machine.disks.is_empty() && machine.disks.iter().filter(|disk| disk.boot).count() != 1 {
        refuse("disks", "exactly one disk must have `boot: true`");
    }
    if shielding.virtualized_trusted_platform_module == Some(Switch::Disabled)
        && shielding.integrity_monitoring != Some(Switch::Disabled)
    {
        let message = "without the TPM, `integrityMonitoring` must be `Disabled` too";
        refuse("shieldedInstanceConfig.virtualizedTrustedPlatformModule", message);
    }
    if is_confidential && !families.contains(&machine_types::family(machine.machine_type())) {
        refuse("confidentialCompute", &format!("this needs a machine of the family {}", one_of(families)));
    }
    if is_confidential && machine.on_host_maintenance != Some(HostMaintenance::Terminate) {
        refuse("confidentialCompute", "this needs `onHostMaintenance: Terminate`");
    }
    if machine.resource_manager_tags.len() > 50 {
        refuse("resourceManagerTags", "an instance has at most 50 of these");
    }
}

fn conflict(path: &Path, message: &str) -> Finding {
    Finding::error(Code::Conflict, path, message, "change or remove it")
}

/// seatrial's controller defaults `onHostMaintenance`, but OpenShift does not, and GCP then rejects the instance.
fn missing_maintenance(path: &Path, document: &mut Document) {
    let gpus = path.key("gpus");
    let fix = Some(Fix::InsertBefore { key: "onHostMaintenance".into(), value: "Terminate".into() });
    let message = "on OpenShift, GCP refuses an instance with GPUs unless it is told not to migrate it";
    let finding = Finding::warning(Code::MissingField, &gpus, message, "add `onHostMaintenance: Terminate`");
    document.report(Finding { fix, ..finding }.at_key().given(&path.key("onHostMaintenance")));
}

/// These rules reject settings that are valid on GCP, but that this cluster does not support.
pub(crate) fn admission_rules(cloud: &Cloud, project: &str) -> Vec<AdmissionRule> {
    let reserved = Value::from(GcpMachine::OWN_METADATA);
    let mut rules = vec![
        AdmissionRule::field_is("projectID", project, format!("projectID must be the cluster's, {project}")),
        AdmissionRule::field_is(
            "targetPools",
            Value::Array(Vec::new()),
            "targetPools is not supported: use a Service of the type LoadBalancer",
        ),
        AdmissionRule::field_is(
            "deletionProtection",
            false,
            "deletionProtection is not supported: add a preTerminate hook",
        ),
        AdmissionRule::new(
            format!(
                "!has(variables.value.gcpMetadata) || !variables.value.gcpMetadata.exists(entry, entry.key in {reserved})"
            ),
            format!(
                "gcpMetadata cannot set {}, as the node is set up through them",
                GcpMachine::OWN_METADATA.join(", ")
            ),
        ),
    ];
    if cloud.is_routed {
        let message = "canIPForward: false would cut the node's pods off, as this cluster is Routed: remove it";
        rules.push(AdmissionRule::field_is("canIPForward", true, message));
    }
    rules
}
