//! `import inventory`: an openshift-ansible inventory as an install-config, and an account of what did not carry over.

mod cluster;
mod draft;
mod ini;
pub mod inventory;
mod kubelet;
mod literal;
mod nodes;
mod patterns;
mod reasons;
mod scheduler;
mod yaml;

use std::fmt;
use std::path::Path;

use seatrial_base::{ExitCode, Failure};

use crate::draft::Draft;
use crate::inventory::Inventory;

/// A line of one of the inventory's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// What became of a variable, where that is not simply "it carried over".
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub place: Place,
    pub variable: String,
    pub text: String,
}

pub struct Imported {
    pub config: String,
    pub remarks: Vec<Remark>,
}

pub fn import(path: &Path) -> Result<Imported, Failure> {
    let inventory = Inventory::read(path)?;
    let mut draft = Draft::new(path);
    let masters = nodes::translate(&inventory, &mut draft)?;
    cluster::translate(&masters, &mut draft);
    draft.finish(&inventory)
}

impl Place {
    fn failure(&self, message: impl fmt::Display, help: &str) -> Failure {
        Failure::new(ExitCode::Configuration, format!("{self}: {message}")).help(help)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.variable, self.text)
    }
}
