//! Fields that `check` understands but that `apply` cannot carry out yet, and so refuses by name.

use seatrial_config::{Code, Finding, Path};

use crate::Checked;

const FIELDS: &[&str] = &["platform.gcp", "platform.ibmcloud", "artifacts.bundle"];

/// The paths of such fields in this file.
pub fn used(checked: &Checked) -> Vec<Path> {
    FIELDS.iter().copied().map(Path::of).filter(|path| checked.document.has(path)).collect()
}

pub fn refuse(checked: &mut Checked) {
    for path in used(checked) {
        let message = format!("this release of seatrial cannot apply `{path}` as written");
        let help = "remove it: the file format has it, but nothing carries it out yet";
        checked.document.report(Finding::error(Code::NotImplemented, &path, message, help).at_key());
    }
}
