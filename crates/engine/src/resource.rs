use anyhow::Result;
use async_trait::async_trait;

use crate::{Change, Fields, Found, ResourceMeta};

/// A machine, a unit, a Kubernetes object: anything that seatrial makes match the file.
#[async_trait]
pub trait Resource: Send + Sync {
    /// After [`Self::apply`], the result may include the cloud's id as its handle.
    fn meta(&self) -> ResourceMeta;

    /// The desired state. It may become more exact once [`Self::observe`] or [`Self::apply`] has seen the machine.
    fn wanted(&self) -> Fields {
        Fields::new()
    }

    /// Reads the current state, and changes nothing.
    async fn observe(&self) -> Result<Found>;

    /// Brings the resource to the desired state, from whatever an interrupted run may have left.
    async fn apply(&self) -> Result<()>;

    /// The disruption that this update would cause for users of the cluster. Disruptive updates run one at a time.
    fn disruption(&self, _update: &Change) -> Option<String> {
        None
    }
}

/// Deletes resources that only the ledger still knows. One that is already gone counts as deleted.
#[async_trait]
pub trait Remover: Send + Sync {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()>;
}
