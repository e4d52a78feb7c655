//! The cloud's client, with what it has found in the account.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use google_cloud_compute_v1::model::{Project, Region};
use google_cloud_iam_admin_v1::model::ServiceAccount;
use google_cloud_iam_v1::model::Policy;
use seatrial_cloud::{CLUSTER_TAG, locked};
use seatrial_config::model::{self};
use seatrial_spec::{Caller, Cloud, Vendor};

use crate::api::Api;
use crate::kinds::{Key, Kind, Scope};
use crate::object::{Object, name_in};

pub struct Gcp {
    pub(crate) cloud: Cloud,
    pub(crate) settings: model::Gcp,
    pub(crate) api: Api,
    pub(crate) inventory: Mutex<Inventory>,
}

/// What the last refresh found, and what was created since.
#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) project: Project,
    pub(crate) region: Region,
    /// Resources of every owner, except that instances and disks are listed only if they have the cluster's label.
    pub(crate) objects: BTreeMap<Key, Object>,
    /// The names of the instances behind the API's load balancer.
    pub(crate) members: Vec<String>,
    pub(crate) policies: BTreeMap<PolicyTarget, Policy>,
    /// The cluster's own service accounts that exist, by email.
    pub(crate) accounts: BTreeMap<String, ServiceAccount>,
}

/// A resource that has an IAM policy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PolicyTarget {
    Project,
    /// A service account, by its email.
    Account(String),
}

impl Gcp {
    pub fn new(cloud: &Cloud, caller: Caller) -> Result<Self> {
        let Vendor::Gcp(settings) = &cloud.vendor else { anyhow::bail!("the cluster is not on GCP") };
        let api = Api::new(cloud, &settings.project_id, caller);
        Ok(Self { cloud: cloud.clone(), settings: (**settings).clone(), api, inventory: Mutex::default() })
    }

    /// The tag holds the resource's own name, so that someone's copy of the resource is not taken for ours.
    pub(crate) fn owner_tag(&self, name: &str) -> String {
        format!("seatrial made {name} for {};", self.cloud.cluster_id)
    }

    pub(crate) fn has_owner_tag(&self, name: &str, description: &str) -> bool {
        description.starts_with(&self.owner_tag(name_in(name)))
    }

    pub(crate) fn owns(&self, object: &Object) -> bool {
        self.has_owner_tag(object.name(), object.description())
    }

    /// The user's labels and the cluster's.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let users = self.settings.user_labels.iter().map(|label| (label.key.clone(), label.value.clone()));
        users.chain([(CLUSTER_TAG.into(), self.cloud.cluster_id.clone())]).collect()
    }

    pub(crate) fn cached(&self, key: &Key) -> Option<Object> {
        locked(&self.inventory).objects.get(key).cloned()
    }

    pub(crate) fn zones(&self) -> Vec<String> {
        let mut zones: Vec<String> =
            locked(&self.inventory).region.zones.iter().map(|link| name_in(link).into()).collect();
        zones.sort();
        zones
    }

    pub(crate) async fn refresh_region(&self) -> Result<()> {
        let region = self
            .api
            .get_region()
            .await?
            .with_context(|| format!("the project has no region {}", self.cloud.region()))?;
        locked(&self.inventory).region = region;
        Ok(())
    }

    pub(crate) async fn list(&self, kind: Kind) -> Result<Vec<(Key, Object)>> {
        let label = format!("labels.{CLUSTER_TAG} = \"{}\"", self.cloud.cluster_id);
        let filter = matches!(kind, Kind::Instance | Kind::Disk).then_some(label.as_str());
        let zones = if kind.scope() == Scope::Zone { self.zones() } else { vec![String::new()] };
        let in_zone = async |zone: &String| {
            let objects = self.api.list(kind, zone, filter).await?.into_iter();
            anyhow::Ok(objects.map(|object| (Key::new(kind, zone, object.name()), object)).collect::<Vec<_>>())
        };
        Ok(try_join_all(zones.iter().map(in_zone)).await?.concat())
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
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
