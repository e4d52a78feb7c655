//! The cloud's client, with what it has found in the account.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use anyhow::{Context, Result};
use futures::future::join_all;
use seatrial_base::{ExitCode, Failure};
use seatrial_cloud::{CLUSTER_TAG, Json, locked};
use seatrial_config::SecretText;
use seatrial_config::model::{self};
use seatrial_engine::{Entries, Ownership, ResourceId};
use seatrial_spec::{Cloud, Vendor};
use serde_json::Value;

use crate::api::{Api, status};
use crate::kinds::{Key, Kind};
use crate::service::Service;

pub struct Ibm {
    pub(crate) cloud: Cloud,
    pub(crate) settings: model::IbmCloud,
    pub(crate) api: Api,
    pub(crate) inventory: Mutex<Inventory>,
    pub(crate) default_image: tokio::sync::OnceCell<Option<Value>>,
}

/// What the last refresh found, and what was created since.
#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) ledger: Entries,
    pub(crate) zones: Vec<String>,
    /// Resources of every owner, by kind and id.
    pub(crate) resources: BTreeMap<(Kind, String), Value>,
    /// The id of each resource that was made in this run.
    pub(crate) made: BTreeMap<ResourceId, String>,
    /// The CRNs that have the cluster's tag.
    pub(crate) tagged: HashSet<String>,
    /// The addresses behind the API's load balancer.
    pub(crate) members: Vec<String>,
    /// The kinds that the API key may not list.
    pub(crate) denied: Vec<&'static str>,
}

impl Inventory {
    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.resources
            .range((kind, String::new())..)
            .take_while(move |((other, _), _)| *other == kind)
            .map(|(_, resource)| resource)
    }

    pub(crate) fn insert(&mut self, kind: Kind, resource: &Value) {
        self.resources.insert((kind, resource.text("/id").into()), resource.clone());
    }

    /// Returns the cloud's id for something that seatrial has made or borrowed.
    pub(crate) fn handle(&self, key: &Key) -> Option<&String> {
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

    pub(crate) fn tag(&self) -> String {
        format!("{CLUSTER_TAG}:{}", self.cloud.cluster_id)
    }

    pub(crate) fn key(&self, kind: Kind, what: &str) -> Key {
        Key::new(kind, &self.cloud.name(what))
    }

    pub(crate) fn group(&self) -> Key {
        Key::new(Kind::Group, self.settings.resource_group_name.as_ref().unwrap_or(&self.cloud.cluster_id))
    }

    pub(crate) fn vpc(&self) -> Key {
        self.settings.vpc_name.as_ref().map_or(self.key(Kind::Vpc, "vpc"), |name| Key::new(Kind::Vpc, name))
    }

    /// Finds a resource by its id if that is known, since it may have been renamed.
    /// Some names are unique only within a VPC.
    pub(crate) fn find_in<'s>(&self, inventory: &'s Inventory, key: &Key) -> Option<&'s Value> {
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

    pub(crate) fn find(&self, key: &Key) -> Option<Value> {
        self.find_in(&locked(&self.inventory), key).cloned()
    }

    /// Returns the key under which the cluster made this resource, if it did.
    pub(crate) fn own_key(&self, inventory: &Inventory, kind: Kind, resource: &Value) -> Option<Key> {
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
        // A resource group cannot be tagged. One with the default name is the cluster's if it holds a tagged resource,
        // since seatrial never puts one into someone else's group of that name.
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

    pub(crate) async fn refresh(&self, kind: Kind) -> Result<()> {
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
        // Only the entries from before the request are dropped, as the list may lack what another task created since.
        let mut inventory = locked(&self.inventory);
        inventory.resources.retain(|(other, id), _| *other != kind || !before.contains(id));
        for resource in &resources {
            inventory.insert(kind, resource);
        }
        Ok(())
    }

    pub(crate) async fn require(&self, key: &Key) -> Result<Option<Value>> {
        if self.find(key).is_none() {
            self.refresh(key.kind).await?;
        }
        Ok(self.find(key))
    }

    pub(crate) async fn refresh_all(&self) -> Result<()> {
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

    pub(crate) fn permission_failure(&self) -> Option<Failure> {
        let denied = locked(&self.inventory).denied.clone();
        let failure =
            Failure::new(ExitCode::Infrastructure, format!("the API key may not list: {}", denied.join(", ")));
        (!denied.is_empty()).then(|| failure.help("give its owner the role Editor on VPC Infrastructure Services"))
    }
}
