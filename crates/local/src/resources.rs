//! The parts of a local cluster, as resources.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_artifacts::Stored;
use seatrial_base::{ExitCode, files};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::{ApiEndpoints, Node};

use crate::gateway::API_ENDPOINTS;
use crate::image::LazyImage;
use crate::{LocalCluster, NetworkSettings};

pub(crate) enum Part {
    /// The folder and the cgroups, which hold everything else.
    Folder,
    /// The root file system, with the artifacts that every machine starts with.
    Image(Vec<Stored>),
    Network(NetworkSettings),
    Uplink,
    /// Where the gateway sends API connections, and the cluster's CA.
    ApiPort(ApiEndpoints, String),
    Machine(Node, NetworkSettings),
}

pub(crate) struct LocalResource {
    pub cluster: LocalCluster,
    pub image: Arc<LazyImage>,
    pub part: Part,
}

fn id(name: &str) -> ResourceId {
    ResourceId::platform("local", name)
}

fn meta(name: &str, title: &str) -> ResourceMeta {
    ResourceMeta::new(id(name), Scope::Computer, title, ExitCode::Infrastructure)
}

pub(crate) fn folder_meta() -> ResourceMeta {
    meta("site", "the cluster's folder and cgroups")
}

pub(crate) fn machine_meta(name: &str) -> ResourceMeta {
    let meta = ResourceMeta::new(
        ResourceId::Machine(name.into()),
        Scope::Node(name.into()),
        "machine",
        ExitCode::Infrastructure,
    );
    meta.parent(id("network")).needs([id("image"), id("api-port")]).requires_approval()
}

impl LocalResource {
    fn gateway_file(&self, name: &str) -> PathBuf {
        self.cluster.folder.join("gateway").join(name)
    }
}

fn servers(balancer: &ApiEndpoints) -> Fields {
    [("API servers".into(), Field::text(balancer.servers.iter().map(|it| format!("{it}\n")).collect::<String>()))]
        .into()
}

#[async_trait]
impl Resource for LocalResource {
    fn meta(&self) -> ResourceMeta {
        match &self.part {
            Part::Folder => folder_meta(),
            Part::Image(_) => meta("image", "root file system").parent(id("site")),
            Part::Network(_) => meta("network", "network").parent(id("site")),
            Part::Uplink => meta("uplink", "egress").parent(id("network")),
            Part::ApiPort(..) => meta("api-port", "API port").parent(id("network")),
            Part::Machine(node, _) => machine_meta(&node.name),
        }
    }

    fn wanted(&self) -> Fields {
        if let Part::ApiPort(balancer, _) = &self.part { servers(balancer) } else { Fields::new() }
    }

    async fn observe(&self) -> Result<Found> {
        let cluster = &self.cluster;
        let power = |exists: bool, runs: bool| if exists && !runs { Found::Stopped } else { Found::present_if(exists) };
        Ok(match &self.part {
            Part::Folder => Found::present_if(cluster.exists()),
            Part::Image(_) => Found::present_if(cluster.root().exists()),
            Part::Network(wanted) => {
                let found = cluster.settings::<NetworkSettings>("gateway");
                power(found.is_some(), cluster.gateway().is_some() && found.as_ref() == Some(wanted))
            }
            Part::Uplink => Found::present_if(cluster.has_uplink()),
            Part::ApiPort(..) => files::read_json(&self.gateway_file(API_ENDPOINTS))?
                .map_or(Found::Absent, |it| Found::Present(servers(&it))),
            Part::Machine(node, _) => {
                power(cluster.machine_folder(&node.name).exists(), cluster.machine(&node.name).is_some())
            }
        })
    }

    async fn apply(&self) -> Result<()> {
        let cluster = &self.cluster;
        match &self.part {
            Part::Folder => cluster.create(),
            Part::Image(artifacts) => cluster.unpack(self.image.get().await?, artifacts.clone()).await,
            Part::Network(settings) => cluster.start_network(settings).await,
            Part::Uplink => cluster.start_uplink().await,
            Part::ApiPort(balancer, authority) => {
                let path = self.gateway_file("ca.crt");
                files::write(&path, authority, 0o644)?;
                files::write_json(
                    &self.gateway_file(API_ENDPOINTS),
                    &ApiEndpoints { authority: path.display().to_string(), ..balancer.clone() },
                    0o600,
                )
            }
            Part::Machine(node, network) => {
                let address = node.address.assigned().context("the machine has no address")?;
                cluster.boot(&node.name, address, network.machines).await
            }
        }
    }
}
