//! `stage`: downloads every artifact, and copies them to the machines that run. Nothing is installed or restarted.

use anyhow::Result;
use seatrial_base::{ExitCode, Failure, Unit};
use seatrial_engine::{Action, ResourceId, with_prerequisites};
use seatrial_node::Power;
use seatrial_render::Layout;

use crate::Cluster;
use crate::parallel::on_each;

impl Cluster {
    /// Returns how many machines got the artifacts.
    pub async fn stage(&mut self) -> Result<usize> {
        let (graph, ()) = tokio::try_join!(self.graph(), self.platform.prefetch())?;
        self.store.lockfile().write(&self.folder.lock_file())?;
        let mut running = Vec::new();
        for machine in &graph.machines {
            if let Ok(Power::Running) = machine.shell.0.power().await {
                running.push(machine);
            }
        }
        if running.is_empty() {
            return Ok(0);
        }
        let nodes = Layout(running.iter().map(|machine| machine.node.clone()).collect());
        let metas: Vec<_> = graph.resources.iter().map(|resource| resource.meta()).collect();
        let needed =
            with_prerequisites(&metas, |id| matches!(id, ResourceId::Artifacts(node, _) if nodes.node(node).is_some()));
        let resources = graph.select(|id| needed.contains(id));
        let ledger = self.ledger.entries();
        let mut changes =
            seatrial_engine::diff(&seatrial_engine::observe(&resources, &ledger, |_| true).await?, &ledger);
        changes.retain(|change| matches!(change.action, Action::Create | Action::Update));

        self.state.layout = self.state.layout.with_leaving(&nodes);
        self.save().await?;
        self.apply_changes(&resources, &changes).await?;
        self.ledger.compact()?;
        let has_containerd = |name: &String| self.ledger.was_applied(&ResourceId::Unit(name.clone(), Unit::Containerd));
        let bare = running.into_iter().filter(|machine| !has_containerd(&machine.node.name));
        let unpacked = on_each(bare, seatrial_node::preload_images).await;
        unpacked.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?;
        Ok(nodes.0.len())
    }
}
