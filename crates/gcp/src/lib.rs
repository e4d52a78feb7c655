//! The `gcp` platform, on Google's client.
//!
//! Most resources take no labels, but all take a description with their insert. So the owner tag is in the description.

mod accounts;
mod api;
mod calls;
mod clients;
mod config_rules;
mod defaults;
mod definition;
mod error;
mod hardware_rules;
mod instances;
mod kinds;
mod load_balancers;
mod machine_types;
mod network;
mod object;
mod owned;
mod preflight;
mod provider_spec;
mod storage;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use google_cloud_compute_v1::model::{Project, Region};
use google_cloud_iam_admin_v1::model::ServiceAccount;
use google_cloud_iam_v1::model::Policy;
use seatrial_cloud::{CLUSTER_MARK, InfrastructureProvider, Instance, Purpose, QuotaRequest, SshKeys, locked};
use seatrial_config::Finding;
use seatrial_config::model::{self, ProviderSpec};
use seatrial_engine::{Entries, Resource, ResourceId, ResourceMeta};
use seatrial_spec::{Caller, Cloud, Credentials, Driver, Pool, Spec, Vendor};

use crate::accounts::PolicyTarget;
use crate::api::Api;
pub use crate::definition::Definition;
use crate::kinds::{Key, Kind, Scope};
pub use crate::load_balancers::balancer_uid;
use crate::object::{Object, linked_name, name_in};
pub use crate::storage::PersistentDisk;

pub struct Gcp {
    cloud: Cloud,
    settings: model::Gcp,
    api: Api,
    inventory: Mutex<Inventory>,
}

/// What the last refresh found, and what was created since.
#[derive(Default)]
struct Inventory {
    project: Project,
    region: Region,
    /// This has anyone's resources, but only those instances and disks that have the cluster's label.
    objects: BTreeMap<Key, Object>,
    /// The names of the instances behind the API's load balancer.
    members: Vec<String>,
    policies: BTreeMap<PolicyTarget, Policy>,
    /// Those of seatrial's own service accounts that exist, by email.
    accounts: BTreeMap<String, ServiceAccount>,
}

pub fn connect(cloud: &Cloud, credentials: Credentials) -> Result<Arc<dyn InfrastructureProvider>> {
    Ok(Arc::new(Gcp::new(cloud, credentials.caller)?))
}

impl Gcp {
    pub fn new(cloud: &Cloud, caller: Caller) -> Result<Self> {
        let Vendor::Gcp(settings) = &cloud.vendor else { anyhow::bail!("the cluster is not on GCP") };
        let api = Api::new(cloud, &settings.project_id, caller);
        Ok(Self { cloud: cloud.clone(), settings: (**settings).clone(), api, inventory: Mutex::default() })
    }

    /// The tag holds the resource's own name, so that someone's copy of the resource is not taken for ours.
    fn owner_tag(&self, name: &str) -> String {
        format!("seatrial made {name} for {};", self.cloud.cluster_id)
    }

    fn has_owner_tag(&self, name: &str, description: &str) -> bool {
        description.starts_with(&self.owner_tag(name_in(name)))
    }

    fn owns(&self, object: &Object) -> bool {
        self.has_owner_tag(object.name(), object.description())
    }

    /// The user's labels and the cluster's.
    fn labels(&self) -> BTreeMap<String, String> {
        let users = self.settings.user_labels.iter().map(|label| (label.key.clone(), label.value.clone()));
        users.chain([(CLUSTER_MARK.into(), self.cloud.cluster_id.clone())]).collect()
    }

    fn cached(&self, key: &Key) -> Option<Object> {
        locked(&self.inventory).objects.get(key).cloned()
    }

    fn zones(&self) -> Vec<String> {
        let mut zones: Vec<String> =
            locked(&self.inventory).region.zones.iter().map(|link| name_in(link).into()).collect();
        zones.sort();
        zones
    }

    async fn refresh_region(&self) -> Result<()> {
        let region = self
            .api
            .get_region()
            .await?
            .with_context(|| format!("the project has no region {}", self.cloud.region()))?;
        locked(&self.inventory).region = region;
        Ok(())
    }

    async fn list(&self, kind: Kind) -> Result<Vec<(Key, Object)>> {
        let label = format!("labels.{CLUSTER_MARK} = \"{}\"", self.cloud.cluster_id);
        let filter = matches!(kind, Kind::Instance | Kind::Disk).then_some(label.as_str());
        let zones = if kind.scope() == Scope::Zone { self.zones() } else { vec![String::new()] };
        let in_zone = async |zone: &String| {
            let objects = self.api.list(kind, zone, filter).await?.into_iter();
            anyhow::Ok(objects.map(|object| (Key::new(kind, zone, object.name()), object)).collect::<Vec<_>>())
        };
        Ok(try_join_all(zones.iter().map(in_zone)).await?.concat())
    }

    async fn refresh(&self) -> Result<()> {
        let project = self
            .api
            .get_project()
            .await?
            .with_context(|| format!("there is no project {}", self.settings.project_id))?;
        self.refresh_region().await?;
        let lists = try_join_all(Kind::ALL.iter().map(|kind| self.list(*kind)));
        let (objects, ()) = tokio::try_join!(lists, self.refresh_accounts())?;
        let objects: BTreeMap<_, _> = objects.into_iter().flatten().collect();
        let groups = objects.iter().filter(|(key, object)| key.kind == Kind::Group && self.owns(object));
        let members = try_join_all(groups.map(|(key, _)| self.api.members(key))).await?.concat();
        let mut inventory = locked(&self.inventory);
        inventory.project = project;
        inventory.objects = objects;
        inventory.members = members;
        Ok(())
    }
}

#[async_trait]
impl InfrastructureProvider for Gcp {
    async fn look(&self, _: &Entries) -> Result<Vec<Instance>> {
        if let Err(error) = self.refresh().await {
            return Err(self.with_missing_permissions(error).await);
        }
        Ok(locked(&self.inventory).objects.values().filter_map(|object| self.instance(object)).collect())
    }

    async fn zones_for(&self, pool: &Pool) -> Result<Vec<String>> {
        self.suitable_zones(pool).await
    }

    async fn judge(&self, spec: &Spec, zones: &[Vec<String>], demands: &[QuotaRequest<'_>]) -> Result<Vec<Finding>> {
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

    fn needs(&self, spec: &ProviderSpec, _: Purpose) -> Vec<ResourceId> {
        let ProviderSpec::Gcp(machine) = spec else { return Vec::new() };
        let subnets = machine.network_interfaces.iter().map(|it| Key::new(Kind::Subnet, "", &it.subnetwork).id());
        let own = machine.service_accounts.iter().filter(|it| !self.cloud.lent_accounts.contains(&it.email));
        subnets.chain(own.map(|account| accounts::account_id(&account.email))).collect()
    }

    fn is_routed(&self, instance: &Instance) -> bool {
        let route = self.cached(&self.route_key(instance.marks.pod_subnet));
        matches!(route, Some(Object::Route(route)) if linked_name(&route.next_hop_instance) == instance.name)
    }

    fn api_host(&self) -> Option<String> {
        let Object::Address(reserved) = self.cached(&self.key(Kind::Address, "api"))? else { return None };
        reserved.address
    }

    fn bind(&self, spec: &mut Spec) {
        if let Some(class) = spec.storage.as_mut().filter(|class| class.driver == Driver::GcePd) {
            let ours = self.labels().into_iter().map(|(key, value)| format!("{key}={value}"));
            let all: Vec<_> = ours.chain(class.parameters.remove("labels")).collect();
            class.parameters.insert("labels".into(), all.join(","));
        }
    }

    async fn owned_resources(&self, with_volumes: bool) -> Result<Vec<ResourceMeta>> {
        Ok(self.owned_resources(with_volumes))
    }

    async fn delete(&self, meta: &ResourceMeta) -> Result<Option<String>> {
        match Key::of(&meta.id) {
            Some(key) => self.delete_if_owned(&key).await?,
            None => self.delete_identity(&meta.id).await?,
        }
        Ok(None)
    }
}
