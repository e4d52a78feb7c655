//! What must hold, and what the user must allow, before `apply` changes anything.

use anyhow::Result;
use seatrial_api::Api;
use seatrial_base::Unit;
use seatrial_base::{ExitCode, Failure, count};
use seatrial_engine::Plan;
use seatrial_engine::ResourceId;
use seatrial_node::{etcd, unit_id};
use seatrial_render::Node;

use crate::addons::driver_in_use;
use crate::graph::Graph;
use crate::volumes::{Scope, Volumes};
use crate::{Cluster, Context, machine_sets};

/// What the user has allowed beforehand.
#[derive(Clone, Debug, Default)]
pub struct Approvals {
    pub yes: bool,
    pub delete_volumes: bool,
    /// Apply this file though the cluster has been changed from another copy of the folder since.
    pub supersede: bool,
    /// Hosts, by node name or address, that are gone for good.
    pub forget: Vec<String>,
}

impl Approvals {
    /// Asks, unless `--yes` was given.
    pub(crate) fn confirm(&self, context: &Context, question: &str) -> Result<()> {
        match self.yes.then_some(true).or_else(|| context.prompt.confirm(question)) {
            Some(true) => Ok(()),
            Some(false) => Err(Failure::new(ExitCode::Interrupted, "nothing was changed").into()),
            None => Err(Failure::new(
                ExitCode::Usage,
                format!("this needs approval, and there is no terminal to ask on: {question}"),
            )
            .help("pass --yes")
            .into()),
        }
    }
}

impl Cluster {
    pub(crate) fn require_current_folder(&self, supersede: bool) -> Result<(), Failure> {
        let is_behind = self.metadata.generation < self.state.generation && self.state.applied != self.spec.digest();
        if is_behind && !supersede {
            let message = "the cluster was changed from another copy of this folder, and this would undo that";
            let help = "fetch that copy's install-config.yaml and metadata.json, or pass --supersede to apply this file anyway";
            return Err(Failure::new(ExitCode::Other, message).help(help));
        }
        Ok(())
    }

    /// Some control planes can be asked only once they have been started, or the way to them has been mended.
    pub(crate) fn require_newest_state(&self) -> Result<(), Failure> {
        self.control_plane_status.require_answers(&self.layout)?;
        if self.control_plane_status.newest.as_ref().is_some_and(|copy| copy.state.generation > self.state.generation) {
            let message = "a control plane that could not be asked at first has a newer copy of the cluster's state";
            return Err(
                Failure::new(ExitCode::Other, message).help("run this command again, which starts from that copy")
            );
        }
        Ok(())
    }

    /// Each restart of etcd asks again. This spares a change that would stop halfway.
    pub(crate) async fn require_quorum(&self, graph: &Graph, plan: &Plan) -> Result<(), Failure> {
        let change = |node: &Node| plan.changes.iter().find(|change| change.id == unit_id(&node.name, Unit::Etcd));
        let restarts = |node: &Node| change(node).is_some_and(|change| change.effect.is_some());
        if !self.layout.control_planes().any(restarts) {
            return Ok(());
        }
        let unhealthy = graph.quorum.unhealthy().await;
        let is_mended_first = |node: &Node| {
            let is_started = change(node).is_some() && !restarts(node);
            is_started
                || self.control_plane_status.uninitialized.contains(&node.name)
                || self.layout.node(&node.name).is_none()
        };
        let cut_off: Vec<_> = unhealthy.iter().filter(|node| !is_mended_first(node)).map(|node| &*node.name).collect();
        if cut_off.is_empty() || !self.layout.control_planes().any(|node| restarts(node) && !unhealthy.contains(&node))
        {
            return Ok(());
        }
        let failure = etcd::cut_off(&cut_off.join(" and "));
        Err(failure.context("nothing was changed"))
    }

    /// Fails if a removal would lose data, pass over a hook, or take a driver that is in use. It needs the API.
    pub(crate) async fn guard_removals(&self, graph: &Graph, plan: &Plan, approvals: &Approvals) -> Result<()> {
        if self.is_ours() && !self.is_established() {
            return Ok(());
        }
        let leaving = self.leaving();
        let volumes = self.volumes_on(&graph.api, &leaving).await?;
        for line in volumes.lines(approvals.delete_volumes, |_| false) {
            self.context.progress.note(&line);
        }
        volumes.require_consent(approvals.delete_volumes)?;
        if self.spec.cloud().is_some() && plan.removals().next().is_some() {
            machine_sets::require_no_objection(&graph.api, &self.spec, &leaving).await?;
        }
        if !self.was_api_asked
            && let Some(finding) = driver_in_use(&graph.addons, &self.spec).await?
        {
            return Err(Failure::new(ExitCode::Configuration, finding.message).help(finding.help).into());
        }
        graph.addons.forbid_planned_losses(plan, approvals.delete_volumes).await
    }

    pub(crate) async fn volumes_on(&self, api: &Api, nodes: &[Node]) -> Result<Volumes> {
        if nodes.is_empty() {
            return Ok(Volumes::default());
        }
        Volumes::find(Some(api), &*self.platform, &self.metadata.cluster_id, nodes, Scope::Nodes).await
    }

    pub(crate) fn approve(&self, plan: &Plan, approvals: &Approvals) -> Result<()> {
        let releases = plan.removals().filter(|change| matches!(change.id, ResourceId::Release { .. })).count();
        let counts =
            [(self.leaving().len(), "node"), (releases, "release")].into_iter().filter(|(number, _)| *number > 0);
        let counts: Vec<_> = counts.map(|(number, noun)| count(number, noun)).collect();
        if counts.is_empty() {
            return Ok(());
        }
        approvals.confirm(&self.context, &format!("Remove {}?", counts.join(" and ")))
    }
}
