//! The order in which a new cluster starts, where that differs from the order of later changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use http::Method;
use seatrial_api::{Api, LONG, Payload, until};
use seatrial_base::Stage;
use seatrial_engine::{Found, Id, Outline, Resource};
use seatrial_node::{Staging, api_id, installation_id, service_id};
use seatrial_render::{Blueprint, Node};

use crate::Cluster;
use crate::graph::{DEED, MANAGERS, URGENT};
use crate::objects::LANE;

pub(crate) struct Founding {
    /// The first control plane.
    founder: String,
    pub steps: Vec<Arc<dyn Resource>>,
}

impl Founding {
    /// `None` once an API server has been ready.
    pub fn plan(cluster: &Cluster, api: &Arc<Api>, Blueprint { layout, .. }: &Blueprint) -> Option<Self> {
        let has_served = |node: &Node| cluster.ledger.was_applied(&service_id(&node.name, "kube-apiserver"));
        let is_new = !cluster.ledger.was_applied(&api_id()) && !layout.control_planes().any(has_served);
        let founder = layout.control_planes().next().filter(|_| is_new)?.name.clone();
        let mut steps = vec![Arc::new(FirstAnswer { api: api.clone(), founder: founder.clone() }) as _];
        if layout.control_planes().count() > 1 {
            steps.push(Arc::new(HeadStart { api: api.clone(), founder: founder.clone() }) as _);
        }
        Some(Self { founder, steps })
    }

    /// What a service waits for in place of the API.
    pub fn gate(&self, node: &str, service: &str) -> Option<Id> {
        match service {
            "kubelet" => Some(FirstAnswer::id()),
            _ => (MANAGERS.contains(&service) && node != self.founder).then(HeadStart::id),
        }
    }
}

/// A new API server serves for over a second before it has made its RBAC roles. A kubelet needs none.
struct FirstAnswer {
    api: Arc<Api>,
    founder: String,
}

impl FirstAnswer {
    fn id() -> Id {
        Id::new(DEED, "first-answer")
    }
}

#[async_trait]
impl Resource for FirstAnswer {
    /// It runs beside the first API server's start, and so ends with that server's log if that fails.
    fn outline(&self) -> Outline {
        Outline::new(Self::id(), LANE, "first answer of the API", Stage::Bootstrap)
            .within(installation_id(&self.founder))
            .needs(URGENT.map(|service| Staging::id(&self.founder, service)))
            .needs(["seatrial-agent", "etcd"].map(|service| service_id(&self.founder, service)))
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
struct HeadStart {
    api: Arc<Api>,
    founder: String,
}

impl HeadStart {
    const LONGEST: Duration = Duration::from_secs(5);

    fn id() -> Id {
        Id::new(DEED, "head-start")
    }
}

#[async_trait]
impl Resource for HeadStart {
    fn outline(&self) -> Outline {
        Outline::new(Self::id(), LANE, "first controllers", Stage::Install)
            .within(api_id())
            .needs(MANAGERS.map(|service| service_id(&self.founder, service)))
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::Absent)
    }

    async fn apply(&self) -> Result<()> {
        let first_work = "/api/v1/namespaces/default/serviceaccounts/default";
        // If it never comes, the wait for the cluster says why.
        let _ = until(Self::LONGEST, || self.api.once(Method::GET, first_work, Payload::Nothing)).await;
        Ok(())
    }
}
