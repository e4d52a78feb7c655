//! The interface between the cluster's logic and the platforms on which a cluster can run.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_config::Finding;
use seatrial_engine::{Remover, Resource, ResourceMeta};
use seatrial_render::machine_types::{self, MachineSet};
use seatrial_render::{Blueprint, Endpoint, Identity, Layout, Node};
use seatrial_spec::{Login, Machine, Pool, Spec};
use serde_json::Value;

use crate::{Artifacts, Owner, Shell};

/// Asks the user a yes-or-no question.
pub trait Prompt: Send + Sync {
    /// Returns `None` if there is no terminal to ask on.
    fn confirm(&self, question: &str) -> Option<bool>;
}

/// What a platform learnt of the file's machines without changing anything.
#[derive(Default)]
pub struct Preflight {
    pub findings: Vec<Finding>,
    pub identities: Identities,
    /// The cluster that the hosts belong to already, if it is this folder's or has the file's name.
    pub owner: Option<Owner>,
}

/// The name, address and architecture of each host that answered.
pub type Identities = HashMap<Login, Identity>;

/// The machines that a platform finds by the cluster's id alone.
#[derive(Default)]
pub struct Inventory {
    /// The nodes of the file's pools.
    pub nodes: Layout,
    /// The nodes of Machines and MachineSets that users have created.
    pub user_managed: Layout,
}

/// How many outdated machines a layout replaces.
#[derive(Clone, Copy, PartialEq)]
pub enum Replace {
    All,
    One,
}

/// What a platform adds to a cluster.
#[derive(Default)]
pub struct PlatformResources {
    /// The infrastructure includes a `ResourceId::Machine` for each node.
    pub infrastructure: Vec<Arc<dyn Resource>>,
    /// The Kubernetes objects that only the platform can fill in.
    pub objects: Vec<Value>,
    /// The MachineSets of the file's pools, each with its Machines.
    pub machine_sets: Vec<(MachineSet, Vec<machine_types::Machine>)>,
}

/// A platform supplies machines, a network and an API address. Everything built on them is the same on every platform.
///
/// The methods may be called in any order. A method that needs data from a cloud fetches and caches it.
#[async_trait]
pub trait Platform: Remover {
    /// Fails if this process lacks the rights to see or change the machines.
    fn require_access(&self, _to_change: bool) -> Result<()> {
        Ok(())
    }

    /// Checks the file's machines without changing them. `cluster_id` is the id in the folder, if there is one.
    async fn preflight(&self, spec: &Spec, cluster_id: Option<&str>) -> Result<Preflight>;

    async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    /// The nodes that the file asks for. The nodes in `known` keep their names, addresses and pod subnets.
    async fn lay_out(&self, spec: &Spec, known: &Layout, identities: &Identities, _: Replace) -> Result<Layout> {
        lay_out_hosts(spec, known, identities)
    }

    /// The spec with what only the platform knows, such as the name of the API's load balancer.
    async fn complete_spec(&self, spec: &Spec) -> Result<Spec> {
        Ok(spec.clone())
    }

    /// The resources that the platform adds. It may preload `artifacts` into the stores of new machines.
    async fn resources(&self, blueprint: &Blueprint, artifacts: &Artifacts) -> Result<PlatformResources>;

    /// The resources that must be deleted for these nodes, in case the ledger has lost them.
    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta>;

    /// Queries again for every resource with the cluster's tag. A resource that `destroy` must keep is listed as
    /// borrowed.
    async fn owned_resources(&self, _with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        Ok(Vec::new())
    }

    /// Downloads what only this platform needs.
    async fn prefetch(&self) -> Result<()> {
        Ok(())
    }

    /// Waits until the machines that have just started answer.
    async fn wait_for_boot(&self, _layout: &Layout) -> Result<()> {
        Ok(())
    }

    fn shell(&self, node: &Node) -> Shell;

    /// The API endpoints for this computer, the preferred one first. There may be none until the infrastructure exists.
    async fn endpoints(&self, cluster: &str, layout: &Layout) -> Result<Vec<Endpoint>>;

    /// Whether removing a node deletes its disk.
    fn deletes_disks(&self) -> bool;
}

/// Lays out the machines that the file lists. A host that has not answered keeps its identity from `known`.
pub fn lay_out_hosts(spec: &Spec, known: &Layout, identities: &Identities) -> Result<Layout> {
    let identify = |pool: &Pool, machine: &Machine| {
        let Some(login) = &machine.login else { return Identity::from_file(pool, machine) };
        if let Some(identity) = identities.get(login) {
            return identity.clone();
        }
        let is_same_host = |other: &Login| other.address == login.address && other.port == login.port;
        match known.0.iter().find(|node| node.login.as_ref().is_some_and(is_same_host)) {
            Some(node) => {
                Identity { name: node.name.clone(), address: node.address.assigned(), arch: node.arch, is_bare: false }
            }
            None => Identity::from_file(pool, machine),
        }
    };
    Layout::plan(spec, known, identify)
}
