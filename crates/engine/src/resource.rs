use anyhow::Result;
use async_trait::async_trait;

use crate::{Change, Fields, Found, ResourceMeta};

/// A machine, a unit, a Kubernetes object: anything that seatrial makes match the file.
#[async_trait]
pub trait Resource: Send + Sync {
    /// Once it is applied, this may have a handle.
    fn meta(&self) -> ResourceMeta;

    /// How it should be. This may sharpen once [`Self::observe`] or [`Self::apply`] has seen the machine.
    fn wanted(&self) -> Fields {
        Fields::new()
    }

    /// Looks, and changes nothing.
    async fn observe(&self) -> Result<Found>;

    /// Makes it as wanted, from whatever an interrupted run may have left.
    async fn apply(&self) -> Result<()>;

    /// What users of the cluster would notice of this update. Such updates happen one at a time.
    fn disruption(&self, _update: &Change) -> Option<String> {
        None
    }
}

/// Deletes resources that only the ledger still knows. One that is already gone counts as deleted.
#[async_trait]
pub trait Remover: Send + Sync {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()>;
}
