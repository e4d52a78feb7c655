//! Reads and changes etcd's list of members.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Observed};
use seatrial_plan::checks::cut_off_from_quorum;
use seatrial_render::Node;
use serde::Deserialize;

use super::client::{RETRY, etcdctl, linearizable_read};
use crate::Shell;

/// etcd elects a leader within a second or two. This leaves room for a loaded machine.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub(super) struct Member {
    #[serde(rename = "ID")]
    pub id: u64,
    /// The name is empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

/// The control planes that are members, through which the membership is read and changed.
#[derive(Clone)]
pub struct EtcdMembers(pub Vec<(Node, Shell)>);

impl EtcdMembers {
    /// Tells for each control plane whether its etcd is part of a quorum.
    pub async fn health(&self) -> Vec<(String, Observed<()>)> {
        let ask = async |(node, shell): &(Node, Shell)| {
            (node.name.clone(), Observed::from_result(linearizable_read(shell).await, ExitCode::NotStable))
        };
        join_all(self.0.iter().map(ask)).await
    }

    /// Fails unless every other member is healthy. A member that stays unhealthy itself may always restart.
    pub async fn require_safe_restart(&self, node: &Node) -> Result<()> {
        let health = self.health().await;
        let is_healthy = |node: &Node| {
            health.iter().any(|(name, health)| *name == node.name && matches!(health, Observed::Known(())))
        };
        if self.0.len() == 1 || !is_healthy(node) && self.stays_unhealthy(node).await {
            return Ok(());
        }
        let mut missing = Vec::new();
        for member in self.members(None).await?.iter().filter(|member| !member.is_learner) {
            match self.0.iter().find(|(known, _)| member.peer_urls.contains(&known.etcd_peer_url())) {
                Some((known, _)) if is_healthy(known) || known.name == node.name => {}
                Some((known, _)) => missing.push(known.name.clone()),
                None => missing.push(member.peer_urls.concat()),
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(cut_off_from_quorum(&missing.join(" and ")).into()) }
    }

    /// Retries the read, because a healthy member also fails it during a leader election, just when it must not
    /// restart.
    async fn stays_unhealthy(&self, node: &Node) -> bool {
        let Some((_, shell)) = self.0.iter().find(|(member, _)| member.name == node.name) else { return false };
        Retry::slow_polling(ELECTION_TIMEOUT).run(|| linearizable_read(shell)).await.is_err()
    }

    /// Asks each member but `except` until one answers.
    pub(super) async fn ask(&self, except: Option<&Node>, args: &[&str]) -> Result<String> {
        let mut outcome = Err(anyhow!("there is no other control plane"));
        for (_, shell) in self.0.iter().filter(|(node, _)| except.is_none_or(|except| node.name != except.name)) {
            outcome = etcdctl(shell, args).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context("etcd")
    }

    pub(super) async fn members(&self, except: Option<&Node>) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        Ok(serde_json::from_str::<List>(&self.ask(except, &["member", "list", "--write-out=json"]).await?)?.members)
    }

    pub(super) async fn member(&self, node: &Node) -> Result<Option<Member>> {
        Ok(self.members(Some(node)).await?.into_iter().find(|member| member.peer_urls.contains(&node.etcd_peer_url())))
    }

    pub async fn remove(&self, node: &Node) -> Result<()> {
        let attempt = async || match self.member(node).await? {
            Some(member) => self.ask(Some(node), &["member", "remove", &format!("{:x}", member.id)]).await.map(drop),
            None => Ok(()),
        };
        RETRY.run(attempt).await
    }
}
