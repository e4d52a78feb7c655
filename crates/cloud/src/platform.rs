use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::{Code, Finding, Path};
use seatrial_engine::ResourceId;
use seatrial_engine::{Entries, Remover, Resource, ResourceMeta};
use seatrial_node::{Artifacts, Platform, Preflight, Prompt, Shell};
use seatrial_render::machine_types::{Machine, MachineSet};
use seatrial_render::{Blueprint, Endpoint, Facts, Keyring, Layout, Node, paths};
use seatrial_spec::Spec;
use serde_json::Value;

use crate::access::SshTunnel;
use crate::layout::{Set, arrange, set_name};
use crate::marks::short;
use crate::resources::{InstanceResource, RouteResource};
use crate::{
    InfrastructureProvider, Instance, InstanceTags, LaunchRequest, PREPARE, Purpose, QuotaRequest, SshKeys, State,
    instance_meta, locked, route_meta,
};

/// Without `zones`, a pool spreads over this many.
const DEFAULT_ZONES: usize = 3;
const PARALLEL_LOGINS: usize = 32;

pub struct CloudPlatform {
    pub(crate) provider: Arc<dyn InfrastructureProvider>,
    pub(crate) prompt: Arc<dyn Prompt>,
    progress: Arc<dyn Progress>,
    /// As it was when the command began.
    ledger: Entries,
    instances: Mutex<BTreeMap<String, Instance>>,
    /// Of each pool.
    zones: Mutex<Vec<Vec<String>>>,
    keys: Mutex<Option<SshKeys>>,
    tunnels: Mutex<HashMap<String, Arc<SshTunnel>>>,
    /// Those that were started in this run.
    started: Mutex<HashSet<String>>,
    this: Weak<Self>,
}

impl CloudPlatform {
    pub fn new(
        provider: Arc<dyn InfrastructureProvider>,
        ledger: Entries,
        prompt: Arc<dyn Prompt>,
        progress: Arc<dyn Progress>,
    ) -> Arc<Self> {
        let (instances, zones, keys, tunnels, started) = Default::default();
        Arc::new_cyclic(|this| Self {
            provider,
            prompt,
            progress,
            ledger,
            instances,
            zones,
            keys,
            tunnels,
            started,
            this: this.clone(),
        })
    }

    pub(crate) fn instance(&self, name: &str) -> Option<Instance> {
        locked(&self.instances).get(name).cloned()
    }

    pub(crate) fn note(&self, started: Instance) {
        locked(&self.tunnels).retain(|name, _| *name != started.name && started.marks.purpose != Purpose::Bastion);
        locked(&self.started).insert(started.name.clone());
        locked(&self.instances).insert(started.name.clone(), started);
    }

    pub(crate) fn keys(&self) -> Result<SshKeys> {
        locked(&self.keys).clone().context("the key that opens the instances is in `state`, which is lost")
    }

    pub(crate) fn bastion_name(&self) -> Option<String> {
        self.provider.cloud().is_public.then(|| self.provider.cloud().name("bastion"))
    }

    pub(crate) fn is_bastion_down(&self) -> bool {
        self.bastion_name().is_some_and(|name| self.instance(&name).is_none_or(|it| it.state != State::Running))
    }

    pub(crate) fn tunnel(&self, name: &str) -> Arc<SshTunnel> {
        let new = || Arc::new(SshTunnel { platform: self.this.clone(), name: name.into(), open: Default::default() });
        locked(&self.tunnels).entry(name.into()).or_insert_with(new).clone()
    }

    /// The file's zones; else those that the pool is in already, and then others that suit it.
    async fn choose_zones(&self, spec: &Spec) -> Result<Vec<Vec<String>>> {
        let sets: HashSet<_> =
            locked(&self.instances).values().map(|it| (it.marks.set.clone(), it.zone.clone())).collect();
        let of_pool = async |pool: &seatrial_spec::Pool| {
            if let Some(written) = pool.hardware.as_ref().map(|it| it.zones()).filter(|zones| !zones.is_empty()) {
                return Ok(written.to_vec());
            }
            let is_used =
                |(set, zone): &&(String, String)| *set == short(&set_name(self.provider.cloud(), &pool.name, zone));
            let mut zones: Vec<_> = sets.iter().filter(is_used).map(|(_, zone)| zone.clone()).collect();
            zones.sort();
            let mut others = self.provider.zones_for(pool).await?;
            others.retain(|zone| !zones.contains(zone));
            zones.extend(others.into_iter().take(DEFAULT_ZONES.saturating_sub(zones.len())));
            anyhow::Ok(zones)
        };
        try_join_all(spec.pools.iter().map(of_pool)).await
    }

    fn sets(&self, spec: &Spec) -> Vec<Set> {
        let mut sets = Vec::new();
        for (position, (pool, zones)) in spec.pools.iter().zip(&*locked(&self.zones)).enumerate() {
            sets.extend(zones.iter().enumerate().map(|(at, zone)| Set {
                name: set_name(self.provider.cloud(), &pool.name, zone),
                pool: position,
                replicas: (pool.machines.len() + zones.len() - 1 - at) / zones.len(),
                template: self.provider.template(pool, position == 0, zone),
            }));
        }
        sets
    }

    /// Each set, with those of `nodes` that are its.
    fn members<'n>(&self, spec: &Spec, nodes: &'n [Node]) -> Vec<(Set, Vec<&'n Node>)> {
        let is_in = |node: &Node, set: &Set| {
            node.pool == spec.pools[set.pool].name
                && node.placement.as_ref().is_some_and(|it| it.zone == set.template.zone())
        };
        let with_members = |set: Set| {
            let members = nodes.iter().filter(|node| is_in(node, &set)).collect();
            (set, members)
        };
        self.sets(spec).into_iter().map(with_members).collect()
    }

    fn nodes(&self, purposes: &[Purpose]) -> Layout {
        let instances = locked(&self.instances);
        let living = instances.values().filter(|it| it.state != State::Gone && purposes.contains(&it.marks.purpose));
        Layout(living.map(|instance| instance.node(self.provider.cloud())).collect())
    }

    fn bastion(&self, spec: &Spec) -> Option<LaunchRequest> {
        let name = self.bastion_name()?;
        let zone = self.instance(&name).map(|it| it.zone).or_else(|| locked(&self.zones).first()?.first().cloned())?;
        let template = self.provider.bastion(&zone);
        let marks = InstanceTags {
            shape: short(&spec.ssh_keys.concat()),
            ..InstanceTags::new(Purpose::Bastion, "", &template, Default::default())
        };
        Some(LaunchRequest { name, spec: template, marks, guest_keys: spec.ssh_keys.clone(), script: None })
    }

    async fn judge(&self, spec: &Spec) -> Result<Vec<Finding>> {
        self.refresh().await?;
        let zones = self.choose_zones(spec).await?;
        locked(&self.zones).clone_from(&zones);
        let (sets, instances) = (self.sets(spec), locked(&self.instances).clone());
        let arrangement = arrange(
            spec,
            self.provider.cloud(),
            &sets,
            &instances.values().collect::<Vec<_>>(),
            &Layout::default(),
            false,
        )?;
        let last = arrangement.additions.iter().rposition(|(_, replaced)| replaced.is_some());
        let additions = arrangement.additions.iter().enumerate().map(|(at, (set, replaced))| QuotaRequest {
            pool: Some(&spec.pools[sets[*set].pool]),
            spec: sets[*set].template.clone(),
            frees: replaced.filter(|_| Some(at) != last),
        });
        let bastion = self.bastion(spec).filter(|order| !instances.contains_key(&order.name));
        let demands: Vec<_> =
            additions.chain(bastion.map(|order| QuotaRequest { pool: None, spec: order.spec, frees: None })).collect();
        self.provider.judge(spec, &zones, &demands).await
    }
}

#[async_trait]
impl Platform for CloudPlatform {
    async fn refresh(&self) -> Result<()> {
        let found = self
            .provider
            .look(&self.ledger)
            .await
            .map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?;
        *locked(&self.instances) = found.into_iter().map(|instance| (instance.name.clone(), instance)).collect();
        Ok(())
    }

    async fn preflight(&self, spec: &Spec, _: Option<&str>) -> Result<Preflight> {
        let findings = self.judge(spec).await.unwrap_or_else(|error| {
            let failure = Failure::from_error(error, ExitCode::Infrastructure);
            let (message, help) = (failure.message(), failure.help);
            let help = help.unwrap_or("check the credentials, the region and `serviceEndpoints`".into());
            vec![
                Finding::error(Code::CloudAccess, &Path::of("platform").key(spec.platform.name()), message, help)
                    .at_key(),
            ]
        });
        Ok(Preflight { findings, ..Preflight::default() })
    }

    fn unlock(&self, keys: &Keyring) {
        *locked(&self.keys) = Some(SshKeys::new(&keys.service_account_key));
    }

    fn lay_out(&self, spec: &Spec, known: &Layout, stepwise: bool) -> Result<Option<Layout>> {
        let (sets, instances) = (self.sets(spec), locked(&self.instances));
        let instances: Vec<_> = instances.values().collect();
        Ok(Some(arrange(spec, self.provider.cloud(), &sets, &instances, known, stepwise)?.layout))
    }

    fn bind(&self, spec: &mut Spec, layout: &mut Layout) {
        let cloud = self.provider.cloud();
        spec.platform = seatrial_spec::Platform::Cloud(cloud.clone());
        spec.api_names.extend(self.provider.api_host());
        self.provider.bind(spec);
        for node in &mut layout.0 {
            if let Some(instance) = self.instance(&node.name).filter(|it| it.address.is_some()) {
                *node = Node { pool: node.pool.clone(), ..instance.node(cloud) };
            }
        }
    }

    fn decides_addresses(&self) -> bool {
        true
    }

    async fn provisioned(&self, layout: &Layout) -> Result<()> {
        let prepare = async |name: String| {
            let (tunnel, task) = (self.tunnel(&name), self.progress.begin(&name, "SSH answers", None));
            tunnel.await_boot().await.with_context(|| name.clone())?;
            if Some(&name) != self.bastion_name().as_ref() {
                Shell(tunnel).run(PREPARE, &[]).await.with_context(|| format!("{name}: cannot install iptables"))?;
            }
            task.finish();
            anyhow::Ok(())
        };
        // An earlier run may have ended just after it made them.
        let started = std::mem::take(&mut *locked(&self.started));
        let is_new = |name: &String| {
            let is_set_up =
                self.ledger.get(&seatrial_node::installation_id(name)).is_some_and(|entry| entry.applied.is_some());
            started.contains(name) || !is_set_up && self.tunnel(name).open.get().is_none()
        };
        let runs = |name: &String| self.instance(name).is_some_and(|instance| instance.state == State::Running);
        // Without the bastion there is no way in, until it is made.
        if self.is_bastion_down() {
            return Ok(());
        }
        let names: Vec<_> = layout.0.iter().map(|node| node.name.clone()).filter(runs).filter(is_new).collect();
        let bastion = self.bastion_name().filter(|name| !names.is_empty() || started.contains(name));
        for names in [Vec::from_iter(bastion), names] {
            let all: Vec<_> = names.into_iter().map(prepare).collect();
            let outcome = stream::iter(all).buffer_unordered(PARALLEL_LOGINS).try_collect::<()>().await;
            outcome.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?;
        }
        Ok(())
    }

    fn objects(&self) -> Vec<Value> {
        self.provider.objects()
    }

    fn machine_sets(&self, blueprint: &Blueprint) -> Vec<(MachineSet, Vec<Machine>)> {
        let sets = self.members(&blueprint.spec, &blueprint.layout.0).into_iter().filter(|(set, _)| set.pool > 0);
        sets.map(|(set, nodes)| crate::sets::objects(self.provider.cloud(), &set, &nodes, blueprint)).collect()
    }

    fn resources(&self, blueprint: &Blueprint, _: &Artifacts) -> Vec<Arc<dyn Resource>> {
        let (spec, platform) = (&blueprint.spec, self.this.upgrade().expect("it lives in an Arc"));
        let control_planes =
            blueprint.layout.control_planes().filter_map(|it| Some((it.name.clone(), it.placement.clone()?.zone)));
        let keys = SshKeys::new(&blueprint.keys.service_account_key);
        let mut resources = self.provider.clone().resources(spec, &control_planes.collect::<Vec<_>>(), &keys);
        let mut orders = Vec::from_iter(self.bastion(spec));
        for (set, nodes) in self.members(spec, &blueprint.layout.0) {
            let marks = set.marks(Default::default());
            for node in nodes {
                let (name, pods) = (node.name.clone(), node.pod_subnet);
                let marks = InstanceTags { pod_subnet: pods, ..marks.clone() };
                orders.push(LaunchRequest {
                    name: name.clone(),
                    spec: set.template.clone(),
                    marks,
                    guest_keys: Vec::new(),
                    script: None,
                });
                if self.provider.cloud().is_routed {
                    resources.push(Arc::new(RouteResource { platform: platform.clone(), node: name, pods }));
                }
            }
        }
        resources.extend(
            orders.into_iter().map(|order| Arc::new(InstanceResource { platform: platform.clone(), order }) as _),
        );
        resources
    }

    /// A route must outlast its node's drain.
    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta> {
        let routes =
            nodes.iter().filter(|_| self.provider.cloud().is_routed).map(|it| route_meta(&it.name, it.pod_subnet));
        nodes.iter().map(|node| instance_meta(&node.name)).chain(routes).collect()
    }

    fn discover(&self) -> Layout {
        self.nodes(&[Purpose::ControlPlane, Purpose::Pool])
    }

    fn user_managed_machines(&self) -> Layout {
        self.nodes(&[Purpose::Users])
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        self.provider.owned_resources(with_volumes).await
    }

    fn shell(&self, node: &Node) -> Shell {
        Shell(self.tunnel(&node.name))
    }

    fn endpoints(&self, cluster: &str, _: &Layout) -> Vec<Endpoint> {
        // Until there is a balancer, nothing asks the API.
        let host = self.provider.api_host().unwrap_or("api.invalid".into());
        vec![Endpoint { name: cluster.into(), address: format!("{host}:{}", paths::API_PORT) }]
    }

    fn likely_facts(&self) -> Facts {
        let resolv_conf = Some("/run/systemd/resolve/resolv.conf".into());
        Facts { login_user: self.provider.login_user().into(), resolv_conf, ..Facts::default() }
    }

    fn deletes_disks(&self) -> bool {
        true
    }

    fn may_have_folders(&self, _: &Node) -> bool {
        self.provider.cloud().has_node_volumes
    }
}

#[async_trait]
impl Remover for CloudPlatform {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        match &meta.id {
            ResourceId::Machine(name) => {
                if let Some(instance) = self.instance(name) {
                    self.provider.terminate(&instance).await?;
                    locked(&self.instances).remove(name);
                }
                Ok(())
            }
            &ResourceId::Route(pods) => {
                // The controller may have given a departed node's subnet to a Machine of the user's.
                let is_taken = locked(&self.instances)
                    .values()
                    .any(|it| it.marks.pod_subnet == pods && Some(&*it.name) != meta.node());
                if is_taken { Ok(()) } else { self.provider.unroute(pods).await }
            }
            _ => {
                if let Some(reason) = self.provider.delete(meta).await? {
                    self.progress.note(&format!("the {} stays: {reason}", meta.title));
                }
                Ok(())
            }
        }
    }
}
