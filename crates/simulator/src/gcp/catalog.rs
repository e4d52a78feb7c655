//! What the region offers, and what Compute Engine says to an instance request.

use seatrial_cloud::Json;
use serde_json::{Value, json};

use super::{Answer, last, refusal};

pub const ZONES: [&str; 4] = ["us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f"];

/// Each attached GPU, the zones that have it, its quota, and the most vCPUs for 1, 2 and 4 of it.
const GPUS: [(&str, &str, &str, [u64; 3]); 3] = [
    ("nvidia-tesla-t4", "abc", "NVIDIA_T4_GPUS", [48, 48, 96]),
    ("nvidia-tesla-p100", "c", "NVIDIA_P100_GPUS", [16, 32, 96]),
    ("nvidia-tesla-v100", "b", "NVIDIA_V100_GPUS", [12, 24, 48]),
];

fn is_in(zones: &str, zone: &str) -> bool {
    zones.contains(zone.rsplit('-').next().unwrap_or(zone))
}

pub(super) fn machine_type(zone: &str, name: &str) -> Option<Value> {
    let [family, "standard", size] = name.split('-').collect::<Vec<_>>()[..] else {
        return (name == "e2-small").then(|| json!({"name": name, "guestCpus": 2}));
    };
    let cpus: u64 = size.parse().ok().filter(|cpus| [1, 2, 4, 8, 16, 32, 64].contains(cpus))?;
    match family {
        "g2" if is_in("ab", zone) && (4..=32).contains(&cpus) => Some(
            json!({"name": name, "guestCpus": cpus, "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}]}),
        ),
        "n1" => Some(json!({"name": name, "guestCpus": cpus})),
        "n2" | "n2d" | "e2" if cpus > 1 => Some(json!({"name": name, "guestCpus": cpus})),
        _ => None,
    }
}

pub(super) fn accelerator(zone: &str, name: &str) -> Option<Value> {
    GPUS.iter().find(|(known, zones, ..)| *known == name && is_in(zones, zone)).map(|_| json!({"name": name}))
}

/// What an instance takes of each quota, if it can be had at all.
pub(super) fn validate(zone: &str, instance: &Value) -> Answer<Vec<(&'static str, f64)>> {
    let invalid = |message: &str| Err(refusal(400, "invalid", message));
    let name = last(instance.text("/machineType"));
    let Some(described) = machine_type(zone, name) else {
        return invalid(&format!("Machine type '{name}' does not exist in zone '{zone}'."));
    };
    let cpus = described["guestCpus"].as_u64().unwrap_or(0);
    let mut usage = match &name[..name.find('-').unwrap_or(0)] {
        "g2" => vec![("NVIDIA_L4_GPUS", 1.0), ("GPUS_ALL_REGIONS", 1.0)],
        "n2" => vec![("N2_CPUS", cpus as f64)],
        "n2d" => vec![("N2D_CPUS", cpus as f64)],
        _ => vec![("CPUS", cpus as f64)],
    };
    let attached: Vec<_> = instance.each("/guestAccelerators").collect();
    if attached.len() > 1 {
        return Err(refusal(413, "fieldSizeTooLarge", "An instance takes one type of accelerator."));
    }
    for gpu in &attached {
        let (kind, count) = (last(gpu.text("/acceleratorType")), gpu["acceleratorCount"].as_u64().unwrap_or(0));
        let Some((.., metric, most)) = GPUS.iter().find(|(known, zones, ..)| *known == kind && is_in(zones, zone))
        else {
            return Err(refusal(404, "notFound", &format!("The accelerator type '{kind}' was not found in {zone}.")));
        };
        if !name.starts_with("n1-")
            || ![1, 2, 4].into_iter().zip(most).any(|(number, most)| number == count && cpus <= *most)
        {
            return invalid("The machine type and the accelerators are not compatible.");
        }
        usage.extend([(*metric, count as f64), ("GPUS_ALL_REGIONS", count as f64)]);
    }
    let scheduling = &instance["scheduling"];
    if (!attached.is_empty() || name.starts_with("g2")) && scheduling["onHostMaintenance"] != "TERMINATE" {
        return invalid("Instances with guest accelerators do not support live migration.");
    }
    if (scheduling["preemptible"] == true || scheduling["provisioningModel"] == "SPOT")
        && scheduling["automaticRestart"] != false
    {
        return invalid("A preemptible instance cannot restart automatically.");
    }
    for disk in instance.each("/disks").map(|disk| &disk["initializeParams"]) {
        let is_standard = last(disk.text("/diskType")) == "pd-standard";
        if is_standard && name.starts_with("g2") {
            return invalid("pd-standard disk type cannot be used by this machine type.");
        }
        usage.push((
            if is_standard { "DISKS_TOTAL_GB" } else { "SSD_TOTAL_GB" },
            disk.text("/diskSizeGb").parse().unwrap_or(0.0),
        ));
    }
    Ok(usage)
}
