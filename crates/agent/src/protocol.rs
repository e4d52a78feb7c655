//! The messages between the CLI and the agent on a node, and the state that the agent stores there.

use std::collections::BTreeMap;

use seatrial_render::{HealthCheck, paths};
use serde::{Deserialize, Serialize};

/// Only the components write to these folders. [`FOLDERS`] records the state of each before the install.
pub const DATA_FOLDERS: [&str; 7] = [
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/lib/containerd",
    "/var/log/pods",
    "/var/log/containers",
    "/run/containerd",
    "/run/nri",
];
/// The folders in which others keep files too.
pub const SHARED_FOLDERS: [&str; 4] = ["/var/lib/cni", "/run/cni", "/etc/cni", "/opt/cni"];

/// This file has lines of `absent PATH`, `empty PATH` or `made PATH`.
pub const FOLDERS: &str = "/var/lib/seatrial/folders";
/// This file lists the host's chains and links from before the install, as `PROGRAM TABLE CHAIN` or `link NAME`.
pub const NETWORK_BEFORE: &str = "/var/lib/seatrial/network-before";
/// This folder holds one [`Record`] per unit.
pub const RECORDS: &str = "/var/lib/seatrial/services";
/// Copies of files that were edited by hand.
pub const EDITS: &str = "/var/lib/seatrial/edits";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Install {
    pub name: String,
    pub files: Vec<InstallFile>,
    pub probe: Option<HealthCheck>,
    pub first_probe: Option<HealthCheck>,
    pub stands_on: Option<String>,
    /// The previous files are kept until the change is committed or rolled back.
    pub hold: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wipe {
    /// The volumes whose folders are deleted too.
    pub volumes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InstallFile {
    pub path: String,
    pub mode: u32,
    pub sha256: String,
    /// `None` for an artifact, which is in the store.
    pub content: Option<Vec<u8>>,
    /// A change to this file needs no restart of the unit.
    pub live: bool,
    /// A certificate and its key have an identity. The node keeps its own copy for as long as that stays the same.
    pub identity: Option<String>,
}

/// The programs and image archives to preload with, as paths in the node's store.
#[derive(Debug, Serialize, Deserialize)]
pub struct Preload {
    pub containerd: String,
    pub ctr: String,
    /// Each image's name, and its archive.
    pub images: Vec<(String, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Installed {
    /// Each file that was edited by hand, and where its copy is.
    pub kept_edits: Vec<(String, String)>,
    /// The change waits to be committed or rolled back.
    pub is_held: bool,
}

/// The files that make up one unit on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    /// Each path that seatrial owns, with the SHA-256 of the content that it wrote there.
    pub files: BTreeMap<String, String>,
    /// The [`InstallFile::identity`] of each path that has one.
    #[serde(default)]
    pub identities: BTreeMap<String, String>,
    /// The unit came up healthy with exactly these files.
    pub settled: bool,
}

pub fn drop_in_folder(service: &str) -> String {
    format!("{}.d", paths::unit(service))
}

pub fn enabling_link(service: &str) -> String {
    format!("{}/{service}.service", paths::WANTED_UNITS)
}
