//! Deletes the resources that are in the ledger but no longer in the file.

use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1 as k8s;
use seatrial_agent::protocol::Wipe;
use seatrial_artifacts::Stored;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, ExitCode, Failure};
use seatrial_engine::ResourceId;
use seatrial_engine::{Ledger, Remover, ResourceMeta};
use seatrial_node::etcd::EtcdMembers;
use seatrial_node::{Installation, Platform, UnitResource};
use seatrial_render::{Layout, Node};
use tokio::sync::OnceCell;

use crate::Approvals;
use crate::resources::addons::Addons;
use crate::resources::machine_sets::MachineSet;
use crate::resources::node_object::NodeObject;
use crate::volumes::Volumes;

pub(crate) struct Removal<'a> {
    pub platform: &'a dyn Platform,
    pub cluster_id: &'a str,
    /// The cluster's nodes, including those being removed.
    pub layout: &'a Layout,
    /// `None` if the whole cluster is being destroyed.
    pub addons: Option<&'a Addons>,
    pub approvals: &'a Approvals,
    /// The volumes on the nodes that are being removed.
    pub volumes: &'a Volumes,
    /// `artifacts.agent`, for hosts of another architecture.
    pub foreign_agent: Option<&'a Path>,
    pub progress: &'a dyn Progress,
}

/// Adds the resources that these nodes may have to the ledger, in case it was lost or a crash came before an entry.
pub(crate) fn assume_implied_resources(ledger: &Ledger, platform: &dyn Platform, nodes: &[Node]) {
    if !nodes.is_empty() {
        let installations = nodes.iter().map(|node| Installation::meta_of(&node.name));
        let implied_resources = platform.implied_resources(nodes);
        // The Machine controller may have created the node, so the ledger may lack its Node. The Node is made to depend
        // on the node's cloud resources, since its pods must stay reachable until it is drained.
        for node in nodes.iter().filter(|node| node.placement.is_some() && ledger.was_applied(&ResourceId::Api)) {
            let own =
                implied_resources.iter().filter(|meta| meta.node() == Some(&node.name)).map(|meta| meta.id.clone());
            ledger.revise(NodeObject::meta_of(node).needs(own));
        }
        implied_resources.into_iter().chain(installations).for_each(|meta| ledger.assume(meta));
    }
}

fn is_called(node: &Node, word: &str) -> bool {
    node.name == word || node.login.as_ref().is_some_and(|login| login.address == word)
}

pub(crate) fn check_forgotten(forget: &[String], leaving: &[Node]) -> Result<(), Failure> {
    match forget.iter().find(|word| !leaving.iter().any(|node| node.login.is_some() && is_called(node, word))) {
        Some(word) => {
            Err(Failure::new(ExitCode::Usage, format!("`{word}` is not among the hosts that are being removed"))
                .help("give its node name or its address"))
        }
        None => Ok(()),
    }
}

impl Removal<'_> {
    async fn clean_host(&self, node: &Node) -> Result<()> {
        static OWN_AGENT: OnceCell<Stored> = OnceCell::const_new();
        let name = &node.name;
        let agent = match self.foreign_agent {
            _ if node.arch == Arch::NATIVE => Some(OWN_AGENT.get_or_try_init(Stored::own_binary).await?.clone()),
            Some(path) => Some(Stored::of(path.into()).await?),
            None => None,
        };
        let request = Wipe { volumes: self.volumes.folders_to_delete(name, self.approvals.delete_volumes) };
        let outcome =
            Installation::remove(&self.platform.shell(node), self.cluster_id, name, agent.as_ref(), &request).await;
        let staying = outcome.map_err(|error| {
            let failure = Failure::from_error(error, ExitCode::Infrastructure);
            let first = failure.help.clone().unwrap_or("run this again once it answers".into());
            failure.help(format!(
                "{first}. Until then it stays in the ledger; pass `--forget {name}` to leave it as it is"
            ))
        })?;
        if !staying.is_empty() {
            self.progress.note(&format!("{name}: these files stay, as they are not on record: {}", staying.join(", ")));
        }
        Ok(())
    }
}

#[async_trait]
impl Remover for Removal<'_> {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        let node = |name: &str| self.layout.node(name).with_context(|| format!("the node {name} is unknown"));
        let addons = || self.addons.context("the API is not at hand");
        let api = || addons().map(|addons| &*addons.api);
        match &meta.id {
            ResourceId::Installation(name) => {
                let node = node(name)?;
                if self.approvals.forget.iter().any(|word| is_called(node, word)) {
                    return Ok(());
                }
                self.clean_host(node).await
            }
            ResourceId::Unit(name, unit) => UnitResource::remove(&self.platform.shell(node(name)?), *unit).await,
            ResourceId::Node(_) if self.addons.is_none() => Ok(()),
            ResourceId::Node(name) => Ok(api()?.all::<k8s::Node>().delete(name).await?),
            ResourceId::MachineSet(name) => MachineSet::remove(api()?, name).await,
            ResourceId::Object(path) => Ok(api()?.delete_path(&format!("/{path}")).await?),
            ResourceId::StorageClass | ResourceId::Release { .. } => {
                if !self.approvals.delete_volumes {
                    addons()?.forbid_losses(&meta.id).await?;
                }
                addons()?.delete(meta).await
            }
            ResourceId::EtcdPromotion(name) => {
                // etcd identifies a member by its address, which a remaining control plane may have taken over.
                let node = node(name)?;
                let first_at_address = self.layout.control_planes().find(|other| other.address == node.address);
                if first_at_address.is_some_and(|other| other.name != *name) {
                    return Ok(());
                }
                let members = self.layout.control_planes().map(|node| (node.clone(), self.platform.shell(node)));
                EtcdMembers(members.collect()).remove(node).await
            }
            // These are deleted with the control planes' data.
            ResourceId::Api | ResourceId::EtcdMember(_) | ResourceId::EtcdAlarms => Ok(()),
            // The agent deletes the binaries that no unit uses any more.
            ResourceId::Artifacts(..) => Ok(()),
            ResourceId::Platform { .. } | ResourceId::Machine(_) | ResourceId::Route(_) => {
                self.platform.delete(meta).await
            }
        }
    }
}
