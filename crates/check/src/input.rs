//! A file's content, and the defaults that both the rules and the resolver need.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use seatrial_base::Version;
use seatrial_config::model::{ArtifactSource, CloudKind, CloudProvider, FreeMap, InstallConfig, PlatformKind, Process};
use seatrial_config::{Path, PoolAt};
use seatrial_spec::versions::{NEWEST_PACKAGE, PACKAGES, UPSTREAM_DEFAULT};
use seatrial_spec::{Component, Registry, ResolvedPool, Spec};

const DEFAULT_MACHINE_NETWORK: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 0, 0, 0), 16);

/// The inputs besides the file's text that affect how it is resolved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The value of `--artifacts`.
    pub source: Option<ArtifactSource>,
    /// The Kubernetes version in `seatrial.lock`.
    pub locked_version: Option<Version>,
    /// A Kubernetes version that overrides the file's: an intermediate version of an upgrade, or a backup's version.
    pub release: Option<Version>,
    /// The file's bundle is about to be written, so it need not exist.
    pub makes_bundle: bool,
    /// The cluster of the `existing` platform, once it has been queried.
    pub existing: Option<ExistingCluster>,
}

#[derive(Clone, Copy, Debug)]
pub struct ExistingCluster {
    pub version: Version,
    pub cloud: Option<CloudProvider>,
}

/// The file's content, which may still have mistakes.
#[derive(Clone)]
pub struct Input {
    pub config: InstallConfig,
    pub options: Options,
    pub(crate) registry: &'static dyn Registry,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// The content of each `files` entry that has `from`, and whether only its owner may read the original.
    pub(crate) copies: HashMap<Path, (Arc<[u8]>, bool)>,
}

impl Input {
    /// The platform, unless the file sets none or more than one.
    pub fn platform(&self) -> Option<PlatformKind> {
        if let [only] = self.config.platform.kinds()[..] { Some(only) } else { None }
    }

    pub(crate) fn is_on(&self, platform: PlatformKind) -> bool {
        self.platform() == Some(platform)
    }

    pub(crate) fn cloud_kind(&self) -> Option<CloudKind> {
        self.platform()?.cloud()
    }

    /// Returns the pool's cloud settings with defaults filled in, or `None` if the platform is not a cloud.
    pub(crate) fn cloud_pool(&self, at: &PoolAt<'_>) -> Option<ResolvedPool> {
        Some(self.registry.cloud(self.cloud_kind()?).resolve_pool(&self.config, at))
    }

    pub fn source(&self) -> ArtifactSource {
        let runs_here = matches!(self.platform(), Some(PlatformKind::Local | PlatformKind::Existing) | None);
        let last_seen = self.options.locked_version.filter(|_| self.is_on(PlatformKind::Existing));
        let theirs = self.options.existing.map(|cluster| cluster.version).or(last_seen);
        let is_newer = theirs.is_some_and(|version| version.minor > NEWEST_PACKAGE.minor);
        let default = if runs_here && !is_newer { ArtifactSource::Packages } else { ArtifactSource::Upstream };
        self.options.source.or(self.config.artifacts.source).unwrap_or(default)
    }

    /// Returns the Kubernetes version. For an `existing` cluster, this is the nearest version that the trial can run.
    pub fn version(&self) -> Version {
        if let Some(cluster) = self.options.existing {
            return match self.source() {
                ArtifactSource::Upstream => cluster.version.max(PACKAGES[0]),
                ArtifactSource::Packages => {
                    PACKAGES.into_iter().rfind(|it| it.minor <= cluster.version.minor).unwrap_or(PACKAGES[0])
                }
            };
        }
        self.options.release.or(self.config.kubernetes.version).or(self.options.locked_version).unwrap_or(
            match self.source() {
                ArtifactSource::Packages => NEWEST_PACKAGE,
                ArtifactSource::Upstream => UPSTREAM_DEFAULT,
            },
        )
    }

    /// Returns the validity in seconds, or `None` if it does not parse or is out of range.
    pub(crate) fn certificate_validity(&self) -> Option<i64> {
        let Some(text) = &self.config.kubernetes.certificate_validity else { return Some(Spec::DEFAULT_VALIDITY) };
        let seconds = humantime::parse_duration(text).ok()?.as_secs().try_into().ok()?;
        (60..=1827 * 86_400).contains(&seconds).then_some(seconds)
    }

    pub(crate) fn pools(&self) -> Vec<PoolAt<'_>> {
        self.config.pools()
    }

    /// Returns the sections that configure a component, highest precedence first. Pool 0 is the control plane.
    pub fn sections_of(&self, component: Component, pool: usize) -> Vec<(Path, &Process, Option<&FreeMap>)> {
        let own = self.pools().into_iter().nth(pool).filter(|_| component == Component::Kubelet);
        let own = own.map(|at| (at.path.key("kubelet"), &at.pool.kubelet.process, Some(&at.pool.kubelet.config)));
        let (process, config) = component.section(&self.config.kubernetes);
        own.into_iter().chain([(component.path(), process, config)]).collect()
    }

    pub(crate) fn size(&self, pool: &PoolAt<'_>) -> usize {
        match self.platform() {
            Some(PlatformKind::Ssh) => pool.pool.platform.ssh.as_ref().map_or(0, |ssh| ssh.hosts.len()),
            Some(PlatformKind::Cloud(_)) => pool.pool.replicas.unwrap_or(3) as usize,
            Some(PlatformKind::Existing) => 0,
            Some(PlatformKind::Local) | None => pool.pool.replicas.unwrap_or(1) as usize,
        }
    }

    pub(crate) fn machine_networks(&self) -> Vec<Ipv4Net> {
        match &self.config.networking.machine_network[..] {
            [] if self.platform() != Some(PlatformKind::Ssh) => vec![DEFAULT_MACHINE_NETWORK],
            written => written.iter().map(|network| network.cidr).collect(),
        }
    }
}

pub(crate) const MAX_MACHINES: usize = 10_000;
