//! A cluster as its file describes it, with every default filled in and every value checked.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use ipnet::Ipv4Net;
use seatrial_base::{Arch, Version};
use seatrial_config::model::{ArtifactSource, FreeMap, Hardware, ImageSource, Networking, PlatformKind, Proxy, Taint};
use seatrial_config::{HIDDEN, Path, SecretText, Secrets};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Component;
use crate::cloud::Cloud;
use crate::release::{ChartSource, Release};
use crate::storage::Class;

/// A cluster's state and its backups store the spec, so every new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub platform: Platform,
    pub version: Version,
    /// The lifetime of a certificate, in seconds.
    pub certificate_validity: i64,
    pub artifacts: ArtifactSettings,
    pub networking: Networking,
    /// Further names and addresses for the API's certificate.
    pub api_names: Vec<String>,
    pub feature_gates: IndexMap<String, bool>,
    /// The cluster-wide settings of each component. The kubelet's effective settings are in each pool.
    pub components: BTreeMap<Component, Settings>,
    /// The control plane comes first.
    pub pools: Vec<Pool>,
    pub ssh_keys: Vec<String>,
    pub pull_secret: Option<SecretText>,
    pub proxy: Option<Proxy>,
    pub trust_bundle: Option<String>,
    pub image_sources: Vec<ImageSource>,
    pub storage: Option<Class>,

    /// The Helm releases, in installation order.
    pub releases: Vec<Release>,
    pub secrets: Secrets,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Platform {
    Local { egress: bool },
    Ssh(SshSettings),
    Cloud(Cloud),
    Existing(KubeconfigContext),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeconfigContext {
    #[serde(rename = "kubeconfig")]
    pub file: PathBuf,
    pub context: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SshSettings {
    pub private_key_file: Option<PathBuf>,
    pub known_hosts_file: Option<PathBuf>,
    /// `host:port`.
    pub api_address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactSettings {
    pub bundle: Option<PathBuf>,
    pub source: ArtifactSource,
    pub mirror: Option<String>,
    pub agent: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub path: Path,
    pub arch: Option<Arch>,
    pub machines: Vec<Machine>,
    pub labels: IndexMap<String, String>,
    pub taints: Vec<Taint>,
    pub kubelet: Settings,
    pub max_unavailable: usize,
    /// On a cloud, the pool's settings merged over the defaults. The instance type is always set.
    pub hardware: Option<Hardware>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// `None` if the host's own name is to be used.
    pub name: Option<String>,
    pub login: Option<Login>,
    pub path: Path,
}

/// How SSH reaches a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Login {
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
}

/// The user's settings for one component.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub args: IndexMap<String, Vec<String>>,
    pub env: IndexMap<String, String>,
    pub files: Vec<UserFile>,
    pub config: FreeMap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserFile {
    pub path: String,
    pub content: Arc<[u8]>,
    pub secret: bool,
}

impl Platform {
    pub fn kind(&self) -> PlatformKind {
        match self {
            Self::Local { .. } => PlatformKind::Local,
            Self::Ssh(_) => PlatformKind::Ssh,
            Self::Cloud(cloud) => PlatformKind::Cloud(cloud.kind()),
            Self::Existing(_) => PlatformKind::Existing,
        }
    }

    /// Returns the platform's key in the file.
    pub fn name(&self) -> &'static str {
        self.kind().name()
    }

    /// Whether seatrial builds the cluster, and does not just add to it.
    pub fn has_nodes(&self) -> bool {
        !matches!(self, Self::Existing(_))
    }
}

impl Spec {
    pub const DEFAULT_VALIDITY: i64 = 365 * 86_400;

    pub fn cloud(&self) -> Option<&Cloud> {
        if let Platform::Cloud(cloud) = &self.platform { Some(cloud) } else { None }
    }
    pub fn has_workers(&self) -> bool {
        self.pools[1..].iter().any(|pool| !pool.machines.is_empty())
    }

    pub fn service_network(&self) -> Ipv4Net {
        self.networking.service_network[0]
    }

    pub fn pod_networks(&self) -> Vec<Ipv4Net> {
        self.networking.cluster_network.iter().map(|network| network.cidr).collect()
    }

    /// The address of the `kubernetes` Service.
    pub fn api_service_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_network().network().to_bits() + 1)
    }

    pub fn dns_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_network().network().to_bits() + 10)
    }

    /// Returns a digest that differs for specs that give different clusters, and that ignores local file paths.
    pub fn digest(&self) -> String {
        let mut portable = self.clone();
        (portable.artifacts.agent, portable.artifacts.mirror, portable.artifacts.bundle) = (None, None, None);
        match &mut portable.platform {
            Platform::Ssh(ssh) => (ssh.private_key_file, ssh.known_hosts_file) = (None, None),
            Platform::Existing(access) => access.file.clear(),
            Platform::Local { .. } | Platform::Cloud(_) => {}
        }
        for release in &mut portable.releases {
            if let ChartSource::Local(path) = &mut release.source {
                path.clear();
            }
        }
        seatrial_base::digest::of(serde_json::to_vec(&portable).expect("a spec without its file paths is valid JSON"))
    }

    /// Returns a copy with each secret masked, so that files rendered from it can be shown.
    #[must_use]
    pub fn masked(&self) -> Self {
        let mut masked = self.clone();
        let mask = |text: &mut String| self.mask(text);
        for settings in masked.components.values_mut().chain(masked.pools.iter_mut().map(|pool| &mut pool.kubelet)) {
            settings.args.values_mut().flatten().chain(settings.env.values_mut()).for_each(mask);
            settings.config.values_mut().for_each(|value| for_each_text(value, &mask));
        }
        if let Some(proxy) = &mut masked.proxy {
            [&mut proxy.http_proxy, &mut proxy.https_proxy, &mut proxy.no_proxy].into_iter().flatten().for_each(mask);
        }
        masked
    }

    pub fn masked_values(&self, values: &Value) -> Value {
        let mut masked = values.clone();
        for_each_text(&mut masked, &|text| self.mask(text));
        masked
    }

    fn mask(&self, text: &mut String) {
        if self.secrets.contains(text) {
            *text = HIDDEN.into();
        }
    }
}

fn for_each_text(value: &mut Value, visit: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_text(item, visit)),
        Value::Object(map) => map.values_mut().for_each(|item| for_each_text(item, visit)),
        _ => {}
    }
}
