//! A cloud as a [`Platform`].

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::{Code, Finding, Path};
use seatrial_engine::{Entries, Remover, ResourceId, ResourceMeta};
use seatrial_node::{Artifacts, Identities, Inventory, Platform, PlatformResources, Preflight, Prompt, Replace, Shell};
use seatrial_render::{Blueprint, Endpoint, Keyring, Layout, Node, paths};
use seatrial_spec::{Pool, Spec};
use tokio::sync::OnceCell;

use crate::access::Tunnels;
use crate::layout::{Set, arrange, set_name};
use crate::listing::{LazyListing, Listing, bastion_name};
use crate::resources::{InstanceResource, RouteResource};
use crate::tags::short;
use crate::{
    InfrastructureProvider, InstanceTags, LaunchRequest, PREPARE, Purpose, QuotaRequest, SshKeys, State, instance_meta,
    route_meta,
};

/// Without `zones`, a pool spreads over this many.
const DEFAULT_ZONES: usize = 3;
const PARALLEL_LOGINS: usize = 32;

pub struct CloudPlatform {
    listing: Arc<LazyListing>,
    tunnels: Arc<Tunnels>,
    /// Each pool's zones are chosen once, so that all plans of one command agree.
    zones: OnceCell<Vec<Vec<String>>>,
    progress: Arc<dyn Progress>,
}

impl CloudPlatform {
    /// `keys` is the keyring from the cluster folder, if there is one yet.
    pub fn new(
        provider: Arc<dyn InfrastructureProvider>,
        ledger: Entries,
        keys: Option<&Keyring>,
        prompt: Arc<dyn Prompt>,
        progress: Arc<dyn Progress>,
    ) -> Self {
        let listing = Arc::new(LazyListing::new(provider, ledger));
        let keys = keys.map(|keys| SshKeys::new(&keys.service_account_key));
        let tunnels = Arc::new(Tunnels::new(listing.clone(), keys, prompt));
        Self { listing, tunnels, zones: OnceCell::new(), progress }
    }

    async fn zones(&self, spec: &Spec) -> Result<&Vec<Vec<String>>> {
        let listing = self.listing.get().await?;
        self.zones.get_or_try_init(|| try_join_all(spec.pools.iter().map(|pool| choose_zones(listing, pool)))).await
    }

    async fn sets(&self, spec: &Spec) -> Result<Vec<Set>> {
        let provider = &self.listing.get().await?.provider;
        let mut sets = Vec::new();
        for (position, (pool, zones)) in spec.pools.iter().zip(self.zones(spec).await?).enumerate() {
            sets.extend(zones.iter().enumerate().map(|(at, zone)| Set {
                name: set_name(provider.cloud(), &pool.name, zone),
                pool: position,
                replicas: (pool.machines.len() + zones.len() - 1 - at) / zones.len(),
                template: provider.template(pool, position == 0, zone),
            }));
        }
        Ok(sets)
    }

    /// An existing bastion stays in its zone, and a new one is placed in the first control plane zone.
    async fn bastion(&self, spec: &Spec) -> Result<Option<LaunchRequest>> {
        let Some(name) = bastion_name(self.listing.cloud()) else { return Ok(None) };
        let listing = self.listing.get().await?;
        let first_zone = self.zones(spec).await?.first().and_then(|zones| zones.first()).cloned();
        let Some(zone) = listing.instance(&name).map(|instance| instance.zone).or(first_zone) else { return Ok(None) };
        let template = listing.provider.bastion(&zone);
        let tags = InstanceTags {
            template_digest: short(&spec.ssh_keys.concat()),
            ..InstanceTags::new(Purpose::Bastion, "", &template, Default::default())
        };
        Ok(Some(LaunchRequest { name, spec: template, tags, guest_keys: spec.ssh_keys.clone(), script: None }))
    }

    async fn findings(&self, spec: &Spec) -> Result<Vec<Finding>> {
        let listing = self.listing.get().await?;
        let (sets, instances) = (self.sets(spec).await?, listing.instances());
        let additions =
            arrange(spec, self.listing.cloud(), &sets, &instances, &Layout::default(), Replace::All)?.additions;
        // Each old instance is deleted before the next is replaced, so only the last replacement needs extra quota.
        let last_replacement = additions.iter().rposition(|(_, replaced)| replaced.is_some());
        let mut requests = Vec::new();
        for (at, (set, replaced)) in additions.into_iter().enumerate() {
            requests.push(QuotaRequest {
                pool: Some(&spec.pools[sets[set].pool]),
                spec: sets[set].template.clone(),
                frees: replaced.filter(|_| Some(at) != last_replacement),
            });
        }
        if let Some(bastion) = self.bastion(spec).await?.filter(|bastion| listing.instance(&bastion.name).is_none()) {
            requests.push(QuotaRequest { pool: None, spec: bastion.spec, frees: None });
        }
        listing.provider.preflight(spec, self.zones(spec).await?, &requests).await
    }

    async fn prepare(&self, name: &str, script: Option<&str>) -> Result<()> {
        let tunnel = self.tunnels.to(name);
        let task = self.progress.begin(name, "SSH answers", None);
        let outcome = async {
            tunnel.wait_for_boot().await?;
            if let Some(script) = script {
                Shell(tunnel).run(script, &[]).await.context("cannot install iptables")?;
            }
            Ok(())
        };
        outcome.await.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure).context(name))?;
        task.finish();
        Ok(())
    }
}

/// Returns the pool's configured zones. By default it keeps the zones that it is in, and adds suitable others.
async fn choose_zones(listing: &Listing, pool: &Pool) -> Result<Vec<String>> {
    if let Some(written) = pool.hardware.as_ref().map(|hardware| hardware.zones()).filter(|zones| !zones.is_empty()) {
        return Ok(written.to_vec());
    }
    let mut zones = Vec::new();
    for instance in listing.instances() {
        if instance.tags.set == short(&set_name(listing.provider.cloud(), &pool.name, &instance.zone)) {
            zones.push(instance.zone);
        }
    }
    zones.sort();
    zones.dedup();
    let mut others = listing.provider.zones_for(pool).await?;
    others.retain(|zone| !zones.contains(zone));
    zones.extend(others.into_iter().take(DEFAULT_ZONES.saturating_sub(zones.len())));
    Ok(zones)
}

#[async_trait]
impl Platform for CloudPlatform {
    async fn preflight(&self, spec: &Spec, _: Option<&str>) -> Result<Preflight> {
        let findings = self.findings(spec).await.unwrap_or_else(|error| {
            let failure = Failure::from_error(error, ExitCode::Infrastructure);
            let help = failure.help.as_deref().unwrap_or("check the credentials, the region and `serviceEndpoints`");
            let path = Path::of("platform").key(spec.platform.name());
            vec![Finding::error(Code::CloudAccess, &path, failure.message(), help).at_key()]
        });
        Ok(Preflight { findings, ..Preflight::default() })
    }

    async fn inventory(&self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for instance in self.listing.get().await?.instances().iter().filter(|instance| instance.state != State::Gone) {
            let node = instance.node(self.listing.cloud());
            match instance.tags.purpose {
                Purpose::ControlPlane | Purpose::Pool => inventory.nodes.0.push(node),
                Purpose::Users => inventory.user_managed.0.push(node),
                Purpose::Bastion => {}
            }
        }
        Ok(inventory)
    }

    async fn lay_out(&self, spec: &Spec, known: &Layout, _: &Identities, replace: Replace) -> Result<Layout> {
        let (sets, instances) = (self.sets(spec).await?, self.listing.get().await?.instances());
        Ok(arrange(spec, self.listing.cloud(), &sets, &instances, known, replace)?.layout)
    }

    async fn complete_spec(&self, spec: &Spec) -> Result<Spec> {
        let provider = &self.listing.get().await?.provider;
        let mut spec = spec.clone();
        spec.platform = seatrial_spec::Platform::Cloud(provider.cloud().clone());
        spec.api_names.extend(provider.api_host());
        provider.bind(&mut spec);
        Ok(spec)
    }

    async fn resources(&self, blueprint: &Blueprint, _: &Artifacts) -> Result<PlatformResources> {
        let (listing, cloud, spec) = (self.listing.get().await?, self.listing.cloud(), &blueprint.spec);
        let name_and_zone = |node: &Node| Some((node.name.clone(), node.placement.as_ref()?.zone.clone()));
        let control_planes: Vec<_> = blueprint.layout.control_planes().filter_map(name_and_zone).collect();
        let keys = SshKeys::new(&blueprint.keys.service_account_key);
        let mut infrastructure = listing.provider.clone().resources(spec, &control_planes, &keys);
        let mut requests = Vec::from_iter(self.bastion(spec).await?);
        let mut machine_sets = Vec::new();
        for set in self.sets(spec).await? {
            let is_member = |node: &&Node| {
                node.pool == spec.pools[set.pool].name
                    && node.placement.as_ref().is_some_and(|placement| placement.zone == set.template.zone())
            };
            let nodes: Vec<_> = blueprint.layout.0.iter().filter(is_member).collect();
            let tags = set.tags(Default::default());
            for node in &nodes {
                requests.push(LaunchRequest {
                    name: node.name.clone(),
                    spec: set.template.clone(),
                    tags: InstanceTags { pod_subnet: node.pod_subnet, ..tags.clone() },
                    guest_keys: Vec::new(),
                    script: None,
                });
                if cloud.is_routed {
                    let route =
                        RouteResource { listing: listing.clone(), node: node.name.clone(), pods: node.pod_subnet };
                    infrastructure.push(Arc::new(route));
                }
            }
            if tags.purpose == Purpose::Pool {
                machine_sets.push(crate::sets::objects(cloud, &set, &nodes, blueprint));
            }
        }
        for request in requests {
            let (listing, tunnels) = (listing.clone(), self.tunnels.clone());
            infrastructure.push(Arc::new(InstanceResource { listing, tunnels, keys: keys.clone(), request }));
        }
        Ok(PlatformResources { infrastructure, objects: listing.provider.objects(), machine_sets })
    }

    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta> {
        let mut metas: Vec<_> = nodes.iter().map(|node| instance_meta(&node.name)).collect();
        if self.listing.cloud().is_routed {
            metas.extend(nodes.iter().map(|node| route_meta(&node.name, node.pod_subnet)));
        }
        metas
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        let listing = self.listing.get().await?;
        listing.refresh(&self.listing.ledger).await?;
        listing.provider.owned_resources(with_volumes).await
    }

    async fn wait_for_boot(&self, layout: &Layout) -> Result<()> {
        let listing = self.listing.get().await?;
        let booting = self.tunnels.take_booting();
        // No node can be reached over SSH until the bastion runs.
        if listing.is_bastion_down() {
            return Ok(());
        }
        // A node that is not installed yet may be booting too, if an earlier command was interrupted after its launch.
        let is_new = |name: &&String| {
            let installation = self.listing.ledger.get(&ResourceId::Installation((*name).clone()));
            let is_set_up = installation.is_some_and(|entry| entry.applied.is_some());
            booting.contains(*name) || !is_set_up && !self.tunnels.to(name).is_open()
        };
        let names: Vec<_> =
            layout.0.iter().map(|node| &node.name).filter(|name| listing.is_running(name)).filter(is_new).collect();
        if let Some(bastion) =
            bastion_name(self.listing.cloud()).filter(|name| !names.is_empty() || booting.contains(name))
        {
            self.prepare(&bastion, None).await?;
        }
        let preparations: Vec<_> = names.into_iter().map(|name| self.prepare(name, Some(PREPARE))).collect();
        stream::iter(preparations).buffer_unordered(PARALLEL_LOGINS).try_collect().await
    }

    fn shell(&self, node: &Node) -> Shell {
        Shell(self.tunnels.to(&node.name))
    }

    async fn endpoints(&self, cluster: &str, _: &Layout) -> Result<Vec<Endpoint>> {
        let host = self.listing.get().await?.provider.api_host();
        let endpoint = |host| Endpoint { name: cluster.into(), address: format!("{host}:{}", paths::API_PORT) };
        Ok(host.map(endpoint).into_iter().collect())
    }

    fn deletes_disks(&self) -> bool {
        true
    }
}

#[async_trait]
impl Remover for CloudPlatform {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        let listing = self.listing.get().await?;
        match &meta.id {
            ResourceId::Machine(name) => {
                if let Some(instance) = listing.instance(name) {
                    listing.provider.terminate(&instance).await?;
                    listing.remove(name);
                }
            }
            ResourceId::Route(pods) => {
                // The controller may have given a removed node's pod subnet to one of the user's Machines.
                let instances = listing.instances();
                let mut others = instances.iter().filter(|instance| meta.node() != Some(&instance.name));
                if !others.any(|instance| instance.tags.pod_subnet == *pods) {
                    listing.provider.unroute(*pods).await?;
                }
            }
            _ => {
                if let Some(reason) = listing.provider.delete(meta).await? {
                    self.progress.note(&format!("the {} stays: {reason}", meta.title));
                }
            }
        }
        Ok(())
    }
}
