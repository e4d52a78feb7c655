//! Making a new cluster's Nodes before its API is ready.
//!
//! A new API server serves for over a second before it has made its RBAC roles. Neither seatrial nor a kubelet needs one.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::try_join_all;
use seatrial_api::{Api, LONG, until};
use seatrial_base::Stage;
use seatrial_engine::{Found, Id, Outline, Resource};
use seatrial_node::{Staging, api_id, installation_id, service_id};
use seatrial_render::{Blueprint, Node, node_object};
use serde_json::Value;

use crate::Cluster;
use crate::graph::{DEED, URGENT};
use crate::objects::LANE;

pub(crate) struct Enrolment {
    api: Arc<Api>,
    /// The first control plane.
    founder: String,
    nodes: Vec<Value>,
}

impl Enrolment {
    pub fn id() -> Id {
        Id::new(DEED, "enrolment")
    }

    /// `None` once an API server has been ready.
    pub fn of(cluster: &Cluster, api: &Arc<Api>, Blueprint { spec, layout, .. }: &Blueprint) -> Option<Self> {
        let has_served = |node: &Node| cluster.ledger.was_applied(&service_id(&node.name, "kube-apiserver"));
        let is_new = !cluster.ledger.was_applied(&api_id()) && !layout.control_planes().any(has_served);
        let founder = layout.control_planes().next().filter(|_| is_new)?.name.clone();
        let nodes = layout.0.iter().map(|node| node_object(spec, node)).collect();
        Some(Self { api: api.clone(), founder, nodes })
    }
}

#[async_trait]
impl Resource for Enrolment {
    /// It runs beside the first API server's start, and so ends with that server's log if that fails.
    fn outline(&self) -> Outline {
        Outline::new(Self::id(), LANE, "first Nodes", Stage::Bootstrap)
            .within(installation_id(&self.founder))
            .needs(URGENT.map(|service| Staging::id(&self.founder, service)))
            .needs(["seatrial-agent", "etcd"].map(|service| service_id(&self.founder, service)))
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::Absent)
    }

    async fn apply(&self) -> Result<()> {
        // Longer than the server is given, as its failure says more. A kubelet's lease goes into this namespace.
        until(2 * LONG, || self.api.choose_by("/api/v1/namespaces/kube-node-lease")).await?;
        try_join_all(self.nodes.iter().map(|node| self.api.apply(node))).await.map(drop)
    }
}
