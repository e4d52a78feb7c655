//! `plan`, `apply` and `stage`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use seatrial_api::{Api, until};
use seatrial_artifacts::Store;
use seatrial_base::Unit;
use seatrial_base::{Arch, Artifact, ExitCode, Failure};
use seatrial_engine::ResourceId;
use seatrial_engine::{Action, Ledger, Plan, Resource};
use seatrial_node::{Platform, Power, unit_id};
use seatrial_render::{Blueprint, Layout, Node, kubeconfig};
use seatrial_spec::{self as spec, Spec};

use crate::addons::Addons;
use crate::graph::{Graph, is_task};
use crate::guard::Guard;
use crate::immutable::ImmutableFields;
use crate::node_object::NodeObject;
use crate::parallel::on_each;
use crate::probe::Probe;
use crate::ready::After;
use crate::remote_state::{self, ControlPlaneStatus, RemoteState};
use crate::removal::Removal;
use crate::saved::{Applied, Metadata, SshMetadata, State};
use crate::volumes::{Scope, Volumes};
use crate::{Approvals, Context, Folder, backup, issuers, manifests, ready, repair};

/// A file that has passed its review, and all that is known of its cluster.
pub struct Cluster {
    pub(crate) spec: Spec,
    /// The file's text.
    pub(crate) config: String,
    pub(crate) layout: Layout,
    pub(crate) folder: Folder,
    pub(crate) metadata: Metadata,
    pub(crate) state: State,
    pub(crate) ledger: Ledger,
    pub(crate) control_plane_status: ControlPlaneStatus,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) store: Arc<Store>,
    /// The file on each release that an upgrade passes through. All have passed the trial.
    pub(crate) intermediate_versions: Vec<(Spec, Arc<Store>)>,
    pub(crate) context: Context,
    /// On the `existing` platform, the API that the user's kubeconfig reaches.
    pub(crate) borrowed: Option<Arc<Api>>,
    /// False where the cluster has a default class of its own.
    pub(crate) makes_class: bool,
    /// `--delete-volumes`.
    pub(crate) may_lose_data: bool,
    /// The API answered the review, so the checks that need it have been made.
    pub(crate) was_api_asked: bool,
}

impl Cluster {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether seatrial built it, and has written a kubeconfig for it.
    pub fn is_ours(&self) -> bool {
        self.borrowed.is_none()
    }

    /// Whether seatrial built it, and its API has answered once.
    pub(crate) fn is_established(&self) -> bool {
        self.is_ours() && self.ledger.was_applied(&ResourceId::Api)
    }

    pub(crate) async fn addons(&self) -> Result<Arc<Addons>> {
        let api = match &self.borrowed {
            Some(api) => api.clone(),
            None => self.state.api(&*self.platform, &self.spec.name, &self.everyone()).await?,
        };
        Ok(Addons::new(api, self.store.clone(), &self.metadata.cluster_id, self.context.progress.clone()))
    }

    pub(crate) fn everyone(&self) -> Layout {
        self.layout.with_leaving(&self.state.layout)
    }

    /// The nodes that the file no longer has.
    pub(crate) fn leaving(&self) -> Vec<Node> {
        self.everyone().0.split_off(self.layout.0.len())
    }

    pub async fn plan(&mut self) -> Result<Plan> {
        self.forget_the_departed().await?;
        Ok(self.planned(Vec::new()).await?.1)
    }

    /// Makes the cluster match the file, and returns whether it did not before. `show` gets the plan first.
    pub async fn apply(&mut self, approvals: &Approvals, show: impl Fn(&Plan)) -> Result<bool> {
        self.may_lose_data = approvals.delete_volumes;
        manifests::warn_of_edits(&self.folder, &*self.context.progress);
        self.require_api_for_upgrade()?;
        self.meet_machines().await?;
        self.forget_the_departed().await?;
        let platform = self.platform.clone();
        let ((graph, plan), ()) = tokio::try_join!(self.planned(Vec::new()), platform.prefetch())?;
        show(&plan);
        let has_changes = !plan.changes.is_empty();
        let mut needs_repair = repair::is_needed(self, &plan);
        if has_changes {
            self.require_current_folder(approvals.supersede)?;
        }
        self.require_quorum(&graph, &plan).await?;
        crate::removal::check_forgotten(&approvals.forget, &self.leaving())?;
        if !needs_repair {
            self.guard_removals(&graph, &plan, approvals).await?;
        }
        self.approve(&plan, approvals)?;

        let after = match (has_changes || self.state.unproven, self.is_established()) {
            (false, _) => After::Nothing,
            (true, false) => After::Creation,
            (true, true) => After::Change,
        };
        let mut releases = std::mem::take(&mut self.intermediate_versions);
        let mut prepared =
            Some((graph, plan)).filter(|_| releases.is_empty() && !(has_changes && platform.decides_addresses()));
        releases.push((self.spec.clone(), self.store.clone()));
        for (spec, store) in releases {
            if self.reached().is_some() && self.state.immutable.version() != Some(spec.version) {
                backup::before_upgrade(self, spec.version).await?;
            }
            (self.spec, self.store) = (spec, store);
            self.roll_out(prepared.take(), has_changes, after, std::mem::take(&mut needs_repair), approvals).await?;
        }
        if self.is_ours() {
            self.tell_of_what_does_not_work(after).await?;
        }
        Ok(has_changes)
    }

    /// One release. Outdated machines are replaced one in each round.
    async fn roll_out(
        &mut self,
        mut prepared: Option<(Graph, Plan)>,
        has_changes: bool,
        after: After,
        mut needs_repair: bool,
        approvals: &Approvals,
    ) -> Result<()> {
        loop {
            let [next, last] =
                [true, false].map(|stepwise| self.platform.lay_out(&self.spec, &self.state.layout, stepwise));
            let (next, last) = (next?, last?);
            let is_last = next == last;
            self.layout = next.unwrap_or_else(|| self.layout.clone());
            self.provision().await?;
            self.meet_machines().await?;
            if self.start_machines().await? {
                prepared = None;
            }
            self.require_newest_state()?;
            self.begin(has_changes).await?;
            let outcome = async {
                if std::mem::take(&mut needs_repair) {
                    self.repair_api().await?;
                    let (graph, plan) = self.planned(Vec::new()).await?;
                    self.guard_removals(&graph, &plan, approvals).await?;
                    prepared = Some((graph, plan));
                }
                self.converge(prepared.take(), is_last, after, approvals).await
            };
            let outcome = outcome.await;
            if outcome.is_ok() && is_last {
                self.record_success();
            }
            outcome.and(self.finish().await)?;
            if is_last {
                return Ok(());
            }
        }
    }

    pub(crate) fn record_success(&mut self) {
        self.state.unproven = false;
        self.state.issuers = issuers::used(&self.state);
        self.state.reached = Some(self.spec.version);
        self.state.last = Some(Applied { spec: self.spec.clone(), config: self.config.clone() });
    }

    /// The cluster itself works, so these are no reason to fail.
    async fn tell_of_what_does_not_work(&self, after: After) -> Result<()> {
        let (api, progress) = (self.addons().await?.api.clone(), &self.context.progress);
        let timeout = Duration::from_secs(if after == After::Nothing { 0 } else { 5 });
        if let Err(error) = until(timeout, || api.try_current_context()).await {
            let endpoints = self.platform.endpoints(&self.spec.name, &self.layout);
            progress.note(&format!(
                "the kubeconfig's address {} does not answer ({}); until it does, give kubectl another --context",
                endpoints[0].address,
                error.root_cause()
            ));
        }
        if after == After::Change {
            self.tell_of_volumes(&api).await?;
        }
        Ok(())
    }

    pub(crate) async fn tell_of_volumes(&self, api: &Api) -> Result<()> {
        let nodes = self.everyone().with_leaving(&self.platform.user_managed_machines()).0;
        let volumes =
            Volumes::find(Some(api), &*self.platform, &self.metadata.cluster_id, &nodes, Scope::Cluster).await?;
        for line in [volumes.orphans(), volumes.losses(&nodes)].concat() {
            self.context.progress.note(&line);
        }
        Ok(())
    }

    async fn converge(
        &mut self,
        mut prepared: Option<(Graph, Plan)>,
        is_last: bool,
        after: After,
        approvals: &Approvals,
    ) -> Result<()> {
        let leaving = self.leaving();
        if !leaving.is_empty() {
            // Their pods must stay reachable until they are drained, so the others keep their routes for one more round.
            let (graph, mut plan) = self.planned(leaving.clone()).await?;
            // What the next round's machines still stand on must stay too.
            plan.changes.retain(|it| {
                is_last || !it.action.removes() || leaving.iter().any(|node| Some(&*node.name) == it.node())
            });
            self.carry_out(&graph, &plan, after, approvals).await?;
            (self.state.layout, prepared) = (self.layout.clone(), None);
            self.control_plane_status.uninitialized.clear();
        }
        let (graph, mut plan) = match prepared {
            Some(prepared) => prepared,
            None => self.planned(Vec::new()).await?,
        };
        plan.changes.retain(|change| is_last || !change.action.removes());
        self.carry_out(&graph, &plan, after, approvals).await?;
        self.control_plane_status.uninitialized.clear();
        Ok(())
    }

    /// `create infrastructure`: all that a cloud has to make, with nothing installed on it.
    pub async fn create_infrastructure(&mut self, supersede: bool) -> Result<usize> {
        if !self.platform.decides_addresses() {
            let message =
                format!("the `{}` platform has no infrastructure of its own to create", self.spec.platform.name());
            return Err(Failure::new(ExitCode::Usage, message).help("run `seatrial create cluster`").into());
        }
        let is_new = |node: &Node| self.state.layout.node(&node.name).is_none();
        if self.reached().is_some() && !self.leaving().is_empty() && self.layout.0.iter().any(is_new) {
            let failure =
                Failure::new(ExitCode::Usage, "the file replaces machines, which only `apply` does, one at a time");
            return Err(failure.help("run `seatrial apply`, or leave that change out for now").into());
        }
        self.require_current_folder(supersede)?;
        if let Err(failure) = self.control_plane_status.require_answers(&self.layout)
            && self.is_established()
        {
            // This may be the very change that opens the way to them.
            let note = "so it is not known whether another copy of this folder has changed the cluster";
            self.context.progress.note(&format!("{}; {note}", failure.message()));
        }
        self.provision().await?;
        Ok(self.layout.0.len())
    }

    /// Where the platform decides the addresses, its resources come before the nodes can be rendered.
    pub(crate) async fn provision(&mut self) -> Result<()> {
        if !self.platform.decides_addresses() {
            return Ok(());
        }
        let resources = self.platform.resources(&self.blueprint(Vec::new()), &Default::default());
        self.save()?;
        self.build(&resources).await
    }

    /// Applies some of the resources, and removes nothing.
    pub(crate) async fn build(&self, resources: &[Arc<dyn Resource>]) -> Result<()> {
        let plan = seatrial_engine::observe(resources, &self.ledger).await?;
        let outcome = seatrial_engine::apply(resources, &plan, &self.ledger, &*self.context.progress).await;
        outcome.and(self.ledger.compact())
    }

    /// Waits for a cloud's new machines, learns their addresses, and takes the new control planes' locks.
    pub(crate) async fn meet_machines(&mut self) -> Result<()> {
        if !self.platform.decides_addresses() {
            return Ok(());
        }
        self.platform.provisioned(&self.layout).await?;
        [&mut self.layout, &mut self.state.layout]
            .into_iter()
            .for_each(|it| self.platform.bind(&mut self.spec.clone(), it));
        self.ask_control_planes().await
    }

    pub(crate) async fn ask_control_planes(&mut self) -> Result<()> {
        let control_planes: Vec<_> = self.everyone().control_planes().cloned().collect();
        self.control_plane_status.ask(&*self.platform, &control_planes, &self.metadata.cluster_id, true).await
    }

    /// A worker that the Machine controller has removed leaves nothing for `apply` to do.
    async fn forget_the_departed(&mut self) -> Result<()> {
        let is_absent = |node: &Node| self.platform.shell(node).0.power().is_ok_and(|power| power == Power::Absent);
        let absent: Vec<_> =
            self.leaving().into_iter().filter(|node| node.placement.is_some() && is_absent(node)).collect();
        if absent.is_empty() || !self.ledger.was_applied(&ResourceId::Api) {
            return Ok(());
        }
        let api = self.addons().await?.api.clone();
        for node in absent.iter().filter(|node| node.role == seatrial_render::Role::Worker) {
            if api.choose().await.is_ok()
                && api.all::<k8s_openapi::api::core::v1::Node>().get(&node.name).await?.is_none()
            {
                self.state.layout.0.retain(|known| known.name != node.name);
                self.ledger.retain(|meta| meta.node() != Some(&node.name));
            }
        }
        Ok(())
    }

    /// Downloads every artifact, and copies them to the machines that run. Returns how many those are.
    pub async fn stage(&mut self) -> Result<usize> {
        let platform = self.platform.clone();
        let (graph, ()) = tokio::try_join!(self.graph(Vec::new()), platform.prefetch())?;
        self.store.lock().write(&self.folder.lock_file())?;
        let running = graph.machines.iter().filter(|it| it.shell.0.power().is_ok_and(|power| power == Power::Running));
        let running: Vec<_> = running.map(|machine| machine.node.name.clone()).collect();
        if !running.is_empty() {
            let resources =
                graph.with_needs(|it| matches!(&it.id, ResourceId::Artifacts(node, _) if running.contains(node)));
            let mut plan = seatrial_engine::observe(&resources, &self.ledger).await?;
            plan.changes.retain(|change| matches!(change.action, Action::Create | Action::Update));
            let staged = Layout(self.layout.0.iter().filter(|node| running.contains(&node.name)).cloned().collect());
            self.state.layout = self.state.layout.with_leaving(&staged);
            self.save()?;
            seatrial_engine::apply(&resources, &plan, &self.ledger, &*self.context.progress).await?;
            self.ledger.compact()?;
            let is_bare = |node: &str| !self.ledger.was_applied(&unit_id(node, Unit::Containerd));
            let bare = graph.machines.iter().filter(|it| running.contains(&it.node.name) && is_bare(&it.node.name));
            let unpacked = on_each(bare, seatrial_node::preload_images).await;
            unpacked.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?;
        }
        Ok(running.len())
    }

    fn blueprint(&self, leaving: Vec<Node>) -> Blueprint {
        let (mut spec, mut layout) = (self.spec.clone(), self.layout.clone());
        self.platform.bind(&mut spec, &mut layout);
        issuers::keep_accepted(&mut spec, &self.state);
        Blueprint { spec, layout, leaving, keys: self.state.keys.clone() }
    }

    /// The graph, with every artifact in the cache and every certificate issued.
    pub(crate) async fn graph(&self, leaving: Vec<Node>) -> Result<Graph> {
        let mut blueprint = self.blueprint(leaving);
        blueprint.keys.provide(&blueprint.spec, &blueprint.layout)?;
        let wanted = blueprint.artifacts().into_iter().chain([(Artifact::Kubectl, Arch::NATIVE)]);
        let artifacts = self.store.describe_all(wanted).await?;
        self.ledger.retain(|meta| !is_task(&meta.id));
        crate::removal::assume_implied_resources(&self.ledger, &*self.platform, &self.leaving());
        // A kubelet registers its Node before the ledger has it.
        let has_begun = |node: &&Node| self.ledger.was_applied(&seatrial_node::installation_id(&node.name));
        for node in self.leaving().iter().filter(has_begun) {
            self.ledger.assume(NodeObject::meta_of(node));
        }
        Graph::build(self, blueprint, artifacts).await
    }

    pub(crate) async fn planned(&self, leaving: Vec<Node>) -> Result<(Graph, Plan)> {
        let graph = self.graph(leaving).await?;
        let plan = seatrial_engine::observe(&graph.resources, &self.ledger).await?;
        Ok((graph, plan))
    }

    /// Records what is about to happen: on the control planes first, so that no other copy of the folder can miss it.
    pub(crate) async fn begin(&mut self, has_changes: bool) -> Result<()> {
        let admin = self.state.keys.admin()?;
        (self.state.layout, self.state.reached) = (self.everyone(), self.reached().or(Some(self.spec.version)));
        self.state.secrets = self.state.secrets_used();
        self.state.secrets.extend(&crate::gather::secrets_of(&self.spec));
        if has_changes {
            self.state.generation += 1;
            self.state.applying = true;
            self.state.unproven = true;
            (self.state.applied, self.state.immutable) = (self.spec.digest(), ImmutableFields::of(&self.spec));
            remote_state::publish(&*self.platform, &self.control_plane_status.reachable, &self.remote_state()).await?;
        }
        self.metadata.generation = self.state.generation;
        self.save()?;
        self.store.lock().write(&self.folder.lock_file())?;
        if !self.is_ours() {
            return Ok(());
        }
        let endpoints = self.platform.endpoints(&self.spec.name, &self.layout);
        self.folder.write_kubeconfig(&kubeconfig(&self.state.keys, &admin, &endpoints))
    }

    pub(crate) async fn carry_out(
        &self,
        graph: &Graph,
        plan: &Plan,
        after: After,
        approvals: &Approvals,
    ) -> Result<()> {
        let progress = &*self.context.progress;
        let probe =
            self.is_ours().then(|| Arc::new(Probe::new(graph.api.clone(), &self.spec, self.context.progress.clone())));
        let guard = Guard::new(graph, probe.clone().filter(|_| self.is_established()));
        let outcome =
            seatrial_engine::apply(&guard.around(&graph.resources, graph, plan), plan, &self.ledger, progress).await;
        outcome.and(guard.finish().await)?;
        // What is new must work before what is old goes.
        if let Some(probe) = &probe {
            ready::wait(&graph.machines, &self.spec, probe, after).await?;
        }
        // A volume may have come since the plan was approved.
        let mut going = self.leaving();
        going.retain(|node| plan.removals().any(|change| change.node() == Some(&node.name)));
        let volumes = self.volumes_on(&graph.api, &going).await?;
        volumes.require_consent(approvals.delete_volumes)?;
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
        seatrial_engine::remove(plan, &removal, &self.ledger, progress).await
    }

    pub(crate) async fn finish(&mut self) -> Result<()> {
        self.ledger.retain(|meta| !is_task(&meta.id));
        self.state.applying = false;
        if self.state.uid.is_none() && self.is_established() && !self.state.restoring {
            let api = self.addons().await?.api.clone();
            // After a failure the API may be down, and then the next apply learns it.
            if api.choose().await.is_ok() {
                self.state.uid = api.cluster_uid().await.ok();
            }
        }
        self.save()?;
        let control_planes: Vec<_> = self.layout.control_planes().cloned().collect();
        remote_state::publish(&*self.platform, &control_planes, &self.remote_state()).await
    }

    pub(crate) fn remote_state(&self) -> RemoteState {
        RemoteState { state: self.state.clone(), ledger: self.ledger.entries() }
    }

    /// The id comes first, as it is all that `destroy` needs.
    pub(crate) fn save(&mut self) -> Result<()> {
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
        if self.spec.cloud().is_some() {
            self.metadata.cloud = self.blueprint(Vec::new()).spec.cloud().cloned();
            self.state.immutable.settle_cloud(&self.spec);
        }
        self.folder.prepare()?;
        let mut secrets = self.state.secrets_used();
        secrets.extend(&self.spec.secrets);
        self.metadata.write(&self.folder, &secrets)?;
        // A ledger that came from a control plane must be stored before the state that says it was.
        self.ledger.compact()?;
        self.state.write(&self.folder)
    }
}
