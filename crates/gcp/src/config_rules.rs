//! The rules for `platform.gcp`, in the file and in its pools.

use seatrial_config::model::{CloudKind, Gcp, GcpDiskType, GcpPool, InstallConfig};
use seatrial_config::syntax::{check_resource_name, is_resource_name};
use seatrial_config::{Code, Document, Finding, Path, PoolAt};
use seatrial_spec::Cloud;

use crate::defaults::resolve_pool;
use crate::hardware_rules::{self, Hardware};

pub(crate) fn check(config: &InstallConfig, document: &mut Document) {
    let Some(gcp) = &config.platform.gcp else { return };
    let name = &config.metadata.name;
    if name.starts_with("goog") || name.contains("google") {
        let message = "GCP refuses names that start with `goog` or hold `google`";
        document.report(Finding::error(Code::InvalidName, &Path::of("metadata.name"), message, "choose another name"));
    }
    check_section(gcp, document);
    for at in config.pools() {
        if let Some(written) = &at.pool.platform.gcp {
            check_tags(&written.tags, &at.path.keys("platform.gcp"), document);
        }
        check_pool(&resolve_pool(config, &at), &at, document);
    }
}

fn check_section(gcp: &Gcp, document: &mut Document) {
    let path = Path::of("platform.gcp");
    // Old projects carry their domain in front, as in `example.com:project`.
    let project = gcp.project_id.rsplit(':').next().unwrap_or_default();
    if !is_resource_name(project) || !(6..=30).contains(&project.len()) {
        let help = "a project id has 6 to 30 lower-case letters, digits and hyphens, and starts with a letter";
        let message = format!("`{}` is not a project id", gcp.project_id);
        document.report(Finding::error(Code::InvalidName, &path.key("projectID"), message, help));
    }
    let borrowed = [
        ("network", &gcp.network),
        ("controlPlaneSubnet", &gcp.control_plane_subnet),
        ("computeSubnet", &gcp.compute_subnet),
    ];
    for (key, name) in borrowed {
        if let Some(name) = name {
            check_resource_name(name, &path.key(key), document);
        }
    }
    for (index, label) in gcp.user_labels.iter().enumerate() {
        let at = path.key("userLabels").index(index);
        check_label((&label.key, &at.key("key")), (&label.value, &at.key("value")), document);
    }
    if let Some(default) = &gcp.default_machine_platform {
        check_tags(&default.tags, &path.key("defaultMachinePlatform"), document);
    }
}

pub(crate) fn check_tags(tags: &[String], parent: &Path, document: &mut Document) {
    for (index, tag) in tags.iter().enumerate() {
        check_resource_name(tag, &parent.key("tags").index(index), document);
    }
}

fn check_pool(pool: &GcpPool, at: &PoolAt<'_>, document: &mut Document) {
    let place = |keys| at.place_of(CloudKind::Gcp, keys, document);
    let disk_path = place("osDisk.diskType");
    let hardware = Hardware {
        machine_type: (pool.r#type.as_deref().unwrap_or_default(), place("type")),
        gpus: (pool.gpus.iter().map(|gpu| (gpu.r#type.as_str(), gpu.count)).collect(), place("gpus")),
        maintenance: (pool.on_host_maintenance, place("onHostMaintenance")),
        disks: Vec::from_iter(pool.os_disk.disk_type.map(|disk| (disk, disk_path.clone()))),
    };
    hardware_rules::check(&hardware, document);
    if at.is_control_plane && pool.os_disk.disk_type == Some(GcpDiskType::Standard) {
        document.report(Finding::error(
            Code::BreaksCluster,
            &disk_path,
            "`pd-standard` is too slow for etcd",
            "write `pd-ssd`",
        ));
    }
}

pub(crate) fn check_label(key: (&str, &Path), value: (&str, &Path), document: &mut Document) {
    let is_label =
        |text: &str| text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    let is_key = is_label(key.0) && key.0.starts_with(char::is_alphabetic);
    for (part, (text, path), is_valid) in [("key", key, is_key), ("value", value, is_label(value.0))] {
        if !is_valid {
            let help = "use at most 63 lower-case letters, digits, `_` and `-`; a key starts with a letter";
            document.report(Finding::error(
                Code::InvalidName,
                path,
                format!("`{text}` is not a GCP label {part}"),
                help,
            ));
        }
    }
    if key.0 == Cloud::TAG {
        let message = "seatrial knows its own resources by this label";
        document.report(Finding::error(Code::ManagedSetting, key.1, message, "use another key"));
    }
}
