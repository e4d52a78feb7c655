//! Asks the machines, the API and the cloud, and hands the answers to the planner. Nothing here changes the cluster.

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1 as k8s;
use seatrial_api::{Api, NodeExt, ObjectExt, drain};
use seatrial_base::{Arch, Artifact, ExitCode, Failure, Observed};
use seatrial_engine::{Entries, Found, ObservedResource, ResourceId};
use seatrial_node::Power;
use seatrial_plan::{Completed, Input, KubeletStatus, Observation, Plan, PlanScope, StoredState, membership};
use seatrial_render::{Blueprint, Role};

use crate::executor::upgrade::kubelet_version;
use crate::persistence::issuers;
use crate::resources::graph::{Graph, GraphInput};
use crate::resources::node_object::NodeObject;
use crate::resources::removal::assume_implied_resources;
use crate::{Approvals, Cluster};

/// A plan, and the resources that it names.
pub(crate) struct Planned {
    pub plan: Plan,
    pub graph: Graph,
}

/// Which resources to observe.
pub(crate) struct Observe<'a> {
    /// The chosen resources and their prerequisites are observed. The others count as unknown.
    pub is_chosen: &'a (dyn Fn(&ResourceId) -> bool + Sync),
    pub with_releases: bool,
    pub approvals: &'a Approvals,
}

impl<'a> Observe<'a> {
    pub fn all(approvals: &'a Approvals) -> Self {
        Self { is_chosen: &|_| true, with_releases: true, approvals }
    }
}

impl Cluster {
    pub(crate) async fn observe_and_plan(
        &self,
        observe: Observe<'_>,
        scope: &PlanScope,
        completed: Completed,
        planner: impl Fn(&Input<'_>) -> Plan,
    ) -> Result<Planned> {
        self.assume_resources_of_leaving_nodes();
        let mut graph = self.graph().await?;
        if observe.with_releases {
            graph.add_releases(&self.spec, observe.approvals.delete_volumes).await?;
        }
        let ledger = self.ledger.entries();
        let resources = seatrial_engine::observe(&graph.resources, &ledger, observe.is_chosen).await?;
        let observation = Observation {
            kubelets: self.observe_kubelets(&graph.api, &resources).await,
            stopped_machines: stopped_machines(&graph).await,
            resources,
        };
        let state = self.stored_state(&ledger);
        let plan = planner(&Input {
            spec: &self.spec,
            layout: &self.layout,
            scope,
            state,
            observation: &observation,
            completed,
        });
        Ok(Planned { plan, graph })
    }

    pub(crate) fn stored_state<'a>(&'a self, ledger: &'a Entries) -> StoredState<'a> {
        StoredState {
            ledger,
            layout: &self.state.layout,
            current_version: self.current_version(),
            target_version: self.state.immutable.target_version(),
            needs_probe: self.state.needs_probe,
        }
    }

    pub(crate) async fn blueprint(&self) -> Result<Blueprint> {
        let mut spec = self.platform.complete_spec(&self.spec).await?;
        issuers::keep_accepted(&mut spec, &self.state);
        Ok(Blueprint {
            spec,
            layout: self.layout.clone(),
            leaving: self.leaving_nodes(),
            keys: self.state.keys.clone(),
        })
    }

    /// Every resource but the Helm releases, with every artifact in the cache and every certificate issued.
    pub(crate) async fn graph(&self) -> Result<Graph> {
        let mut blueprint = self.blueprint().await?;
        blueprint.keys.provide(&blueprint.spec, &blueprint.layout)?;
        let wanted = blueprint.artifacts().into_iter().chain([(Artifact::Kubectl, Arch::NATIVE)]);
        let artifacts = self.store.describe_all(wanted).await?;
        let mut etcd = None;
        if self.is_ours() {
            let ledger = self.ledger.entries();
            etcd =
                Some(membership(&self.layout, &self.stored_state(&ledger), &self.control_plane_status.uninitialized)?);
        }
        let input = GraphInput {
            blueprint,
            artifacts,
            etcd,
            is_bootstrapped: self.is_bootstrapped(),
            is_upgrade: self.current_version().is_some_and(|version| version != self.spec.version),
            last_spec: self.state.last.as_ref().map(|last| &last.spec),
            makes_class: self.makes_class,
            cluster_id: &self.metadata.cluster_id,
            platform: &*self.platform,
            addons: self.addons().await?,
            store: self.store.clone(),
            progress: self.context.progress.clone(),
        };
        Graph::build(input).await
    }

    /// The ledger may lack the resources of a node that is being removed, if it was lost or a crash came before the
    /// entry.
    fn assume_resources_of_leaving_nodes(&self) {
        let leaving = self.leaving_nodes();
        assume_implied_resources(&self.ledger, &*self.platform, &leaving);
        for node in &leaving {
            // A kubelet registers its Node before the ledger has it.
            if self.ledger.was_applied(&ResourceId::Installation(node.name.clone())) {
                self.ledger.assume(NodeObject::meta_of(node));
            }
        }
    }

    async fn observe_kubelets(&self, api: &Api, resources: &[ObservedResource]) -> Observed<Vec<KubeletStatus>> {
        let is_answering_api = |resource: &ObservedResource| {
            resource.meta.id == ResourceId::Api && matches!(resource.found, Some(Found::Present(_)))
        };
        if !resources.iter().any(is_answering_api) {
            return Observed::Unknown(Failure::new(ExitCode::NotStable, "the API does not answer"));
        }
        if !self.is_ours() {
            return Observed::Known(Vec::new());
        }
        let status = |node: &k8s::Node| KubeletStatus {
            node: node.name().into(),
            version: kubelet_version(node),
            is_ready: node.is_ready(),
            is_cordoned_by_seatrial: drain::is_draining(node),
        };
        let nodes = api.all::<k8s::Node>().list().await.map_err(anyhow::Error::from);
        Observed::from_result(nodes.map(|nodes| nodes.iter().map(status).collect()), ExitCode::NotStable)
    }

    /// Forgets the workers that the Machine controller has already removed, since `apply` has nothing left to do for
    /// them.
    pub(crate) async fn forget_deleted_machines(&mut self) -> Result<()> {
        if self.spec.cloud().is_none() || !self.is_bootstrapped() {
            return Ok(());
        }
        let mut absent = Vec::new();
        for node in self.leaving_nodes() {
            if node.role == Role::Worker && self.platform.shell(&node).is_absent().await {
                absent.push(node.name);
            }
        }
        let api = self.api().await?;
        if absent.is_empty() || api.find_ready_server().await.is_err() {
            return Ok(());
        }
        for name in absent {
            if api.all::<k8s::Node>().get(&name).await?.is_none() {
                self.state.layout.0.retain(|node| node.name != name);
                self.ledger.retain(|meta| meta.node() != Some(&name));
            }
        }
        Ok(())
    }
}

async fn stopped_machines(graph: &Graph) -> Vec<String> {
    let powers = join_all(graph.machines.iter().map(|machine| machine.shell.0.power())).await;
    let stopped = graph.machines.iter().zip(powers).filter(|(_, power)| matches!(power, Ok(Power::Stopped)));
    stopped.map(|(machine, _)| machine.node.name.clone()).collect()
}
