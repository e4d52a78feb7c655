//! What every add-on needs, and the label that tells seatrial's objects from the user's.

use std::sync::Arc;

use anyhow::Result;
use seatrial_api::{Api, ObjectExt};
use seatrial_artifacts::Store;
use seatrial_base::progress::Progress;
use seatrial_helm::Helm;

/// Every object of an add-on has this label, with the id of the cluster folder that made it.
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

    pub(super) fn owns(&self, object: &impl ObjectExt) -> bool {
        object.label(OWNER) == Some(&self.cluster_id)
    }

    /// The label selector for all that [`Self::owns`] accepts.
    pub(super) fn selector(&self) -> String {
        format!("{OWNER}={}", self.cluster_id)
    }
}
