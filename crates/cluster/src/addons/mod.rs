//! The default class and the Helm releases, as resources. On someone else's cluster these are all there is.

mod class;
mod edits;
mod leftovers;
mod losses;
mod preflight;
mod release;
mod shown;

use std::sync::Arc;

use anyhow::{Result, bail};
pub(crate) use class::ClassResource;
pub(crate) use preflight::{driver_in_use, preflight};
pub(crate) use release::ReleaseResource;
use seatrial_artifacts::Store;
use seatrial_base::progress::Progress;
use seatrial_engine::{Action, Plan, ResourceId, ResourceMeta};
use seatrial_helm::Helm;
use serde_json::Value;

use crate::Approvals;
use seatrial_api::Api;

/// On all that the add-ons consist of: the id of the cluster folder that made it.
pub(crate) const OWNER: &str = "seatrial-cluster";

pub(crate) struct Addons {
    pub api: Arc<Api>,
    pub store: Arc<Store>,
    pub cluster_id: String,
    pub progress: Arc<dyn Progress>,
}

impl Addons {
    pub fn new(api: Arc<Api>, store: Arc<Store>, cluster_id: &str, progress: Arc<dyn Progress>) -> Arc<Self> {
        Arc::new(Self { api, store, cluster_id: cluster_id.into(), progress })
    }

    pub async fn helm(&self) -> Result<Helm> {
        Helm::new(&self.store).await
    }

    fn owns(&self, object: &Value) -> bool {
        object["metadata"]["labels"][OWNER] == self.cluster_id.as_str()
    }

    fn selector(&self) -> String {
        format!("labelSelector={OWNER}%3D{}", self.cluster_id)
    }

    /// What carries this folder's mark, should the ledger have lost it.
    pub async fn implied_resources(&self) -> Result<Vec<ResourceMeta>> {
        let records = self.api.list_metadata(&format!("/api/v1/secrets?{},owner%3Dhelm", self.selector())).await?;
        let release = |record: &Value| {
            let metadata = &record["metadata"];
            Some(ReleaseResource::meta_of(metadata["namespace"].as_str()?, metadata["labels"]["name"].as_str()?))
        };
        let has_class = self.api.list(class::CLASSES).await?.iter().any(|class| self.owns(class));
        Ok(records.iter().filter_map(release).chain(has_class.then(ClassResource::meta_of)).collect())
    }

    pub async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        match &meta.id {
            ResourceId::StorageClass => class::retire(self, None).await,
            ResourceId::Release { namespace, name } => release::uninstall(self, namespace, name).await,
            other => bail!("{other} is no add-on"),
        }
    }

    /// Fails if one of the plan's removals would take something of the user's with it.
    pub async fn forbid_planned_losses(&self, plan: &Plan, approvals: &Approvals) -> Result<()> {
        for change in plan.changes.iter().filter(|change| change.action == Action::Delete && !approvals.delete_volumes)
        {
            self.forbid_losses(&change.id).await?;
        }
        Ok(())
    }

    /// Fails if removing this would take something of the user's with it.
    pub async fn forbid_losses(&self, id: &ResourceId) -> Result<()> {
        match id {
            ResourceId::Release { namespace, name } => losses::forbid(self, namespace, name, &[]).await,
            _ => Ok(()),
        }
    }
}
