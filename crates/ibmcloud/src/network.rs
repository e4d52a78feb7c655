//! The resource group, the VPC with all in it, the dedicated hosts, and the API's load balancer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use reqwest::Method;
use seatrial_base::{ExitCode, digest};
use seatrial_cloud::{ExternalResource, Json, Purpose, SshKeys, State, in_the_way, instance_meta, locked, poll, retry};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::paths::API_PORT;
use seatrial_spec::{Pool, Spec};
use serde_json::{Value, json};

use crate::Ibm;
use crate::api::{RETRY_TIMEOUT, Service, is_name_taken, is_uncertain, status};
use crate::instances::pool_settings;
use crate::kinds::{Key, Kind};
use crate::security;

/// A load balancer or a host can take this long.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(1800);
/// The machine network is cut into this many shares, whatever the region has today.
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
    for (key, body) in ibm.requests(spec, &keys.login().map(|key| key.public).unwrap_or_default()) {
        if !matches!(key.kind, Kind::Group | Kind::Prefix) {
            resources.push(Arc::new(Tag { ibm: ibm.clone(), key: key.clone() }));
        }
        resources.push(Arc::new(NetworkResource { ibm: ibm.clone(), key, body }));
    }
    let hosts = spec.pools.iter().flat_map(|pool| pool_settings(pool).dedicated_hosts).filter_map(|host| host.name);
    let borrowed: std::collections::BTreeSet<_> =
        ibm.borrowed().into_iter().chain(hosts.map(|name| Key::new(Kind::Host, &name))).collect();
    resources.extend(
        borrowed.iter().map(|key| Arc::new(ExternalResource(ibm.borrowed_outline(&locked(&ibm.inventory), key))) as _),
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
    pub(crate) fn borrowed_outline(&self, inventory: &crate::Inventory, key: &Key) -> ResourceMeta {
        let found =
            self.find_in(inventory, key).filter(|_| key.kind != Kind::Host).map(|resource| resource.text("/id").into());
        ResourceMeta { handle: found.or(inventory.handle(key).cloned()), ..key.meta().borrowed() }
    }

    /// Returns `None` if the user's subnets have none in that zone.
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

    /// Returns each resource with its request. The references in a request say what the resource needs.
    pub(crate) fn requests(&self, spec: &Spec, login_key: &str) -> Vec<(Key, Value)> {
        let vpc = self.vpc().reference();
        let zones = locked(&self.inventory).zones.clone();
        let mut requests = Vec::new();
        if self.settings.resource_group_name.is_none() {
            requests.push((self.group(), json!({})));
        }
        if self.settings.vpc_name.is_none() {
            requests.push((self.vpc(), json!({"address_prefix_management": "manual"})));
            let range = self.cloud.machine_network;
            for (zone, share) in
                zones.iter().zip(range.subnets(range.prefix_len() + MAX_ZONES.ilog2() as u8).into_iter().flatten())
            {
                let [prefix, gateway] = [(Kind::Prefix, "prefix"), (Kind::Gateway, "gateway")]
                    .map(|(kind, what)| self.key(kind, &format!("{what}-{}", number(zone))));
                for (is_control_plane, half) in
                    [true, false].into_iter().zip(share.subnets(share.prefix_len() + 1).into_iter().flatten())
                {
                    let body = json!({"vpc": vpc, "zone": {"name": zone}, "ipv4_cidr_block": half, "public_gateway": gateway.reference(), AFTER: prefix.reference()});
                    requests.extend(self.subnet(is_control_plane, zone).map(|key| (key, body)));
                }
                requests.push((prefix, json!({"zone": {"name": zone}, "cidr": share, AFTER: vpc})));
                requests.push((gateway, json!({"zone": {"name": zone}, "vpc": vpc})));
            }
        }
        requests
            .extend(self.security_groups().into_iter().map(|(key, rules)| (key, json!({"vpc": vpc, "rules": rules}))));
        requests.push((self.key(Kind::Key, "key"), json!({"type": "ed25519", "public_key": login_key})));
        if self.cloud.is_public {
            let zone = self.bastion_machine().zone;
            requests.push((self.key(Kind::FloatingIp, "bastion"), json!({"zone": {"name": zone}})));
        }
        for pool in &spec.pools {
            let settings = pool_settings(pool);
            for (zone, host) in
                settings.zones.iter().zip(&settings.dedicated_hosts).filter(|(_, host)| host.name.is_none())
            {
                let profile = host.profile.as_deref().unwrap_or_default();
                // Left to itself, the cloud would make the group under a name of its own choosing.
                let key = self.own_host(pool, zone, profile);
                let group = Key::new(Kind::HostGroup, &key.name);
                requests.push((key, json!({"profile": {"name": profile}, "group": group.reference()})));
                requests.push((group, json!({"zone": {"name": zone}, PROFILE: profile})));
            }
        }
        let subnets: Value = zones
            .iter()
            .take(MAX_ZONES)
            .filter_map(|zone| self.subnet(true, zone))
            .map(|key| key.reference())
            .collect();
        // A check by HTTPS would fail where anonymous requests are off.
        let monitor = json!({"type": "tcp", "delay": 2, "timeout": 1, "max_retries": 1});
        let balancer = json!({
            "is_public": self.cloud.is_public,
            "subnets": subnets,
            "security_groups": [self.key(Kind::SecurityGroup, "api").reference()],
            "pools": [{"name": "api", "protocol": "tcp", "algorithm": "round_robin", "health_monitor": monitor}],
            // The default of 50 s would cut a quiet watch or `exec`.
            "listeners": [{"protocol": "tcp", "port": API_PORT, "default_pool": {"name": "api"}, "idle_connection_timeout": 7200}],
        });
        requests.push((self.key(Kind::LoadBalancer, "api"), balancer));
        for (_, body) in requests.iter_mut().filter(|(key, _)| !matches!(key.kind, Kind::Group | Kind::Prefix)) {
            body["resource_group"] = self.group().reference();
        }
        requests
    }

    /// Returns the request with an id in place of each reference.
    pub(crate) fn resolve(&self, value: &Value) -> Result<Value> {
        if let Some(key) = Key::referred_by(value) {
            return Ok(json!({"id": self.find(&key).with_context(|| format!("there is no {}", key.title()))?["id"]}));
        }
        match value {
            Value::Object(map) => map
                .iter()
                .filter(|(key, _)| *key != AFTER)
                .map(|(key, it)| Ok((key.clone(), self.resolve(it)?)))
                .collect(),
            Value::Array(items) => items.iter().map(|item| self.resolve(item)).collect(),
            other => Ok(other.clone()),
        }
    }

    /// Creates a resource once. After a lost reply, or if the name is taken, this returns what `find` finds.
    pub(crate) async fn create<F>(&self, kind: Kind, path: &str, body: &Value, find: impl Fn() -> F) -> Result<Value>
    where
        F: Future<Output = Result<Option<Value>>>,
    {
        let attempt = async || match self.api.call(kind.service(), Method::POST, path, Some(body)).await {
            Err(error) if is_uncertain(&error) || is_name_taken(&error) => find().await?.ok_or(error),
            other => other,
        };
        let mut resource = retry(RETRY_TIMEOUT, attempt, |error, _| is_uncertain(error)).await?;
        // A new group's reply has only its id.
        resource["name"] = body["name"].clone();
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

/// In a request, this key refers to a resource that must exist first. It is not sent.
const AFTER: &str = "@after";
/// In a host group's request, this key names the host profile whose class and family the group gets.
const PROFILE: &str = "@profile";

struct NetworkResource {
    ibm: Arc<Ibm>,
    key: Key,
    body: Value,
}

impl NetworkResource {
    fn fields(&self, rules: &Value) -> Fields {
        let is_group = self.key.kind == Kind::SecurityGroup;
        is_group.then(|| ("rules".into(), Field::text(security::lines(rules)))).into_iter().collect()
    }

    async fn make(&self, path: &str) -> Result<Value> {
        let ibm = &self.ibm;
        let key = &self.key;
        let mut body = self.body.clone();
        body["name"] = key.name.as_str().into();
        // A group's rules may name the group itself, so they are added afterwards.
        let (_, profile) =
            body.as_object_mut().map(|map| (map.remove("rules"), map.remove(PROFILE))).unwrap_or_default();
        if let Some(name) = profile.as_ref().and_then(Value::as_str) {
            let profile = ibm.host_profile(name).await?.context("the host's profile is unknown")?;
            body["class"] = profile["class"].clone();
            body["family"] = profile["family"].clone();
        }
        if key.kind == Kind::Group {
            body["account_id"] = ibm.api.account().await?.into();
        }
        ibm.create(key.kind, path, &ibm.resolve(&body)?, || ibm.require(key)).await
    }
}

#[async_trait]
impl Resource for NetworkResource {
    fn meta(&self) -> ResourceMeta {
        let needs = Key::all_in(&self.body).into_iter().filter(|key| *key != self.key).map(|key| key.id());
        let meta = ResourceMeta { handle: locked(&self.ibm.inventory).handle(&self.key).cloned(), ..self.key.meta() }
            .needs(needs);
        if self.key.kind == Kind::Prefix { meta.parent(self.ibm.vpc().id()) } else { meta }
    }

    fn wanted(&self) -> Fields {
        self.fields(&self.body["rules"])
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
        Ok(if is_new { Found::Stopped } else { Found::Present(self.fields(&resource["rules"])) })
    }

    async fn apply(&self) -> Result<()> {
        let ibm = &self.ibm;
        let key = &self.key;
        let path = match key.kind {
            Kind::Prefix => format!("/vpcs/{}/address_prefixes", ibm.resolve(&self.body[AFTER])?.text("/id")),
            kind => kind.path().into(),
        };
        let resource = match ibm.find(key) {
            Some(resource) => resource,
            None => self.make(&path).await?,
        };
        locked(&ibm.inventory).made.insert(key.id(), resource.text("/id").into());
        let resource = ibm.await_ready(key.kind, &path, resource).await?;
        if key.kind == Kind::SecurityGroup {
            ibm.set_rules(&resource, &self.body["rules"]).await?;
        }
        Ok(())
    }
}

/// The cluster's tag on a resource, by which it is found should the ledger be lost. Nothing waits for it.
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

/// The control planes behind the load balancer: those named, and any that has not been removed yet.
struct Members {
    ibm: Arc<Ibm>,
    names: Vec<String>,
}

impl Members {
    /// Returns each control plane's name and address.
    fn present(&self) -> Vec<(String, String)> {
        let instances = self
            .ibm
            .own_instances()
            .into_iter()
            .filter(|it| it.marks.purpose == Purpose::ControlPlane && it.state != State::Gone);
        instances.filter_map(|it| Some((it.name, it.address?.to_string()))).collect()
    }
}

fn listing(names: impl IntoIterator<Item = String>) -> Fields {
    let names: std::collections::BTreeSet<_> = names.into_iter().map(|name| name + "\n").collect();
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
        let name =
            |address: String| present.iter().find(|(_, it)| *it == address).map_or(address, |(name, _)| name.clone());
        Ok(Found::Present(listing(members.into_iter().map(name))))
    }

    async fn apply(&self) -> Result<()> {
        let ibm = &self.ibm;
        let addresses: Vec<_> = self.present().into_iter().map(|(_, address)| address).collect();
        let path = ibm.members_path().context("the load balancer has no pool")?;
        let members: Value =
            addresses.iter().map(|address| json!({"port": API_PORT, "target": {"address": address}})).collect();
        let body = json!({"members": members});
        let id = ibm.resolve(&ibm.key(Kind::LoadBalancer, "api").reference())?;
        // A load balancer takes one change at a time.
        let replace = || ibm.api.call(Service::Vpc, Method::PUT, &path, Some(&body));
        retry(OPERATION_TIMEOUT, replace, |error, _| status(error) == Some(409)).await?;
        ibm.await_ready(Kind::LoadBalancer, Kind::LoadBalancer.path(), id).await?;
        locked(&ibm.inventory).members = addresses;
        Ok(())
    }
}
