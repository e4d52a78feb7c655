//! Getting a cluster's API to answer, before anything is changed that needs the API to be done safely.

use anyhow::Result;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::Plan;
use seatrial_engine::ResourceId;
use seatrial_node::{Power, machine_id};

use crate::Cluster;
use crate::graph::alarms_id;
use crate::guard::Guard;

/// Whether the API did not answer when this was planned, or could not store anything.
pub(crate) fn is_needed(cluster: &Cluster, plan: &Plan) -> bool {
    let ids = [ResourceId::Api, alarms_id()];
    cluster.is_established() && (!cluster.was_api_asked || plan.changes.iter().any(|change| ids.contains(&change.id)))
}

impl Cluster {
    /// Starts the machines that are stopped, and then asks the control planes among them for their data.
    pub(crate) async fn start_machines(&mut self) -> Result<bool> {
        let is_stopped = |node: &&_| self.platform.shell(node).0.power().is_ok_and(|power| power == Power::Stopped);
        let stopped: Vec<_> = self.layout.0.iter().filter(is_stopped).map(|node| machine_id(&node.name)).collect();
        if stopped.is_empty() || !self.is_established() {
            return Ok(false);
        }
        let graph = self.graph(self.leaving()).await?;
        self.build(&graph.with_needs(|meta| stopped.contains(&meta.id))).await?;
        self.ask_control_planes().await.map(|()| true)
    }

    /// Applies only what the API needs.
    pub(crate) async fn repair_api(&mut self) -> Result<()> {
        let graph = self.graph(self.leaving()).await?;
        let resources = graph.with_needs(|meta| meta.id == ResourceId::Api);
        let plan = seatrial_engine::observe(&resources, &self.ledger).await?;
        let guarded = Guard::new(&graph, None).around(&resources, &graph, &plan);
        seatrial_engine::apply(&guarded, &plan, &self.ledger, &*self.context.progress).await?;
        self.state.require_uid(&graph.api.cluster_uid().await?)?;
        Ok(())
    }

    /// An upgrade that has not begun cannot be a repair, and its checks and drains need the API.
    pub(crate) fn require_api_for_upgrade(&self) -> Result<(), Failure> {
        if self.was_api_asked || self.reached().is_none() || self.state.immutable.version() == Some(self.spec.version) {
            return Ok(());
        }
        let message =
            "nothing was changed: the API does not answer, so the upgrade cannot be checked and no node can be drained";
        Err(Failure::new(ExitCode::NotStable, message).help(crate::backup::UPGRADE_HELP))
    }
}
