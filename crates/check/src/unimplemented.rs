//! Fields that `check` understands but that `apply` cannot carry out yet, and so refuses by name.

use seatrial_config::model::NetworkType;
use seatrial_config::{Code, Finding, Path};

use crate::Checked;

const FIELDS: &[&str] = &[
    "platform.gcp",
    "platform.ibmcloud",
    "platform.existing",
    "platform.ssh.cloudProvider",
    "storage",
    "gpuOperator",
    "charts",
    "artifacts.bundle",
];

/// The paths of such fields in this file.
pub fn used(checked: &Checked) -> Vec<Path> {
    let Some(input) = &checked.input else { return Vec::new() };
    let by_chart = matches!(input.config.networking.network_type, NetworkType::Cilium | NetworkType::Calico);
    let fields = FIELDS.iter().copied().chain(by_chart.then_some("networking.networkType"));
    fields.map(Path::of).filter(|path| checked.document.has(path)).collect()
}

pub fn refuse(checked: &mut Checked) {
    for path in used(checked) {
        let message = format!("this release of seatrial cannot apply `{path}` as written");
        let help = "remove it: the file format has it, but nothing carries it out yet";
        checked.document.report(Finding::error(Code::NotImplemented, &path, message, help).at_key());
    }
}
