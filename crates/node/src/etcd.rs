//! etcd's membership. A member joins as a learner and gets its vote once it has caught up, so quorum is never at stake.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use futures::future::join_all;
use seatrial_base::{Artifact, Failure, Stage};
use seatrial_engine::{Found, Id, Outline, Resource};
use seatrial_render::{Node, etcd_membership, paths};
use serde::Deserialize;

use crate::{Shell, api_id, installation_id, service_id};

/// etcd refuses a change for five seconds after another, and a promotion until the learner has caught up.
const PATIENCE: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(240);

/// A founder asks its peers whether it has been a member before, and waits a second for each that is asking too.
const BETWEEN_FOUNDERS: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
struct Member {
    #[serde(rename = "ID")]
    id: u64,
    /// Empty until it has started.
    #[serde(default)]
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

/// The control planes that are members, through which the membership is read and changed.
#[derive(Clone)]
pub struct Quorum(pub Vec<(Node, Shell)>);

async fn etcdctl(shell: &Shell, args: &[&str]) -> Result<String> {
    let script = r#"program=$1 pki=$2; shift 2
        exec "$program" --endpoints=https://127.0.0.1:2379 --dial-timeout=2s --cacert="$pki/ca.crt" \
          --cert="$pki/healthcheck-client.crt" --key="$pki/healthcheck-client.key" "$@""#;
    let (program, pki) = (paths::program(Artifact::Etcdctl), paths::pki("etcd"));
    let outcome = shell.run(script, &[&[program.as_str(), &pki], args].concat()).await;
    // Its last line says what went wrong; those before are its client's log.
    outcome.map_err(|error| anyhow!("{}", error.to_string().lines().last().unwrap_or_default()))
}

/// Writes a snapshot of a member's data, with its checksum, to `output`.
pub async fn snapshot(shell: &Shell, output: std::fs::File) -> Result<()> {
    let path = format!("{}/snapshot", paths::STATE);
    // A member without a quorum would give one too, and an outdated one.
    etcdctl(shell, &["endpoint", "health"]).await?;
    let saved = etcdctl(shell, &["snapshot", "save", &path]).await;
    let sent = shell.fetch(r#"trap 'rm -f "$1" "$1.part"' EXIT; cat "$1""#, &[&path], output).await;
    saved.and(sent)
}

impl Quorum {
    /// While one member is cut off, restarting another would stop the cluster. If none works, the change may be the cure.
    pub async fn require_margin(&self) -> Result<(), Failure> {
        let health = join_all(self.0.iter().map(|(_, shell)| etcdctl(shell, &["endpoint", "health"]))).await;
        let unwell: Vec<_> =
            self.0.iter().zip(health).filter(|(_, it)| it.is_err()).map(|((node, _), _)| &*node.name).collect();
        if unwell.is_empty() || unwell.len() == self.0.len() {
            return Ok(());
        }
        let message = format!(
            "nothing was changed: etcd on {} is cut off from the others, so none can be restarted",
            unwell.join(" and ")
        );
        let help =
            "mend the network between the control planes; if this change is the cure, stop that etcd and apply again";
        Err(Failure::new(Stage::NotStable, message).help(help))
    }
    /// Asks each member but `except` until one answers.
    async fn ask(&self, except: &Node, args: &[&str]) -> Result<String> {
        let mut outcome = Err(anyhow!("there is no other control plane"));
        for (_, shell) in self.0.iter().filter(|(node, _)| node.name != except.name) {
            outcome = etcdctl(shell, args).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context("etcd")
    }

    async fn members(&self, except: &Node) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        Ok(serde_json::from_str::<List>(&self.ask(except, &["member", "list", "--write-out=json"]).await?)?.members)
    }

    async fn member(&self, node: &Node) -> Result<Option<Member>> {
        Ok(self.members(node).await?.into_iter().find(|member| member.peer_urls.contains(&node.etcd_peer_url())))
    }

    pub async fn remove(&self, node: &Node) -> Result<()> {
        let attempt = async || match self.member(node).await? {
            Some(member) => self.ask(node, &["member", "remove", &format!("{:x}", member.id)]).await.map(drop),
            None => Ok(()),
        };
        attempt.retry(PATIENCE).await
    }
}

/// How a control plane's etcd learns who the others are.
pub enum Admission {
    /// All of these start together, as a new cluster.
    Founding(Vec<Node>),
    Joining {
        quorum: Quorum,
        /// Members on their way out. A dead one goes first, since etcd admits nobody while one is missing.
        leaving: Vec<(Node, Shell)>,
        /// etcd takes one learner at a time.
        after: Option<Id>,
    },
}

/// A control plane's place in etcd, before its etcd starts.
pub struct Seat {
    pub node: Node,
    pub shell: Shell,
    pub admission: Admission,
}

impl Seat {
    pub fn id(node: &str) -> Id {
        Id::new("etcd-seat", node)
    }

    async fn join(&self, quorum: &Quorum, leaving: &[(Node, Shell)]) -> Result<Vec<(String, String)>> {
        for (node, shell) in leaving {
            if etcdctl(shell, &["endpoint", "health"]).await.is_err() {
                quorum.remove(node).await?;
            }
        }
        // A member of this address that has run before is this machine's past: its data is gone.
        if quorum.member(&self.node).await?.is_some_and(|member| !member.name.is_empty()) {
            quorum.remove(&self.node).await?;
        }
        let add = async || match quorum.member(&self.node).await? {
            Some(_) => Ok(()),
            None => {
                let url = format!("--peer-urls={}", self.node.etcd_peer_url());
                quorum.ask(&self.node, &["member", "add", &self.node.name, "--learner", &url]).await.map(drop)
            }
        };
        add.retry(PATIENCE).await?;
        let members = quorum.members(&self.node).await?.into_iter().filter(|member| !member.name.is_empty());
        let others = members.map(|member| (member.name, member.peer_urls.concat()));
        Ok(others.chain([(self.node.name.clone(), self.node.etcd_peer_url())]).collect())
    }
}

#[async_trait]
impl Resource for Seat {
    fn outline(&self) -> Outline {
        let name = &self.node.name;
        let outline =
            Outline::new(Self::id(name), name, "place in etcd", Stage::Bootstrap).within(installation_id(name));
        match &self.admission {
            Admission::Founding(_) => outline,
            Admission::Joining { after, .. } => outline.needs([api_id()]).needs(after.clone()),
        }
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(
            !self.shell.run(r#"[ ! -e "$1" ] || echo yes"#, &[paths::ETCD_MEMBERSHIP]).await?.is_empty(),
        ))
    }

    async fn apply(&self) -> Result<()> {
        let variables = match &self.admission {
            Admission::Founding(nodes) => {
                let earlier = nodes.iter().take_while(|node| node.name != self.node.name);
                tokio::time::sleep(earlier.map(|_| BETWEEN_FOUNDERS).sum()).await;
                etcd_membership(&nodes.iter().map(|it| (it.name.clone(), it.etcd_peer_url())).collect::<Vec<_>>(), true)
            }
            Admission::Joining { quorum, leaving, .. } => etcd_membership(&self.join(quorum, leaving).await?, false),
        };
        let text: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        self.shell.write(paths::ETCD_MEMBERSHIP, text.as_bytes()).await
    }
}

/// A member's vote. Deleting it removes the member, before its machine is stopped.
pub struct Vote {
    pub node: Node,
    /// `None` for a member that has its vote already.
    pub quorum: Option<Quorum>,
}

impl Vote {
    pub fn id(node: &str) -> Id {
        Id::new("etcd-vote", node)
    }

    pub fn outline_of(node: &str) -> Outline {
        let outline = Outline::new(Self::id(node), node, "vote in etcd", Stage::Bootstrap);
        outline.within(api_id()).needs([service_id(node, "etcd"), installation_id(node)]).precious()
    }
}

#[async_trait]
impl Resource for Vote {
    fn outline(&self) -> Outline {
        Self::outline_of(&self.node.name)
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(self.quorum.is_none()))
    }

    async fn apply(&self) -> Result<()> {
        let Some(quorum) = &self.quorum else { return Ok(()) };
        let promote = async || match quorum.member(&self.node).await?.context("the member is not listed")? {
            member if member.is_learner => {
                quorum.ask(&self.node, &["member", "promote", &format!("{:x}", member.id)]).await.map(drop)
            }
            _ => Ok(()),
        };
        promote.retry(PATIENCE).await
    }
}
