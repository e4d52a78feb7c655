//! Upgrades nodes: each is drained, gets its new units, and is uncordoned once it is Ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as k8s;
use seatrial_api::drain::{self, Cause};
use seatrial_api::{LONG, NodeExt, until};
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure, Version};
use seatrial_engine::Ledger;
use seatrial_plan::{NodeUpgrade, PoolUpgrade};

use crate::executor::guard::Guard;
use crate::resources::graph::Graph;

pub(crate) fn kubelet_version(node: &k8s::Node) -> Option<Version> {
    node.kubelet_version()?.split(['-', '+']).next()?.parse().ok()
}

pub(crate) struct NodeUpgrader<'a> {
    pub graph: &'a Graph,
    pub guard: &'a Arc<Guard>,
    pub ledger: &'a Ledger,
    pub version: Version,
    pub progress: &'a dyn Progress,
}

impl NodeUpgrader<'_> {
    /// After a failure no further node is drained, but the nodes in progress are finished.
    pub async fn upgrade(&self, pools: &[PoolUpgrade]) -> Result<()> {
        let has_failed = AtomicBool::new(false);
        let upgrade_node = async |upgrade: &NodeUpgrade| {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
            self.upgrade_node(upgrade).await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        };
        let upgrade_pool = |pool| {
            let PoolUpgrade { max_unavailable, nodes }: &PoolUpgrade = pool;
            stream::iter(nodes.iter().map(upgrade_node)).buffer_unordered(*max_unavailable).collect::<Vec<_>>()
        };
        let outcomes = join_all(pools.iter().map(upgrade_pool)).await;
        seatrial_engine::combine(outcomes.into_iter().flatten().filter_map(Result::err).collect())
    }

    async fn upgrade_node(&self, NodeUpgrade { node, batch }: &NodeUpgrade) -> Result<()> {
        self.step(node, "drain", drain::drain(&self.graph.api, node, Cause::Upgrade, self.progress)).await?;
        let resources = self.guard.around(self.graph.select(|id| batch.resources.contains(id)), &batch.changes);
        seatrial_engine::apply(&resources, &batch.changes, self.ledger, self.progress).await?;
        let title = format!("back in service on {}", self.version);
        self.step(node, &title, until(LONG, || self.uncordon_if_ready(node))).await
    }

    async fn uncordon_if_ready(&self, name: &str) -> Result<()> {
        let node = self.graph.api.all::<k8s::Node>().get(name).await?.context("its Node is gone")?;
        ensure!(kubelet_version(&node) == Some(self.version) && node.is_ready(), "it is not Ready on the new version");
        drain::uncordon(&self.graph.api, &node).await
    }

    async fn step(&self, node: &str, title: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let help = "the node stays cordoned, and the cluster works as it is; fix the cause and apply again to go on";
        let task = self.progress.begin(node, title, None);
        work.await.map_err(|error| {
            Failure::from_error(error, ExitCode::Install).help(help).context(format!("{node}: {title}"))
        })?;
        task.finish();
        Ok(())
    }
}
