use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use crate::host::LocalHost;
use crate::image::LazyImage;
use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_artifacts::Cache;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, ExitCode, Failure, digest, process};
use seatrial_config::{Code, Finding};
use seatrial_engine::ResourceId;
use seatrial_engine::Scope;
use seatrial_engine::{Remover, ResourceMeta};
use seatrial_node::{Artifacts, Platform, Preflight, Shell};
use seatrial_node::{Inventory, PlatformResources};
use seatrial_render::NodeAddress;
use seatrial_render::keys::Ca;
use seatrial_render::{Blueprint, Endpoint, Layout, Node, Role};
use seatrial_spec::{self as spec, Spec};

use crate::resources::{LocalResource, Part, folder_meta, machine_meta};

use crate::{LocalCluster, MachineSettings, NetworkSettings};

/// Each program that the platform runs, and Debian's package for it.
const TOOLS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("nsenter", "util-linux"), ("nft", "nftables"), ("slirp4netns", "slirp4netns")];

pub struct Local {
    cluster: LocalCluster,
    api_port: u16,
    image: Arc<LazyImage>,
    progress: Arc<dyn Progress>,
}

/// Picks the API's loopback port: the one in use, otherwise the former one if it is free, otherwise a new one.
pub fn api_port(cluster_id: &str, former: Option<u16>) -> Result<u16> {
    let cluster = LocalCluster::new(cluster_id, Path::new(process::SELF));
    let in_use = cluster.gateway().and(cluster.settings::<NetworkSettings>("gateway")).map(|network| network.api_port);
    // Only root can see whether the cluster runs.
    if let Some(port) = in_use.or(former.filter(|_| !process::is_root())) {
        return Ok(port);
    }
    // New ports are picked below the ephemeral range, which outgoing connections use.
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
    ) -> Self {
        let cluster = LocalCluster::new(cluster_id, Path::new(process::SELF));
        Self { cluster, api_port, image: Arc::new(LazyImage::new(cache, mirror, progress.clone())), progress }
    }
}

#[async_trait]
impl Platform for Local {
    fn require_access(&self, to_change: bool) -> Result<()> {
        if process::is_root() || !(to_change || self.cluster.exists()) {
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

    async fn resources(&self, blueprint: &Blueprint, artifacts: &Artifacts) -> Result<PlatformResources> {
        let spec = &blueprint.spec;
        // The agent is the running binary and not a file in the cache, so it is not linked into the image.
        let cached = artifacts.iter().filter(|((artifact, _), _)| *artifact != seatrial_base::Artifact::Agent);
        let network = NetworkSettings {
            machines: spec.networking.machine_network[0].cidr,
            inner: spec.pod_networks().into_iter().chain([spec.service_network()]).collect(),
            api_port: self.api_port,
        };
        let authority = blueprint.keys.authority(Ca::Cluster).certificate.clone();
        let mut parts = vec![
            Part::Folder,
            Part::Image(cached.map(|(_, stored)| stored.clone()).collect()),
            Part::Network(network.clone()),
            Part::ApiPort(blueprint.balancer(None, ""), authority),
        ];
        parts.extend(matches!(spec.platform, spec::Platform::Local { egress: true }).then_some(Part::Uplink));
        parts.extend(blueprint.layout.0.iter().map(|node| Part::Machine(node.clone(), network.clone())));
        let resource =
            |part| Arc::new(LocalResource { cluster: self.cluster.clone(), image: self.image.clone(), part }) as _;
        Ok(PlatformResources {
            infrastructure: parts.into_iter().map(resource).collect(),
            ..PlatformResources::default()
        })
    }

    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta> {
        let network = ResourceMeta::new(
            ResourceId::platform("local", "network"),
            Scope::Computer,
            "network",
            ExitCode::Infrastructure,
        );
        let cluster = folder_meta();
        [network.parent(cluster.id.clone()), cluster]
            .into_iter()
            .chain(nodes.iter().map(|node| machine_meta(&node.name)))
            .collect()
    }

    async fn inventory(&self) -> Result<Inventory> {
        let folders = std::fs::read_dir(&self.cluster.folder).into_iter().flatten().flatten();
        let node = |folder: std::fs::DirEntry| {
            let MachineSettings { name, address, .. } = self.cluster.settings(folder.file_name().to_str()?)?;
            let role = if folder.path().join("var-lib/etcd").exists() { Role::ControlPlane } else { Role::Worker };
            Some(Node {
                name,
                pool: String::new(),
                role,
                arch: Arch::NATIVE,
                address: NodeAddress::Assigned(address),
                pod_subnet: Default::default(),
                login: None,
                placement: None,
            })
        };
        Ok(Inventory { nodes: Layout(folders.filter_map(node).collect()), ..Inventory::default() })
    }

    fn shell(&self, node: &Node) -> Shell {
        Shell(Arc::new(LocalHost { cluster: self.cluster.clone(), name: node.name.clone() }))
    }

    async fn endpoints(&self, cluster: &str, _: &Layout) -> Result<Vec<Endpoint>> {
        Ok(vec![Endpoint { name: cluster.into(), address: format!("127.0.0.1:{}", self.api_port) }])
    }

    async fn prefetch(&self) -> Result<()> {
        if !process::is_root() {
            self.progress.note("the machines' root file system is left for `create cluster`, as making it needs root");
        } else if !self.cluster.root().exists() {
            self.image.get().await?;
        }
        Ok(())
    }

    fn deletes_disks(&self) -> bool {
        true
    }
}

#[async_trait]
impl Remover for Local {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        match &meta.id {
            ResourceId::Machine(name) => self.cluster.discard(name).await,
            id if *id == folder_meta().id => self.cluster.destroy().await,
            ResourceId::Platform { name, .. } => self.cluster.remove(name).await,
            other => anyhow::bail!("{other} is not part of a local cluster"),
        }
    }
}
