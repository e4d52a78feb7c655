//! Each control plane keeps a copy of the folder's state, and is where two copies of the folder meet.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use futures::future::join_all;
use seatrial_base::{Failure, Stage};
use seatrial_engine::Entries;
use seatrial_node::{OWNER_FILE, Owner, Platform, Power};
use seatrial_render::{Node, paths};
use serde::{Deserialize, Serialize};
use tokio::process::Child;

use crate::saved::{FORMAT, State, parse};

const FILE: &str = "/var/lib/seatrial/cluster.json";

const VISIT: &str = r#"
[ -e "$1" ] || exit 0
cat "$1"
if [ -e "$2" ]; then echo seated; else echo unseated; fi
if [ -e "$3" ]; then echo serving; else echo idle; fi
[ ! -e "$4" ] || cat "$4""#;

#[derive(Serialize, Deserialize)]
pub(crate) struct Replica {
    #[serde(flatten)]
    pub state: State,
    pub ledger: Entries,
}

impl Replica {
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        parse(bytes, path, FORMAT)
    }
}

/// What the control planes said.
#[derive(Default)]
pub(crate) struct Visit {
    pub newest: Option<Replica>,
    /// Those that are known never to have run an API server.
    pub newcomers: HashSet<String>,
    /// Those that are this cluster's, and answered.
    pub holders: Vec<Node>,
    /// Whether any holds a part of the cluster that its keys went into.
    pub is_alive: bool,
    /// The cluster is ours to change for as long as these are kept.
    locks: HashMap<String, Child>,
}

impl Visit {
    /// Asks every control plane that answers. One that does not is the live check's to report. Locks that are held stay.
    pub async fn ask(&mut self, platform: &dyn Platform, nodes: &[Node], cluster_id: &str, lock: bool) -> Result<()> {
        let mut locks = std::mem::take(&mut self.locks);
        locks.retain(|_, child| child.try_wait().is_ok_and(|status| status.is_none()));
        let ask = async |node: &Node| {
            let shell = platform.shell(node);
            match shell.0.power()? {
                Power::Absent => return Ok((None, String::new())),
                power => ensure!(power == Power::Running, "it is stopped"),
            }
            let held = if lock && !locks.contains_key(&node.name) { Some(shell.lock().await?) } else { None };
            let answer =
                shell.run(VISIT, &[OWNER_FILE, paths::ETCD_MEMBERSHIP, &paths::unit("kube-apiserver"), FILE]).await?;
            Ok((held, answer))
        };
        let answers = join_all(nodes.iter().map(ask)).await;
        let mut visit = Self { locks, ..Self::default() };
        for (node, outcome) in nodes.iter().zip(answers) {
            let Ok((held, answer)) = outcome else { continue };
            if let Some(held) = held {
                let busy = || {
                    Failure::new(
                        Stage::Other,
                        format!("another seatrial command is changing this cluster, and holds {}", node.name),
                    )
                };
                visit.locks.insert(node.name.clone(), held.ok_or_else(|| busy().help("wait for it to end"))?);
            }
            let mut lines = answer.splitn(4, '\n');
            let is_ours = lines.next().and_then(Owner::parse).is_some_and(|owner| owner.cluster_id == cluster_id);
            visit.is_alive |= is_ours && lines.next() == Some("seated");
            if !is_ours || lines.next() != Some("serving") {
                visit.newcomers.insert(node.name.clone());
            }
            if !is_ours {
                continue;
            }
            visit.holders.push(node.clone());
            if let Some(text) = lines.next().filter(|text| !text.is_empty()) {
                let replica = Replica::parse(text.as_bytes(), Path::new(&format!("{FILE} on {}", node.name)))?;
                visit.newest =
                    [visit.newest.take(), Some(replica)].into_iter().flatten().max_by_key(|it| it.state.generation);
            }
        }
        *self = visit;
        Ok(())
    }
}

/// Writes the copy to each node. It is enough that one takes it, as the newest copy counts.
pub(crate) async fn publish(platform: &dyn Platform, nodes: &[Node], replica: &Replica) -> Result<()> {
    let text = serde_json::to_vec(replica)?;
    let outcomes = join_all(nodes.iter().map(async |node| platform.shell(node).write(FILE, &text).await)).await;
    outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()))
}
