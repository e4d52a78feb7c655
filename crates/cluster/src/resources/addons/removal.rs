//! Finds and removes the add-ons that a cluster folder has made.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::storage::v1::StorageClass;
use seatrial_api::{ListParams, ObjectExt};
use seatrial_engine::{ResourceId, ResourceMeta};
use seatrial_plan::Plan;

use super::class::{self, ClassResource};
use super::context::Addons;
use super::losses;
use super::release::{self, ReleaseResource};

impl Addons {
    /// Finds the add-ons that have this folder's label, in case the ledger has lost them.
    pub async fn implied_resources(&self) -> Result<Vec<ResourceMeta>> {
        let mut found = Vec::new();
        let our_revisions = ListParams::default().labels(&format!("{},owner=helm", self.selector()));
        for revision in self.api.all::<Secret>().list_metadata(&our_revisions).await? {
            if let (Some(namespace), Some(name)) = (&revision.metadata.namespace, revision.label("name")) {
                found.push(ReleaseResource::meta_of(namespace, name));
            }
        }
        if self.api.all::<StorageClass>().list().await?.iter().any(|class| self.owns(class)) {
            found.push(ClassResource::meta_of());
        }
        Ok(found)
    }

    pub async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        match &meta.id {
            ResourceId::StorageClass => class::retire(self, None).await,
            ResourceId::Release { namespace, name } => release::uninstall(self, namespace, name).await,
            other => bail!("{other} is no add-on"),
        }
    }

    /// Fails if one of the plan's removals would delete the user's data or objects, unless `delete_volumes` is set.
    pub async fn forbid_planned_losses(&self, plan: &Plan, delete_volumes: bool) -> Result<()> {
        if !delete_volumes {
            for change in plan.deletions() {
                self.forbid_losses(&change.id).await?;
            }
        }
        Ok(())
    }

    /// Fails if removing this add-on would delete the user's data or objects.
    pub async fn forbid_losses(&self, id: &ResourceId) -> Result<()> {
        match id {
            ResourceId::Release { namespace, name } => losses::forbid(self, namespace, name, &[]).await,
            _ => Ok(()),
        }
    }
}
