//! Each control plane keeps a copy of the folder's state, which keeps several copies of the folder in sync.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use futures::future::join_all;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::Entries;
use seatrial_node::etcd::Disk;
use seatrial_node::{Owner, Platform, Power};
use seatrial_render::{Layout, Node, paths};
use serde::{Deserialize, Serialize};
use tokio::process::Child;

use crate::persistence::state::{FORMAT, State, parse};

const FILE: &str = "/var/lib/seatrial/cluster.json";

const READ_STATE: &str = r#"
[ -e "$1" ] || exit 0
cat "$1"
[ ! -e "$2" ] || cat "$2""#;

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoteState {
    #[serde(flatten)]
    pub state: State,
    pub ledger: Entries,
}

impl RemoteState {
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        parse(bytes, path, FORMAT)
    }
}

/// The result of querying the control planes.
#[derive(Default)]
pub(crate) struct ControlPlaneStatus {
    pub newest: Option<RemoteState>,
    /// The control planes that are known to have no etcd data, or to be learners still.
    pub uninitialized: HashSet<String>,
    /// The control planes that could not be queried or locked, other than stopped ones.
    pub unreachable: Vec<(String, Failure)>,
    /// The control planes that answered and belong to this cluster.
    pub reachable: Vec<Node>,
    /// Whether any control plane has etcd's membership or data. If so, newly generated keys would not work.
    pub is_alive: bool,
    /// No other command can change the cluster while these child processes hold their locks.
    locks: HashMap<String, Child>,
}

impl ControlPlaneStatus {
    /// Queries every running control plane, and locks it if `lock` is set. Locks that are already held are kept.
    pub async fn ask(&mut self, platform: &dyn Platform, nodes: &[Node], cluster_id: &str, lock: bool) -> Result<()> {
        let mut locks = std::mem::take(&mut self.locks);
        locks.retain(|_, child| child.try_wait().is_ok_and(|status| status.is_none()));
        let ask = async |node: &Node| {
            let shell = platform.shell(node);
            match shell.0.power().await? {
                Power::Absent => return Ok(Some((None, String::new(), Disk::default()))),
                Power::Stopped => return Ok(None),
                Power::Running => {}
            }
            let held = if lock && !locks.contains_key(&node.name) { Some(shell.lock().await?) } else { None };
            let (answer, disk) = tokio::try_join!(shell.run(READ_STATE, &[paths::OWNER, FILE]), Disk::ask(&shell))?;
            anyhow::Ok(Some((held, answer, disk)))
        };
        let answers = join_all(nodes.iter().map(ask)).await;
        let mut control_plane_status = Self { locks, ..Self::default() };
        for (node, outcome) in nodes.iter().zip(answers) {
            let (held, answer, disk) = match outcome {
                Ok(Some(said)) => said,
                Ok(None) => continue,
                Err(error) => {
                    control_plane_status
                        .unreachable
                        .push((node.name.clone(), Failure::from_error(error, ExitCode::Infrastructure)));
                    continue;
                }
            };
            if let Some(held) = held {
                let busy = || {
                    Failure::new(
                        ExitCode::Other,
                        format!("another seatrial command is changing this cluster, and holds {}", node.name),
                    )
                };
                control_plane_status
                    .locks
                    .insert(node.name.clone(), held.ok_or_else(|| busy().help("wait for it to end"))?);
            }
            let mut lines = answer.splitn(2, '\n');
            let is_ours = lines.next().and_then(Owner::parse).is_some_and(|owner| owner.cluster_id == cluster_id);
            control_plane_status.is_alive |= is_ours && (disk.has_membership || disk.has_data);
            if !disk.has_data || disk.is_learner {
                control_plane_status.uninitialized.insert(node.name.clone());
            }
            if !is_ours {
                continue;
            }
            control_plane_status.reachable.push(node.clone());
            if let Some(text) = lines.next().filter(|text| !text.is_empty()) {
                let remote_state = RemoteState::parse(text.as_bytes(), Path::new(&format!("{FILE} on {}", node.name)))?;
                control_plane_status.newest = [control_plane_status.newest.take(), Some(remote_state)]
                    .into_iter()
                    .flatten()
                    .max_by_key(|it| it.state.rank());
            }
        }
        *self = control_plane_status;
        Ok(())
    }

    /// Fails if one of `layout`'s control planes could not be asked. It may hold a newer state, or another command's
    /// lock.
    pub fn require_answers(&self, layout: &Layout) -> Result<(), Failure> {
        match self.unreachable.iter().find(|(name, _)| layout.node(name).is_some()) {
            Some((name, failure)) => Err(failure.clone().context(name)),
            None => Ok(()),
        }
    }
}

pub(crate) async fn publish(platform: &dyn Platform, nodes: &[Node], remote_state: &RemoteState) -> Result<()> {
    let text = serde_json::to_vec(remote_state)?;
    on_majority(nodes, async |node| platform.shell(node).write(FILE, &text).await)
        .await
        .context("cannot copy the state")
}

/// Writes to each node, and succeeds if a majority does. Any majority that is read later then has the newest copy.
pub(crate) async fn on_majority(nodes: &[Node], write: impl AsyncFn(&Node) -> Result<()>) -> Result<()> {
    let outcomes = join_all(nodes.iter().map(async |node| write(node).await.context(node.name.clone()))).await;
    let mut errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    if !errors.is_empty() && 2 * errors.len() >= nodes.len() { Err(errors.remove(0)) } else { Ok(()) }
}
