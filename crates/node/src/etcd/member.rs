//! A control plane's membership in etcd, and its promotion from learner to voting member.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use seatrial_base::{ExitCode, Failure, Unit};
use seatrial_engine::{Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_render::{Node, etcd_membership, paths};

use super::client::{RETRY, has_quorum};
use super::quorum::EtcdMembers;
use crate::Shell;

/// Prints which of the membership, the joining marker and the data a control plane has.
const INSPECT: &str = r#"
[ ! -e "$1" ] || sed -n 's/^ETCD_INITIAL_CLUSTER_STATE=//p' "$1"
[ ! -e "$2" ] || echo joining
if find "$3" -name '*.wal' -size +0 2>/dev/null | grep -q .; then echo data; fi"#;

/// Stops etcd and moves its data aside, never deleting it. A member that has lost its WAL may still run, or may have
/// left a database.
const START_OVER: &str = r#"
[ ! -e /etc/systemd/system/etcd.service ] || systemctl stop etcd
if [ -e "$1/member" ]; then mkdir -p "$2"; mv "$1/member" "$2/$(date +%s)-lost-member"; fi"#;

/// The state of a control plane's etcd, as read from its disk.
#[derive(Default)]
pub struct Disk {
    /// The file with the initial member list exists.
    pub has_membership: bool,
    /// The member has not been confirmed as a voting member yet.
    pub is_joining: bool,
    /// The member is joining an existing cluster as a learner.
    pub is_learner: bool,
    pub has_data: bool,
}

impl Disk {
    pub async fn ask(shell: &Shell) -> Result<Self> {
        let output = shell.run(INSPECT, &[paths::ETCD_MEMBERSHIP, paths::ETCD_JOINING, paths::ETCD_WAL]).await?;
        let has = |word: &str| output.lines().any(|line| line == word);
        Ok(Self {
            has_membership: has("new") || has("existing"),
            is_joining: has("joining"),
            is_learner: has("joining") && has("existing"),
            has_data: has("data"),
        })
    }
}

/// How a control plane's etcd gets its initial member list.
pub enum JoinMode {
    /// These control planes bootstrap a new etcd cluster together.
    Bootstrap(Vec<Node>),
    /// The control plane is one of these members of an existing cluster, and has its data.
    Existing(Vec<Node>),
    Joining {
        quorum: EtcdMembers,
        /// The members that are being removed. An unhealthy one is removed before the join, since etcd refuses a new
        /// member while one is down.
        leaving: Vec<(Node, Shell)>,
        /// The join waits for this resource, since etcd allows only one learner at a time.
        after: Option<ResourceId>,
    },
}

/// A control plane's etcd membership, which is configured before its etcd starts.
pub struct EtcdMember {
    pub node: Node,
    pub shell: Shell,
    pub join_mode: JoinMode,
}

impl EtcdMember {
    pub fn id(node: &str) -> ResourceId {
        ResourceId::EtcdMember(node.into())
    }

    async fn join(&self, quorum: &EtcdMembers, leaving: &[(Node, Shell)]) -> Result<Vec<(String, String)>> {
        self.shell.run(START_OVER, &[paths::ETCD_DATA, paths::REPLACED]).await?;
        for (node, shell) in leaving {
            if !has_quorum(shell).await {
                quorum.remove(node).await?;
            }
        }
        // A member with this address that has started before is a stale entry for this machine, whose data is gone.
        if quorum.member(&self.node).await?.is_some_and(|member| !member.name.is_empty()) {
            quorum.remove(&self.node).await?;
        }
        let add = async || match quorum.member(&self.node).await? {
            Some(_) => Ok(()),
            None => {
                let url = format!("--peer-urls={}", self.node.etcd_peer_url());
                quorum.ask(Some(&self.node), &["member", "add", &self.node.name, "--learner", &url]).await.map(drop)
            }
        };
        RETRY.run(add).await?;
        let members = quorum.members(Some(&self.node)).await?.into_iter().filter(|member| !member.name.is_empty());
        let others = members.map(|member| (member.name, member.peer_urls.concat()));
        Ok(others.chain([(self.node.name.clone(), self.node.etcd_peer_url())]).collect())
    }
}

#[async_trait]
impl Resource for EtcdMember {
    fn meta(&self) -> ResourceMeta {
        let name = &self.node.name;
        let meta = ResourceMeta::new(Self::id(name), Scope::Node(name.into()), "etcd member", ExitCode::Bootstrap)
            .parent(ResourceId::Installation(name.into()));
        match &self.join_mode {
            JoinMode::Bootstrap(_) | JoinMode::Existing(_) => meta,
            JoinMode::Joining { after, .. } => meta.needs([ResourceId::Api]).needs(after.clone()),
        }
    }

    async fn observe(&self) -> Result<Found> {
        let disk = Disk::ask(&self.shell).await?;
        let is_current = match self.join_mode {
            JoinMode::Bootstrap(_) => disk.has_data || disk.is_joining,
            JoinMode::Existing(_) => disk.has_data,
            JoinMode::Joining { .. } => disk.has_data && disk.is_learner,
        };
        Ok(Found::present_if(disk.has_membership && is_current))
    }

    async fn apply(&self) -> Result<()> {
        let peers = |nodes: &[Node]| nodes.iter().map(|it| (it.name.clone(), it.etcd_peer_url())).collect::<Vec<_>>();
        let variables = match &self.join_mode {
            JoinMode::Bootstrap(nodes) => etcd_membership(&peers(nodes), true),
            JoinMode::Existing(nodes) => {
                let lost =
                    Failure::new(ExitCode::Bootstrap, "etcd has lost its data here").help("run this command again");
                ensure!(Disk::ask(&self.shell).await?.has_data, lost);
                etcd_membership(&peers(nodes), false)
            }
            JoinMode::Joining { quorum, leaving, .. } => etcd_membership(&self.join(quorum, leaving).await?, false),
        };
        let text: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        self.shell.write(paths::ETCD_MEMBERSHIP, text.as_bytes()).await?;
        let script = match self.join_mode {
            JoinMode::Existing(_) => return Ok(()),
            JoinMode::Bootstrap(_) => r#": >"$1""#,
            // A rejoining member is started here. Its unit exists, and may have been observed as running before `join`
            // stopped it.
            JoinMode::Joining { .. } => r#": >"$1"; [ ! -e "$2" ] || systemctl start --no-block etcd"#,
        };
        self.shell.run(script, &[paths::ETCD_JOINING, &paths::unit("etcd")]).await.map(drop)
    }
}

/// A learner's promotion to a voting member. Deleting it removes the member, before its machine is stopped.
pub struct EtcdPromotion {
    pub node: Node,
    pub shell: Shell,
    /// `None` if the member is a voting member already.
    pub quorum: Option<EtcdMembers>,
}

impl EtcdPromotion {
    pub fn id(node: &str) -> ResourceId {
        ResourceId::EtcdPromotion(node.into())
    }

    pub fn meta_of(node: &str) -> ResourceMeta {
        let meta =
            ResourceMeta::new(Self::id(node), Scope::Node(node.into()), "etcd voting member", ExitCode::Bootstrap);
        meta.parent(ResourceId::Api)
            .needs([ResourceId::Unit(node.into(), Unit::Etcd), ResourceId::Installation(node.into())])
            .requires_approval()
    }
}

#[async_trait]
impl Resource for EtcdPromotion {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of(&self.node.name)
    }

    async fn observe(&self) -> Result<Found> {
        let Ok(disk) = Disk::ask(&self.shell).await else { return Ok(Found::Unknown) };
        Ok(Found::present_if(self.quorum.is_none() && !disk.is_joining))
    }

    async fn apply(&self) -> Result<()> {
        if let Some(quorum) = &self.quorum {
            let promote = async || match quorum.member(&self.node).await?.context("the member is not listed")? {
                member if member.is_learner => {
                    quorum.ask(Some(&self.node), &["member", "promote", &format!("{:x}", member.id)]).await.map(drop)
                }
                _ => Ok(()),
            };
            RETRY.run(promote).await?;
        }
        self.shell.run(r#"rm -f "$1""#, &[paths::ETCD_JOINING]).await.map(drop)
    }
}
