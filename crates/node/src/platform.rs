use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_config::Finding;
use seatrial_engine::{Remover, Resource, ResourceMeta};
use seatrial_render::machine_types::{Machine, MachineSet};
use seatrial_render::{Blueprint, Endpoint, Facts, Identity, Keyring, Layout, Node};
use seatrial_spec::{Login, Spec};
use serde_json::Value;

use crate::{Artifacts, Owner, Shell};

/// Asks the user a question that has a yes or no.
pub trait Prompt: Send + Sync {
    /// `None` if there is no terminal to ask on.
    fn confirm(&self, question: &str) -> Option<bool>;
}

/// What a platform learnt of the file's machines without changing anything.
#[derive(Default)]
pub struct Preflight {
    pub findings: Vec<Finding>,
    /// Of each host that answered.
    pub identities: HashMap<Login, Identity>,
    /// The cluster that the hosts belong to already, if it is this folder's or has the file's name.
    pub owner: Option<Owner>,
}

/// A platform supplies machines, a network and an API address. All that follows is the same everywhere.
#[async_trait]
pub trait Platform: Remover {
    /// Fails if this process lacks the rights to see or change the machines.
    fn require_access(&self, _to_change: bool) -> Result<()> {
        Ok(())
    }

    /// Looks at what there is, for a command that does not read the file.
    async fn refresh(&self) -> Result<()> {
        Ok(())
    }

    /// `cluster_id` is the folder's, if it has one.
    async fn preflight(&self, spec: &Spec, cluster_id: Option<&str>) -> Result<Preflight>;

    /// Hands over the cluster's keys, for a platform that derives its way in from them.
    fn unlock(&self, _keys: &Keyring) {}

    /// The nodes that the file asks for, where the platform chooses their names and places.
    ///
    /// `stepwise` replaces one outdated machine only, and keeps the others for now.
    fn lay_out(&self, _spec: &Spec, _known: &Layout, _stepwise: bool) -> Result<Option<Layout>> {
        Ok(None)
    }

    /// Fills in what the platform has decided so far: addresses, ids, and names for the API.
    fn bind(&self, _spec: &mut Spec, _layout: &mut Layout) {}

    /// Whether its resources must exist before the nodes can be rendered. It is told once they do.
    fn decides_addresses(&self) -> bool {
        false
    }

    async fn provisioned(&self, _layout: &Layout) -> Result<()> {
        Ok(())
    }

    /// The Kubernetes objects that only it can fill in.
    fn objects(&self) -> Vec<Value> {
        Vec::new()
    }

    /// The MachineSets of the file's pools, each with its Machines.
    fn machine_sets(&self, _blueprint: &Blueprint) -> Vec<(MachineSet, Vec<Machine>)> {
        Vec::new()
    }

    /// Its own resources, with a [`crate::machine_id`] for each node. It may put `artifacts` in new machines' stores.
    fn resources(&self, blueprint: &Blueprint, artifacts: &Artifacts) -> Vec<Arc<dyn Resource>>;

    /// What must be deleted for these nodes, should the ledger have lost it.
    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta>;

    /// The machines that it can find by the cluster's id alone, for when the folder has lost its state.
    fn discover(&self) -> Layout {
        Layout::default()
    }

    /// The machines that users have added beside the file's.
    fn user_managed_machines(&self) -> Layout {
        Layout::default()
    }

    /// All that bears the cluster's mark right now, and what destroy must keep though it bears one.
    async fn owned_resources(&self, _with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        Ok(Vec::new())
    }

    fn shell(&self, node: &Node) -> Shell;

    /// The ways to the API from this computer, the best first.
    fn endpoints(&self, cluster: &str, layout: &Layout) -> Vec<Endpoint>;

    /// What a machine that has not been seen will probably be like.
    fn likely_facts(&self) -> Facts {
        Facts::default()
    }

    /// Downloads what only this platform needs.
    async fn prefetch(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a node's disk goes when the node does.
    fn deletes_disks(&self) -> bool;

    /// Whether a machine that cannot be asked may have folders of the default class on its disk.
    fn may_have_folders(&self, _node: &Node) -> bool {
        true
    }

    /// Whether a machine's disk shows signs of PersistentVolumes of any kind, for when the API cannot be asked.
    async fn may_have_volumes(&self, _node: &Node) -> Result<bool> {
        Ok(true)
    }
}
