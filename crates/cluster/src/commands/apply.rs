//! `plan` and `apply`: observe, plan, check, ask for approval, and run the plan.

use std::time::Duration;

use anyhow::Result;
use seatrial_api::until;
use seatrial_node::{Identities, Replace};
use seatrial_plan::checks::{require_api_for_upgrade, require_no_repair_before_upgrade};
use seatrial_plan::{Completed, Plan, PlanScope, plan_apply};
use seatrial_render::Layout;

use crate::commands::manifests;
use crate::executor::phases::Run;
use crate::observe::{Observe, Planned};
use crate::resources::removal::check_forgotten;
use crate::{Approvals, Cluster};

impl Cluster {
    pub async fn plan(&mut self) -> Result<Plan> {
        Ok(self.plan_whole_change(&Approvals::default()).await?.plan)
    }

    /// Makes the cluster match the file, and returns whether anything had to change. `show` gets the plan before it
    /// runs.
    pub async fn apply(&mut self, approvals: &Approvals, show: impl Fn(&Plan)) -> Result<bool> {
        manifests::warn_of_edits(&self.folder, &*self.context.progress);
        require_api_for_upgrade(&self.spec, &self.stored_state(&self.ledger.entries()), &self.api_reachable)?;
        if self.spec.cloud().is_some() {
            // An earlier command may have ended while its instances were booting.
            self.connect_to_machines().await?;
        }
        let was_bootstrapped = self.is_bootstrapped();
        let needed_probe = self.state.needs_probe;
        let platform = self.platform.clone();
        let (planned, ()) = tokio::try_join!(self.plan_whole_change(approvals), platform.prefetch())?;
        show(&planned.plan);

        let has_changes = planned.plan.has_changes();
        if has_changes {
            self.require_current_folder(approvals.supersede)?;
        }
        self.require_quorum(&planned).await?;
        check_forgotten(&approvals.forget, &self.leaving_nodes())?;
        self.run_rounds(planned, &mut Run::new(approvals)).await?;

        if self.is_ours() {
            let has_changed = has_changes || needed_probe;
            self.warn_of_kubeconfig_address(Duration::from_secs(if has_changed { 5 } else { 0 })).await?;
            if has_changed && was_bootstrapped {
                self.warn_of_volumes(&*self.api().await?).await?;
            }
        }
        Ok(has_changes)
    }

    async fn plan_whole_change(&mut self, approvals: &Approvals) -> Result<Planned> {
        self.forget_deleted_machines().await?;
        let scope = PlanScope::WholeChange {
            intermediate_versions: self.intermediate_versions.iter().map(|(spec, _)| spec.version).collect(),
            has_rolling_replacement: self.next_layout().await?.has_outdated_machines,
        };
        self.observe_and_plan(Observe::all(approvals), &scope, Completed::default(), plan_apply).await
    }

    /// Most changes take one round. There is one more for each intermediate version and for each further outdated
    /// instance. `planned` is the approved plan, which the first round starts with.
    async fn run_rounds(&mut self, planned: Planned, run: &mut Run<'_>) -> Result<()> {
        let has_changed = planned.plan.has_changes();
        let mut first = Some(planned);
        let mut versions = std::mem::take(&mut self.intermediate_versions);
        versions.push((self.spec.clone(), self.store.clone()));
        for (spec, store) in versions {
            self.spec = spec;
            self.store = store;
            loop {
                let NextLayout { layout, has_outdated_machines } = self.next_layout().await?;
                self.layout = layout;
                run.completed = Completed { has_changed, ..Completed::default() };
                let outcome = self.run_round(first.take(), &PlanScope::Round { has_outdated_machines }, run).await;
                if outcome.is_ok() && !has_outdated_machines {
                    self.record_success();
                }
                let recorded = if run.completed.save_state { self.record_end().await } else { Ok(()) };
                outcome.and(recorded)?;
                if !has_outdated_machines {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Plans and executes until a plan completes without a `Replan` phase.
    async fn run_round(&mut self, mut first: Option<Planned>, scope: &PlanScope, run: &mut Run<'_>) -> Result<()> {
        loop {
            let planned = match first.take() {
                Some(planned) => planned,
                None => self.observe_and_plan(Observe::all(run.approvals), scope, run.completed, plan_apply).await?,
            };
            require_no_repair_before_upgrade(&planned.plan)?;
            self.approve_removals(&planned, run).await?;
            if self.execute(&planned, run).await?.is_none() {
                return Ok(());
            }
        }
    }

    /// Only a cloud's machines can be outdated. A round replaces one of them.
    async fn next_layout(&self) -> Result<NextLayout> {
        if self.spec.cloud().is_none() {
            return Ok(NextLayout { layout: self.layout.clone(), has_outdated_machines: false });
        }
        let identities = Identities::new();
        let lay_out = |replace| self.platform.lay_out(&self.spec, &self.state.layout, &identities, replace);
        let layout = lay_out(Replace::One).await?;
        Ok(NextLayout { has_outdated_machines: layout != lay_out(Replace::All).await?, layout })
    }

    /// Warns if the kubeconfig's address does not answer. The cluster itself works, so the command does not fail.
    async fn warn_of_kubeconfig_address(&self, timeout: Duration) -> Result<()> {
        let api = self.api().await?;
        if let Err(error) = until(timeout, || api.try_current_context()).await
            && let Some(first) = self.platform.endpoints(&self.spec.name, &self.layout).await?.first()
        {
            self.context.progress.note(&format!(
                "the kubeconfig's address {} does not answer ({}); until it does, give kubectl another --context",
                first.address,
                error.root_cause()
            ));
        }
        Ok(())
    }
}

struct NextLayout {
    layout: Layout,
    /// Some instances are still outdated once the cluster has `layout`.
    has_outdated_machines: bool,
}
