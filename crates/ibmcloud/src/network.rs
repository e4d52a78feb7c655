//! The resource group, the VPC and its contents, the dedicated hosts, and the API's load balancer.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use reqwest::Method;
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, digest};
use seatrial_cloud::{ExternalResource, Json, Purpose, SshKeys, State, in_the_way, instance_meta, locked, poll};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::paths::API_PORT;
use seatrial_spec::{Pool, Spec};
use serde::Serialize;
use serde_json::Value;

use crate::api::{OPERATION_TIMEOUT, RETRY_TIMEOUT, is_name_taken, is_uncertain, status};
use crate::bodies::{ByAddress, ById, PoolMember, PoolMembers};
use crate::defaults::pool_settings;
use crate::inventory::Ibm;
use crate::kinds::{Key, Kind};
use crate::security;
use crate::service::Service;
use crate::wanted::Wanted;

/// The machine network is always split into this many ranges, however many zones the region has today.
const MAX_ZONES: usize = 4;

fn number(zone: &str) -> &str {
    zone.rsplit('-').next().unwrap_or(zone)
}

pub(crate) fn resources(
    ibm: &Arc<Ibm>,
    spec: &Spec,
    control_planes: &[(String, String)],
    keys: &SshKeys,
) -> Vec<Arc<dyn Resource>> {
    let mut resources: Vec<Arc<dyn Resource>> = Vec::new();
    for (key, wanted) in ibm.wanted_resources(spec, &keys.login().map(|key| key.public).unwrap_or_default()) {
        if wanted.is_in_resource_group() {
            resources.push(Arc::new(Tag { ibm: ibm.clone(), key: key.clone() }));
        }
        resources.push(Arc::new(NetworkResource { ibm: ibm.clone(), key, wanted }));
    }
    let hosts = spec.pools.iter().flat_map(|pool| pool_settings(pool).dedicated_hosts).filter_map(|host| host.name);
    let borrowed: BTreeSet<_> =
        ibm.borrowed().into_iter().chain(hosts.map(|name| Key::new(Kind::Host, &name))).collect();
    resources.extend(
        borrowed.iter().map(|key| Arc::new(ExternalResource(ibm.borrowed_meta(&locked(&ibm.inventory), key))) as _),
    );
    let names = control_planes.iter().map(|(name, _)| name.clone()).collect();
    resources.push(Arc::new(Members { ibm: ibm.clone(), names }));
    resources
}

impl Ibm {
    pub(crate) fn borrowed(&self) -> Vec<Key> {
        let settings = &self.settings;
        let groups = [&settings.resource_group_name, &settings.network_resource_group_name].into_iter().flatten();
        let subnets = settings.control_plane_subnets.iter().chain(&settings.compute_subnets);
        let keys = groups
            .map(|name| Key::new(Kind::Group, name))
            .chain(settings.vpc_name.iter().map(|name| Key::new(Kind::Vpc, name)));
        keys.chain(subnets.map(|name| Key::new(Kind::Subnet, name))).collect()
    }

    /// The metadata holds the id, so that seatrial's routes are still found after the network is renamed.
    /// A host is always found by the name in the file.
    pub(crate) fn borrowed_meta(&self, inventory: &crate::inventory::Inventory, key: &Key) -> ResourceMeta {
        let found =
            self.find_in(inventory, key).filter(|_| key.kind != Kind::Host).map(|resource| resource.text("/id").into());
        ResourceMeta { handle: found.or(inventory.handle(key).cloned()), ..key.meta().borrowed() }
    }

    /// Returns `None` if the VPC is borrowed and none of the user's subnets is in that zone.
    pub(crate) fn subnet(&self, for_control_planes: bool, zone: &str) -> Option<Key> {
        let (borrowed, own) = match for_control_planes {
            true => (&self.settings.control_plane_subnets, "subnet-control-plane"),
            false => (&self.settings.compute_subnets, "subnet-compute"),
        };
        if self.settings.vpc_name.is_none() {
            return Some(self.key(Kind::Subnet, &format!("{own}-{}", number(zone))));
        }
        borrowed
            .iter()
            .map(|name| Key::new(Kind::Subnet, name))
            .find(|key| self.find(key).is_some_and(|it| it["zone"]["name"] == zone))
    }

    /// Returns the host that is made for a pool's zone. Its name changes with its profile.
    pub(crate) fn own_host(&self, pool: &Pool, zone: &str, profile: &str) -> Key {
        self.key(Kind::Host, &format!("{}-{}-{}", pool.name, number(zone), &digest::of(profile)[..5]))
    }

    /// Returns each resource that seatrial makes.
    fn wanted_resources(&self, spec: &Spec, login_key: &str) -> Vec<(Key, Wanted)> {
        let zones = locked(&self.inventory).zones.clone();
        let mut wanted = Vec::new();
        if self.settings.resource_group_name.is_none() {
            wanted.push((self.group(), Wanted::Group));
        }
        if self.settings.vpc_name.is_none() {
            wanted.push((self.vpc(), Wanted::Vpc));
            let range = self.cloud.machine_network;
            let shares = range.subnets(range.prefix_len() + MAX_ZONES.ilog2() as u8).into_iter().flatten();
            for (zone, share) in zones.iter().zip(shares) {
                wanted.extend(self.wanted_in_zone(zone, share));
            }
        }
        for (key, rules) in self.security_groups() {
            wanted.push((key, Wanted::SecurityGroup { rules }));
        }
        wanted.push((self.key(Kind::Key, "key"), Wanted::Key { public_key: login_key.into() }));
        if self.cloud.is_public {
            wanted.push((
                self.key(Kind::FloatingIp, "bastion"),
                Wanted::FloatingIp { zone: self.bastion_machine().zone },
            ));
        }
        for pool in &spec.pools {
            let settings = pool_settings(pool);
            for (zone, host) in settings.zones.into_iter().zip(settings.dedicated_hosts) {
                if host.name.is_some() {
                    continue;
                }
                let profile = host.profile.unwrap_or_default();
                let key = self.own_host(pool, &zone, &profile);
                // seatrial creates the host group itself, or the cloud would create one with a generated name.
                let group = Key::new(Kind::HostGroup, &key.name);
                wanted.push((key, Wanted::Host { profile: profile.clone(), group: group.clone() }));
                wanted.push((group, Wanted::HostGroup { zone, host_profile: profile }));
            }
        }
        let subnets = zones.iter().take(MAX_ZONES).filter_map(|zone| self.subnet(true, zone)).collect();
        let security_group = self.key(Kind::SecurityGroup, "api");
        wanted.push((self.key(Kind::LoadBalancer, "api"), Wanted::LoadBalancer { subnets, security_group }));
        wanted
    }

    /// The control planes get the first half of a zone's share of the machine network, and the workers the second.
    fn wanted_in_zone(&self, zone: &str, share: Ipv4Net) -> Vec<(Key, Wanted)> {
        let prefix = self.key(Kind::Prefix, &format!("prefix-{}", number(zone)));
        let gateway = self.key(Kind::Gateway, &format!("gateway-{}", number(zone)));
        let halves = share.subnets(share.prefix_len() + 1).into_iter().flatten();
        let mut wanted = Vec::new();
        for (is_control_plane, range) in [true, false].into_iter().zip(halves) {
            let subnet = Wanted::Subnet { zone: zone.into(), range, gateway: gateway.clone(), prefix: prefix.clone() };
            wanted.extend(self.subnet(is_control_plane, zone).map(|key| (key, subnet)));
        }
        wanted.push((prefix, Wanted::Prefix { zone: zone.into(), range: share }));
        wanted.push((gateway, Wanted::Gateway { zone: zone.into() }));
        wanted
    }

    pub(crate) fn id_of(&self, key: &Key) -> Result<ById> {
        Ok(ById::of(&self.find(key).with_context(|| format!("there is no {}", key.title()))?))
    }

    /// Creates a resource once. After a lost reply, or if the name is taken, this returns what `find` finds.
    pub(crate) async fn create<F>(
        &self,
        kind: Kind,
        path: &str,
        name: &str,
        body: &(impl Serialize + Sync),
        find: impl Fn() -> F,
    ) -> Result<Value>
    where
        F: Future<Output = Result<Option<Value>>>,
    {
        let attempt = async || match self.api.write(kind.service(), Method::POST, path, body).await {
            Err(error) if is_uncertain(&error) || is_name_taken(&error) => find().await?.ok_or(error),
            other => other,
        };
        let mut resource = Retry::backoff(RETRY_TIMEOUT).run_if(attempt, is_uncertain).await?;
        // The reply for a new resource group has only its id.
        resource["name"] = name.into();
        locked(&self.inventory).insert(kind, &resource);
        Ok(resource)
    }

    pub(crate) async fn await_ready(&self, kind: Kind, path: &str, resource: Value) -> Result<Value> {
        if kind.is_ready(&resource) {
            return Ok(resource);
        }
        let path = format!("{path}/{}", resource.text("/id"));
        let ask = async || {
            let now = self.api.get(kind.service(), &path).await?.context("it has vanished")?;
            ensure!(
                kind.state(&now) != "failed",
                "IBM Cloud reports that it has failed; delete it there, and run this again"
            );
            locked(&self.inventory).insert(kind, &now);
            Ok(kind.is_ready(&now).then_some(now))
        };
        poll(&format!("the {}", kind.title()), OPERATION_TIMEOUT, ask).await
    }

    fn members_path(&self) -> Option<String> {
        let balancer =
            self.find(&self.key(Kind::LoadBalancer, "api")).filter(|it| it.each("/pools").next().is_some())?;
        Some(format!("/load_balancers/{}/pools/{}/members", balancer.text("/id"), balancer.text("/pools/0/id")))
    }

    pub(crate) async fn members(&self) -> Result<Vec<String>> {
        let Some(path) = self.members_path() else { return Ok(Vec::new()) };
        let list = self.api.get(Service::Vpc, &path).await?.unwrap_or_default();
        Ok(list.each("/members").map(|member| member.text("/target/address").into()).collect())
    }
}

struct NetworkResource {
    ibm: Arc<Ibm>,
    key: Key,
    wanted: Wanted,
}

fn rule_fields(lines: BTreeSet<String>) -> Fields {
    [("rules".into(), Field::text(String::from_iter(lines)))].into()
}

#[async_trait]
impl Resource for NetworkResource {
    fn meta(&self) -> ResourceMeta {
        let needs = self.wanted.needs(&self.ibm).into_iter().filter(|key| *key != self.key).map(|key| key.id());
        let meta = ResourceMeta { handle: locked(&self.ibm.inventory).handle(&self.key).cloned(), ..self.key.meta() }
            .needs(needs);
        if self.key.kind == Kind::Prefix { meta.parent(self.ibm.vpc().id()) } else { meta }
    }

    fn wanted(&self) -> Fields {
        self.wanted.rules().map(security::wanted_lines).map(rule_fields).unwrap_or_default()
    }

    async fn observe(&self) -> Result<Found> {
        let ibm = &self.ibm;
        let key = &self.key;
        let mut inventory = locked(&ibm.inventory);
        let Some(resource) = ibm.find_in(&inventory, key).cloned() else { return Ok(Found::Absent) };
        if key.kind != Kind::Prefix && ibm.own_key(&inventory, key.kind, &resource).as_ref() != Some(key) {
            return Err(in_the_way(&format!("the {}", key.title())));
        }
        ensure!(!key.kind.is_deleting(&resource), "it is being deleted; run this again once it is gone");
        inventory.made.insert(key.id(), resource.text("/id").into());
        let is_new = !key.kind.is_ready(&resource)
            && inventory.ledger.get(&key.id()).is_none_or(|entry| entry.applied.is_none());
        let fields = self.wanted.rules().map(|_| rule_fields(security::found_lines(&resource)));
        Ok(if is_new { Found::Stopped } else { Found::Present(fields.unwrap_or_default()) })
    }

    async fn apply(&self) -> Result<()> {
        let ibm = &self.ibm;
        let key = &self.key;
        let path = match key.kind {
            Kind::Prefix => format!("/vpcs/{}/address_prefixes", ibm.id_of(&ibm.vpc())?.id),
            kind => kind.path().into(),
        };
        let resource = match ibm.find(key) {
            Some(resource) => resource,
            None => {
                let body = self.wanted.body(ibm, &key.name).await?;
                ibm.create(key.kind, &path, &key.name, &body, || ibm.require(key)).await?
            }
        };
        locked(&ibm.inventory).made.insert(key.id(), resource.text("/id").into());
        let resource = ibm.await_ready(key.kind, &path, resource).await?;
        if let Some(rules) = self.wanted.rules() {
            ibm.set_rules(&resource, rules).await?;
        }
        Ok(())
    }
}

/// The cluster's tag on a resource, which identifies it if the ledger is lost. No other resource depends on the tag.
struct Tag {
    ibm: Arc<Ibm>,
    key: Key,
}

#[async_trait]
impl Resource for Tag {
    fn meta(&self) -> ResourceMeta {
        let id = ResourceId::platform("ibm-tag", &self.key.id().to_string());
        ResourceMeta::new(id, Scope::Cloud, format!("tag on the {}", self.key.title()), ExitCode::Infrastructure)
            .parent(self.key.id())
    }

    async fn observe(&self) -> Result<Found> {
        let crn = self.ibm.find(&self.key).unwrap_or_default().text("/crn").to_owned();
        let inventory = locked(&self.ibm.inventory);
        let was_attached = inventory.ledger.get(&self.meta().id).is_some_and(|entry| entry.applied.is_some());
        Ok(Found::present_if(was_attached || inventory.tagged.contains(&crn)))
    }

    async fn apply(&self) -> Result<()> {
        let crn = self.ibm.find(&self.key).context("it has vanished")?.text("/crn").to_owned();
        self.ibm.api.attach(&crn, &[self.ibm.tag()]).await?;
        locked(&self.ibm.inventory).tagged.insert(crn);
        Ok(())
    }
}

/// The load balancer's members: the control planes in `names`, and any old one that has not been deleted yet.
struct Members {
    ibm: Arc<Ibm>,
    names: Vec<String>,
}

impl Members {
    /// Returns each control plane's name and address.
    fn present(&self) -> Vec<(String, Ipv4Addr)> {
        let instances = self
            .ibm
            .own_instances()
            .into_iter()
            .filter(|it| it.tags.purpose == Purpose::ControlPlane && it.state != State::Gone);
        instances.filter_map(|it| Some((it.name, it.address?))).collect()
    }
}

fn listing(names: impl IntoIterator<Item = String>) -> Fields {
    let names: BTreeSet<_> = names.into_iter().map(|name| name + "\n").collect();
    [("members".into(), Field::text(names.into_iter().collect::<String>()))].into()
}

#[async_trait]
impl Resource for Members {
    fn meta(&self) -> ResourceMeta {
        let meta = ResourceMeta::new(
            ResourceId::platform("ibm-members", "api"),
            Scope::Cloud,
            "load balancer's members",
            ExitCode::Infrastructure,
        );
        meta.parent(self.ibm.key(Kind::LoadBalancer, "api").id())
            .needs(self.names.iter().map(|name| instance_meta(name).id))
    }

    fn wanted(&self) -> Fields {
        listing(self.present().into_iter().map(|(name, _)| name).chain(self.names.clone()))
    }

    async fn observe(&self) -> Result<Found> {
        let present = self.present();
        let members = locked(&self.ibm.inventory).members.clone();
        let name = |address: String| {
            present.iter().find(|(_, it)| it.to_string() == address).map_or(address, |(name, _)| name.clone())
        };
        Ok(Found::Present(listing(members.into_iter().map(name))))
    }

    async fn apply(&self) -> Result<()> {
        let ibm = &self.ibm;
        let addresses: Vec<_> = self.present().into_iter().map(|(_, address)| address).collect();
        let path = ibm.members_path().context("the load balancer has no pool")?;
        let members = addresses.iter().map(|&address| PoolMember { port: API_PORT, target: ByAddress { address } });
        let body = PoolMembers { members: members.collect() };
        // Only the id is passed, because the cached state predates the change and would end the wait at once.
        let unconfirmed = serde_json::to_value(ibm.id_of(&ibm.key(Kind::LoadBalancer, "api"))?)?;
        // A load balancer accepts one change at a time, and answers 409 meanwhile.
        let replace = || ibm.api.write(Service::Vpc, Method::PUT, &path, &body);
        Retry::backoff(OPERATION_TIMEOUT).run_if(replace, |error| status(error) == Some(409)).await?;
        ibm.await_ready(Kind::LoadBalancer, Kind::LoadBalancer.path(), unconfirmed).await?;
        locked(&ibm.inventory).members = addresses.iter().map(ToString::to_string).collect();
        Ok(())
    }
}
