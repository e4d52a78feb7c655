//! etcd's membership. A member joins as a learner and gets its vote once it has caught up, so quorum is never at stake.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use futures::future::{join_all, select_ok};
use seatrial_base::Observed;
use seatrial_base::Unit;
use seatrial_base::retry::Retry;
use seatrial_base::{Artifact, ExitCode, Failure};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_plan::checks::cut_off_from_quorum;
use seatrial_render::{Node, etcd_membership, paths};
use serde::Deserialize;

use crate::Shell;

/// etcd refuses a change for five seconds after another, and a promotion until the learner has caught up.
const RETRY: Retry = Retry::slow_polling(Duration::from_secs(120));

/// At bootstrap, a member asks its peers whether it has been a member before, and waits a second for each that is asking too.
const BOOTSTRAP_STAGGER: Duration = Duration::from_millis(200);

/// For work that grows with the data.
const SLOW: &str = "--command-timeout=10m";

/// Prints which of the membership, the joining marker and the data a control plane has.
const INSPECT: &str = r#"
[ ! -e "$1" ] || sed -n 's/^ETCD_INITIAL_CLUSTER_STATE=//p' "$1"
[ ! -e "$2" ] || echo joining
if find "$3" -name '*.wal' -size +0 2>/dev/null | grep -q .; then echo data; fi"#;

/// A member that has lost its log may still run, or have left a database. That is set aside, never deleted.
const START_OVER: &str = r#"
[ ! -e /etc/systemd/system/etcd.service ] || systemctl stop etcd
if [ -e "$1/member" ]; then mkdir -p "$2"; mv "$1/member" "$2/$(date +%s)-lost-member"; fi"#;

/// What a control plane's disk says of its etcd.
#[derive(Default)]
pub struct Disk {
    /// It has been told who the members are.
    pub has_membership: bool,
    /// It has not got its vote yet.
    pub is_joining: bool,
    /// It joins a cluster that exists, as a learner.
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
        exec "$program" --endpoints=https://127.0.0.1:2379 --dial-timeout=2s --command-timeout=3s --cacert="$pki/ca.crt" \
          --cert="$pki/healthcheck-client.crt" --key="$pki/healthcheck-client.key" "$@""#;
    let (program, pki) = (paths::program(Artifact::Etcdctl), paths::pki("etcd"));
    let outcome = shell.run(script, &[&[program.as_str(), &pki], args].concat()).await;
    // Its last line says what went wrong; those before are its client's log.
    outcome.map_err(|error| anyhow!("{}", error.to_string().lines().last().unwrap_or_default()))
}

/// What a member says of itself.
pub struct Status {
    /// It serves a linearizable read, so it is part of a quorum. Unlike `endpoint health`, that holds during an alarm.
    pub has_quorum: bool,
    pub is_leader: bool,
    pub revision: i64,
    /// In bytes.
    pub size: u64,
    /// Those of the whole cluster: `NOSPACE` or `CORRUPT`.
    pub alarms: Vec<&'static str>,
}

const ALARMS: [&str; 2] = ["NOSPACE", "CORRUPT"];
/// Outside the API server's `/registry`.
const PROBE_KEY: &str = "/seatrial/probe";

/// Only a member that is part of a quorum can serve this.
async fn linearizable_read(shell: &Shell) -> Result<()> {
    etcdctl(shell, &["get", PROBE_KEY, "--consistency=l"]).await.map(drop)
}

async fn has_quorum(shell: &Shell) -> bool {
    linearizable_read(shell).await.is_ok()
}

pub async fn status(shell: &Shell) -> Result<Status> {
    let (answer, has_quorum) =
        tokio::join!(etcdctl(shell, &["endpoint", "status", "--write-out=json"]), has_quorum(shell));
    let answer: serde_json::Value = serde_json::from_str(&answer.context("etcd does not answer")?)?;
    let status = &answer[0]["Status"];
    let errors = status["errors"].to_string();
    Ok(Status {
        has_quorum,
        is_leader: status["leader"] == status["header"]["member_id"],
        revision: status["header"]["revision"].as_i64().context("etcd's status has no revision")?,
        size: status["dbSize"].as_u64().context("etcd's status has no size")?,
        alarms: ALARMS.into_iter().filter(|alarm| errors.contains(alarm)).collect(),
    })
}

/// Writes a snapshot of a member's data, with its checksum, to `output`.
pub async fn snapshot(shell: &Shell, output: std::fs::File) -> Result<()> {
    let path = format!("{}/snapshot", paths::STATE);
    let saved = etcdctl(shell, &["snapshot", "save", &path, SLOW]).await;
    let sent = shell.fetch(r#"trap 'rm -f "$1" "$1.part"' EXIT; cat "$1""#, &[&path], output).await;
    saved.and(sent)
}

impl Quorum {
    /// Tells for each control plane whether its etcd is part of a quorum.
    pub async fn health(&self) -> Vec<(String, Observed<()>)> {
        let ask = async |(node, shell): &(Node, Shell)| {
            (node.name.clone(), Observed::from_result(linearizable_read(shell).await, ExitCode::NotStable))
        };
        join_all(self.0.iter().map(ask)).await
    }

    /// Fails unless every other member is healthy. A member that is not healthy itself may always restart.
    pub async fn require_safe_restart(&self, node: &Node) -> Result<()> {
        let health = self.health().await;
        let is_healthy = |node: &Node| {
            health.iter().any(|(name, health)| *name == node.name && matches!(health, Observed::Known(())))
        };
        if self.0.len() == 1 || !is_healthy(node) {
            return Ok(());
        }
        let mut missing = Vec::new();
        for member in self.members(None).await?.iter().filter(|member| !member.is_learner) {
            match self.0.iter().find(|(known, _)| member.peer_urls.contains(&known.etcd_peer_url())) {
                Some((known, _)) if is_healthy(known) => {}
                Some((known, _)) => missing.push(known.name.clone()),
                None => missing.push(member.peer_urls.concat()),
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(cut_off_from_quorum(&missing.join(" and ")).into()) }
    }

    /// Asks each member but `except` until one answers.
    async fn ask(&self, except: Option<&Node>, args: &[&str]) -> Result<String> {
        let mut outcome = Err(anyhow!("there is no other control plane"));
        for (_, shell) in self.0.iter().filter(|(node, _)| except.is_none_or(|except| node.name != except.name)) {
            outcome = etcdctl(shell, args).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context("etcd")
    }

    async fn members(&self, except: Option<&Node>) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        Ok(serde_json::from_str::<List>(&self.ask(except, &["member", "list", "--write-out=json"]).await?)?.members)
    }

    async fn member(&self, node: &Node) -> Result<Option<Member>> {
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

/// etcd's alarms. After NOSPACE it refuses every write until the alarm is disarmed, even if there is room again.
pub struct Alarms {
    /// It must not be empty.
    pub quorum: Quorum,
}

impl Alarms {
    fn fields(alarms: &[&str]) -> Fields {
        let text = if alarms.is_empty() { "none".into() } else { alarms.join(", ") };
        [("alarms".into(), Field::text(text))].into()
    }

    async fn status(&self) -> Result<Status> {
        let asked = self.quorum.0.iter().map(|(_, shell)| Box::pin(status(shell)));
        Ok(select_ok(asked).await?.0)
    }
}

#[async_trait]
impl Resource for Alarms {
    fn meta(&self) -> ResourceMeta {
        let members = self.quorum.0.iter().map(|(node, _)| ResourceId::Unit(node.name.clone(), Unit::Etcd));
        // The API cannot be the parent, since the alarms matter most when it is down.
        let parent = ResourceId::Installation(self.quorum.0[0].0.name.clone());
        ResourceMeta::new(ResourceId::EtcdAlarms, Scope::Cluster, "etcd's alarms", ExitCode::Bootstrap)
            .parent(parent)
            .needs(members)
    }

    fn wanted(&self) -> Fields {
        Self::fields(&[])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(self.status().await.map_or(Found::Unknown, |status| Found::Present(Self::fields(&status.alarms))))
    }

    async fn apply(&self) -> Result<()> {
        let status = RETRY.run(|| self.status()).await?;
        if status.alarms.contains(&"CORRUPT") {
            let failure = Failure::new(ExitCode::NotStable, "etcd has found that a member's data is corrupt");
            let help = "`etcdctl alarm list` names the member: delete its /var/lib/etcd/member and apply again, which \
                        copies the data from the others; or run `seatrial restore`";
            return Err(failure.help(help).into());
        }
        if status.alarms.is_empty() {
            return Ok(());
        }
        // This fails if the API server has compacted up to here already.
        let _ = self.quorum.ask(None, &["compact", "--physical", &status.revision.to_string(), SLOW]).await;
        for (node, shell) in &self.quorum.0 {
            etcdctl(shell, &["defrag", SLOW]).await.with_context(|| format!("cannot defragment {}", node.name))?;
        }
        self.quorum.ask(None, &["alarm", "disarm"]).await?;
        // Only a write shows whether the data fits the quota now.
        if self.quorum.ask(None, &["put", PROBE_KEY, "1"]).await.is_err() {
            let size = self.status().await?.size >> 20;
            let message = format!("etcd is full: it holds {size} MiB after compaction, and refuses all writes");
            let help = "raise `kubernetes.etcd.args.quota-backend-bytes`, or delete objects; then apply again";
            return Err(Failure::new(ExitCode::NotStable, message).help(help).into());
        }
        self.quorum.ask(None, &["del", PROBE_KEY]).await.map(drop)
    }
}

/// How a control plane's etcd learns who the others are.
pub enum JoinMode {
    /// All of these start together, as a new cluster.
    Bootstrap(Vec<Node>),
    /// It is one of these members of a cluster that exists, and has the data.
    Existing(Vec<Node>),
    Joining {
        quorum: Quorum,
        /// Members on their way out. A dead one goes first, since etcd admits nobody while one is missing.
        leaving: Vec<(Node, Shell)>,
        /// etcd takes one learner at a time.
        after: Option<ResourceId>,
    },
}

/// A control plane's etcd membership, which is settled before its etcd starts.
pub struct EtcdMember {
    pub node: Node,
    pub shell: Shell,
    pub join_mode: JoinMode,
}

impl EtcdMember {
    pub fn id(node: &str) -> ResourceId {
        ResourceId::EtcdMember(node.into())
    }

    async fn join(&self, quorum: &Quorum, leaving: &[(Node, Shell)]) -> Result<Vec<(String, String)>> {
        self.shell.run(START_OVER, &[paths::ETCD_DATA, paths::REPLACED]).await?;
        for (node, shell) in leaving {
            if !has_quorum(shell).await {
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
            JoinMode::Bootstrap(nodes) => {
                let earlier = nodes.iter().take_while(|node| node.name != self.node.name);
                tokio::time::sleep(earlier.map(|_| BOOTSTRAP_STAGGER).sum()).await;
                etcd_membership(&peers(nodes), true)
            }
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
            // A member that joins again has its unit already, which may have been seen running before it was stopped.
            JoinMode::Joining { .. } => r#": >"$1"; [ ! -e "$2" ] || systemctl start --no-block etcd"#,
        };
        self.shell.run(script, &[paths::ETCD_JOINING, &paths::unit("etcd")]).await.map(drop)
    }
}

/// A learner's promotion to a voting member. Deleting it removes the member, before its machine is stopped.
pub struct EtcdPromotion {
    pub node: Node,
    pub shell: Shell,
    /// `None` for a member that has its vote already.
    pub quorum: Option<Quorum>,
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
