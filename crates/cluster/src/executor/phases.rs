//! Runs a plan's phases.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as k8s;
use seatrial_api::drain::{Cause, drain};
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::{Change, Resource};
use seatrial_plan::checks::Removals;
use seatrial_plan::{Batch, Completed, Phase, ReplanReason};

use crate::commands::backup;
use crate::executor::bootstrap::with_early_kubelets;
use crate::executor::guard::Guard;
use crate::executor::probe::Probe;
use crate::executor::ready;
use crate::executor::restore_etcd;
use crate::executor::upgrade::NodeUpgrader;
use crate::observe::Planned;
use crate::persistence::archive::Backup;
use crate::resources::graph::Graph;
use crate::resources::removal::Removal;
use crate::{Approvals, Cluster};

/// What one command carries from one plan to the next.
pub(crate) struct Run<'a> {
    pub approvals: &'a Approvals,
    pub completed: Completed,
    /// The removals that the user has approved.
    pub approved: Removals,
    /// The API has been asked whether the removals are safe.
    pub has_checked_removals: bool,
    /// The backup to restore, if the command is `restore`.
    pub backup: Option<&'a Backup>,
}

impl<'a> Run<'a> {
    pub fn new(approvals: &'a Approvals) -> Self {
        Self {
            approvals,
            completed: Completed::default(),
            approved: Removals::default(),
            has_checked_removals: false,
            backup: None,
        }
    }
}

impl Cluster {
    /// Runs the phases up to the first [`Phase::Replan`], and returns its reason.
    pub(crate) async fn execute(&mut self, planned: &Planned, run: &mut Run<'_>) -> Result<Option<ReplanReason>> {
        let Planned { plan, graph } = planned;
        let probe = Arc::new(Probe::new(graph.api.clone(), &self.spec, self.context.progress.clone()));
        let guard = Guard::new(graph, self.is_bootstrapped().then(|| probe.clone()));
        for phase in &plan.phases {
            if let Phase::Replan(reason) = phase {
                return Ok(Some(reason.clone()));
            }
            let outcome = self.run_phase(phase, graph, &guard, &probe, run).await;
            if let Err(error) = outcome {
                // The units that still keep their old files must be committed or rolled back.
                let rollback = guard.verify_and_commit().await.err();
                seatrial_engine::combine([error].into_iter().chain(rollback).collect())?;
            }
        }
        Ok(None)
    }

    async fn run_phase(
        &mut self,
        phase: &Phase,
        graph: &Graph,
        guard: &Arc<Guard>,
        probe: &Probe,
        run: &mut Run<'_>,
    ) -> Result<()> {
        let resources = |batch: &Batch| graph.select(|id| batch.resources.contains(id));
        match phase {
            Phase::Replan(_) => Ok(()),
            Phase::BackUp { before } => {
                run.completed.backup = true;
                backup::before_upgrade(self, *before).await
            }
            Phase::Provision(batch) => {
                run.completed.provision = true;
                self.provision(&resources(batch), &batch.changes).await?;
                self.connect_to_machines().await
            }
            Phase::StartMachines(batch) => {
                run.completed.start_machines = true;
                self.apply_changes(&resources(batch), &batch.changes).await?;
                self.connect_to_machines().await
            }
            Phase::SaveState { has_changes } => {
                self.require_newest_state()?;
                self.record_intent(*has_changes).await?;
                run.completed.save_state = true;
                Ok(())
            }
            Phase::RepairApi(batch) => {
                run.completed.repair_api = true;
                let guarded = Guard::new(graph, None).around(resources(batch), &batch.changes);
                self.apply_changes(&guarded, &batch.changes).await
            }
            Phase::Bootstrap(batch) => {
                self.apply_changes(&with_early_kubelets(resources(batch), graph), &batch.changes).await
            }
            Phase::Apply(batch) | Phase::UpgradeEtcdAndApiServers(batch) => {
                self.apply_changes(&guard.around(resources(batch), &batch.changes), &batch.changes).await
            }
            Phase::UpgradeNodes(pools) => {
                guard.verify_and_commit_leader_elected().await?;
                let progress = &*self.context.progress;
                NodeUpgrader { graph, guard, ledger: &self.ledger, version: self.spec.version, progress }
                    .upgrade(pools)
                    .await
            }
            Phase::WaitReady(readiness) => {
                guard.verify_and_commit().await?;
                // Every control plane that had to join etcd is a member now.
                self.control_plane_status.uninitialized.clear();
                ready::wait(&graph.machines, &self.spec, probe, *readiness).await
            }
            Phase::Drain(nodes) => self.drain(graph, nodes, run.approvals).await,
            Phase::Remove { changes, nodes } => self.remove(graph, changes, nodes, run.approvals).await,
            Phase::StopControlPlanes(nodes) => {
                restore_etcd::stop(self, run.backup.context("there is no backup")?, nodes).await
            }
            Phase::RestoreEtcd(nodes) => {
                restore_etcd::put_data(self, run.backup.context("there is no backup")?, nodes).await
            }
            Phase::StartApi(batch) => self.apply_changes(&resources(batch), &batch.changes).await,
            Phase::DeleteNodeObjects(nodes) => {
                for name in nodes {
                    graph.api.all::<k8s::Node>().delete(name).await?;
                }
                Ok(())
            }
            Phase::RedirectWorkers => restore_etcd::redirect_workers(self).await,
        }
    }

    /// The cluster's id is saved first, so that `destroy` finds every resource that gets created.
    pub(crate) async fn provision(&mut self, resources: &[Arc<dyn Resource>], changes: &[Change]) -> Result<()> {
        self.save().await?;
        self.apply_changes(resources, changes).await.and(self.ledger.compact())
    }

    pub(crate) async fn apply_changes(&self, resources: &[Arc<dyn Resource>], changes: &[Change]) -> Result<()> {
        seatrial_engine::apply(resources, changes, &self.ledger, &*self.context.progress).await
    }

    async fn drain(&self, graph: &Graph, nodes: &[String], approvals: &Approvals) -> Result<()> {
        // A volume may have been created since the plan was approved.
        self.volumes_on(&graph.api, nodes).await?.require_consent(approvals.delete_volumes)?;
        let help = "the node stays cordoned; make room for the pod or relax its budget and apply again, or put the node \
                    back in the file";
        for name in nodes {
            let task = self.context.progress.begin(name, "drain", None);
            let outcome = drain(&graph.api, name, Cause::Removal, &*self.context.progress).await;
            outcome.map_err(|error| {
                Failure::from_error(error, ExitCode::Install).help(help).context(format!("{name}: drain"))
            })?;
            task.finish();
        }
        Ok(())
    }

    async fn remove(
        &mut self,
        graph: &Graph,
        changes: &[Change],
        nodes: &[String],
        approvals: &Approvals,
    ) -> Result<()> {
        // A pod may have written its first data while it was drained.
        let volumes = self.volumes_on(&graph.api, nodes).await?;
        volumes.require_consent(approvals.delete_volumes)?;
        let progress = &*self.context.progress;
        let removal = Removal {
            platform: &*self.platform,
            cluster_id: &self.metadata.cluster_id,
            layout: &self.state.layout,
            addons: Some(&graph.addons),
            approvals,
            volumes: &volumes,
            foreign_agent: self.spec.artifacts.agent.as_deref(),
            progress,
        };
        seatrial_engine::remove(changes, &removal, &self.ledger, progress).await?;
        self.state.layout.0.retain(|node| !nodes.contains(&node.name));
        Ok(())
    }
}
