//! `import inventory` turns an openshift-ansible inventory into an install-config, and lists what did not carry over.

mod cluster;
mod draft;
mod ini;
pub mod inventory;
mod inventory_files;
mod kubelet;
mod literal;
mod nodes;
mod patterns;
mod place;
mod pool_settings;
mod reasons;
mod scheduler;
mod scheduler_config;
mod yaml;

use std::path::Path;

use seatrial_base::Failure;

use crate::draft::Draft;
pub use crate::draft::Imported;
use crate::inventory::Inventory;
pub use crate::place::{Place, Remark};

pub fn import(path: &Path) -> Result<Imported, Failure> {
    let inventory = Inventory::read(path)?;
    let mut draft = Draft::new(path);
    let masters = nodes::translate(&inventory, &mut draft)?;
    cluster::translate(&masters, &mut draft);
    draft.finish(&inventory)
}
