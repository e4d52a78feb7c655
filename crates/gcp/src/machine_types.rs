//! Which GPUs and disk types each Compute Engine machine family supports.

use seatrial_config::model::GcpDiskType;

/// Machine families, and the disk types that they do not support.
const DISK_REFUSALS: &[(&str, &str)] = &[
    ("g2 m1 c3 c3d a3 z3", "pd-standard"),
    ("h3", "pd-standard pd-ssd"),
    ("c4 c4a c4d n4 n4a n4d m4 x4 h4d g4 a4 a4x", "pd-standard pd-ssd pd-balanced"),
    ("e2 n1 n2d c2 c2d t2a t2d g2", "hyperdisk-balanced"),
];

pub struct Attachable {
    pub name: &'static str,
    /// Each allowed GPU count, and the maximum number of vCPUs for it.
    pub counts: &'static [(u32, u32)],
    /// What Google has announced about its retirement.
    pub retirement: Option<&'static str>,
}

/// The GPUs that can be attached to an `n1` instance.
pub const ATTACHABLE: [Attachable; 5] = [
    Attachable {
        name: "nvidia-tesla-t4",
        counts: &[(1, 48), (2, 48), (4, 96)],
        retirement: Some("ends on 2027-08-01"),
    },
    Attachable {
        name: "nvidia-tesla-p4",
        counts: &[(1, 24), (2, 48), (4, 96)],
        retirement: Some("ends on 2027-08-01"),
    },
    Attachable { name: "nvidia-tesla-v100", counts: &[(1, 12), (2, 24), (4, 48), (8, 96)], retirement: None },
    Attachable {
        name: "nvidia-tesla-p100",
        counts: &[(1, 16), (2, 32), (4, 96)],
        retirement: Some("was retired on 2026-09-15"),
    },
    Attachable {
        name: "nvidia-tesla-k80",
        counts: &[(1, 8), (2, 16), (4, 32), (8, 64)],
        retirement: Some("was retired"),
    },
];

/// The GPUs that come with a machine type. Each entry has the type's prefix, the GPU, and an example type.
pub const BUILT_IN: [(&str, &str, &str); 10] = [
    ("g2-", "nvidia-l4", "g2-standard-8"),
    ("g4-", "nvidia-rtx-pro-6000", "g4-standard-48"),
    ("a2-ultragpu", "nvidia-a100-80gb", "a2-ultragpu-1g"),
    ("a2-", "nvidia-tesla-a100", "a2-highgpu-1g"),
    ("a3-megagpu", "nvidia-h100-mega-80gb", "a3-megagpu-8g"),
    ("a3-ultragpu", "nvidia-h200-141gb", "a3-ultragpu-8g"),
    ("a3-", "nvidia-h100-80gb", "a3-highgpu-8g"),
    ("a4-", "nvidia-b200", "a4-highgpu-8g"),
    ("a4x-maxgpu", "nvidia-gb300", "a4x-maxgpu-4g-metal"),
    ("a4x-", "nvidia-gb200", "a4x-highgpu-4g"),
];

pub fn family(machine_type: &str) -> &str {
    // The oldest custom types have no family in their name.
    Some(machine_type.split('-').next().unwrap_or_default()).filter(|first| *first != "custom").unwrap_or("n1")
}

pub fn built_in_gpu(machine_type: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(start, ..)| machine_type.starts_with(start)).map(|(_, gpu, _)| *gpu)
}

/// Reads the vCPU count from a name such as `n1-standard-8` or `n1-custom-8-30720`.
pub fn vcpus(machine_type: &str) -> Option<u32> {
    machine_type.split('-').find_map(|part| part.parse().ok())
}

pub fn refuses_disk(machine_type: &str, disk: &str) -> bool {
    let family = if machine_type.starts_with("a3-ultragpu") { "a4" } else { family(machine_type) };
    let has = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    DISK_REFUSALS.iter().any(|(families, disks)| has(families, family) && has(disks, disk))
}

pub fn default_boot_disk(machine_type: &str) -> GcpDiskType {
    let is_taken = |disk: &GcpDiskType| !refuses_disk(machine_type, &disk.to_string());
    [GcpDiskType::Ssd, GcpDiskType::Balanced].into_iter().find(is_taken).unwrap_or(GcpDiskType::Hyperdisk)
}

pub fn has_gpus<Gpu>(machine_type: &str, attached: &[Gpu]) -> bool {
    !attached.is_empty() || built_in_gpu(machine_type).is_some()
}
