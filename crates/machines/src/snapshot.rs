//! A consistent view of the Machines, instances and Nodes, which all reconciles that start together share.
//!
//! A reconcile does not act on the watch's cached object. The cache may predate the controller's last write, or a
//! change that `apply` made while the controller was paused, and acting on it would launch an unwanted instance.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use seatrial_api::Api;
use seatrial_cloud::{Compute, Instance};
use seatrial_render::machine_api::NAMESPACE;
use seatrial_render::machine_types::{Machine, MachineSet};
use seatrial_spec::Cloud;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cloud_client::CloudClient;

/// Reconciles that start within this time share a snapshot. It also limits the rate of calls to the cloud.
const BATCH_WINDOW: Duration = Duration::from_millis(250);

/// Each map is keyed by name.
pub(crate) struct Snapshot {
    pub compute: Arc<dyn Compute>,
    pub machines: HashMap<String, Machine>,
    pub sets: HashMap<String, MachineSet>,
    pub instances: HashMap<String, Instance>,
    pub nodes: HashMap<String, Node>,
}

pub(crate) struct Snapshots {
    api: Arc<Api>,
    cloud: Cloud,
    cloud_client: Arc<CloudClient>,
    latest: Mutex<Option<Attempt>>,
}

struct Attempt {
    began: Instant,
    snapshot: Option<Arc<Snapshot>>,
}

impl Snapshots {
    pub fn new(api: Arc<Api>, cloud: Cloud, cloud_client: Arc<CloudClient>) -> Self {
        Self { api, cloud, cloud_client, latest: Mutex::default() }
    }

    /// A snapshot that was begun after this call, or `None` if the controller is paused or cannot list.
    pub async fn fresh(&self) -> Option<Arc<Snapshot>> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some(attempt) = latest.as_ref().filter(|attempt| attempt.began > asked) {
            return attempt.snapshot.clone();
        }
        tokio::time::sleep(BATCH_WINDOW).await;
        let began = Instant::now();
        let snapshot = self.take().await.unwrap_or_else(|error| {
            tracing::warn!("cannot list the Machines and their instances: {error:#}");
            None
        });
        *latest = Some(Attempt { began, snapshot: snapshot.clone() });
        snapshot
    }

    async fn take(&self) -> Result<Option<Arc<Snapshot>>> {
        if is_paused() {
            return Ok(None);
        }
        // Machines are listed before instances, so if a provisioned Machine's instance is missing, it is really gone.
        let machines = by_name(self.api.namespaced::<Machine>(NAMESPACE).list().await?);
        let compute = self.cloud_client.get(&self.cloud, &self.api).await?;
        let instances = compute.instances().await?;
        let instances = instances.into_iter().map(|instance| (instance.name.clone(), instance)).collect();
        let nodes = by_name(self.api.all::<Node>().list().await?);
        let sets = by_name(self.api.namespaced::<MachineSet>(NAMESPACE).list().await?);
        Ok((!is_paused()).then(|| Arc::new(Snapshot { compute, machines, sets, instances, nodes })))
    }
}

fn by_name<K: ResourceExt>(objects: Vec<K>) -> HashMap<String, K> {
    objects.into_iter().map(|object| (object.name_any(), object)).collect()
}

/// `apply` and `destroy` pause the controller by locking `/run` on every control plane while they change instances.
fn is_paused() -> bool {
    std::fs::File::open("/run").is_ok_and(|folder| folder.try_lock_shared().is_err())
}
