//! Every resource of a cluster, and what waits for what.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use seatrial_base::Unit;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::{Resource, ResourceId, ResourceMeta};
use seatrial_node::etcd::{Alarms, EtcdMember, EtcdPromotion, JoinMode, Quorum};
use seatrial_node::{Artifacts, Installation, Machine, Staging, UnitResource, unit_id};
use seatrial_render::{Blueprint, Node, objects, storage_class};
use seatrial_spec::Spec;

use crate::Cluster;
use crate::addons::{Addons, ClassResource, ReleaseResource};
use crate::bootstrap::Bootstrap;
use crate::machine_sets::MachineSet;
use crate::node_object::NodeObject;
use crate::objects::{ApiGate, Object};
use crate::saved::RESTORE_HELP;
use crate::upgrade::Rollout;
use seatrial_api::{Api, ObjectExt};

/// The kind of a resource that is done rather than made. The ledger does not keep it.
pub(crate) const TASK: &str = "deed";

/// What a control plane needs for the API to answer.
pub(crate) const URGENT: [Unit; 3] = [Unit::Agent, Unit::Etcd, Unit::ApiServer];

/// These elect a leader among the control planes.
pub(crate) const MANAGERS: [Unit; 2] = [Unit::ControllerManager, Unit::Scheduler];

pub(crate) struct Graph {
    pub resources: Vec<Arc<dyn Resource>>,
    pub machines: Vec<Arc<Machine>>,
    pub units: HashMap<ResourceId, Arc<UnitResource>>,
    /// Every control plane, with those that join and leave.
    pub quorum: Quorum,
    pub api: Arc<Api>,
    pub addons: Arc<Addons>,
}

pub(crate) fn is_task(id: &ResourceId) -> bool {
    id.as_platform().is_some_and(|(kind, _)| kind == TASK)
}

pub(crate) fn alarms_id() -> ResourceId {
    ResourceId::platform(TASK, "etcd-alarms")
}

impl Graph {
    pub async fn build(cluster: &Cluster, blueprint: Blueprint, artifacts: Artifacts) -> Result<Self> {
        let (Cluster { platform, context, .. }, everyone) = (cluster, cluster.everyone());
        let addons = cluster.addons().await?;
        let api = addons.api.clone();
        let (resources, blueprint, artifacts) =
            (platform.resources(&blueprint, &artifacts), Arc::new(blueprint), Arc::new(artifacts));
        let Blueprint { spec, layout, .. } = &*blueprint;
        let machine = |node: &Node| {
            let (shell, facts) = (platform.shell(node), platform.likely_facts());
            Arc::new(Machine::new(
                node.clone(),
                shell,
                facts,
                blueprint.clone(),
                artifacts.clone(),
                context.progress.clone(),
            ))
        };
        let machines = layout.0.iter().map(machine).collect();
        let quorum = Quorum(everyone.control_planes().map(|node| (node.clone(), platform.shell(node))).collect());
        let mut graph = Self { resources, machines, units: HashMap::new(), quorum, api, addons };
        if !spec.platform.has_nodes() {
            graph.add(ApiGate { api: graph.api.clone(), servers: Vec::new(), is_established: true, is_borrowed: true });
            return graph.with_addons(cluster, spec).await;
        }
        let joiners = graph.add_control_plane(cluster)?;
        let rollout = Rollout::plan(cluster, &graph.api).await?;
        let bootstrap = Bootstrap::plan(cluster, &graph.api, &blueprint);
        for machine in graph.machines.clone() {
            graph.add_node(cluster, &machine, &rollout, bootstrap.as_ref(), joiners.contains(&machine.node.name));
            let name = &machine.node.name;
            let kubelet = (!rollout.drains_for(name, Unit::Kubelet)).then(|| unit_id(name, Unit::Kubelet));
            let last = cluster.state.last.as_ref().map(|last| &last.spec);
            graph.add(NodeObject::new(graph.api.clone(), machine.clone(), spec, last, kubelet));
        }
        graph.resources.extend(rollout.steps.into_iter().chain(bootstrap.into_iter().flat_map(|it| it.steps)));
        let objects = [
            objects(spec, seatrial_platforms::REGISTRY),
            platform.objects(),
            seatrial_machines::user_data_secrets(&blueprint, &artifacts)?,
        ]
        .concat();
        for (body, machines) in platform.machine_sets(&blueprint) {
            let nodes = machines.iter().map(|machine| NodeObject::id(machine.name()));
            let needs = objects.iter().map(Object::id).chain(nodes).collect();
            graph.add(MachineSet { api: graph.api.clone(), body, machines, needs });
        }
        for body in objects {
            graph.add(Object::new(graph.api.clone(), body));
        }
        graph.with_addons(cluster, spec).await
    }

    /// The first release comes after all else, and each other after the one before it.
    async fn with_addons(mut self, cluster: &Cluster, spec: &Spec) -> Result<Self> {
        if let Some(class) = spec.storage.as_ref().filter(|_| cluster.makes_class) {
            self.add(ClassResource {
                addons: self.addons.clone(),
                body: serde_json::from_value(storage_class(class))?,
            });
        }
        let ids = self.resources.iter().map(|resource| resource.meta().id);
        let mut needs: Vec<_> = ids
            .filter(|id| {
                matches!(id, ResourceId::Unit(..) | ResourceId::Object(_) | ResourceId::StorageClass) || is_task(id)
            })
            .collect();
        for release in &cluster.spec.releases {
            let mut resource = ReleaseResource::new(self.addons.clone(), &cluster.spec, release.clone(), needs).await?;
            resource.may_lose_data = cluster.may_lose_data;
            needs = vec![resource.meta().id];
            self.add(resource);
        }
        Ok(self)
    }

    fn add(&mut self, resource: impl Resource + 'static) {
        self.resources.push(Arc::new(resource));
    }

    /// Adds etcd's membership and the API. Returns the control planes that join a cluster which exists.
    fn add_control_plane(&mut self, cluster: &Cluster) -> Result<Vec<String>> {
        let is_established = cluster.is_established();
        let joins = |node: &Node| is_established && cluster.control_plane_status.uninitialized.contains(&node.name);
        let quorum = Quorum(self.quorum.0.iter().filter(|(node, _)| !joins(node)).cloned().collect());
        if quorum.0.is_empty() {
            let failure = Failure::new(ExitCode::Infrastructure, "no control plane has the cluster's data any more");
            let help = format!("{RESTORE_HELP}. While an etcd still runs, `seatrial backup` can save what it holds");
            return Err(failure.help(help).into());
        }
        let has_lost_its_vote =
            |node: &&Node| joins(node) && cluster.ledger.was_applied(&EtcdPromotion::id(&node.name));
        let lost: Vec<_> = self.quorum.0.iter().map(|(node, _)| node).filter(has_lost_its_vote).collect();
        if lost.len() >= quorum.0.len() {
            let names: Vec<_> = lost.iter().map(|node| node.name.as_str()).collect();
            let message = format!("etcd has lost its data on {}, and with that its quorum", names.join(" and "));
            let help = "`seatrial backup` saves what the remaining members hold; then run `seatrial restore` with that";
            return Err(Failure::new(ExitCode::Infrastructure, message).help(help).into());
        }
        let staying: Vec<_> = cluster.layout.control_planes().cloned().collect();
        let leaving: Vec<_> = quorum.0.iter().filter(|(node, _)| !staying.contains(node)).cloned().collect();

        let mut joiners: Vec<String> = Vec::new();
        for node in &staying {
            let join_mode = match joins(node) {
                false if is_established => JoinMode::Existing(staying.clone()),
                false => JoinMode::Bootstrap(staying.clone()),
                true => JoinMode::Joining {
                    quorum: quorum.clone(),
                    leaving: leaving.clone(),
                    after: joiners.last().map(|it| EtcdPromotion::id(it)),
                },
            };
            joiners.extend(joins(node).then(|| node.name.clone()));
            let shell = cluster.platform.shell(node);
            self.add(EtcdMember { node: node.clone(), shell: shell.clone(), join_mode });
            self.add(EtcdPromotion { node: node.clone(), shell, quorum: joins(node).then(|| quorum.clone()) });
        }
        let members = Quorum(quorum.0.into_iter().filter(|(node, _)| staying.contains(node)).collect());
        let servers: Vec<_> = members.0.iter().map(|(node, _)| unit_id(&node.name, Unit::ApiServer)).collect();
        if is_established && !members.0.is_empty() {
            self.add(Alarms { id: alarms_id(), quorum: members });
        }
        self.add(ApiGate { api: self.api.clone(), servers, is_established, is_borrowed: false });
        Ok(joiners)
    }

    fn add_node(
        &mut self,
        cluster: &Cluster,
        machine: &Arc<Machine>,
        rollout: &Rollout,
        bootstrap: Option<&Bootstrap>,
        joins: bool,
    ) {
        let (name, first) = (&machine.node.name, self.machines[0].node.name.clone());
        self.add(Installation { machine: machine.clone(), cluster_id: cluster.metadata.cluster_id.clone() });
        for (index, service) in machine.units().iter().enumerate() {
            let mut needs = match bootstrap.and_then(|it| it.gate(name, service.name)) {
                Some(gate) => vec![gate],
                None => {
                    let node = (service.name == Unit::KubeProxy).then(|| NodeObject::id(name));
                    service.needs_api.then_some(ResourceId::Api).into_iter().chain(node).collect()
                }
            };
            needs.extend(rollout.needs(name, service.name));
            needs.extend(match service.name {
                Unit::Etcd => Some(EtcdMember::id(name)),
                // A learner serves no client.
                Unit::ApiServer if joins => Some(EtcdPromotion::id(name)),
                // It cannot start while etcd refuses writes.
                Unit::ApiServer if cluster.is_established() => Some(alarms_id()),
                _ => None,
            });
            if !service.artifacts.is_empty() {
                // All else waits for the API anyway, so it is copied while that starts.
                let after = if URGENT.contains(&service.name) {
                    Vec::new()
                } else {
                    URGENT.map(|it| Staging::id(&first, it)).into()
                };
                self.add(Staging { machine: machine.clone(), store: cluster.store.clone(), service: index, after });
            }
            let is_drained = rollout.drains_for(name, service.name);
            let resource = Arc::new(UnitResource { machine: machine.clone(), service: index, needs, is_drained });
            self.units.insert(unit_id(name, service.name), resource.clone());
            self.resources.push(resource);
        }
    }

    /// Some of the resources, and all that they need.
    pub fn with_needs(&self, is_chosen: impl Fn(&ResourceMeta) -> bool) -> Vec<Arc<dyn Resource>> {
        let metas: Vec<_> = self.resources.iter().map(|resource| resource.meta()).collect();
        let by_id: HashMap<&ResourceId, _> = metas.iter().map(|meta| (&meta.id, meta)).collect();
        let mut open: Vec<_> = metas.iter().filter(|it| is_chosen(it)).map(|it| &it.id).collect();
        let mut needed = std::collections::HashSet::new();
        while let Some(id) = open.pop() {
            open.extend(by_id[id].prerequisites().filter(|_| !needed.contains(id)));
            needed.insert(id);
        }
        self.resources.iter().zip(&metas).filter(|(_, it)| needed.contains(&it.id)).map(|(it, _)| it.clone()).collect()
    }
}
