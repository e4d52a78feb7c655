//! `plan`, `apply` and `stage`.

use std::sync::Arc;

use anyhow::Result;
use seatrial_artifacts::Store;
use seatrial_base::{Arch, Artifact, Failure, Stage, count};
use seatrial_check::{Spec, spec};
use seatrial_engine::{Action, Ledger, Plan};
use seatrial_node::{Artifacts, Platform, Power};
use seatrial_render::keys::{ADMIN, INSTALLER};
use seatrial_render::{Blueprint, Layout, Node, kubeconfig};

use crate::addons::Addons;
use crate::api::Api;
use crate::fixed::Fixed;
use crate::graph::Graph;
use crate::removal::Removal;
use crate::replica::{self, Replica, Visit};
use crate::saved::{Metadata, SshMetadata, State};
use crate::{Context, Folder, manifests, ready, volumes};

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

/// A file that has passed its review, and all that is known of its cluster.
pub struct Cluster {
    pub(crate) spec: Spec,
    pub(crate) layout: Layout,
    pub(crate) folder: Folder,
    pub(crate) metadata: Metadata,
    pub(crate) state: State,
    pub(crate) ledger: Ledger,
    pub(crate) visit: Visit,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) store: Arc<Store>,
    pub(crate) context: Context,
    /// On the `existing` platform, the API that the user's kubeconfig reaches.
    pub(crate) borrowed: Option<Arc<Api>>,
    /// False where the cluster has a default class of its own.
    pub(crate) makes_class: bool,
    /// `--delete-volumes`.
    pub(crate) may_lose_data: bool,
}

impl Approvals {
    /// Asks, unless `--yes` was given.
    pub(crate) fn confirm(&self, context: &Context, question: &str) -> Result<()> {
        match self.yes.then_some(true).or_else(|| context.prompt.confirm(question)) {
            Some(true) => Ok(()),
            Some(false) => Err(Failure::new(Stage::Interrupted, "nothing was changed").into()),
            None => Err(Failure::new(Stage::Usage, "this needs approval, and there is no terminal to ask on")
                .help("pass --yes")
                .into()),
        }
    }
}

impl Cluster {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether seatrial built it, and has written a kubeconfig for it.
    pub fn is_ours(&self) -> bool {
        self.borrowed.is_none()
    }

    pub(crate) async fn addons(&self) -> Result<Arc<Addons>> {
        let api = match &self.borrowed {
            Some(api) => api.clone(),
            None => {
                let endpoints = self.platform.endpoints(&self.spec.name, &self.layout.with_leaving(&self.state.layout));
                Arc::new(Api::new(&kubeconfig(&self.state.keys, self.state.keys.leaf(INSTALLER), &endpoints)).await?)
            }
        };
        Ok(Addons::new(api, self.store.clone(), &self.metadata.cluster_id, self.context.progress.clone()))
    }

    /// The nodes that the file no longer has.
    pub(crate) fn leaving(&self) -> Vec<Node> {
        self.layout.with_leaving(&self.state.layout).0.split_off(self.layout.0.len())
    }

    pub async fn plan(&mut self) -> Result<Plan> {
        let graph = self.graph(Vec::new()).await?;
        seatrial_engine::observe(&graph.resources, &self.ledger).await
    }

    /// Makes the cluster match the file, and returns whether it did not before. `show` gets the plan first.
    pub async fn apply(&mut self, approvals: &Approvals, show: impl Fn(&Plan)) -> Result<bool> {
        self.may_lose_data = approvals.delete_volumes;
        manifests::warn_of_edits(&self.folder, &*self.context.progress);
        let platform = self.platform.clone();
        let (mut graph, ()) = tokio::try_join!(self.graph(Vec::new()), platform.prefetch())?;
        let mut plan = seatrial_engine::observe(&graph.resources, &self.ledger).await?;
        show(&plan);
        let leaving = self.leaving();
        self.approve(&plan, &graph, &leaving, approvals).await?;
        let has_changes = !plan.changes.is_empty();
        self.begin(has_changes).await?;

        let outcome = async {
            if !leaving.is_empty() {
                // Their pods must stay reachable until they are drained, so the others keep their routes for one more round.
                graph = self.graph(leaving.clone()).await?;
                plan = seatrial_engine::observe(&graph.resources, &self.ledger).await?;
                self.carry_out(&graph, &plan, approvals).await?;
                self.state.layout = self.layout.clone();
                self.visit.newcomers.clear();
                graph = self.graph(Vec::new()).await?;
                plan = seatrial_engine::observe(&graph.resources, &self.ledger).await?;
            }
            self.carry_out(&graph, &plan, approvals).await
        };
        let outcome = outcome.await;
        let finished = self.finish().await;
        outcome.and(finished).map(|()| has_changes)
    }

    /// Downloads every artifact, and copies them to the machines that run. Returns how many those are.
    pub async fn stage(&mut self) -> Result<usize> {
        let platform = self.platform.clone();
        let (graph, ()) = tokio::try_join!(self.graph(Vec::new()), platform.prefetch())?;
        self.store.lock().write(&self.folder.lock_file())?;
        let running = graph.machines.iter().filter(|it| it.shell.0.power().is_ok_and(|power| power == Power::Running));
        let running: Vec<_> = running.map(|machine| machine.node.name.clone()).collect();
        if !running.is_empty() {
            let resources = graph.staging(&running);
            let mut plan = seatrial_engine::observe(&resources, &self.ledger).await?;
            plan.changes.retain(|change| matches!(change.action, Action::Create | Action::Update));
            let staged = Layout(self.layout.0.iter().filter(|node| running.contains(&node.name)).cloned().collect());
            self.state.layout = self.state.layout.with_leaving(&staged);
            self.save()?;
            seatrial_engine::apply(&resources, &plan, &self.ledger, &*self.context.progress).await?;
            self.ledger.compact()?;
        }
        Ok(running.len())
    }

    /// The graph, with every artifact in the cache and every certificate issued, though none is stored yet.
    async fn graph(&mut self, leaving: Vec<Node>) -> Result<Graph> {
        self.state.keys.provide(&self.spec, &self.layout, time::OffsetDateTime::now_utc())?;
        let blueprint =
            Blueprint { spec: self.spec.clone(), layout: self.layout.clone(), leaving, keys: self.state.keys.clone() };
        let mut kinds: Vec<_> = self.layout.0.iter().collect();
        kinds.sort_by_key(|node| (node.role.name(), node.arch));
        kinds.dedup_by_key(|node| (node.role, node.arch));
        let of_node = |node: &Node| {
            let services = blueprint.services(node, &self.platform.likely_facts());
            services
                .into_iter()
                .flat_map(|service| service.artifacts)
                .map(|(artifact, _)| (artifact, node.arch))
                .collect::<Vec<_>>()
        };
        let wanted = kinds.into_iter().flat_map(of_node).chain([(Artifact::Kubectl, Arch::NATIVE)]);
        let artifacts = Artifacts { described: self.store.describe_all(wanted).await?, store: self.store.clone() };
        crate::removal::assume_traces(&self.ledger, &*self.platform, &self.leaving());
        Graph::build(self, blueprint, artifacts).await
    }

    async fn approve(&self, plan: &Plan, graph: &Graph, leaving: &[Node], approvals: &Approvals) -> Result<()> {
        let is_behind = self.metadata.generation < self.state.generation && self.state.applied != self.spec.digest();
        if is_behind && !plan.changes.is_empty() && !approvals.supersede {
            let message = "the cluster was changed from another copy of this folder, and this would undo that";
            let help = "fetch that copy's install-config.yaml and metadata.json, or pass --supersede to apply this file anyway";
            return Err(Failure::new(Stage::Other, message).help(help).into());
        }
        crate::removal::check_forgotten(&approvals.forget, leaving)?;
        if !leaving.is_empty() {
            let stored = volumes::find(&graph.api, &*self.platform, &self.state.layout.0, Some(leaving)).await?;
            stored.lines(&*self.platform).iter().for_each(|line| self.context.progress.note(line));
            stored.require_consent(&*self.platform, approvals)?;
        }
        volumes::require_consent_for_releases(&graph.addons, plan, approvals).await?;
        let releases = plan.removals().filter(|change| change.id.parts().0 == "release").count();
        let counts = [(leaving.len(), "node"), (releases, "release")].into_iter().filter(|(number, _)| *number > 0);
        let counts: Vec<_> = counts.map(|(number, noun)| count(number, noun)).collect();
        if counts.is_empty() {
            Ok(())
        } else {
            approvals.confirm(&self.context, &format!("Remove {}?", counts.join(" and ")))
        }
    }

    /// Records what is about to happen: on the control planes first, so that no other copy of the folder can miss it.
    async fn begin(&mut self, has_changes: bool) -> Result<()> {
        self.state.layout = self.layout.with_leaving(&self.state.layout);
        if has_changes {
            self.state.generation += 1;
            (self.state.applied, self.state.fixed) = (self.spec.digest(), Fixed::of(&self.spec));
            replica::publish(&*self.platform, &self.visit.holders, &self.replica()).await?;
        }
        self.metadata.generation = self.state.generation;
        self.save()?;
        self.store.lock().write(&self.folder.lock_file())?;
        if !self.is_ours() {
            return Ok(());
        }
        let endpoints = self.platform.endpoints(&self.spec.name, &self.layout);
        self.folder.write_kubeconfig(&kubeconfig(&self.state.keys, self.state.keys.leaf(ADMIN), &endpoints))
    }

    async fn carry_out(&self, graph: &Graph, plan: &Plan, approvals: &Approvals) -> Result<()> {
        let progress = &*self.context.progress;
        seatrial_engine::apply(&graph.resources, plan, &self.ledger, progress).await?;
        // What is new must work before what is old goes.
        if self.is_ours() {
            ready::wait(graph, &self.spec, progress).await?;
        }
        let removal = Removal {
            platform: &*self.platform,
            cluster_id: &self.metadata.cluster_id,
            layout: &self.state.layout,
            addons: Some(&graph.addons),
            approvals,
            progress,
        };
        seatrial_engine::remove(plan, &removal, &self.ledger, progress).await
    }

    async fn finish(&mut self) -> Result<()> {
        self.save()?;
        self.ledger.compact()?;
        let control_planes: Vec<_> = self.layout.control_planes().cloned().collect();
        replica::publish(&*self.platform, &control_planes, &self.replica()).await
    }

    fn replica(&self) -> Replica {
        Replica { state: self.state.clone(), ledger: self.ledger.entries() }
    }

    /// The id comes first, as it is all that `destroy` needs.
    fn save(&mut self) -> Result<()> {
        let here = std::path::absolute(&self.folder.0)?;
        if let Some(path) = self.metadata.existing.as_mut().map(|existing| &mut existing.access.file) {
            *path = path.strip_prefix(&here).unwrap_or(path).into();
        }
        if let spec::Platform::Ssh(settings) = &self.spec.platform {
            let mut settings = settings.clone();
            for path in [&mut settings.private_key_file, &mut settings.known_hosts_file].into_iter().flatten() {
                *path = path.strip_prefix(&here).unwrap_or(path).into();
            }
            self.metadata.ssh = Some(SshMetadata { settings, hosts: self.state.layout.clone() });
        }
        self.folder.prepare()?;
        self.metadata.write(&self.folder)?;
        // A ledger that came from a control plane must be stored before the state that says it was.
        self.ledger.compact()?;
        self.state.write(&self.folder)
    }
}
