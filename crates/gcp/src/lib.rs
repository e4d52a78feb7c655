//! The `gcp` platform, on Google's client.
//!
//! Most resources take no labels, but all take a description with their insert. That is where the cluster's mark is.

mod accounts;
mod api;
mod belongings;
mod instances;
mod network;
mod preflight;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use seatrial_check::Spec;
use seatrial_check::addons::storage::Driver;
use seatrial_check::cloud::{Cloud, Vendor};
use seatrial_check::spec::Pool;
use seatrial_cloud::{CLUSTER_MARK, Demand, Foundation, Instance, Json, Purpose, SshKeys, locked};
use seatrial_config::Finding;
use seatrial_config::model::{self, ProviderSpec};
use seatrial_engine::{Entries, Id, Outline, Resource};
use serde_json::Value;

pub use crate::api::Login;
use crate::api::{Api, Key, Kind};

pub struct Gcp {
    cloud: Cloud,
    settings: model::Gcp,
    api: Api,
    seen: Mutex<Seen>,
}

/// What the last look found, and what was made since.
#[derive(Default)]
struct Seen {
    project: Value,
    region: Value,
    /// Anyone's, but of instances and disks only those with the cluster's label.
    things: BTreeMap<Key, Value>,
    /// The names of the instances behind the API's load balancer.
    members: Vec<String>,
    /// The policy of the project, under no name, and of each service account that exists.
    policies: BTreeMap<String, Value>,
    /// Those of seatrial's own accounts that exist.
    accounts: BTreeMap<String, Value>,
}

/// The last part of a link.
fn last(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

impl Gcp {
    pub fn new(cloud: &Cloud, login: Login) -> Result<Self> {
        let Vendor::Gcp(settings) = &cloud.vendor else { anyhow::bail!("the cluster is not on GCP") };
        let api = Api::new(cloud, &settings.project_id, login);
        Ok(Self { cloud: cloud.clone(), settings: (**settings).clone(), api, seen: Mutex::default() })
    }

    /// It holds the thing's own name, so that a copy which someone makes of it is not taken for ours.
    fn mark(&self, name: &str) -> String {
        format!("seatrial made {name} for {};", self.cloud.cluster_id)
    }

    fn owns(&self, thing: &Value) -> bool {
        thing.text("/description").starts_with(&self.mark(last(thing.text("/name"))))
    }

    /// The user's labels and the cluster's.
    fn labels(&self) -> BTreeMap<String, String> {
        let users = self.settings.user_labels.iter().map(|label| (label.key.clone(), label.value.clone()));
        users.chain([(CLUSTER_MARK.into(), self.cloud.cluster_id.clone())]).collect()
    }

    fn thing(&self, key: &Key) -> Option<Value> {
        locked(&self.seen).things.get(key).cloned()
    }

    fn zones(&self) -> Vec<String> {
        let mut zones: Vec<String> =
            locked(&self.seen).region.each("/zones").map(|it| last(it.text("")).into()).collect();
        zones.sort();
        zones
    }

    async fn look_at_region(&self) -> Result<()> {
        let region =
            self.api.region().await?.with_context(|| format!("the project has no region {}", self.cloud.region()))?;
        locked(&self.seen).region = region;
        Ok(())
    }

    async fn list(&self, kind: Kind) -> Result<Vec<(Key, Value)>> {
        let label = format!("labels.{CLUSTER_MARK} = \"{}\"", self.cloud.cluster_id);
        let filter = matches!(kind, Kind::Instance | Kind::Disk).then_some(label.as_str());
        let zones = if kind.is_zonal() { self.zones() } else { vec![String::new()] };
        let in_zone = async |zone: &String| {
            let things = self.api.list(kind, zone, filter).await?.into_iter();
            anyhow::Ok(things.map(|it| (Key::new(kind, zone, it.text("/name")), it)).collect::<Vec<_>>())
        };
        Ok(try_join_all(zones.iter().map(in_zone)).await?.concat())
    }

    async fn look_at_everything(&self) -> Result<()> {
        let project =
            self.api.project().await?.with_context(|| format!("there is no project {}", self.settings.project_id))?;
        self.look_at_region().await?;
        let lists = try_join_all(Kind::ALL.iter().map(|kind| self.list(*kind)));
        let (things, ()) = tokio::try_join!(lists, self.look_at_accounts())?;
        let things: BTreeMap<_, _> = things.into_iter().flatten().collect();
        let groups = things.iter().filter(|(key, thing)| key.kind == Kind::Group && self.owns(thing));
        let members = try_join_all(groups.map(|(key, _)| self.api.members(key))).await?.concat();
        let mut seen = locked(&self.seen);
        (seen.project, seen.things, seen.members) = (project, things, members);
        Ok(())
    }
}

#[async_trait]
impl Foundation for Gcp {
    async fn look(&self, _: &Entries) -> Result<Vec<Instance>> {
        if let Err(error) = self.look_at_everything().await {
            return Err(self.with_missing_permissions(error).await);
        }
        let seen = locked(&self.seen);
        Ok(seen
            .things
            .iter()
            .filter(|(key, _)| key.kind == Kind::Instance)
            .filter_map(|(_, it)| self.instance(it))
            .collect())
    }

    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>> {
        self.suitable_zones(pool).await
    }

    async fn judge(&self, spec: &Spec, zones: &[Vec<String>], demands: &[Demand<'_>]) -> Result<Vec<Finding>> {
        self.preflight(spec, zones, demands).await
    }

    fn template(&self, pool: &Pool, is_control_plane: bool, zone: &str) -> ProviderSpec {
        ProviderSpec::Gcp(Box::new(self.pool_machine(pool, is_control_plane, zone)))
    }

    fn bastion(&self, zone: &str) -> ProviderSpec {
        ProviderSpec::Gcp(Box::new(self.bastion_machine(zone)))
    }

    fn resources(
        self: Arc<Self>,
        spec: &Spec,
        control_planes: &[(String, String)],
        _: &SshKeys,
    ) -> Vec<Arc<dyn Resource>> {
        [network::resources(&self, control_planes), accounts::resources(&self, spec)].concat()
    }

    fn needs(&self, spec: &ProviderSpec, _: Purpose) -> Vec<Id> {
        let ProviderSpec::Gcp(machine) = spec else { return Vec::new() };
        let subnets = machine.network_interfaces.iter().map(|it| Key::new(Kind::Subnet, "", &it.subnetwork).id());
        let own = machine.service_accounts.iter().filter(|it| !self.cloud.lent_accounts.contains(&it.email));
        subnets.chain(own.map(|account| accounts::account_id(&account.email))).collect()
    }

    fn is_routed(&self, instance: &Instance) -> bool {
        let route = self.thing(&self.route_key(instance.marks.pod_subnet));
        route.is_some_and(|route| last(route.text("/nextHopInstance")) == instance.name)
    }

    fn api_host(&self) -> Option<String> {
        Some(self.thing(&self.key(Kind::Address, "api"))?.get("address")?.as_str()?.into())
    }

    fn bind(&self, spec: &mut Spec) {
        if let Some(class) = spec.storage.as_mut().filter(|class| class.driver == Driver::GcePd) {
            let ours = self.labels().into_iter().map(|(key, value)| format!("{key}={value}"));
            let all: Vec<_> = ours.chain(class.parameters.remove("labels")).collect();
            class.parameters.insert("labels".into(), all.join(","));
        }
    }

    async fn belongings(&self, with_volumes: bool) -> Result<Vec<Outline>> {
        Ok(self.marked(with_volumes))
    }

    async fn delete(&self, outline: &Outline) -> Result<Option<String>> {
        match Key::of(&outline.id) {
            Some(key) => self.delete_thing(&key).await?,
            None => self.delete_identity(&outline.id).await?,
        }
        Ok(None)
    }
}
