//! Every resource of a cluster, and its prerequisites. The planner decides the order of an upgrade or a restore.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use seatrial_api::Api;
use seatrial_api::ObjectExt;
use seatrial_artifacts::Store;
use seatrial_base::Unit;
use seatrial_base::progress::Progress;
use seatrial_engine::{Resource, ResourceId};
use seatrial_node::etcd::{Alarms, EtcdMember, EtcdMembers, EtcdPromotion, JoinMode};
use seatrial_node::{Artifacts, Installation, NodeHost, Platform, Staging, UnitResource};
use seatrial_plan::Membership;
use seatrial_render::{Blueprint, Node, Role, objects, storage_class};
use seatrial_spec::Spec;

use crate::resources::addons::{Addons, ClassResource, ReleaseResource};
use crate::resources::machine_sets::MachineSet;
use crate::resources::node_object::NodeObject;
use crate::resources::objects::{ApiGate, Object};

/// What a control plane needs for the API to answer.
pub(crate) const API_UNITS: [Unit; 3] = [Unit::Agent, Unit::Etcd, Unit::ApiServer];

pub(crate) struct GraphInput<'a> {
    pub blueprint: Blueprint,
    pub artifacts: Artifacts,
    /// `None` on the `existing` platform, which has no nodes.
    pub etcd: Option<Membership>,
    pub is_bootstrapped: bool,
    pub is_upgrade: bool,
    /// The spec that was last applied successfully.
    pub last_spec: Option<&'a Spec>,
    pub makes_class: bool,
    pub cluster_id: &'a str,
    pub platform: &'a dyn Platform,
    pub addons: Arc<Addons>,
    pub store: Arc<Store>,
    pub progress: Arc<dyn Progress>,
}

pub(crate) struct Graph {
    pub resources: Vec<Arc<dyn Resource>>,
    pub machines: Vec<Arc<NodeHost>>,
    pub units: HashMap<ResourceId, Arc<UnitResource>>,
    /// Every control plane, including those that are joining or being removed.
    pub quorum: EtcdMembers,
    pub is_upgrade: bool,
    pub api: Arc<Api>,
    pub addons: Arc<Addons>,
}

impl Graph {
    /// Builds the graph without querying any machine or the Kubernetes API.
    pub async fn build(input: GraphInput<'_>) -> Result<Self> {
        let GraphInput { platform, addons, .. } = &input;
        let of_platform = platform.resources(&input.blueprint, &input.artifacts).await?;
        let (blueprint, artifacts) = (Arc::new(input.blueprint.clone()), Arc::new(input.artifacts.clone()));
        let Blueprint { spec, layout, leaving, .. } = &*blueprint;
        let machine = |node: &Node| {
            let shell = platform.shell(node);
            Arc::new(NodeHost::new(node.clone(), shell, blueprint.clone(), artifacts.clone(), input.progress.clone()))
        };
        let control_planes = layout.0.iter().chain(leaving).filter(|node| node.role == Role::ControlPlane);
        let api = addons.api.clone();
        let mut graph = Self {
            resources: of_platform.infrastructure,
            machines: layout.0.iter().map(machine).collect(),
            units: HashMap::new(),
            is_upgrade: input.is_upgrade,
            quorum: quorum_of(*platform, control_planes),
            api: api.clone(),
            addons: addons.clone(),
        };
        match &input.etcd {
            None => graph.add(ApiGate { api, servers: Vec::new(), is_bootstrapped: true, is_borrowed: true }),
            Some(etcd) => {
                graph.add_control_plane(&input, etcd);
                for machine in graph.machines.clone() {
                    graph.add_node(&input, &machine, etcd.joining.contains(&machine.node.name));
                }
                let objects = [
                    objects(spec, seatrial_platforms::REGISTRY),
                    of_platform.objects,
                    seatrial_machines::user_data_secrets(&blueprint, &artifacts)?,
                ]
                .concat();
                for (body, machines) in of_platform.machine_sets {
                    let nodes = machines.iter().map(|machine| NodeObject::id(machine.name()));
                    let needs = objects.iter().map(Object::id).chain(nodes).collect();
                    graph.add(MachineSet { api: api.clone(), body, machines, needs });
                }
                for body in objects {
                    graph.add(Object::new(api.clone(), body));
                }
            }
        }
        if let Some(class) = spec.storage.as_ref().filter(|_| input.makes_class) {
            graph.add(ClassResource { addons: addons.clone(), body: serde_json::from_value(storage_class(class))? });
        }
        Ok(graph)
    }

    /// Fetches and renders the charts. The releases are applied in the file's order, after the units, the objects and
    /// the StorageClass.
    pub async fn add_releases(&mut self, spec: &Spec, delete_volumes: bool) -> Result<()> {
        let ids = self.resources.iter().map(|resource| resource.meta().id);
        let mut needs: Vec<_> = ids
            .filter(|id| matches!(id, ResourceId::Unit(..) | ResourceId::Object(_) | ResourceId::StorageClass))
            .collect();
        for release in &spec.releases {
            let mut resource = ReleaseResource::new(self.addons.clone(), spec, release.clone(), needs).await?;
            resource.may_lose_data = delete_volumes;
            needs = vec![resource.meta().id];
            self.add(resource);
        }
        Ok(())
    }

    fn add(&mut self, resource: impl Resource + 'static) {
        self.resources.push(Arc::new(resource));
    }

    /// Adds etcd's membership and the API.
    fn add_control_plane(&mut self, input: &GraphInput<'_>, etcd: &Membership) {
        let wanted: Vec<_> = input.blueprint.layout.control_planes().cloned().collect();
        let (staying, leaving): (Vec<_>, Vec<_>) = etcd.members.iter().partition(|node| wanted.contains(node));
        let quorum = quorum_of(input.platform, &etcd.members);
        let mut previous_learner = None;
        for node in &wanted {
            let joins = etcd.joining.contains(&node.name);
            let join_mode = if joins {
                JoinMode::Joining {
                    quorum: quorum.clone(),
                    leaving: quorum_of(input.platform, leaving.iter().copied()).0,
                    after: previous_learner.replace(ResourceId::EtcdPromotion(node.name.clone())),
                }
            } else if input.is_bootstrapped {
                JoinMode::Existing(wanted.clone())
            } else {
                JoinMode::Bootstrap(wanted.clone())
            };
            let shell = input.platform.shell(node);
            self.add(EtcdMember { node: node.clone(), shell: shell.clone(), join_mode });
            self.add(EtcdPromotion { node: node.clone(), shell, quorum: joins.then(|| quorum.clone()) });
        }
        if input.is_bootstrapped && !staying.is_empty() {
            self.add(Alarms { quorum: quorum_of(input.platform, staying.iter().copied()) });
        }
        let servers = staying.iter().map(|node| ResourceId::Unit(node.name.clone(), Unit::ApiServer)).collect();
        self.add(ApiGate {
            api: self.api.clone(),
            servers,
            is_bootstrapped: input.is_bootstrapped,
            is_borrowed: false,
        });
    }

    fn add_node(&mut self, input: &GraphInput<'_>, machine: &Arc<NodeHost>, joins_etcd: bool) {
        let name = &machine.node.name;
        let first_control_plane = self.machines[0].node.name.clone();
        self.add(Installation { machine: machine.clone(), cluster_id: input.cluster_id.into() });
        for (index, unit) in machine.units().iter().enumerate() {
            let mut needs = Vec::from_iter(unit.needs_api.then_some(ResourceId::Api));
            match unit.name {
                Unit::Etcd => needs.push(ResourceId::EtcdMember(name.clone())),
                // A learner serves no clients, so the API server waits for the promotion.
                Unit::ApiServer if joins_etcd => needs.push(ResourceId::EtcdPromotion(name.clone())),
                // The API server cannot start while an alarm makes etcd refuse writes.
                Unit::ApiServer if input.is_bootstrapped => needs.push(ResourceId::EtcdAlarms),
                Unit::KubeProxy => needs.push(ResourceId::Node(name.clone())),
                _ => {}
            }
            if !unit.artifacts.is_empty() {
                // The other units wait for the API anyway, so their binaries are copied while the API starts.
                let mut after = Vec::new();
                if !API_UNITS.contains(&unit.name) {
                    after.extend(API_UNITS.map(|unit| ResourceId::Artifacts(first_control_plane.clone(), unit)));
                }
                self.add(Staging { machine: machine.clone(), store: input.store.clone(), index, after });
            }
            let resource = Arc::new(UnitResource { machine: machine.clone(), index, needs });
            self.units.insert(ResourceId::Unit(name.clone(), unit.name), resource.clone());
            self.resources.push(resource);
        }
        self.add(NodeObject::new(
            self.api.clone(),
            machine.clone(),
            &input.blueprint.spec,
            input.last_spec,
            input.is_upgrade,
        ));
    }

    pub fn select(&self, is_chosen: impl Fn(&ResourceId) -> bool) -> Vec<Arc<dyn Resource>> {
        self.resources.iter().filter(|resource| is_chosen(&resource.meta().id)).cloned().collect()
    }
}

fn quorum_of<'n>(platform: &dyn Platform, nodes: impl IntoIterator<Item = &'n Node>) -> EtcdMembers {
    EtcdMembers(nodes.into_iter().map(|node| (node.clone(), platform.shell(node))).collect())
}
