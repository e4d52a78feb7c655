//! Whole files: an install-config, Machines, or Helm values.

use std::sync::Arc;

use serde_json::Value;

use super::machines::{self, MachineDocument};
use super::reader::Reader;
use super::record;
use crate::model::InstallConfig;
use crate::openshift::{self, Verdict};
use crate::shape::{INSTALL_CONFIG, Shape};
use crate::yaml::Node;
use crate::{Code, Document, Finding, Path, Step};

pub enum Content {
    Cluster(Box<InstallConfig>),
    Machines(Vec<MachineDocument>),
}

/// Reads an install-config or Machines. Reported values keep their defaults. Returns `None` if nothing could be read.
pub fn read_file(document: &mut Document, name: &str, bytes: Vec<u8>) -> Option<Content> {
    let roots = document.parse_all(name, bytes)?;
    if machines::are_machines(&roots) {
        return Some(Content::Machines(machines::read(document, name, &roots)));
    }
    let root = document.only(roots)?;
    if let Some(finding) = other_platform(&root) {
        document.push(finding);
        return None;
    }
    let mut reader = Reader::new(document, name);
    let (value, origin) = reader.read(&root, &INSTALL_CONFIG.shape, &Path::default());
    reader.finish(origin);
    match serde_json::from_value(value?) {
        Ok(config) => Some(Content::Cluster(config)),
        Err(error) => {
            let help = "this is a fault in seatrial; please report it";
            document.push(Finding::error(Code::WrongType, &Path::default(), error.to_string(), help));
            None
        }
    }
}

/// Reads a mapping that another program defines, such as Helm values, and records its positions under `key`.
pub fn read_values(document: &mut Document, name: &str, root: &Arc<Node>, key: &str) -> Option<Value> {
    let mut reader = Reader::new(document, name);
    let (value, origin) = reader.read(root, &Shape::Free, &Path::default().key(key));
    let mut top = std::mem::take(&mut reader.document.origin);
    top.inner.insert(Step::Key(key.into()), origin);
    reader.finish(top);
    value
}

/// A file for an unsupported platform gets only this finding, since its other mistakes do not matter.
fn other_platform(root: &Node) -> Option<Finding> {
    let [entry] = root.get("platform")?.entries() else { return None };
    let path = Path::of("platform").key(&entry.key);
    matches!(openshift::field(&path)?, Verdict::OtherPlatform).then(|| record::other_platform(&path).at(entry.key_span))
}
