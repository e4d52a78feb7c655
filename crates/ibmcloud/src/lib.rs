//! The `ibmcloud` platform.
//!
//! IBM has no request ids and no descriptions, and tags arrive late. So a resource is the cluster's if the ledger has
//! its id, or noted the intent to make it while its name was still free, or if it has the cluster's tag. An instance
//! or a route, which the controller makes too, says so itself: a name in it is a digest that holds the cluster's id.

mod api;
mod bodies;
mod defaults;
mod definition;
mod instances;
mod kinds;
mod network;
mod owned;
mod preflight;
mod routes;
mod rules;
mod security;
mod service;
mod storage;
mod wanted;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::join_all;
use seatrial_base::{ExitCode, Failure};
use seatrial_cloud::{CLUSTER_MARK, InfrastructureProvider, Instance, Json, Purpose, QuotaRequest, SshKeys, locked};
use seatrial_config::model::{self, IbmMachine, ProviderSpec};
use seatrial_config::{Finding, SecretText};
use seatrial_engine::{Entries, Ownership, Resource, ResourceId, ResourceMeta};
use seatrial_render::machine_api::NAMESPACE;
use seatrial_spec::{Cloud, Credentials, Driver, Pool, Spec, Vendor};
use serde_json::Value;

use crate::api::{Api, status};
use crate::definition::API_KEY;
pub use crate::definition::Definition;
use crate::kinds::{Key, Kind};
use crate::service::Service;
pub use crate::storage::VpcBlock;

pub struct Ibm {
    cloud: Cloud,
    settings: model::IbmCloud,
    api: Api,
    inventory: Mutex<Inventory>,
    default_image: tokio::sync::OnceCell<Option<Value>>,
}

/// What the last refresh found, and what was created since.
#[derive(Default)]
struct Inventory {
    ledger: Entries,
    zones: Vec<String>,
    /// This has anyone's resources, by kind and id.
    resources: BTreeMap<(Kind, String), Value>,
    /// The id of each resource that was made in this run.
    made: BTreeMap<ResourceId, String>,
    /// The CRNs that have the cluster's tag.
    tagged: HashSet<String>,
    /// The addresses behind the API's load balancer.
    members: Vec<String>,
    /// The kinds that the API key may not list.
    denied: Vec<&'static str>,
}

pub fn connect(cloud: &Cloud, credentials: Credentials) -> Result<Arc<dyn InfrastructureProvider>> {
    Ok(Arc::new(Ibm::new(cloud, credentials.api_key)?))
}

impl Inventory {
    fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.resources
            .range((kind, String::new())..)
            .take_while(move |((other, _), _)| *other == kind)
            .map(|(_, resource)| resource)
    }

    fn insert(&mut self, kind: Kind, resource: &Value) {
        self.resources.insert((kind, resource.text("/id").into()), resource.clone());
    }

    /// Returns the cloud's id for something that seatrial has made or borrowed.
    fn handle(&self, key: &Key) -> Option<&String> {
        let entry = self.ledger.get(&key.id());
        self.made.get(&key.id()).or(entry.and_then(|entry| entry.meta.handle.as_ref()))
    }
}

impl Ibm {
    pub fn new(cloud: &Cloud, api_key: Option<SecretText>) -> Result<Self> {
        let Vendor::IbmCloud(settings) = &cloud.vendor else { anyhow::bail!("the cluster is not on IBM Cloud") };
        Ok(Self {
            cloud: cloud.clone(),
            settings: (**settings).clone(),
            api: Api::new(cloud, api_key)?,
            inventory: Mutex::default(),
            default_image: Default::default(),
        })
    }

    fn tag(&self) -> String {
        format!("{CLUSTER_MARK}:{}", self.cloud.cluster_id)
    }

    fn key(&self, kind: Kind, what: &str) -> Key {
        Key::new(kind, &self.cloud.name(what))
    }

    fn group(&self) -> Key {
        Key::new(Kind::Group, self.settings.resource_group_name.as_ref().unwrap_or(&self.cloud.cluster_id))
    }

    fn vpc(&self) -> Key {
        self.settings.vpc_name.as_ref().map_or(self.key(Kind::Vpc, "vpc"), |name| Key::new(Kind::Vpc, name))
    }

    /// Finds a resource by its id if that is known, since it may have been renamed.
    /// Some names are unique only within a VPC.
    fn find_in<'s>(&self, inventory: &'s Inventory, key: &Key) -> Option<&'s Value> {
        if let Some(resource) = inventory.handle(key).and_then(|id| inventory.resources.get(&(key.kind, id.clone()))) {
            return Some(resource);
        }
        let vpc = || self.find_in(inventory, &self.vpc()).map(|vpc| &vpc["id"]);
        let is_here = |resource: &Value| {
            !matches!(key.kind, Kind::Subnet | Kind::SecurityGroup | Kind::Gateway)
                || vpc() == Some(&resource["vpc"]["id"])
        };
        inventory.all(key.kind).find(|resource| resource["name"] == *key.name && is_here(resource))
    }

    fn find(&self, key: &Key) -> Option<Value> {
        self.find_in(&locked(&self.inventory), key).cloned()
    }

    /// Returns the key under which the cluster made this resource, if it did.
    fn own_key(&self, inventory: &Inventory, kind: Kind, resource: &Value) -> Option<Key> {
        let named = Key::new(kind, resource.text("/name"));
        let id = resource.text("/id");
        let made = inventory.ledger.values().map(|entry| &entry.meta).filter(|it| it.ownership == Ownership::Made);
        let handles = made.filter_map(|it| Some((&it.id, it.handle.as_ref()?))).chain(&inventory.made);
        if let Some(key) = handles.filter(|(_, handle)| *handle == id).find_map(|(known, _)| Key::of(known)) {
            return Some(key);
        }
        let entry = inventory.ledger.get(&named.id()).map(|entry| &entry.meta);
        let was_intended = entry.is_some_and(|it| it.ownership == Ownership::Made && it.handle.is_none())
            && self.find_in(inventory, &named).is_some_and(|found| found["id"] == id);
        // A group takes no tag. But nothing of the cluster's is ever put in a group of this name that is not its own.
        let holds_ours = || {
            inventory
                .resources
                .values()
                .any(|it| it["resource_group"]["id"] == id && inventory.tagged.contains(it.text("/crn")))
        };
        let is_our_group =
            kind == Kind::Group && self.settings.resource_group_name.is_none() && named == self.group() && holds_ours();
        (was_intended || is_our_group || inventory.tagged.contains(resource.text("/crn"))).then_some(named)
    }

    async fn refresh(&self, kind: Kind) -> Result<()> {
        let paths = match kind {
            Kind::Prefix => {
                Vec::from_iter(self.find(&self.vpc()).map(|vpc| format!("/vpcs/{}/address_prefixes", vpc.text("/id"))))
            }
            Kind::Route => {
                self.route_tables().into_iter().map(|(path, _)| path).collect::<HashSet<_>>().into_iter().collect()
            }
            _ => vec![kind.path().into()],
        };
        let before: HashSet<_> =
            locked(&self.inventory).all(kind).map(|resource| resource.text("/id").to_owned()).collect();
        let mut resources = Vec::new();
        for path in paths {
            resources.extend(self.api.list(kind, &path, &[]).await?);
        }
        // What another task has made meanwhile may be missing from the list.
        let mut inventory = locked(&self.inventory);
        inventory.resources.retain(|(other, id), _| *other != kind || !before.contains(id));
        for resource in &resources {
            inventory.insert(kind, resource);
        }
        Ok(())
    }

    async fn require(&self, key: &Key) -> Result<Option<Value>> {
        if self.find(key).is_none() {
            self.refresh(key.kind).await?;
        }
        Ok(self.find(key))
    }

    async fn refresh_all(&self) -> Result<()> {
        let zones = self.api.get(Service::Vpc, &format!("/regions/{}/zones", self.cloud.region())).await?;
        let zones = zones.with_context(|| format!("there is no region {}", self.cloud.region()))?;
        let mut zones: Vec<String> = zones.each("/zones").map(|zone| zone.text("/name").into()).collect();
        zones.sort();
        let (inside_vpc, top_level): (Vec<_>, Vec<_>) =
            Kind::ALL.iter().partition(|kind| matches!(kind, Kind::Prefix | Kind::Route));
        let mut denied = Vec::new();
        for kinds in [top_level, inside_vpc] {
            for (kind, outcome) in kinds.iter().zip(join_all(kinds.iter().map(|kind: &Kind| self.refresh(*kind))).await)
            {
                match outcome {
                    Err(error) if status(&error) == Some(403) => denied.push(kind.title()),
                    other => other?,
                }
            }
        }
        let tag = self.tag();
        let (tagged, members) = tokio::try_join!(self.api.tagged(&tag), self.members())?;
        let mut inventory = locked(&self.inventory);
        inventory.zones = zones;
        inventory.members = members;
        inventory.denied = denied;
        inventory.tagged.extend(tagged);
        Ok(())
    }

    fn permission_failure(&self) -> Option<Failure> {
        let denied = locked(&self.inventory).denied.clone();
        let failure =
            Failure::new(ExitCode::Infrastructure, format!("the API key may not list: {}", denied.join(", ")));
        (!denied.is_empty()).then(|| failure.help("give its owner the role Editor on VPC Infrastructure Services"))
    }
}

#[async_trait]
impl InfrastructureProvider for Ibm {
    async fn look(&self, ledger: &Entries) -> Result<Vec<Instance>> {
        locked(&self.inventory).ledger = ledger.clone();
        self.refresh_all().await?;
        Ok(self.own_instances())
    }

    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>> {
        let is_control_plane = pool.path == seatrial_config::Path::of("controlPlane");
        let zones = locked(&self.inventory).zones.clone();
        let profile = self.instance_profile(&defaults::pool_settings(pool).r#type.unwrap_or_default()).await?;
        let suits = |zone: &&String| {
            self.subnet(is_control_plane, zone).is_some()
                && profile.as_ref().is_none_or(|it| preflight::is_offered(it, zone))
        };
        let suitable: Vec<_> = zones.iter().filter(suits).cloned().collect();
        // If no zone is suitable, one stands in, so that preflight can say what it lacks.
        Ok(if suitable.is_empty() { zones.into_iter().take(1).collect() } else { suitable })
    }

    async fn judge(&self, spec: &Spec, zones: &[Vec<String>], demands: &[QuotaRequest<'_>]) -> Result<Vec<Finding>> {
        self.preflight(spec, zones, demands).await
    }

    fn template(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> ProviderSpec {
        ProviderSpec::Ibm(Box::new(self.pool_machine(pool, is_control_plane, zone)))
    }

    fn bastion(&self, _: &str) -> ProviderSpec {
        ProviderSpec::Ibm(Box::new(self.bastion_machine()))
    }

    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        keys: &SshKeys,
    ) -> Vec<Arc<dyn Resource>> {
        network::resources(&self, spec, control_planes, keys)
    }

    fn needs(&self, spec: &ProviderSpec, purpose: Purpose) -> Vec<ResourceId> {
        let ProviderSpec::Ibm(machine) = spec else { return Vec::new() };
        let mut keys = vec![
            self.group(),
            Key::new(Kind::Subnet, &machine.primary_network_interface.subnet),
            self.key(Kind::Key, "key"),
        ];
        keys.extend(self.security_groups_of(purpose));
        keys.extend(machine.dedicated_host.iter().map(|name| Key::new(Kind::Host, name)));
        if purpose == Purpose::Bastion {
            keys.push(self.key(Kind::FloatingIp, "bastion"));
        }
        keys.iter().map(Key::id).collect()
    }

    fn is_routed(&self, instance: &Instance) -> bool {
        self.has_routes(instance)
    }

    fn api_host(&self) -> Option<String> {
        Some(self.find(&self.key(Kind::LoadBalancer, "api"))?.get("hostname")?.as_str()?.into())
    }

    fn bind(&self, spec: &mut Spec) {
        let Some(class) = spec.storage.as_mut().filter(|class| class.driver == Driver::IbmVpc) else { return };
        let tags: Vec<_> = [self.tag()].into_iter().chain(class.parameters.remove("tags")).collect();
        class.parameters.insert("tags".into(), tags.join(","));
        let settings = [
            ("iam_client_id", "bx".into()),
            ("iam_client_secret", "bx".into()),
            ("provider_type", "g2".into()),
            ("g2_token_exchange_endpoint_url", self.api.root(Service::Iam)),
            ("g2_riaas_endpoint_url", self.api.root(Service::Vpc).trim_end_matches("/v1").into()),
            ("g2_resource_group_id", self.find(&self.group()).unwrap_or_default().text("/id").into()),
            ("g2_api_key", self.api.exposed_key().into()),
        ];
        let lines: String = settings
            .iter()
            .map(|(key, value): &(_, String)| format!("{key} = {}\n", Value::from(value.as_str())))
            .collect();
        class.credentials.get_or_insert(format!("[vpc]\n{lines}").into());
    }

    fn objects(&self) -> Vec<Value> {
        let key = self.api.exposed_key();
        vec![seatrial_render::secret(NAMESPACE, IbmMachine::CREDENTIALS, &[(API_KEY.secret_key, key)])]
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        if let Some(failure) = self.permission_failure() {
            return Err(failure.into());
        }
        self.owned_and_borrowed(with_volumes).await
    }

    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>> {
        self.delete_if_owned(meta).await
    }
}
