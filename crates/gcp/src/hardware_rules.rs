//! Validates a GCP instance's machine type, GPUs and disks, for pools and Machines alike.

use seatrial_base::one_of;
use seatrial_config::model::{GcpDiskType, HostMaintenance};
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::{Code, Document, Finding, Path};

use crate::machine_types::{self, ATTACHABLE, BUILT_IN};

/// Each value is paired with its path in the document.
pub(crate) struct Hardware<'a> {
    pub machine_type: (&'a str, Path),
    /// Each GPU's type and count.
    pub gpus: (Vec<(&'a str, u32)>, Path),
    pub maintenance: (Option<HostMaintenance>, Path),
    pub disks: Vec<(GcpDiskType, Path)>,
}

pub(crate) fn check(hardware: &Hardware<'_>, document: &mut Document) {
    let ((machine_type, type_path), (gpus, gpus_path)) = (&hardware.machine_type, &hardware.gpus);
    for (disk, path) in
        hardware.disks.iter().filter(|(disk, _)| machine_types::refuses_disk(machine_type, &disk.to_string()))
    {
        let message = format!("the machine family `{}` takes no `{disk}` disk", machine_types::family(machine_type));
        let help = format!("write `{}`", machine_types::default_boot_disk(machine_type));
        document.report(Finding::error(Code::Conflict, path, message, help).given(type_path));
    }
    let has_gpus = machine_types::has_gpus(machine_type, gpus);
    if let (Some(HostMaintenance::Migrate), path) = &hardware.maintenance
        && has_gpus
    {
        let finding = Finding::error(Code::Conflict, path, "an instance with GPUs cannot migrate", "write `Terminate`");
        document.report(finding.fixed_by(Some("Terminate")).given(type_path));
    }
    if gpus.len() > 1 {
        let (message, help) = ("an instance has GPUs of one type only", "keep one entry, and set its `count`");
        document.report(Finding::error(Code::InvalidValue, &gpus_path.index(1), message, help));
    }
    if let Some(&(name, count)) = gpus.first() {
        for finding in gpu(name, count, hardware) {
            document.report(finding);
        }
    }
}

fn gpu(name: &str, count: u32, hardware: &Hardware<'_>) -> Vec<Finding> {
    let ((machine_type, type_path), list) = (&hardware.machine_type, &hardware.gpus.1);
    let (name_path, count_path) = (list.index(0).key("type"), list.index(0).key("count"));
    if let Some(own) = machine_types::built_in_gpu(machine_type) {
        let message = format!("`{machine_type}` comes with its own GPUs, `{own}`; only `n1` types take `gpus`");
        return vec![Finding::error(Code::Conflict, list, message, "remove `gpus`").at_key().given(type_path)];
    }
    if let Some((.., example)) = BUILT_IN.iter().find(|(_, gpu, _)| *gpu == name) {
        let help = format!("remove `gpus`, and choose a machine type that has it, such as `{example}`");
        return vec![Finding::error(Code::Conflict, &name_path, format!("`{name}` cannot be attached"), help)];
    }
    // The `-vws` suffix only adds a workstation licence, so the same limits apply.
    let Some(known) = ATTACHABLE.iter().find(|it| it.name == name.strip_suffix("-vws").unwrap_or(name)) else {
        let names = || ATTACHABLE.iter().map(|it| it.name);
        let last = name.rsplit('/').next().unwrap_or(name);
        let help = suggest(last, names(), format!("write {}", one_of(names())));
        let finding =
            Finding::error(Code::InvalidValue, &name_path, format!("`{name}` is no GPU that GCP attaches"), help);
        // One wrong character in the model names another GPU, so a fix is offered only if the model matches.
        let is_same_model = |it: &&str| it.rsplit('-').next() == last.rsplit('-').next();
        return vec![finding.fixed_by(certain(last, names()).filter(is_same_model))];
    };
    if machine_types::family(machine_type) != "n1" {
        let message = format!("GPUs are attached only to `n1` machine types, and this is `{machine_type}`");
        let help =
            "choose one such as `n1-standard-8`; or remove `gpus`, and choose `g2-standard-8`, which has its own";
        return vec![Finding::error(Code::Conflict, list, message, help).at_key().given(type_path)];
    }
    let retired = known.retirement.map(|end| {
        let help = "its successor is `nvidia-l4`, which comes with the `g2` machine types";
        Finding::warning(Code::Deprecated, &name_path, format!("`{name}` {end}"), help)
    });
    let vcpus = machine_types::vcpus(machine_type).unwrap_or_default();
    let fitting = || known.counts.iter().filter(|(_, most)| vcpus <= *most).map(|(count, _)| count);
    let message = match known.counts.iter().find(|(known, _)| *known == count) {
        None => Some(format!("an instance cannot have {count} of `{name}`")),
        Some((_, most)) => {
            (vcpus > *most).then(|| format!("{count} of `{name}` go with at most {most} vCPUs, not {vcpus}"))
        }
    };
    let help = if fitting().next().is_some() {
        format!("write {}", one_of(fitting()))
    } else {
        "choose a smaller type".into()
    };
    let wrong = message.map(|message| Finding::error(Code::InvalidValue, &count_path, message, help).given(type_path));
    retired.into_iter().chain(wrong).collect()
}
