//! Checks the settings that the kubelet validates only after the point at which the trial must stop it.

use std::net::Ipv4Addr;

use seatrial_base::one_of;
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::syntax::is_quantity;
use seatrial_config::{Code, Document, Finding, Path};
use serde_json::Value;

use super::section::Section;

const SIGNALS: &[&str] = &[
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];
const RESERVABLE: &[&str] = &["cpu", "memory", "ephemeral-storage", "pid"];
const NAMESPACED_SYSCTLS: &[&str] = &["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue.", "net.", "net/"];
const QUANTITY_HELP: &str = "write a quantity such as `400Mi`, `1G` or `500m`";

/// One value of a setting, from a key of `config` or from the equivalent flag.
struct Item {
    path: Path,
    /// The key inside the setting, if that is a mapping.
    name: String,
    value: String,
}

pub(super) fn check(section: &Section<'_>, document: &mut Document) {
    evictions(section, document);
    for (key, flag) in [("kubeReserved", "kube-reserved"), ("systemReserved", "system-reserved")] {
        for item in items(section, key, flag) {
            known_name(&item, RESERVABLE, "resource", document);
            require(&item, is_quantity(&item.value), "a quantity", QUANTITY_HELP, document);
        }
    }
    for item in items(section, "containerLogMaxSize", "container-log-max-size") {
        require(&item, is_quantity(&item.value), "a quantity", QUANTITY_HELP, document);
    }
    for item in items(section, "clusterDNS", "cluster-dns") {
        require(
            &item,
            item.value.parse::<Ipv4Addr>().is_ok(),
            "an IPv4 address",
            "write a DNS server's address",
            document,
        );
    }
    for item in items(section, "allowedUnsafeSysctls", "allowed-unsafe-sysctls") {
        let is_namespaced = NAMESPACED_SYSCTLS.iter().any(|start| item.value.starts_with(start));
        let help = "pods can only have their own kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* and net.*";
        require(&item, is_namespaced, "a sysctl that a pod can have for itself", help, document);
    }
    for (key, flag, choices) in [
        ("cpuManagerPolicy", "cpu-manager-policy", ["none", "static"]),
        ("memoryManagerPolicy", "memory-manager-policy", ["None", "Static"]),
        ("", "cloud-provider", ["external", ""]),
    ] {
        for item in items(section, key, flag) {
            let help = format!("write {}", one_of(choices.iter().filter(|choice| !choice.is_empty())));
            require(
                &item,
                choices.contains(&item.value.as_str()),
                &format!("a value of `{}`", item.path.last_key()),
                &help,
                document,
            );
        }
    }
}

fn evictions(section: &Section<'_>, document: &mut Document) {
    let is_percentage = |text: &str| {
        text.strip_suffix('%').and_then(|it| it.parse().ok()).is_some_and(|it: f64| (0.0..=100.0).contains(&it))
    };
    let graces = items(section, "evictionSoftGracePeriod", "eviction-soft-grace-period");
    graces.iter().for_each(|item| known_name(item, SIGNALS, "eviction signal", document));
    for (key, flag) in [
        ("evictionHard", "eviction-hard"),
        ("evictionSoft", "eviction-soft"),
        ("evictionMinimumReclaim", "eviction-minimum-reclaim"),
    ] {
        for item in items(section, key, flag) {
            known_name(&item, SIGNALS, "eviction signal", document);
            let help = "write a quantity such as `400Mi`, or a share such as `10%`";
            require(&item, is_quantity(&item.value) || is_percentage(&item.value), "a quantity", help, document);
            if key == "evictionSoft" && graces.iter().all(|grace| grace.name != item.name) {
                let message = format!("the soft threshold for `{}` has no grace period", item.name);
                let finding = Finding::error(
                    Code::MissingField,
                    &item.path,
                    message,
                    "set it under `evictionSoftGracePeriod` beside this",
                );
                document.report(finding.given(&section.config_path().key("evictionSoftGracePeriod")));
            }
        }
    }
}

fn items(section: &Section<'_>, key: &str, flag: &str) -> Vec<Item> {
    let from_flag = section.flag_items(flag).into_iter().filter(|item| !item.is_empty()).map(|item| {
        let (name, value) = item.split_once(['<', '=']).unwrap_or(("", item));
        Item { path: section.flag_path(flag), name: name.into(), value: value.into() }
    });
    let leaves = section.config.get(key).map(|value| section.config_path().key(key).leaves(value)).unwrap_or_default();
    // The kubelet itself refuses a value that is not text.
    let from_key = leaves.into_iter().filter_map(|(path, value): (Path, &Value)| {
        Some(Item { name: path.last_key().into(), value: value.as_str()?.into(), path })
    });
    from_flag.chain(from_key).collect()
}

fn known_name(item: &Item, known: &[&str], noun: &str, document: &mut Document) {
    if !known.contains(&item.name.as_str()) {
        let help = suggest(&item.name, known.iter().copied(), format!("write {}", one_of(known)));
        let fix = certain(&item.name, known.iter().copied()).filter(|_| item.path.last_key() == item.name);
        let finding = Finding::error(
            Code::InvalidValue,
            &item.path,
            format!("the kubelet knows no {noun} `{}`", item.name),
            help,
        );
        document.report(finding.at_key().fixed_by(fix));
    }
}

fn require(item: &Item, holds: bool, kind: &str, help: &str, document: &mut Document) {
    if !holds {
        document.report(Finding::error(
            Code::InvalidValue,
            &item.path,
            format!("`{}` is not {kind}", item.value),
            help,
        ));
    }
}
