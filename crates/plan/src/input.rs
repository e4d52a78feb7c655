//! The planner's input.

use seatrial_base::{Observed, Version};
use seatrial_engine::{Entries, ObservedResource, ResourceId};
use seatrial_render::{Layout, Node};
use seatrial_spec::Spec;

pub struct Input<'a> {
    pub spec: &'a Spec,
    /// The nodes that the cluster should have.
    pub layout: &'a Layout,
    pub scope: &'a PlanScope,
    pub state: StoredState<'a>,
    pub observation: &'a Observation,
    pub completed: Completed,
}

/// How the spec and the layout relate to the file. A large change is made in several rounds, each with its own plan.
#[derive(Clone, Debug, PartialEq)]
pub enum PlanScope {
    /// The spec and the layout are those of the file, and the plan shows the whole change.
    WholeChange {
        /// The Kubernetes versions that an upgrade must pass through.
        intermediate_versions: Vec<Version>,
        /// More than one instance is outdated, so each round replaces one.
        has_rolling_replacement: bool,
    },
    /// The spec and the layout are those of one round.
    Round {
        /// Later rounds replace more instances, and those still need infrastructure that the file no longer lists.
        has_outdated_machines: bool,
    },
}

/// What the cluster's folder records of earlier commands.
pub struct StoredState<'a> {
    pub ledger: &'a Entries,
    /// Every node that was added and has not been removed.
    pub layout: &'a Layout,
    /// The Kubernetes version that every node has run. It is `None` unless seatrial has bootstrapped the cluster.
    pub current_version: Option<Version>,
    /// The version that was last applied, perhaps only in part.
    pub target_version: Option<Version>,
    /// Something has changed since a probe last showed that the cluster works.
    pub needs_probe: bool,
}

/// What the machines, the API and the cloud answered.
pub struct Observation {
    /// Every resource that the spec asks for.
    pub resources: Vec<ObservedResource>,
    /// The API's list of Nodes. It is unknown if the API does not answer.
    pub kubelets: Observed<Vec<KubeletStatus>>,
    /// The names of the nodes whose machine exists and does not run.
    pub stopped_machines: Vec<String>,
}

pub struct KubeletStatus {
    pub node: String,
    /// `None` until the kubelet has reported.
    pub version: Option<Version>,
    pub is_ready: bool,
    /// An earlier drain has cordoned the node, and nothing has uncordoned it.
    pub is_cordoned_by_seatrial: bool,
}

/// The phases that this round has run already. A new plan does not repeat them, so replanning always terminates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completed {
    pub backup: bool,
    pub provision: bool,
    pub start_machines: bool,
    pub save_state: bool,
    pub repair_api: bool,
    /// An earlier plan of this command had changes.
    pub has_changed: bool,
}

impl StoredState<'_> {
    pub fn was_applied(&self, id: &ResourceId) -> bool {
        self.ledger.get(id).is_some_and(|entry| entry.applied.is_some())
    }

    /// Whether the cluster runs, and no command has begun to apply this version to it.
    pub fn is_new_target(&self, version: Version) -> bool {
        self.current_version.is_some() && self.target_version != Some(version)
    }
}

impl Input<'_> {
    /// Whether seatrial built the cluster, and its API has answered once.
    pub fn is_bootstrapped(&self) -> bool {
        self.spec.platform.has_nodes() && self.state.was_applied(&ResourceId::Api)
    }

    /// Whether some node may still run a version other than the spec's.
    pub fn is_upgrade(&self) -> bool {
        self.state.current_version.is_some_and(|reached| reached != self.spec.version)
    }

    /// The nodes that the cluster has and that must be removed.
    pub fn leaving_nodes(&self) -> Vec<&Node> {
        self.state.layout.0.iter().filter(|node| self.layout.node(&node.name).is_none()).collect()
    }
}
