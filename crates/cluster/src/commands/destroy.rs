//! `destroy cluster`.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::{Action, Change, Ownership, ResourceId};
use seatrial_plan::{Phase, Plan, plan_destroy};
use seatrial_render::Node;

use crate::persistence::remote_state::ControlPlaneStatus;
use crate::resources::addons::Addons;
use crate::resources::removal::{Removal, assume_implied_resources, check_forgotten};
use crate::volumes::{Scope, Volumes};
use crate::{Approvals, Installed};

/// A destroy that is planned and has changed nothing yet.
pub struct Destruction {
    installed: Installed,
    plan: Plan,
    volumes: Volumes,
    /// This is set only on the `existing` platform, where the add-ons are removed one by one.
    addons: Option<Arc<Addons>>,
    _control_plane_status: ControlPlaneStatus,
}

/// A copy of the folder with a new name in its file still holds the first cluster's id.
fn require_same_name(installed: &Installed) -> Result<(), Failure> {
    let recorded = installed.name();
    match &installed.name_in_file {
        Some(name) if name != recorded => {
            let message = format!(
                "nothing was changed: install-config.yaml names `{name}`, but this folder's cluster is `{recorded}`"
            );
            let help = format!(
                "to destroy `{recorded}`, set `metadata.name` back; to start `{name}` from this file, put it into an empty folder"
            );
            Err(Failure::new(ExitCode::Configuration, message).help(help))
        }
        _ => Ok(()),
    }
}

async fn find_volumes(installed: &Installed, control_plane_status: &ControlPlaneStatus) -> Result<Volumes> {
    let Installed { metadata, state, platform, ledger, layout, .. } = installed;
    // A cluster whose API has never answered has no volumes. A lost or outdated ledger cannot prove that.
    let generation = state.as_ref().map_or(0, |state| state.generation);
    let has_served = ledger.entries().contains_key(&ResourceId::Api);
    let is_ledger_current = state.is_some() && generation >= metadata.generation && !ledger.entries().is_empty();
    let was_never_up = !has_served && (is_ledger_current || metadata.generation == 0);
    if !installed.is_ours() || was_never_up && control_plane_status.reachable.is_empty() {
        return Ok(Volumes::default());
    }
    let api = match state {
        Some(state) => Some(state.api(&**platform, installed.name(), layout).await?),
        None => installed.api().await.ok(),
    };
    let nodes = installed.machines().0;
    let find = async |api| Volumes::find(api, &**platform, &metadata.cluster_id, &nodes, Scope::Cluster).await;
    let through_api = async {
        let api = api.as_deref().context("there is no kubeconfig")?;
        api.find_ready_server().await?;
        anyhow::Ok((api.cluster_uid().await?, find(Some(api)).await?))
    };
    // An API error is not fatal here, so that `--delete-volumes` can still allow the destroy.
    let (has_lost_data, mut volumes) = match through_api.await {
        Ok((uid, volumes)) => (state.as_ref().is_some_and(|state| state.require_uid(&uid).is_err()), volumes),
        Err(_) if was_never_up => return Ok(Volumes::default()),
        Err(_) => {
            let is_empty = |node: &Node| control_plane_status.uninitialized.contains(&node.name);
            (has_served && layout.control_planes().all(is_empty), find(None).await?)
        }
    };
    if has_lost_data
        && join_all(nodes.iter().map(async |node| platform.shell(node).is_absent().await)).await.contains(&false)
    {
        volumes.add_unknown("etcd has lost the cluster's data".into());
    }
    Ok(volumes)
}

impl Destruction {
    pub async fn plan(mut installed: Installed, lock: bool, approvals: &Approvals) -> Result<Self> {
        require_same_name(&installed)?;
        let platform = installed.platform.clone();
        platform.require_access(false)?;
        let control_plane_status = installed.catch_up(lock).await?;
        let progress = &installed.context.progress;
        if let Some(damage) = &installed.ledger_damage {
            progress.note(&format!("{damage}; only what can be found without it is removed"));
        }
        for (node, failure) in control_plane_status.unreachable.iter().filter(|_| installed.metadata.generation > 0) {
            progress.note(&format!("{node} is not locked against other commands: {}", failure.message()));
        }
        let volumes = find_volumes(&installed, &control_plane_status).await?;
        let ledger = &installed.ledger;
        platform.implied_resources(&installed.layout.0).into_iter().for_each(|meta| ledger.assume(meta));
        assume_implied_resources(ledger, &*platform, &installed.layout.0);
        Self::add_owned_resources(&installed, approvals).await?;

        let mut addons = None;
        if installed.existing.is_some() {
            let (api, progress) = (installed.api().await?, installed.context.progress.clone());
            let found = Addons::new(api, installed.store()?, &installed.metadata.cluster_id, progress);
            found.implied_resources().await?.into_iter().for_each(|meta| ledger.assume(meta));
            addons = Some(found);
        }

        Ok(Self {
            plan: plan_destroy(&ledger.entries(), &installed.layout),
            installed,
            volumes,
            addons,
            _control_plane_status: control_plane_status,
        })
    }

    /// Adds the resources that the platform finds to the ledger, and returns the ids of those to delete.
    async fn add_owned_resources(installed: &Installed, approvals: &Approvals) -> Result<Vec<ResourceId>> {
        let found = installed.platform.owned_resources(approvals.delete_volumes).await?;
        let (made, kept): (Vec<_>, Vec<_>) = found.iter().partition(|meta| meta.ownership == Ownership::Made);
        // The children of a resource that is kept are kept too.
        installed.ledger.retain(|meta| kept.iter().all(|it| meta.parent.as_ref() != Some(&it.id)));
        let made = made.into_iter().map(|meta| meta.id.clone()).collect();
        found.into_iter().for_each(|meta| installed.ledger.revise(meta));
        Ok(made)
    }

    pub fn will_delete(&self) -> Vec<String> {
        let has_own_lines = self.installed.platform.deletes_disks() && self.installed.metadata.cloud.is_none();
        let machines = self.installed.layout.0.iter().filter(|_| has_own_lines);
        let machines = machines.map(|node| format!("{}: the machine and its disk", node.name));
        machines
            .chain(self.lines(
                Action::Delete,
                if self.installed.metadata.cloud.is_some() { ", which seatrial made" } else { "" },
            ))
            .collect()
    }

    pub fn will_keep(&self) -> Vec<String> {
        let cluster = self.addons.iter().map(|_| "the cluster itself, and all in it that seatrial did not make".into());
        let borrowed = cluster.chain(self.lines(Action::Orphan, ", which is yours"));
        borrowed
            .chain(["install-config.yaml, seatrial.lock, the download cache, and the backups on this computer".into()])
            .collect()
    }

    pub fn volumes(&self, approvals: &Approvals) -> Vec<String> {
        // A cloud's disk has the name of its volume, after the zone if it has one.
        let names = self.plan.deletions().filter_map(|change| change.id.as_platform()?.1.rsplit('/').next());
        let deleted: HashSet<_> = names.collect();
        self.volumes.lines(approvals.delete_volumes, |name| deleted.contains(name))
    }

    /// `default_reason` ends a line that has no reason of its own.
    fn lines(&self, action: Action, default_reason: &str) -> Vec<String> {
        let entries = self.installed.ledger.entries();
        let is_listed = |it: &&Change| it.action == action && (self.addons.is_none() || it.id != ResourceId::Api);
        let line = |change: &Change| match (&change.id, entries.get(&change.id).and_then(|it| it.meta.reason.as_ref()))
        {
            (ResourceId::Api, _) => "cluster: every Kubernetes object".into(),
            (_, Some(reason)) => format!("{}: {}, as {reason}", change.scope, change.title),
            (_, None) => format!("{}: {}{default_reason}", change.scope, change.title),
        };
        self.plan.changes().filter(is_listed).map(line).collect()
    }

    pub async fn carry_out(self, approvals: &Approvals) -> Result<()> {
        let Installed { folder, metadata, state, layout, platform, context, ledger, .. } = &self.installed;
        check_forgotten(&approvals.forget, &layout.0)?;
        let is_resumed = state.as_ref().is_some_and(|state| state.destroying);
        if !is_resumed {
            self.volumes.require_consent(approvals.delete_volumes)?;
        }
        if let Some(addons) = &self.addons {
            addons.forbid_planned_losses(&self.plan, approvals.delete_volumes).await?;
        }
        let verb = if self.addons.is_some() { "Remove seatrial's add-ons from" } else { "Destroy" };
        approvals.confirm(context, &format!("{verb} the cluster {}?", metadata.cluster_name))?;
        let progress = &*context.progress;
        let addons = self.addons.as_deref();
        let applied = self.installed.current.as_ref().or(state.as_ref().and_then(|state| state.last.as_ref()));
        let removal = Removal {
            platform: &**platform,
            cluster_id: &metadata.cluster_id,
            layout,
            addons,
            approvals,
            volumes: &self.volumes,
            foreign_agent: applied.and_then(|it| it.spec.artifacts.agent.as_deref()).filter(|path| path.exists()),
            progress,
        };
        let (mut plan, mut handled) = (self.plan.clone(), HashSet::new());
        loop {
            let mut removed = Ok(());
            for phase in &plan.phases {
                match phase {
                    Phase::SaveState { .. } => self.save_state()?,
                    // A failure is reported at the end, so that it does not stop the search for more to delete.
                    Phase::Remove { changes, .. } => {
                        removed = seatrial_engine::remove(changes, &removal, ledger, progress).await
                    }
                    Phase::Replan(_) => break,
                    other => bail!("destroy cannot run the phase `{}`", other.title()),
                }
            }
            handled.extend(plan.changes().map(|change| change.id.clone()));
            let found = Self::add_owned_resources(&self.installed, approvals).await;
            if !found.as_ref().is_ok_and(|found| found.iter().any(|id| !handled.contains(id))) {
                return removed.and(found).and_then(|_| folder.clear());
            }
            plan = plan_destroy(&ledger.entries(), layout);
        }
    }

    /// The ledger is saved too, since the tag by which a resource was found may be deleted before the resource is.
    fn save_state(&self) -> Result<()> {
        let Installed { folder, state, layout, ledger, .. } = &self.installed;
        folder.prepare()?;
        if let Some(mut state) = state.clone() {
            state.destroying = true;
            state.layout = layout.clone();
            state.write(folder)?;
        }
        // Each run decides again which tagged resources to keep, so those entries are not saved.
        ledger.retain(|meta| meta.reason.is_none() || meta.ownership == Ownership::Made);
        ledger.compact()
    }
}
