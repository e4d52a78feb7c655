//! What the folder remembers of its cluster.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use seatrial_api::Api;
use seatrial_base::{Failure, Stage, Version, digest, files};
use seatrial_check::Spec;
use seatrial_check::cloud::Cloud;
use seatrial_check::spec::{KubeconfigContext, SshSettings};
use seatrial_node::Platform;
use seatrial_render::{Keyring, Layout, kubeconfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::fixed::Fixed;

pub(crate) const STATE: &str = "cluster.json";
/// Covers `metadata.json`, all of `state/`, and the copy on the control planes. Format 1 lacks the fields with defaults.
pub(crate) const FORMAT: u32 = 2;

/// Reads any number, as [`parse`] has refused those that are too high, and writes the current one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "u32", into = "u32")]
struct Current;

impl From<u32> for Current {
    fn from(_: u32) -> Self {
        Self
    }
}

impl From<Current> for u32 {
    fn from(_: Current) -> Self {
        FORMAT
    }
}

/// `metadata.json`: enough to destroy, and fit for git.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    format: Current,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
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

/// A configuration, with all that it took from other files and the environment, and as it was written.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub spec: Spec,
    pub config: String,
}

/// `state/cluster.json`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    format: Current,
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
    #[serde(default)]
    pub restoring: bool,
    /// The release that every node has had. During an upgrade, `fixed` has the next.
    #[serde(default)]
    pub reached: Option<Version>,
    #[serde(default)]
    pub last: Option<Applied>,
}

impl Metadata {
    pub fn new(cluster_name: &str, platform: &str) -> Self {
        let stem = &cluster_name[..cluster_name.floor_char_boundary(21)];
        let cluster_id = format!("{stem}-{}", &digest::of(digest::random::<16>())[..8]);
        Self {
            format: Current,
            cloud: None,
            cluster_name: cluster_name.into(),
            cluster_id,
            platform: platform.into(),
            generation: 0,
            ssh: None,
            existing: None,
        }
    }

    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        files::read(&folder.metadata())?.map(|bytes| Self::parse(&bytes, &folder.metadata())).transpose()
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let metadata: Self = parse(bytes, path, FORMAT)?;
        // The id names a folder and cgroups that `destroy` empties as root.
        let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if is_id(&metadata.cluster_id) {
            Ok(metadata)
        } else {
            Err(damaged(path, "the cluster's id is not one").into())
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
            format: Current,
            restoring: false,
            reached: None,
            last: None,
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
        let path = folder.state().join(STATE);
        let state: Option<Self> = files::read(&path)?.map(|bytes| parse(&bytes, &path, FORMAT)).transpose()?;
        state
            .iter()
            .try_for_each(|state| state.keys.verify())
            .map_err(|error| damaged(&path, &format!("{error:#}")))?;
        Ok(state)
    }

    /// The API, with rights that need no binding.
    pub async fn api(&self, platform: &dyn Platform, cluster: &str, layout: &Layout) -> Result<Arc<Api>> {
        Ok(Arc::new(
            Api::new(&kubeconfig(&self.keys, &self.keys.installer()?, &platform.endpoints(cluster, layout))).await?,
        ))
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        files::write_json(&folder.state().join(STATE), self, 0o600)
    }
}

/// JSON with a `format`, of which `newest` is the highest that is known.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if serde_json::from_slice::<Format>(bytes).is_ok_and(|file| file.format > newest) {
        return Err(Failure::new(Stage::Other, format!("a newer seatrial wrote {}", path.display()))
            .help("upgrade seatrial")
            .into());
    }
    // The reason could quote a key.
    Ok(serde_json::from_slice(bytes).map_err(|error| damaged(path, &format!("see line {}", error.line())))?)
}

fn damaged(path: &Path, reason: &str) -> Failure {
    let help = "restore metadata.json from git; a `state` folder that is moved away is recovered from a control plane or a backup";
    Failure::new(Stage::Other, format!("{} is damaged: {reason}", path.display())).help(help)
}
