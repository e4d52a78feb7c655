//! What the folder remembers of its cluster.

use std::path::Path;

use anyhow::Result;
use seatrial_base::{Failure, Stage, digest, files};
use seatrial_check::spec::{KubeconfigContext, SshSettings};
use seatrial_render::{Keyring, Layout};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::fixed::Fixed;

pub(crate) const STATE: &str = "cluster.json";
/// Covers `metadata.json`, all of `state/`, and the copy on the control planes.
const FORMAT: u32 = 1;

/// `metadata.json`: enough to destroy, and fit for git.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    format: u32,
    pub cluster_name: String,
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub platform: String,
    /// How many applies this copy of the folder knows of.
    pub generation: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh: Option<SshMetadata>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing: Option<ExistingMetadata>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExistingMetadata {
    /// With its path from the folder.
    #[serde(flatten)]
    pub access: KubeconfigContext,
    /// That of the namespace `kube-system`.
    pub uid: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SshMetadata {
    /// With paths from the folder.
    #[serde(flatten)]
    pub settings: SshSettings,
    pub hosts: Layout,
}

/// `state/cluster.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    pub format: u32,
    pub generation: u64,
    /// The digest of the configuration that was last applied.
    pub applied: String,
    pub fixed: Fixed,
    /// With the nodes that are not removed yet.
    pub layout: Layout,
    pub keys: Keyring,
    /// On `local`, the loopback's port for the API.
    pub api_port: u16,
    pub destroying: bool,
}

impl Metadata {
    pub fn new(cluster_name: &str, platform: &str) -> Self {
        let stem = &cluster_name[..cluster_name.floor_char_boundary(21)];
        let cluster_id = format!("{stem}-{}", &digest::of(digest::random::<16>())[..8]);
        Self {
            format: FORMAT,
            cluster_name: cluster_name.into(),
            cluster_id,
            platform: platform.into(),
            generation: 0,
            ssh: None,
            existing: None,
        }
    }

    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        let metadata: Option<Self> = read(&folder.metadata())?;
        // The id names a folder and cgroups that `destroy` empties as root.
        let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match metadata {
            Some(it) if !is_id(&it.cluster_id) => {
                Err(damaged(&folder.metadata(), "the cluster's id is not one").into())
            }
            _ => Ok(metadata),
        }
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        if Self::read(folder)?.as_ref() == Some(self) {
            Ok(())
        } else {
            files::write_json(&folder.metadata(), self, 0o644)
        }
    }
}

impl State {
    pub fn new(api_port: u16) -> Result<Self> {
        let (applied, fixed, layout) = Default::default();
        Ok(Self {
            format: FORMAT,
            generation: 0,
            applied,
            fixed,
            layout,
            keys: Keyring::generate()?,
            api_port,
            destroying: false,
        })
    }

    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        read(&folder.state().join(STATE))
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        files::write_json(&folder.state().join(STATE), self, 0o600)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    files::read(path)?.map(|bytes| parse(&bytes, path)).transpose()
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if serde_json::from_slice::<Format>(bytes).is_ok_and(|file| file.format > FORMAT) {
        return Err(Failure::new(Stage::Other, format!("a newer seatrial wrote {}", path.display()))
            .help("upgrade seatrial")
            .into());
    }
    // The reason could quote a key.
    Ok(serde_json::from_slice(bytes).map_err(|error| damaged(path, &format!("see line {}", error.line())))?)
}

fn damaged(path: &Path, reason: &str) -> Failure {
    let help = "restore metadata.json from git; a `state` folder that is moved away is recovered from a control plane";
    Failure::new(Stage::Other, format!("{} is damaged: {reason}", path.display())).help(help)
}
