//! The phases of `restore`. The workers stay as they are, and find the new control planes.

use seatrial_engine::ResourceId;
use seatrial_render::{Layout, Node, Role};

use crate::builder::Builder;
use crate::input::Input;
use crate::phase::{Phase, Plan, Readiness, ReplanReason};

/// How far this command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RestoreStage {
    NotBegun,
    DataRestored,
    ApiServes,
}

impl RestoreStage {
    /// Whether a resource must be observed now. Until the API serves the backup's data, a query would fail or mislead.
    pub fn observes(self, id: &ResourceId, layout: &Layout) -> bool {
        match self {
            Self::NotBegun => id.is_infrastructure() || is_control_plane_installation(id, layout),
            Self::DataRestored => *id == ResourceId::Api,
            Self::ApiServes => true,
        }
    }
}

/// `backup_layout` has the nodes that the cluster had when the backup was taken.
pub fn plan_restore(input: &Input<'_>, stage: RestoreStage, backup_layout: &Layout) -> Plan {
    let mut plan = Builder::new(input);
    let members = names(input.layout.control_planes());
    // A restore removes only control planes. A later `apply` asks before it removes a worker that the file lacks.
    let mut old_control_planes = input.leaving_nodes();
    old_control_planes.retain(|node| node.role == Role::ControlPlane);

    if stage < RestoreStage::DataRestored {
        plan.provision();
        plan.save_state(true);
        let batch = plan.take_with_prerequisites(|id| is_control_plane_installation(id, input.layout));
        plan.push(Phase::Apply(batch));
        plan.push(Phase::StopControlPlanes([members.clone(), names(old_control_planes.iter().copied())].concat()));
        plan.push(Phase::RestoreEtcd(members));
        plan.push(Phase::Replan(ReplanReason::DataRestored));
    }
    if stage < RestoreStage::ApiServes {
        let batch = plan.take_with_prerequisites(|id| *id == ResourceId::Api);
        plan.push(Phase::StartApi(batch));
        let gone = gone_nodes(input, backup_layout);
        if !gone.is_empty() {
            plan.push(Phase::DeleteNodeObjects(gone));
        }
        plan.push(Phase::RedirectWorkers);
        plan.push(Phase::Replan(ReplanReason::ApiRestored));
    }
    let batch = plan.take_rest();
    plan.push(Phase::Apply(batch));
    plan.wait_ready(Readiness::Changed);
    plan.remove(&old_control_planes, |_| false);
    plan.finish()
}

fn is_control_plane_installation(id: &ResourceId, layout: &Layout) -> bool {
    matches!(id, ResourceId::Installation(name) if layout.control_planes().any(|node| node.name == *name))
}

/// Lists the nodes whose kubelet will never report again: old control planes, and workers removed after the backup.
fn gone_nodes(input: &Input<'_>, backup_layout: &Layout) -> Vec<String> {
    let is_gone = |node: &&Node| {
        let was_removed = input.state.layout.node(&node.name).is_none();
        input.layout.node(&node.name).is_none() && (node.role == Role::ControlPlane || was_removed)
    };
    names(backup_layout.with_leaving(input.state.layout).0.iter().filter(is_gone))
}

fn names<'n>(nodes: impl Iterator<Item = &'n Node>) -> Vec<String> {
    nodes.map(|node| node.name.clone()).collect()
}
