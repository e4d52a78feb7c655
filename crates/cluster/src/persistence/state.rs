//! The metadata and the state that the folder stores for its cluster.

use std::path::Path;
use std::sync::Arc;

use crate::persistence::folder::{PRIVATE_METADATA, STATE};
use anyhow::Result;
use seatrial_api::Api;
use seatrial_base::{ExitCode, Failure, Version, digest, files};
use seatrial_config::Secrets;
use seatrial_node::Platform;
use seatrial_plan::checks::RESTORE_HELP;
use seatrial_render::{Keyring, Layout, kubeconfig};
use seatrial_spec::{Cloud, KubeconfigContext, PlatformKind, Spec, SshSettings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::persistence::immutable::ImmutableFields;

/// The format version of `metadata.json`, all of `state/`, and the copy on the control planes. Format 2 lacks the
/// fields that have defaults.
pub(crate) const FORMAT: u32 = 3;

/// The `format` field. It is written as [`FORMAT`] and read from any number, since [`parse`] refuses newer formats.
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

/// `metadata.json`, which is enough to destroy the cluster. The file omits the access settings if they hold a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    format: Current,
    pub cluster_name: String,
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub platform: PlatformKind,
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
    /// The kubeconfig's path is relative to the folder, if the file is inside it.
    #[serde(flatten)]
    pub access: KubeconfigContext,
    /// The UID of the namespace `kube-system`.
    pub uid: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SshMetadata {
    /// The paths of files inside the folder are relative to it.
    #[serde(flatten)]
    pub settings: SshSettings,
    pub hosts: Layout,
}

/// A configuration: its spec, with every value from other files and the environment, and its original text.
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
    #[serde(rename = "fixed")]
    pub immutable: ImmutableFields,
    /// The cluster's nodes, including those whose removal has not finished.
    pub layout: Layout,
    pub keys: Keyring,
    /// On the `local` platform, the loopback port of the API.
    pub api_port: Option<u16>,
    pub destroying: bool,
    pub restoring: bool,
    /// The Kubernetes version that every node has run. During an upgrade, `immutable` has the target version.
    #[serde(rename = "reached")]
    pub current_version: Option<Version>,
    /// The last configuration that was applied successfully.
    pub last: Option<Applied>,
    /// The apply of this generation has not ended.
    #[serde(default)]
    pub applying: bool,
    /// Something has changed since a probe last showed that the whole cluster works.
    #[serde(default, rename = "unproven")]
    pub needs_probe: bool,
    /// The UID of the namespace `kube-system`. etcd data with a different UID is not this cluster's.
    #[serde(default)]
    pub uid: Option<String>,
    /// The `service-account-issuer` values of earlier configurations. Running pods may still hold their tokens.
    #[serde(default)]
    pub issuers: Vec<String>,
    /// The secrets of every configuration that has reached a machine, since the machine's logs may still quote them.
    #[serde(default)]
    pub secrets: Secrets,
}

impl Metadata {
    pub fn new(cluster_name: &str, platform: PlatformKind) -> Self {
        let stem = &cluster_name[..cluster_name.floor_char_boundary(21)];
        let cluster_id = format!("{stem}-{}", &digest::of(digest::random::<16>())[..8]);
        Self {
            format: Current,
            cloud: None,
            cluster_name: cluster_name.into(),
            cluster_id,
            platform,
            generation: 0,
            ssh: None,
            existing: None,
        }
    }

    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        let Some(public) = Self::read_file(&folder.metadata())? else { return Ok(None) };
        // A damaged `state/` must not block a destroy.
        Ok(Some(match Self::read_file(&folder.state().join(PRIVATE_METADATA)) {
            Ok(Some(private))
                if private.without_access() == Self { generation: private.generation, ..public.clone() } =>
            {
                Self { generation: public.generation, ..private }
            }
            _ => public,
        }))
    }

    fn read_file(path: &Path) -> Result<Option<Self>> {
        files::read(path)?.map(|bytes| Self::parse(&bytes, path)).transpose()
    }

    fn without_access(&self) -> Self {
        let existing = self.existing.clone().map(|it| ExistingMetadata { access: KubeconfigContext::default(), ..it });
        Self { ssh: None, cloud: None, existing, ..self.clone() }
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let metadata: Self = parse(bytes, path, FORMAT)?;
        // The id names a folder and cgroups that `destroy` empties as root.
        let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if is_id(&metadata.cluster_id) {
            Ok(metadata)
        } else {
            Err(damaged(path, "`clusterID` may hold only letters, digits and dashes").into())
        }
    }

    pub fn write(&self, folder: &Folder, secrets: &Secrets) -> Result<()> {
        let access = serde_json::to_string(&(&self.ssh, &self.cloud, self.existing.as_ref().map(|it| &it.access)))?;
        let private = folder.state().join(PRIVATE_METADATA);
        let has_secret = secrets.redact(&access) != access;
        if has_secret {
            files::write_json(&private, self, 0o600)?;
        }
        let public = if has_secret { self.without_access() } else { self.clone() };
        if Self::read_file(&folder.metadata())?.as_ref() != Some(&public) {
            files::write_json(&folder.metadata(), &public, 0o644)?;
        }
        if has_secret { Ok(()) } else { files::remove(&private) }
    }
}

impl State {
    pub fn new(api_port: Option<u16>) -> Result<Self> {
        let (applied, immutable, layout) = Default::default();
        Ok(Self {
            format: Current,
            restoring: false,
            current_version: None,
            last: None,
            applying: false,
            needs_probe: false,
            uid: None,
            issuers: Vec::new(),
            secrets: Secrets::default(),
            generation: 0,
            applied,
            immutable,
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

    /// Of two copies, the one with the higher rank is newer.
    pub fn rank(&self) -> (u64, bool) {
        (self.generation, !self.applying)
    }

    pub fn secrets_used(&self) -> Secrets {
        let mut secrets = self.secrets.clone();
        if let Some(last) = &self.last {
            secrets.extend(&crate::commands::gather::secrets_of(&last.spec));
        }
        secrets
    }

    /// Fails if etcd holds the data of a cluster other than this folder's.
    pub fn require_uid(&self, found: &str) -> Result<(), Failure> {
        match &self.uid {
            Some(uid) if uid != found => {
                let message =
                    format!("etcd does not hold this cluster's data: kube-system has the UID {found}, not {uid}");
                Err(Failure::new(ExitCode::Infrastructure, message).help(RESTORE_HELP))
            }
            _ => Ok(()),
        }
    }

    /// An API client with the installer's credentials, which need no RBAC binding.
    pub async fn api(&self, platform: &dyn Platform, cluster: &str, layout: &Layout) -> Result<Arc<Api>> {
        let endpoints = platform.endpoints(cluster, layout).await?;
        if endpoints.is_empty() {
            return Ok(Arc::new(Api::without_server()));
        }
        Ok(Arc::new(Api::new(&kubeconfig(&self.keys, &self.keys.installer()?, &endpoints)).await?))
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        files::write_json(&folder.state().join(STATE), self, 0o600)
    }
}

/// Parses JSON that has a `format` field, and refuses a format higher than `newest`.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if serde_json::from_slice::<Format>(bytes).is_ok_and(|file| file.format > newest) {
        return Err(Failure::new(ExitCode::Other, format!("a newer seatrial wrote {}", path.display()))
            .help("upgrade seatrial")
            .into());
    }
    // The parser's message could quote a private key, so only the line number is shown.
    Ok(serde_json::from_slice(bytes).map_err(|error| damaged(path, &format!("see line {}", error.line())))?)
}

fn damaged(path: &Path, reason: &str) -> Failure {
    let help = "restore metadata.json from git; a `state` folder that is moved away is recovered from a control plane or a backup";
    Failure::new(ExitCode::Other, format!("{} is damaged: {reason}", path.display())).help(help)
}
