//! The parts of a local cluster, as resources.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_artifacts::Stored;
use seatrial_base::{Stage, files};
use seatrial_engine::{Field, Fields, Found, Id, Outline, Resource};
use seatrial_render::{Balancer, Node};

use crate::gateway::BALANCER;
use crate::{Local, NetworkSettings};

pub(crate) enum Part {
    /// The folder and the cgroups, which hold everything else.
    Site,
    /// With the artifacts that every machine starts with.
    Image(Vec<Stored>),
    Network(NetworkSettings),
    Uplink,
    /// Where the gateway sends API connections, and the cluster's CA.
    ApiPort(Balancer, String),
    Machine(Node, NetworkSettings),
}

pub(crate) struct LocalResource(pub Arc<Local>, pub Part);

fn id(name: &str) -> Id {
    Id::new("local", name)
}

fn outline(name: &str, title: &str) -> Outline {
    Outline::new(id(name), "this computer", title, Stage::Infrastructure)
}

pub(crate) fn site_outline() -> Outline {
    outline("site", "the cluster's folder and cgroups")
}

pub(crate) fn machine_outline(name: &str) -> Outline {
    let outline = Outline::new(seatrial_node::machine_id(name), name, "machine", Stage::Infrastructure);
    outline.within(id("network")).needs([id("image"), id("api-port")]).precious()
}

impl LocalResource {
    fn gateway_file(&self, name: &str) -> PathBuf {
        self.0.site.folder.join("gateway").join(name)
    }
}

fn servers(balancer: &Balancer) -> Fields {
    [("API servers".into(), Field::text(balancer.servers.iter().map(|it| format!("{it}\n")).collect::<String>()))]
        .into()
}

#[async_trait]
impl Resource for LocalResource {
    fn outline(&self) -> Outline {
        match &self.1 {
            Part::Site => site_outline(),
            Part::Image(_) => outline("image", "root file system").within(id("site")),
            Part::Network(_) => outline("network", "network").within(id("site")),
            Part::Uplink => outline("uplink", "way out").within(id("network")),
            Part::ApiPort(..) => outline("api-port", "API port").within(id("network")),
            Part::Machine(node, _) => machine_outline(&node.name),
        }
    }

    fn wanted(&self) -> Fields {
        if let Part::ApiPort(balancer, _) = &self.1 { servers(balancer) } else { Fields::new() }
    }

    async fn observe(&self) -> Result<Found> {
        let site = &self.0.site;
        let power = |exists: bool, runs: bool| if exists && !runs { Found::Stopped } else { Found::present_if(exists) };
        Ok(match &self.1 {
            Part::Site => Found::present_if(site.exists()),
            Part::Image(_) => Found::present_if(site.root().exists()),
            Part::Network(wanted) => {
                let found = site.settings::<NetworkSettings>("gateway");
                power(found.is_some(), site.gateway().is_some() && found.as_ref() == Some(wanted))
            }
            Part::Uplink => Found::present_if(site.has_uplink()),
            Part::ApiPort(..) => {
                files::read_json(&self.gateway_file(BALANCER))?.map_or(Found::Absent, |it| Found::Present(servers(&it)))
            }
            Part::Machine(node, _) => {
                power(site.machine_folder(&node.name).exists(), site.machine(&node.name).is_some())
            }
        })
    }

    async fn apply(&self) -> Result<()> {
        let site = &self.0.site;
        match &self.1 {
            Part::Site => site.create(),
            Part::Image(artifacts) => site.unpack(self.0.image().await?, artifacts.clone()).await,
            Part::Network(settings) => site.start_network(settings).await,
            Part::Uplink => site.start_uplink().await,
            Part::ApiPort(balancer, authority) => {
                let path = self.gateway_file("ca.crt");
                files::write(&path, authority, 0o644)?;
                files::write_json(
                    &self.gateway_file(BALANCER),
                    &Balancer { authority: path.display().to_string(), ..balancer.clone() },
                    0o600,
                )
            }
            Part::Machine(node, network) => site.boot(&node.name, node.address, network.machines).await,
        }
    }
}
