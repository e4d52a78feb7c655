//! The rules for Machines and MachineSets that hold on OpenShift too.

use seatrial_config::model::{
    ConfidentialCompute, GcpMachine, HostMaintenance, IbmMachine, ProviderSpec, RestartPolicy, Switch, VolumeProfile,
};
use seatrial_config::{Code, Document, Finding, Fix, MachineDocument, Path};

use super::clouds::{gcp_label, resource_name, zone_in_region};
use super::gce::{self, Hardware};

pub(crate) fn check(machine: &MachineDocument, document: &mut Document) {
    if let Some((selector, labels)) = &machine.selection {
        let template = machine.path.parent();
        for (key, _) in selector.match_labels.iter().filter(|(key, value)| labels.get(*key) != Some(value)) {
            let path = template.parent().keys("selector.matchLabels").key(key);
            let message =
                format!("the template's labels do not match `{key}`, so the set would never find its Machines");
            let finding = Finding::error(Code::Conflict, &path, message, "give the template the same label");
            document.report(finding.given(&template.keys("metadata.labels")));
        }
    }
    let path = machine.path.keys("providerSpec.value");
    match &machine.provider {
        ProviderSpec::Gcp(it) => gcp(it, &path, document),
        ProviderSpec::Ibm(it) => ibm(it, &path, document),
    }
}

/// Reports each rule that is broken: whether it is, the keys to blame, and what is wrong.
fn report_broken(rules: &[(bool, &str, &str)], path: &Path, document: &mut Document) {
    for (_, keys, message) in rules.iter().filter(|(is_broken, ..)| *is_broken) {
        document.report(Finding::error(Code::Conflict, &path.keys(keys), *message, "change or remove it"));
    }
}

fn gcp(machine: &GcpMachine, path: &Path, document: &mut Document) {
    zone_in_region(&machine.zone, &machine.region, &path.key("zone"), &path.key("region"), document);
    let disk_path = |at: usize| path.key("disks").index(at);
    let disks = machine.disks.iter().enumerate();
    let hardware = Hardware {
        machine_type: (machine.machine_type(), path.key("machineType")),
        gpus: (machine.gpus.iter().map(|gpu| (gpu.r#type.as_str(), gpu.count.max(1))).collect(), path.key("gpus")),
        maintenance: (machine.on_host_maintenance, path.key("onHostMaintenance")),
        disks: disks.clone().filter_map(|(at, disk)| Some((disk.r#type?, disk_path(at).key("type")))).collect(),
    };
    gce::check(&hardware, document);
    if !machine.gpus.is_empty() && machine.on_host_maintenance.is_none() {
        missing_maintenance(path, document);
    }
    for (at, disk) in disks {
        let small = [((1..16).contains(&disk.size_gb), "sizeGb", "a disk has at least 16 GB")];
        report_broken(&small, &disk_path(at), document);
    }
    for (key, value) in &machine.labels {
        let place = path.key("labels").key(key);
        gcp_label((key, &place), (value, &place), document);
    }
    machine.tags.iter().enumerate().for_each(|(at, tag)| resource_name(tag, &path.key("tags").index(at), document));

    let is_spot = machine.provisioning_model.is_some();
    let shielding = &machine.shielded_instance_config;
    let families: &[&str] = match machine.confidential_compute {
        ConfidentialCompute::Disabled => &[],
        ConfidentialCompute::Enabled | ConfidentialCompute::Sev => &["n2d", "c2d", "c3d", "c4d"],
        ConfidentialCompute::SevSnp => &["n2d"],
        ConfidentialCompute::Tdx => &["c3"],
    };
    let is_confidential = !families.is_empty();
    let rules = [
        (is_spot && machine.preemptible, "preemptible", "an instance is preemptible or Spot, not both"),
        (
            (is_spot || machine.preemptible) && machine.restart_policy == Some(RestartPolicy::Always),
            "restartPolicy",
            "GCP does not restart a preemptible or Spot instance",
        ),
        (
            (is_spot || machine.preemptible) && machine.on_host_maintenance == Some(HostMaintenance::Migrate),
            "onHostMaintenance",
            "a preemptible or Spot instance cannot migrate",
        ),
        (machine.service_accounts.len() > 1, "serviceAccounts", "an instance has one service account"),
        (
            !machine.disks.is_empty() && machine.disks.iter().filter(|disk| disk.boot).count() != 1,
            "disks",
            "exactly one disk must have `boot: true`",
        ),
        (
            shielding.virtualized_trusted_platform_module == Some(Switch::Disabled)
                && shielding.integrity_monitoring != Some(Switch::Disabled),
            "shieldedInstanceConfig.virtualizedTrustedPlatformModule",
            "without the TPM, `integrityMonitoring` must be `Disabled` too",
        ),
        (
            is_confidential && !families.contains(&seatrial_spec::gce::family(machine.machine_type())),
            "confidentialCompute",
            &format!("this needs a machine of the family {}", seatrial_base::one_of(families)),
        ),
        (
            is_confidential && machine.on_host_maintenance != Some(HostMaintenance::Terminate),
            "confidentialCompute",
            "this needs `onHostMaintenance: Terminate`",
        ),
        (machine.resource_manager_tags.len() > 50, "resourceManagerTags", "an instance has at most 50 of these"),
    ];
    report_broken(&rules, path, document);
}

/// seatrial's controller fills it in, but OpenShift leaves it to GCP, which refuses the instance.
fn missing_maintenance(path: &Path, document: &mut Document) {
    let gpus = path.key("gpus");
    let fix = Some(Fix::InsertBefore { key: "onHostMaintenance".into(), value: "Terminate".into() });
    let message = "on OpenShift, GCP refuses an instance with GPUs unless it is told not to migrate it";
    let finding = Finding::warning(Code::MissingField, &gpus, message, "add `onHostMaintenance: Terminate`");
    document.report(Finding { fix, ..finding }.at_key().given(&path.key("onHostMaintenance")));
}

fn ibm(machine: &IbmMachine, path: &Path, document: &mut Document) {
    zone_in_region(&machine.zone, &machine.region, &path.key("zone"), &path.key("region"), document);
    let volume = &machine.boot_volume;
    let is_sdp = volume.profile == Some(VolumeProfile::Sdp);
    let rules = [
        (!is_sdp && volume.size_gib > Some(250), "bootVolume.sizeGiB", "more than 250 GiB need the profile `sdp`"),
        (!is_sdp && volume.bandwidth.is_some(), "bootVolume.bandwidth", "this is read only with the profile `sdp`"),
        (
            !is_sdp && volume.profile != Some(VolumeProfile::Custom) && volume.iops.is_some(),
            "bootVolume.iops",
            "this is read only with the profile `custom` or `sdp`",
        ),
    ];
    report_broken(&rules, path, document);
}
