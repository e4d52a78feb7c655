//! What must hold before a plan may run. Each check takes its observation as [`Observed`], and so must handle unknown.

use std::collections::{BTreeSet, HashSet};

use seatrial_base::{ExitCode, Failure, Observed, Unit, count};
use seatrial_engine::ResourceId;
use seatrial_render::Layout;
use seatrial_spec::Spec;

use crate::input::StoredState;
use crate::phase::{Phase, Plan};

pub const RESTORE_HELP: &str =
    "if the disk with /var/lib/etcd is only unmounted, mount it again; otherwise run `seatrial restore` with a backup";
pub const UPGRADE_HELP: &str =
    "an upgrade starts from a cluster that works: set `kubernetes.version` back, apply, and then raise it again";

/// The removals in a plan that the user must approve.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Removals {
    nodes: BTreeSet<String>,
    releases: BTreeSet<ResourceId>,
}

impl Removals {
    pub fn of(plan: &Plan) -> Self {
        let mut removals = Self { nodes: plan.removed_nodes().cloned().collect(), releases: BTreeSet::new() };
        for change in plan.deletions().filter(|change| change.needs_approval) {
            match change.node() {
                Some(node) => removals.nodes.insert(node.into()),
                None => removals.releases.insert(change.id.clone()),
            };
        }
        removals
    }

    /// Adds another plan's removals, and returns the question to ask about those that are new.
    pub fn add(&mut self, other: Self) -> Option<String> {
        let nodes = other.nodes.difference(&self.nodes).count();
        let releases = other.releases.difference(&self.releases).count();
        self.nodes.extend(other.nodes);
        self.releases.extend(other.releases);
        match (nodes, releases) {
            (0, 0) => None,
            (_, 0) => Some(format!("Remove {}?", count(nodes, "node"))),
            (0, _) => Some(format!("Remove {}?", count(releases, "release"))),
            _ => Some(format!("Remove {} and {}?", count(nodes, "node"), count(releases, "release"))),
        }
    }
}

/// An upgrade begins only if the API has answered its preflight checks. An upgrade that has begun may resume without
/// the API, since it may have been interrupted while the only API server restarted.
pub fn require_api_for_upgrade(spec: &Spec, state: &StoredState<'_>, preflight: &Observed<()>) -> Result<(), Failure> {
    match preflight {
        Observed::Unknown(_) if state.is_new_target(spec.version) => {
            let message = "nothing was changed: the API does not answer, so the upgrade cannot be checked and no node can be drained";
            Err(Failure::new(ExitCode::NotStable, message).help(UPGRADE_HELP))
        }
        Observed::Known(()) | Observed::Unknown(_) => Ok(()),
    }
}

/// A repair of the API has no probes, so it must not be the step that first applies a new version.
pub fn require_no_repair_before_upgrade(plan: &Plan) -> Result<(), Failure> {
    let begins_upgrade = plan.phases.iter().any(|phase| matches!(phase, Phase::BackUp { .. }));
    if begins_upgrade && plan.repairs_api() {
        let message = "nothing was changed: the API needs a repair, which cannot be part of an upgrade";
        return Err(Failure::new(ExitCode::NotStable, message).help(UPGRADE_HELP));
    }
    Ok(())
}

/// The control planes on which the plan restarts a running etcd.
pub fn etcd_restarts(plan: &Plan) -> Vec<&str> {
    let mut nodes = Vec::new();
    for change in plan.changes().filter(|change| change.disruption.is_some()) {
        if let ResourceId::Unit(node, Unit::Etcd) = &change.id {
            nodes.push(node.as_str());
        }
    }
    nodes
}

/// Refuses a plan that would restart a healthy member while another is not known to be healthy. `health` tells for
/// each control plane whether its etcd is part of a quorum. The executor checks again before each restart. This check
/// comes first, so that a change does not stop halfway. Restarting an unhealthy member is allowed, as it may be the
/// fix.
pub fn require_quorum(
    plan: &Plan,
    layout: &Layout,
    uninitialized: &HashSet<String>,
    health: &[(String, Observed<()>)],
) -> Result<(), Failure> {
    let restarts = etcd_restarts(plan);
    let (mut restarts_healthy_member, mut cut_off) = (false, Vec::new());
    for (name, health) in health {
        let is_restarted = restarts.contains(&name.as_str());
        match health {
            Observed::Known(()) => restarts_healthy_member |= is_restarted,
            Observed::Unknown(_) => {
                let id = ResourceId::Unit(name.clone(), Unit::Etcd);
                let is_started_first = !is_restarted && plan.changes().any(|change| change.id == id);
                let joins_or_leaves = uninitialized.contains(name) || layout.node(name).is_none();
                if !is_started_first && !joins_or_leaves {
                    cut_off.push(name.as_str());
                }
            }
        }
    }
    if restarts_healthy_member && !cut_off.is_empty() {
        return Err(cut_off_from_quorum(&cut_off.join(" and ")).context("nothing was changed"));
    }
    Ok(())
}

/// Builds the error that explains why no healthy member may restart now.
pub fn cut_off_from_quorum(members: &str) -> Failure {
    let message = format!("etcd on {members} is cut off from the others, so none can be restarted");
    let help = "fix the network between the control planes, or start that etcd; if this change is the fix, stop that \
                etcd and apply again";
    Failure::new(ExitCode::NotStable, message).help(help)
}

/// Refuses to lose volumes without `--delete-volumes`. `loses_data` tells whether removing the machines would delete
/// the data of PersistentVolumes.
pub fn require_volume_consent(loses_data: &Observed<bool>, delete_volumes: bool) -> Result<(), Failure> {
    let (message, remedy) = match loses_data {
        _ if delete_volumes => return Ok(()),
        Observed::Known(false) => return Ok(()),
        Observed::Known(true) => (
            "the data of volumes may be on machines that would be removed".to_owned(),
            "copy the data and delete it there",
        ),
        Observed::Unknown(reason) => (
            format!("cannot tell whether the machines hold the data of volumes, as {}", reason.message()),
            "`seatrial apply` starts what is stopped",
        ),
    };
    Err(Failure::new(ExitCode::Other, message).help(format!("{remedy}; or pass --delete-volumes to give the data up")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_may_be_lost_needs_the_flag() {
        let unknown = Observed::Unknown(Failure::new(ExitCode::Other, "the API does not answer"));
        assert!(require_volume_consent(&Observed::Known(false), false).is_ok());
        assert!(require_volume_consent(&Observed::Known(true), false).is_err());
        assert!(require_volume_consent(&unknown, false).unwrap_err().message().ends_with("as the API does not answer"));
        assert!(require_volume_consent(&Observed::Known(true), true).is_ok());
        assert!(require_volume_consent(&unknown, true).is_ok());
    }

    #[test]
    fn a_later_plan_asks_only_about_new_removals() {
        let of_nodes = |names: &[&str]| Removals {
            nodes: names.iter().map(|name| (*name).into()).collect(),
            releases: BTreeSet::new(),
        };
        let mut approved = Removals::default();
        assert_eq!(approved.add(of_nodes(&["a", "b"])).as_deref(), Some("Remove 2 nodes?"));
        assert_eq!(approved.add(of_nodes(&["b"])), None);
        assert_eq!(approved.add(of_nodes(&["b", "c"])).as_deref(), Some("Remove 1 node?"));
    }
}
