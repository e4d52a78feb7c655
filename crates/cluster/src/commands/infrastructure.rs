//! `create infrastructure`: creates the cloud's resources, and installs nothing on them.

use anyhow::Result;
use seatrial_base::{ExitCode, Failure};
use seatrial_node::Artifacts;

use crate::Cluster;

impl Cluster {
    /// Returns the number of nodes. It removes nothing.
    pub async fn create_infrastructure(&mut self, supersede: bool) -> Result<usize> {
        if self.spec.cloud().is_none() {
            let message =
                format!("the `{}` platform has no infrastructure of its own to create", self.spec.platform.name());
            return Err(Failure::new(ExitCode::Usage, message).help("run `seatrial create cluster`").into());
        }
        let adds_nodes = self.layout.0.iter().any(|node| self.state.layout.node(&node.name).is_none());
        if self.current_version().is_some() && adds_nodes && !self.leaving_nodes().is_empty() {
            let failure =
                Failure::new(ExitCode::Usage, "the file replaces machines, which only `apply` does, one at a time");
            return Err(failure.help("run `seatrial apply`, or leave that change out for now").into());
        }
        self.require_current_folder(supersede)?;
        if let Err(failure) = self.control_plane_status.require_answers(&self.layout)
            && self.is_bootstrapped()
        {
            // This is only a note, since this very change may be the one that opens SSH access to the control planes.
            let note = "so it is not known whether another copy of this folder has changed the cluster";
            self.context.progress.note(&format!("{}; {note}", failure.message()));
        }
        let resources = self.platform.resources(&self.blueprint().await?, &Artifacts::new()).await?.infrastructure;
        let ledger = self.ledger.entries();
        let observed = seatrial_engine::observe(&resources, &ledger, |_| true).await?;
        self.provision(&resources, &seatrial_engine::diff(&observed, &ledger)).await?;
        Ok(self.layout.0.len())
    }
}
