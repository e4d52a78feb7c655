//! A new API server serves for over a second before it has made its RBAC roles and is ready. A kubelet needs none of
//! them, so in a new cluster the kubelets start at the API's first answer.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_api::{Api, LONG, until};
use seatrial_base::Unit;
use seatrial_engine::{Fields, Found, Resource, ResourceId, ResourceMeta};

use crate::resources::graph::{API_UNITS, Graph};

/// A kubelet's Lease goes into this namespace.
const LEASE_NAMESPACE: &str = "/api/v1/namespaces/kube-node-lease";

pub(crate) fn with_early_kubelets(resources: Vec<Arc<dyn Resource>>, graph: &Graph) -> Vec<Arc<dyn Resource>> {
    let first_control_plane = &graph.machines[0].node.name;
    let wrap = |resource: Arc<dyn Resource>| match resource.meta().id {
        ResourceId::Unit(_, Unit::Kubelet) => {
            let first_control_plane = first_control_plane.clone();
            Arc::new(EarlyKubelet { kubelet: resource, api: graph.api.clone(), first_control_plane })
        }
        _ => resource,
    };
    resources.into_iter().map(wrap).collect()
}

struct EarlyKubelet {
    kubelet: Arc<dyn Resource>,
    api: Arc<Api>,
    first_control_plane: String,
}

#[async_trait]
impl Resource for EarlyKubelet {
    /// The kubelet gets the first API server's prerequisites, so its wait begins when that server starts.
    fn meta(&self) -> ResourceMeta {
        let mut meta = self.kubelet.meta();
        meta.needs.retain(|id| *id != ResourceId::Api);
        meta.needs(API_UNITS.map(|unit| ResourceId::Artifacts(self.first_control_plane.clone(), unit)))
            .needs([Unit::Agent, Unit::Etcd].map(|unit| ResourceId::Unit(self.first_control_plane.clone(), unit)))
    }

    fn wanted(&self) -> Fields {
        self.kubelet.wanted()
    }

    async fn observe(&self) -> Result<Found> {
        self.kubelet.observe().await
    }

    async fn apply(&self) -> Result<()> {
        // This timeout is longer than the API server's own, because that failure is more useful: it shows the log.
        until(2 * LONG, || self.api.find_server_with(LEASE_NAMESPACE)).await?;
        self.kubelet.apply().await
    }
}
