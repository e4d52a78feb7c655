//! Gathers what the planner's checks need, and asks the user, before a plan may run.

use anyhow::Result;
use seatrial_api::Api;
use seatrial_base::{ExitCode, Failure, Observed};
use seatrial_plan::checks::{self, Removals};

use crate::executor::phases::Run;
use crate::observe::Planned;
use crate::resources::addons::driver_in_use;
use crate::resources::machine_sets;
use crate::volumes::{Scope, Volumes};
use crate::{Approvals, Cluster};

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

    /// Checks again that the folder's state is the newest. Some control planes answer only after they have been started
    /// or their SSH access has been repaired.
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

    pub(crate) async fn require_quorum(&self, Planned { plan, graph }: &Planned) -> Result<(), Failure> {
        if checks::etcd_restarts(plan).is_empty() {
            return Ok(());
        }
        checks::require_quorum(
            plan,
            &self.layout,
            &self.control_plane_status.uninitialized,
            &graph.quorum.health().await,
        )
    }

    /// Checks a plan's removals as soon as the API can be asked, and asks about those that the user has not approved.
    pub(crate) async fn approve_removals(&self, planned: &Planned, run: &mut Run<'_>) -> Result<()> {
        if !run.has_checked_removals && !planned.plan.repairs_api() {
            self.check_removals(planned, run.approvals).await?;
            run.has_checked_removals = true;
        }
        match run.approved.add(Removals::of(&planned.plan)) {
            Some(question) => run.approvals.confirm(&self.context, &question),
            None => Ok(()),
        }
    }

    /// Fails if a removal would lose data, skip a lifecycle hook, or remove a CSI driver that is in use.
    async fn check_removals(&self, Planned { plan, graph }: &Planned, approvals: &Approvals) -> Result<()> {
        if self.is_ours() && !self.is_bootstrapped() {
            return Ok(());
        }
        if let Observed::Unknown(_) = self.api_reachable {
            self.state.require_uid(&graph.api.cluster_uid().await?)?;
            if let Some(finding) = driver_in_use(&graph.addons, &self.spec).await? {
                return Err(Failure::new(ExitCode::Configuration, finding.message).help(finding.help).into());
            }
        }
        let nodes: Vec<_> = plan.removed_nodes().cloned().collect();
        let volumes = self.volumes_on(&graph.api, &nodes).await?;
        for line in volumes.lines(approvals.delete_volumes, |_| false) {
            self.context.progress.note(&line);
        }
        volumes.require_consent(approvals.delete_volumes)?;
        if self.spec.cloud().is_some() && plan.deletions().next().is_some() {
            machine_sets::require_no_objection(&graph.api, &self.spec, &nodes).await?;
        }
        graph.addons.forbid_planned_losses(plan, approvals.delete_volumes).await
    }

    pub(crate) async fn volumes_on(&self, api: &Api, names: &[String]) -> Result<Volumes> {
        let nodes: Vec<_> = names.iter().filter_map(|name| self.state.layout.node(name)).cloned().collect();
        if nodes.is_empty() {
            return Ok(Volumes::default());
        }
        Volumes::find(Some(api), &*self.platform, &self.metadata.cluster_id, &nodes, Scope::Nodes).await
    }

    /// Warns of data that no volume owns, and of volumes that have lost their data.
    pub(crate) async fn warn_of_volumes(&self, api: &Api) -> Result<()> {
        let nodes = self.all_nodes().with_leaving(&self.user_managed).0;
        let volumes =
            Volumes::find(Some(api), &*self.platform, &self.metadata.cluster_id, &nodes, Scope::Cluster).await?;
        for line in [volumes.orphans(), volumes.losses(&nodes)].concat() {
            self.context.progress.note(&line);
        }
        Ok(())
    }
}
