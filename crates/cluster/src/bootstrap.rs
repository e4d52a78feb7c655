//! The order in which a new cluster starts, where that differs from the order of later changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ServiceAccount;
use seatrial_api::{Api, LONG, until};
use seatrial_base::ExitCode;
use seatrial_base::Unit;
use seatrial_engine::Scope;
use seatrial_engine::{Found, Resource, ResourceId, ResourceMeta};
use seatrial_node::{Staging, installation_id, unit_id};
use seatrial_render::{Blueprint, Node};

use crate::Cluster;
use crate::graph::{MANAGERS, TASK, URGENT};

pub(crate) struct Bootstrap {
    /// The first control plane.
    first_control_plane: String,
    pub steps: Vec<Arc<dyn Resource>>,
}

impl Bootstrap {
    /// `None` once an API server has been ready.
    pub fn plan(cluster: &Cluster, api: &Arc<Api>, Blueprint { layout, .. }: &Blueprint) -> Option<Self> {
        let has_served = |node: &Node| cluster.ledger.was_applied(&unit_id(&node.name, Unit::ApiServer));
        let is_new = !cluster.ledger.was_applied(&ResourceId::Api) && !layout.control_planes().any(has_served);
        let first_control_plane = layout.control_planes().next().filter(|_| is_new)?.name.clone();
        let mut steps =
            vec![Arc::new(FirstAnswer { api: api.clone(), first_control_plane: first_control_plane.clone() }) as _];
        if layout.control_planes().count() > 1 {
            steps
                .push(Arc::new(WaitForLeaders { api: api.clone(), first_control_plane: first_control_plane.clone() })
                    as _);
        }
        Some(Self { first_control_plane, steps })
    }

    /// What a service waits for in place of the API.
    pub fn gate(&self, node: &str, service: Unit) -> Option<ResourceId> {
        match service {
            Unit::Kubelet => Some(FirstAnswer::id()),
            _ => (MANAGERS.contains(&service) && node != self.first_control_plane).then(WaitForLeaders::id),
        }
    }
}

/// A new API server serves for over a second before it has made its RBAC roles. A kubelet needs none.
struct FirstAnswer {
    api: Arc<Api>,
    first_control_plane: String,
}

impl FirstAnswer {
    fn id() -> ResourceId {
        ResourceId::platform(TASK, "first-answer")
    }
}

#[async_trait]
impl Resource for FirstAnswer {
    /// It runs beside the first API server's start, and so ends with that server's log if that fails.
    fn meta(&self) -> ResourceMeta {
        ResourceMeta::new(Self::id(), Scope::Cluster, "first answer of the API", ExitCode::Bootstrap)
            .parent(installation_id(&self.first_control_plane))
            .needs(URGENT.map(|service| Staging::id(&self.first_control_plane, service)))
            .needs([Unit::Agent, Unit::Etcd].map(|service| unit_id(&self.first_control_plane, service)))
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::Absent)
    }

    async fn apply(&self) -> Result<()> {
        // Longer than the server is given, as its failure says more. A kubelet's lease goes into this namespace.
        until(2 * LONG, || self.api.choose_by("/api/v1/namespaces/kube-node-lease")).await.map(drop)
    }
}

/// Only one controller manager and one scheduler work. Their standbys start later, while the cluster waits for DNS.
struct WaitForLeaders {
    api: Arc<Api>,
    first_control_plane: String,
}

impl WaitForLeaders {
    const LONGEST: Duration = Duration::from_secs(5);

    fn id() -> ResourceId {
        ResourceId::platform(TASK, "head-start")
    }
}

#[async_trait]
impl Resource for WaitForLeaders {
    fn meta(&self) -> ResourceMeta {
        ResourceMeta::new(Self::id(), Scope::Cluster, "first controllers", ExitCode::Install)
            .parent(ResourceId::Api)
            .needs(MANAGERS.map(|service| unit_id(&self.first_control_plane, service)))
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::Absent)
    }

    async fn apply(&self) -> Result<()> {
        let accounts = self.api.namespaced::<ServiceAccount>("default").once();
        // If it never comes, the wait for the cluster says why.
        let _ =
            until(Self::LONGEST, async || anyhow::Context::context(accounts.get("default").await?, "it is missing"))
                .await;
        Ok(())
    }
}
