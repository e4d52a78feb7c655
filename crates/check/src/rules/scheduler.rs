//! Reports mistakes in kube-scheduler's profiles that it does not catch itself.

use seatrial_base::Version;
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::{Code, Document, Finding, Path};
use serde_json::Value;

use super::section::Section;

const PLUGINS: &str = "DefaultBinder DefaultPreemption DynamicResources ImageLocality InterPodAffinity NodeAffinity \
    NodeName NodePorts NodeResourcesBalancedAllocation NodeResourcesFit NodeUnschedulable NodeVolumeLimits \
    PodTopologySpread PrioritySort SchedulingGates TaintToleration VolumeBinding VolumeRestrictions VolumeZone";
const PLUGINS_UNTIL_1_31: &str = "AzureDiskLimits CinderLimits EBSLimits GCEPDLimits";

/// `PLUGINS` is complete up to this Kubernetes minor. Later versions may have more plugins.
const LAST_KNOWN_MINOR: u32 = 34;

const RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

pub(super) fn check(section: &Section<'_>, version: Version, document: &mut Document) {
    let list = section.config_path().key("profiles");
    let profiles = list.children(&section.config["profiles"]);
    let is_default = |profile: &Value| profile["schedulerName"].as_str().is_none_or(|name| name == "default-scheduler");
    if !profiles.is_empty() && !profiles.iter().any(|(_, profile)| is_default(profile)) {
        let message = "no profile is called `default-scheduler`, so ordinary pods would never be scheduled";
        let path = profiles[0].0.key("schedulerName");
        document.report(Finding::error(Code::BreaksCluster, &path, message, "add a profile with that `schedulerName`"));
    }
    let old = PLUGINS_UNTIL_1_31.split(' ').filter(|_| version.minor <= 31);
    let plugins: Vec<_> = PLUGINS.split(' ').chain(old).collect();
    for (path, value) in list.leaves(&section.config["profiles"]) {
        let keys: Vec<_> = path.key_names().rev().take(2).collect();
        match (&keys[..], value) {
            (["name", "disabled" | "pluginConfig"], Value::String(name))
                if name != "*" && !plugins.contains(&name.as_str()) =>
            {
                let message = format!("Kubernetes {version} has no scheduler plugin `{name}`, and would ignore this");
                let mut finding = unknown(&path, name, &plugins, message);
                if version.minor > LAST_KNOWN_MINOR && finding.fix.is_none() {
                    finding.severity = seatrial_config::Severity::Warning;
                    finding.message =
                        format!("seatrial knows no scheduler plugin `{name}`; if there is none, this is ignored");
                }
                document.report(finding);
            }
            (["name", "resources"], Value::String(name)) if !is_resource(name) => {
                document.report(unknown(&path, name, &RESOURCES, format!("no node has a resource called `{name}`")));
            }
            (["weight", "enabled" | "resources"], weight) if weight == 0 => {
                let help = "give a weight of 1 or more; to switch a plugin off, list it under `disabled`";
                document.report(Finding::error(Code::NoEffect, &path, "the scheduler takes a weight of 0 for 1", help));
            }
            _ => {}
        }
    }
}

fn is_resource(name: &str) -> bool {
    RESOURCES.contains(&name) || name.contains('/') || name.starts_with("hugepages-")
}

fn unknown(path: &Path, name: &str, known: &[&str], message: String) -> Finding {
    let help = suggest(name, known.iter().copied(), "remove it");
    Finding::error(Code::NoEffect, path, message, help).fixed_by(certain(name, known.iter().copied()))
}
