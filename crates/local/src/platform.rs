use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_artifacts::Cache;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, ExitCode, Failure, digest, process};
use seatrial_config::{Code, Finding};
use seatrial_engine::ResourceId;
use seatrial_engine::Scope;
use seatrial_engine::{Remover, Resource, ResourceMeta};
use seatrial_node::{Artifacts, Host, Platform, Power, Preflight, Session, Shell};
use seatrial_render::keys::Ca;
use seatrial_render::{Blueprint, Endpoint, Facts, Layout, Node, Role, paths};
use seatrial_spec::{self as spec, Spec};
use tokio::sync::OnceCell;

use crate::resources::{LocalResource, Part, machine_meta, site_meta};

use crate::{MachineSettings, NetworkSettings, Site, cgroups, image};

/// Each program that the platform runs, and Debian's package for it.
const TOOLS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("nsenter", "util-linux"), ("nft", "nftables"), ("slirp4netns", "slirp4netns")];

pub struct Local {
    pub(crate) site: Site,
    api_port: u16,
    cache: Cache,
    mirror: Option<String>,
    progress: Arc<dyn Progress>,
    image: OnceCell<PathBuf>,
    this: Weak<Self>,
}

/// The loopback's port for a cluster's API: the one in use, else the one it had if that is free, else a new one.
pub fn api_port(cluster_id: &str, former: Option<u16>) -> Result<u16> {
    let site = Site::new(cluster_id, Path::new(process::SELF));
    let in_use = site.gateway().and(site.settings::<NetworkSettings>("gateway")).map(|network| network.api_port);
    // Only root can see whether the cluster runs.
    if let Some(port) = in_use.or(former.filter(|_| !process::is_root())) {
        return Ok(port);
    }
    // These are below the range that outgoing connections use.
    let candidates = former.into_iter().chain((0..100).map(|_| 16443 + u16::from_le_bytes(digest::random()) % 10000));
    candidates
        .into_iter()
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .context("no port of the loopback is free")
}

impl Local {
    pub fn new(
        cluster_id: &str,
        api_port: u16,
        cache: Cache,
        mirror: Option<String>,
        progress: Arc<dyn Progress>,
    ) -> Arc<Self> {
        let site = Site::new(cluster_id, Path::new(process::SELF));
        Arc::new_cyclic(|this| Self {
            site,
            api_port,
            cache,
            mirror,
            progress,
            image: OnceCell::new(),
            this: this.clone(),
        })
    }

    /// Where a path under a machine's `/var/lib` is on this computer.
    fn on_disk(&self, node: &Node, path: &str) -> PathBuf {
        self.site.machine_folder(&node.name).join(path.replacen("/var/lib", "var-lib", 1))
    }

    pub async fn image(&self) -> Result<&Path> {
        Ok(self.image.get_or_try_init(|| image::image(&self.cache, self.mirror.as_deref(), &*self.progress)).await?)
    }
}

#[async_trait]
impl Platform for Local {
    fn require_access(&self, to_change: bool) -> Result<()> {
        if process::is_root() || !(to_change || self.site.exists()) {
            return Ok(());
        }
        let failure = Failure::new(
            ExitCode::Infrastructure,
            "the local platform needs root, as its machines are namespaces and cgroups",
        );
        Err(failure.help("run this command with sudo; `seatrial kubectl` and `seatrial verify` need none").into())
    }

    async fn preflight(&self, spec: &Spec, _: Option<&str>) -> Result<Preflight> {
        let has_egress = matches!(spec.platform, spec::Platform::Local { egress: true });
        let needed = TOOLS.iter().filter(|(program, _)| has_egress || *program != "slirp4netns");
        let missing: Vec<_> =
            needed.filter(|(program, _)| process::find(program).is_none()).map(|(_, package)| *package).collect();
        let finding = (!missing.is_empty()).then(|| {
            let help = format!("run `sudo apt-get install {}`", missing.join(" "));
            let message = format!("this computer lacks {}", missing.join(", "));
            Finding::error(Code::HostUnfit, &seatrial_config::Path::of("platform.local"), message, help)
        });
        Ok(Preflight { findings: Vec::from_iter(finding), ..Preflight::default() })
    }

    fn resources(&self, blueprint: &Blueprint, artifacts: &Artifacts) -> Vec<Arc<dyn Resource>> {
        let spec = &blueprint.spec;
        // The agent is this very program, which is not the cache's to share.
        let cached = artifacts.iter().filter(|((artifact, _), _)| *artifact != seatrial_base::Artifact::Agent);
        let network = NetworkSettings {
            machines: spec.networking.machine_network[0].cidr,
            inner: spec.pod_networks().into_iter().chain([spec.service_network()]).collect(),
            api_port: self.api_port,
        };
        let authority = blueprint.keys.authority(Ca::Cluster).certificate.clone();
        let mut parts = vec![
            Part::Site,
            Part::Image(cached.map(|(_, stored)| stored.clone()).collect()),
            Part::Network(network.clone()),
            Part::ApiPort(blueprint.balancer(None, ""), authority),
        ];
        parts.extend(matches!(spec.platform, spec::Platform::Local { egress: true }).then_some(Part::Uplink));
        parts.extend(blueprint.layout.0.iter().map(|node| Part::Machine(node.clone(), network.clone())));
        let this = self.this.upgrade().expect("it lives in an Arc");
        parts.into_iter().map(|part| Arc::new(LocalResource(this.clone(), part)) as _).collect()
    }

    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta> {
        let network = ResourceMeta::new(
            ResourceId::platform("local", "network"),
            Scope::Computer,
            "network",
            ExitCode::Infrastructure,
        );
        let site = site_meta();
        [network.parent(site.id.clone()), site]
            .into_iter()
            .chain(nodes.iter().map(|node| machine_meta(&node.name)))
            .collect()
    }

    fn discover(&self) -> Layout {
        let folders = std::fs::read_dir(&self.site.folder).into_iter().flatten().flatten();
        let node = |folder: std::fs::DirEntry| {
            let MachineSettings { name, address, .. } = self.site.settings(folder.file_name().to_str()?)?;
            let role = if folder.path().join("var-lib/etcd").exists() { Role::ControlPlane } else { Role::Worker };
            Some(Node {
                name,
                pool: String::new(),
                role,
                arch: Arch::NATIVE,
                address,
                pod_subnet: Default::default(),
                login: None,
                placement: None,
            })
        };
        Layout(folders.filter_map(node).collect())
    }

    fn shell(&self, node: &Node) -> Shell {
        Shell(Arc::new(LocalHost { site: self.site.clone(), name: node.name.clone() }))
    }

    fn endpoints(&self, cluster: &str, _: &Layout) -> Vec<Endpoint> {
        vec![Endpoint { name: cluster.into(), address: format!("127.0.0.1:{}", self.api_port) }]
    }

    fn likely_facts(&self) -> Facts {
        Facts { container: true, cgroup_v1: !cgroups::is_v2(), ..Facts::default() }
    }

    async fn prefetch(&self) -> Result<()> {
        if !process::is_root() {
            self.progress.note("the machines' root file system is left for `create cluster`, as making it needs root");
        } else if !self.site.root().exists() {
            self.image().await?;
        }
        Ok(())
    }

    fn deletes_disks(&self) -> bool {
        true
    }

    fn may_have_folders(&self, node: &Node) -> bool {
        let owners = self.on_disk(node, paths::VOLUME_OWNERS);
        let folders = std::fs::read_dir(self.on_disk(node, paths::VOLUMES));
        folders.is_ok_and(|folders| folders.flatten().any(|folder| folder.path() != owners))
    }

    /// Our own volumes show by their folders. Of any other, etcd's files hold the key.
    async fn may_have_volumes(&self, node: &Node) -> Result<bool> {
        if self.may_have_folders(node) {
            return Ok(true);
        }
        let (data, mut grep) = (self.on_disk(node, paths::ETCD_DATA), process::command("grep"));
        grep.env("LC_ALL", "C")
            .args(["-rqaP", &format!("/persistentvolumes/(?!{})", seatrial_render::VOLUME_PREFIX)])
            .arg(&data);
        Ok(data.exists() && process::output(&mut grep, &[]).await?.status.code() != Some(1))
    }
}

#[async_trait]
impl Remover for Local {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        match &meta.id {
            ResourceId::Machine(name) => self.site.discard(name).await,
            id if *id == site_meta().id => self.site.destroy().await,
            ResourceId::Platform { name, .. } => self.site.remove(name).await,
            other => anyhow::bail!("{other} is not part of a local cluster"),
        }
    }
}

struct LocalHost {
    site: Site,
    name: String,
}

#[async_trait]
impl Host for LocalHost {
    async fn session(&self, words: &[&str], terminal: bool) -> Result<Session> {
        let mut command = self.site.enter(&self.name, words)?;
        if !terminal {
            // It is not killed when dropped: the program inside would live on, with nobody left to reap it.
            command.stdin(Stdio::null()).process_group(0);
        }
        Ok(Session { command, permit: None })
    }

    fn power(&self) -> Result<Power> {
        Ok(match self.site.machine(&self.name) {
            Some(_) => Power::Running,
            None if self.site.machine_folder(&self.name).exists() => Power::Stopped,
            None => Power::Absent,
        })
    }
}
