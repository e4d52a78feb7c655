//! The types that make up a plan.

use std::collections::BTreeSet;

use seatrial_base::{Version, count};
use seatrial_engine::{Action, Change, ResourceId};

/// The phases run in order, and the first failure ends the command.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub phases: Vec<Phase>,
}

#[derive(Clone, Debug)]
pub enum Phase {
    /// Observes the cluster and plans again. The phases after this one are a forecast, which the new plan replaces.
    Replan(ReplanReason),
    /// Stores a backup on the control planes.
    BackUp {
        before: Version,
    },
    /// Creates a cloud's resources, and waits until its instances answer SSH.
    Provision(Batch),
    StartMachines(Batch),
    /// Records the change in the folder and on the control planes, before any node is touched.
    SaveState {
        has_changes: bool,
    },
    /// Applies only what the API needs. No pod can serve as a probe yet.
    RepairApi(Batch),
    /// Bootstraps a new cluster.
    Bootstrap(Batch),
    /// Applies the batch. Each restart is followed by a probe, and is rolled back if the probe fails.
    Apply(Batch),
    UpgradeEtcdAndApiServers(Batch),
    /// Upgrades the pools in parallel.
    UpgradeNodes(Vec<PoolUpgrade>),
    WaitReady(Readiness),
    /// Drains these nodes one after the other, before they are removed.
    Drain(Vec<String>),
    /// Deletes what seatrial created, and orphans what it borrowed. `nodes` names the nodes that this removes.
    Remove {
        changes: Vec<Change>,
        nodes: Vec<String>,
    },
    /// Stops etcd and the Kubernetes components on each control plane that answers.
    StopControlPlanes(Vec<String>),
    /// Gives these control planes the backup's data, as the members of a new etcd cluster.
    RestoreEtcd(Vec<String>),
    /// Starts etcd and the API servers on the restored data.
    StartApi(Batch),
    /// Deletes the restored Node objects whose machines are gone.
    DeleteNodeObjects(Vec<String>),
    /// Gives the API servers' addresses to the workers that no later phase configures.
    RedirectWorkers,
}

/// Resources that are applied in parallel, each after its prerequisites in the batch.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// A resource that has no change is only recorded in the ledger.
    pub resources: BTreeSet<ResourceId>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct PoolUpgrade {
    pub max_unavailable: usize,
    pub nodes: Vec<NodeUpgrade>,
}

/// The node is drained, gets `batch`, must become Ready on the new version, and is uncordoned.
#[derive(Clone, Debug)]
pub struct NodeUpgrade {
    pub node: String,
    pub batch: Batch,
}

/// Which checks the cluster must pass to count as ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Nothing has changed, so it is enough that the kubelets and DNS answer.
    Unchanged,
    /// A new pod must start on each node.
    Created,
    /// A new pod must also be scheduled, and a new Service must resolve.
    Changed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplanReason {
    IntermediateVersions(Vec<Version>),
    RollingReplacement,
    Provisioned,
    MachinesStarted,
    ApiRepaired,
    NodesRemoved,
    DataRestored,
    ApiRestored,
    /// A controller, or a request in flight, may have created more resources during the deletion.
    Deleted,
}

impl Plan {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.phases.iter().flat_map(Phase::changes)
    }

    pub fn has_changes(&self) -> bool {
        self.phases.iter().any(Phase::has_changes)
    }

    pub fn repairs_api(&self) -> bool {
        self.phases.iter().any(|phase| matches!(phase, Phase::RepairApi(_)))
    }

    pub fn deletions(&self) -> impl Iterator<Item = &Change> {
        self.changes().filter(|change| change.action == Action::Delete)
    }

    pub fn removed_nodes(&self) -> impl Iterator<Item = &String> {
        self.phases.iter().flat_map(|phase| match phase {
            Phase::Remove { nodes, .. } => nodes.as_slice(),
            _ => &[],
        })
    }
}

impl Phase {
    pub fn changes(&self) -> Vec<&Change> {
        match self {
            Self::Provision(batch)
            | Self::StartMachines(batch)
            | Self::RepairApi(batch)
            | Self::Bootstrap(batch)
            | Self::Apply(batch)
            | Self::UpgradeEtcdAndApiServers(batch)
            | Self::StartApi(batch) => batch.changes.iter().collect(),
            Self::UpgradeNodes(pools) => {
                pools.iter().flat_map(|pool| &pool.nodes).flat_map(|node| &node.batch.changes).collect()
            }
            Self::Remove { changes, .. } => changes.iter().collect(),
            Self::Replan(_)
            | Self::BackUp { .. }
            | Self::SaveState { .. }
            | Self::WaitReady(_)
            | Self::Drain(_)
            | Self::StopControlPlanes(_)
            | Self::RestoreEtcd(_)
            | Self::DeleteNodeObjects(_)
            | Self::RedirectWorkers => Vec::new(),
        }
    }

    /// A drain changes the cluster even if the node's files are up to date.
    pub fn has_changes(&self) -> bool {
        matches!(self, Self::UpgradeNodes(_)) || !self.changes().is_empty()
    }

    pub fn title(&self) -> String {
        match self {
            Self::Replan(reason) => reason.title(),
            Self::BackUp { before } => format!("Back up the cluster, as before-{before}.backup"),
            Self::Provision(_) => "Provision the infrastructure".into(),
            Self::StartMachines(_) => "Start the machines that are stopped".into(),
            Self::SaveState { .. } => "Save the cluster's state".into(),
            Self::RepairApi(_) => "Repair the API".into(),
            Self::Bootstrap(_) => "Bootstrap the cluster".into(),
            Self::Apply(_) => "Apply".into(),
            Self::UpgradeEtcdAndApiServers(_) => "Upgrade etcd and the API servers".into(),
            Self::UpgradeNodes(pools) => {
                let describe = |pool: &PoolUpgrade| {
                    let names: Vec<_> = pool.nodes.iter().map(|upgrade| upgrade.node.as_str()).collect();
                    format!("{} ({} at a time)", names.join(", "), pool.max_unavailable)
                };
                let pools: Vec<_> = pools.iter().map(describe).collect();
                format!("Cordon, drain, upgrade and uncordon {}", pools.join(" and "))
            }
            Self::WaitReady(Readiness::Unchanged) => "Wait until the kubelets and DNS answer".into(),
            Self::WaitReady(_) => "Wait until a new pod starts on each node".into(),
            Self::Drain(nodes) => format!("Cordon and drain {}", nodes.join(", ")),
            Self::Remove { nodes, .. } if nodes.is_empty() => "Remove".into(),
            Self::Remove { nodes, .. } => format!("Remove {}", count(nodes.len(), "node")),
            Self::StopControlPlanes(nodes) => format!("Stop the control plane on {}", nodes.join(", ")),
            Self::RestoreEtcd(nodes) => format!("Restore etcd's data on {}", nodes.join(", ")),
            Self::StartApi(_) => "Start etcd and the API servers".into(),
            Self::DeleteNodeObjects(nodes) => format!("Delete the Node objects of {}", nodes.join(", ")),
            Self::RedirectWorkers => "Give the API's addresses to the workers that are not in the file".into(),
        }
    }
}

impl ReplanReason {
    fn title(&self) -> String {
        let when = match self {
            Self::IntermediateVersions(versions) => {
                let versions: Vec<_> = versions.iter().map(ToString::to_string).collect();
                return format!(
                    "Upgrade to {} first, each with a plan like the rest of this one",
                    versions.join(", then ")
                );
            }
            Self::RollingReplacement => {
                return "Replace the machines one at a time, each with a plan like the rest of this one".into();
            }
            Self::Provisioned => "with the addresses that the cloud has assigned",
            Self::MachinesStarted => "with what is found on those machines",
            Self::ApiRepaired => "with what the API holds",
            Self::NodesRemoved => "so that the other nodes drop their routes to the removed ones",
            Self::DataRestored => "with the restored data",
            Self::ApiRestored => "with what the restored API holds",
            Self::Deleted => "in case more was made in the meantime",
        };
        format!("Plan again, {when}")
    }
}
