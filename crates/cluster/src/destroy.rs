//! `destroy cluster`.

use std::sync::Arc;

use anyhow::Result;
use seatrial_engine::{Action, Ledger, Plan};
use seatrial_render::keys::INSTALLER;
use seatrial_render::kubeconfig;

use crate::addons::Addons;
use crate::api::Api;
use crate::removal::{Removal, assume_traces, check_forgotten};
use crate::replica::{self, Visit};
use crate::volumes::{self, Volumes};
use crate::{Approvals, Installed};

/// A destroy that is planned and has changed nothing yet.
pub struct Destruction {
    installed: Installed,
    ledger: Ledger,
    plan: Plan,
    volumes: Volumes,
    /// On someone else's cluster, where they are removed one by one.
    addons: Option<Arc<Addons>>,
    _visit: Visit,
}

impl Destruction {
    pub async fn plan(mut installed: Installed, lock: bool) -> Result<Self> {
        let platform = installed.platform.clone();
        platform.require_access(false)?;
        let ledger = Ledger::open(&installed.folder.state()).unwrap_or_else(|_| Ledger::new(&installed.folder.state()));
        installed.layout = installed.layout.with_leaving(&platform.discover());
        let control_planes: Vec<_> = installed.layout.control_planes().cloned().collect();
        let mut visit = replica::visit(&*platform, &control_planes, &installed.metadata.cluster_id, lock).await?;
        // Another copy of the folder may have added nodes that this one has never heard of.
        if let Some(newer) = visit
            .newest
            .take()
            .filter(|it| installed.state.as_ref().is_none_or(|own| own.generation < it.state.generation))
        {
            installed.layout = installed.layout.with_leaving(&newer.state.layout);
            installed.state = Some(newer.state);
        }
        platform.traces(&installed.layout.0).into_iter().for_each(|outline| ledger.assume(outline));
        assume_traces(&ledger, &*platform, &installed.layout.0);

        let mut addons = None;
        if installed.borrowed.is_some() {
            let found = Addons::new(
                installed.api().await?,
                installed.store()?,
                &installed.metadata.cluster_id,
                installed.context.progress.clone(),
            );
            found.traces().await?.into_iter().for_each(|outline| ledger.assume(outline));
            addons = Some(found);
        }

        let volumes = match installed.state.as_ref().filter(|_| !visit.holders.is_empty()) {
            Some(state) => {
                let endpoints = platform.endpoints(installed.name(), &installed.layout);
                let api = Api::new(&kubeconfig(&state.keys, state.keys.leaf(INSTALLER), &endpoints)).await?;
                volumes::find(&api, &*platform, &installed.layout.0, None).await?
            }
            None => volumes::unasked(&*platform, &installed.layout.0).await?,
        };
        Ok(Self {
            plan: seatrial_engine::plan(&[], &ledger.entries()),
            installed,
            ledger,
            volumes,
            addons,
            _visit: visit,
        })
    }

    pub fn will_delete(&self) -> Vec<String> {
        let machines = self.installed.layout.0.iter().filter(|_| self.installed.platform.deletes_disks());
        let machines = machines.map(|node| format!("{}: the machine and its disk", node.name));
        machines.chain(self.lines(Action::Delete)).collect()
    }

    pub fn will_keep(&self) -> Vec<String> {
        let cluster = self.addons.iter().map(|_| "the cluster itself, and all in it that seatrial did not make".into());
        let borrowed = cluster.chain(self.lines(Action::Release).map(|line| format!("{line}, which is yours")));
        borrowed.chain(["install-config.yaml, seatrial.lock and the download cache".into()]).collect()
    }

    pub fn volumes(&self) -> Vec<String> {
        self.volumes.lines(&*self.installed.platform)
    }

    fn lines(&self, action: Action) -> impl Iterator<Item = String> {
        let changes = self.plan.changes.iter().filter(move |change| {
            change.action == action && (self.addons.is_none() || change.id != seatrial_node::api_id())
        });
        changes.map(|change| match change.id.parts() {
            ("api", _) => "cluster: every Kubernetes object".into(),
            _ => format!("{}: {}", change.lane, change.title),
        })
    }

    pub async fn carry_out(self, approvals: &Approvals) -> Result<()> {
        let Installed { folder, metadata, state, layout, platform, context, .. } = &self.installed;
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
        if let Some(state) = state {
            crate::saved::State { destroying: true, layout: layout.clone(), ..state.clone() }.write(folder)?;
        }
        let progress = &*context.progress;
        let removal = Removal {
            platform: &**platform,
            cluster_id: &metadata.cluster_id,
            layout,
            addons: self.addons.as_deref(),
            approvals,
            progress,
        };
        seatrial_engine::remove(&self.plan, &removal, &self.ledger, progress).await?;
        folder.clear()
    }
}
