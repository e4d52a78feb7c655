//! `destroy cluster`.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use seatrial_engine::{Action, Change, Id, Ownership, Plan};

use crate::addons::Addons;
use crate::removal::{Removal, assume_traces, check_forgotten};
use crate::replica::Visit;
use crate::volumes::{self, Volumes};
use crate::{Approvals, Installed};

/// A destroy that is planned and has changed nothing yet.
pub struct Destruction {
    installed: Installed,
    plan: Plan,
    volumes: Volumes,
    /// On someone else's cluster, where they are removed one by one.
    addons: Option<Arc<Addons>>,
    _visit: Visit,
}

impl Destruction {
    pub async fn plan(mut installed: Installed, lock: bool, approvals: &Approvals) -> Result<Self> {
        let platform = installed.platform.clone();
        platform.require_access(false)?;
        let visit = installed.catch_up(lock).await?;
        let ledger = &installed.ledger;
        platform.traces(&installed.layout.0).into_iter().for_each(|outline| ledger.assume(outline));
        assume_traces(ledger, &*platform, &installed.layout.0);
        Self::take_stock(&installed, approvals).await?;

        let mut addons = None;
        if installed.borrowed.is_some() {
            let (api, progress) = (installed.api().await?, installed.context.progress.clone());
            let found = Addons::new(api, installed.store()?, &installed.metadata.cluster_id, progress);
            found.traces().await?.into_iter().for_each(|outline| ledger.assume(outline));
            addons = Some(found);
        }

        let volumes = match installed.state.as_ref().filter(|_| !visit.holders.is_empty()) {
            Some(state) => {
                let api = state.api(&*platform, installed.name(), &installed.layout).await?;
                volumes::find(&api, &*platform, &installed.layout.0, None).await?
            }
            None => volumes::unasked(&*platform, &installed.layout.0).await?,
        };
        Ok(Self { plan: seatrial_engine::plan(&[], &ledger.entries()), installed, volumes, addons, _visit: visit })
    }

    /// Adds what the platform finds to the ledger, and returns what of that is to be deleted.
    async fn take_stock(installed: &Installed, approvals: &Approvals) -> Result<Vec<Id>> {
        let found = installed.platform.belongings(approvals.delete_volumes).await?;
        let (made, kept): (Vec<_>, Vec<_>) = found.iter().partition(|outline| outline.ownership == Ownership::Made);
        // What lives in something that stays, stays with it.
        installed.ledger.retain(|outline| kept.iter().all(|it| outline.within.as_ref() != Some(&it.id)));
        let made = made.into_iter().map(|outline| outline.id.clone()).collect();
        found.into_iter().for_each(|outline| installed.ledger.revise(outline));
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
        let borrowed = cluster.chain(self.lines(Action::Release, ", which is yours"));
        borrowed.chain(["install-config.yaml, seatrial.lock, backups and the download cache".into()]).collect()
    }

    pub fn volumes(&self) -> Vec<String> {
        let deleted = || self.plan.changes.iter().filter(|change| change.action == Action::Delete);
        self.volumes
            .lines(&*self.installed.platform, |name| deleted().any(|it| it.title.ends_with(&format!(" {name}"))))
    }

    /// `usual` ends a line that has no reason of its own.
    fn lines(&self, action: Action, usual: &str) -> Vec<String> {
        let entries = self.installed.ledger.entries();
        let is_listed =
            |it: &&Change| it.action == action && (self.addons.is_none() || it.id != seatrial_node::api_id());
        let line = |change: &Change| match (
            change.id.parts().0,
            entries.get(&change.id).and_then(|it| it.outline.reason.as_ref()),
        ) {
            ("api", _) => "cluster: every Kubernetes object".into(),
            (_, Some(reason)) => format!("{}: {}, as {reason}", change.lane, change.title),
            (_, None) => format!("{}: {}{usual}", change.lane, change.title),
        };
        self.plan.changes.iter().filter(is_listed).map(line).collect()
    }

    pub async fn carry_out(self, approvals: &Approvals) -> Result<()> {
        let Installed { folder, metadata, state, layout, platform, context, ledger, .. } = &self.installed;
        check_forgotten(&approvals.forget, &layout.0)?;
        let is_resumed = state.as_ref().is_some_and(|state| state.destroying);
        if !is_resumed {
            self.volumes.require_consent(&**platform, approvals)?;
        }
        if let Some(addons) = &self.addons {
            volumes::require_consent_for_releases(addons, &self.plan, approvals).await?;
        }
        let verb = if self.addons.is_some() { "Remove seatrial's add-ons from" } else { "Destroy" };
        approvals.confirm(context, &format!("{verb} the cluster {}?", metadata.cluster_name))?;
        folder.prepare()?;
        if let Some(mut state) = state.clone() {
            (state.destroying, state.layout) = (true, layout.clone());
            state.write(folder)?;
        }
        let progress = &*context.progress;
        let addons = self.addons.as_deref();
        let removal =
            Removal { platform: &**platform, cluster_id: &metadata.cluster_id, layout, addons, approvals, progress };
        let mut handled = HashSet::new();
        loop {
            // The marks by which something was found may be gone before it is. What stays is judged anew each time.
            let plan = seatrial_engine::plan(&[], &ledger.entries());
            ledger.retain(|outline| outline.reason.is_none() || outline.ownership == Ownership::Made);
            ledger.compact()?;
            handled.extend(plan.changes.iter().map(|change| change.id.clone()));
            let outcome = seatrial_engine::remove(&plan, &removal, ledger, progress).await;
            // A controller, or a request that was on its way, may have made more meanwhile.
            let more = platform.look_around().await.and(Self::take_stock(&self.installed, approvals).await);
            if !more.as_ref().is_ok_and(|more| more.iter().any(|id| !handled.contains(id))) {
                return outcome.and(more).and_then(|_| folder.clear());
            }
        }
    }
}
