//! `backup`: an etcd snapshot with everything needed to restore it, verified before it is written.

use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use futures::future::join_all;
use seatrial_artifacts::Store;
use seatrial_base::{Arch, Artifact, ExitCode, Failure, Version, digest, files, process};
use seatrial_node::{Platform, etcd};
use seatrial_plan::checks::UPGRADE_HELP;
use seatrial_render::{Node, etcd_membership, keys};
use seatrial_spec::Spec;
use seatrial_trial::Proof;

use crate::persistence::archive::{self, Backup};
use crate::persistence::backup_store;
use crate::persistence::folder::LEDGER_HELP;
use crate::persistence::remote_state::RemoteState;
use crate::persistence::state::{Applied, Metadata};
use crate::validation::validate::new_store;
use crate::{Cluster, Context, Folder, Installed};

/// This rate is higher than etcd can write. A restore sets the revision to the Unix time multiplied by this rate, so
/// that it exceeds every revision that a client has seen, even after an earlier restore. A client whose revision is
/// ahead of etcd's would miss changes.
const REVISIONS_A_SECOND: i64 = 50_000;

/// The values that all members must share when etcd starts from a snapshot.
pub(crate) struct Epoch {
    /// The initial cluster token. It is new, so that no member of the old cluster can join.
    pub token: String,
    pub began: i64,
}

impl Epoch {
    pub fn new() -> Self {
        Self { token: digest::of(digest::random::<16>())[..16].into(), began: keys::now() }
    }
}

struct Source<'a> {
    folder: &'a Folder,
    metadata: &'a Metadata,
    remote_state: RemoteState,
    platform: &'a dyn Platform,
    context: &'a Context,
    /// The current file, if it is valid.
    current: Option<Applied>,
}

impl Installed {
    /// `recipients` are age public keys.
    pub async fn back_up(&mut self, path: &Path, recipients: &[String]) -> Result<Proof> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        let recipients = archive::recipients(recipients)?;
        files::require_replaceable(path, "backup", || archive::is_backup(path))?;
        self.catch_up(false).await?;
        if let Some(damage) = &self.ledger_damage {
            return Err(Failure::new(ExitCode::Other, damage).help(LEDGER_HELP).into());
        }
        let state =
            self.state.clone().context("the cluster's keys are lost, and no control plane has a copy to give")?;
        let Self { folder, metadata, platform, context, ledger, current, .. } = &*self;
        let remote_state = RemoteState { state, ledger: ledger.entries() };
        let source =
            Source { folder, metadata, remote_state, platform: &**platform, context, current: current.clone() };
        let (backup, proof) = take(source).await?;
        backup.require_may_replace(path).await?;
        folder.ignore_backup(path)?;
        files::write_with(path, 0o600, |file| backup.write(file, &recipients).map_err(std::io::Error::other))?;
        Ok(proof)
    }
}

pub(crate) async fn before_upgrade(cluster: &Cluster, to: Version) -> Result<()> {
    let Cluster { folder, metadata, platform, context, spec, config, control_plane_status, .. } = cluster;
    let name = format!("before-{to}.backup");
    let current = Some(Applied { spec: spec.clone(), config: config.clone() });
    let outcome = async {
        let source =
            Source { folder, metadata, remote_state: cluster.remote_state(), platform: &**platform, context, current };
        backup_store::put(&**platform, &control_plane_status.reachable, &name, &take(source).await?.0).await
    };
    let outcome = outcome.await.context("cannot take the backup");
    outcome.map_err(|error| Failure::from_error(error, ExitCode::Other).help(UPGRADE_HELP))?;
    context
        .progress
        .note(&format!("the control planes keep the cluster as it is now: `seatrial restore {name}` goes back to it"));
    Ok(())
}

/// Takes the snapshot from the member with the highest revision. A member without quorum may be behind, so it is used
/// only if no member has quorum.
async fn snapshot(source: &Source<'_>) -> Result<File> {
    let nodes: Vec<_> = source.remote_state.state.layout.control_planes().collect();
    let states = join_all(nodes.iter().map(async |node| etcd::status(&source.platform.shell(node)).await)).await;
    let mut outcome = Err(anyhow!("the cluster has no control plane"));
    let mut members = Vec::new();
    for (node, status) in nodes.into_iter().zip(states) {
        match status {
            Ok(status) => members.push((node, status)),
            Err(error) => outcome = Err(error.context(node.name.clone())),
        }
    }
    let has_quorum = members.iter().any(|(_, status)| status.has_quorum);
    members.retain(|(_, status)| status.has_quorum == has_quorum);
    members.sort_by_key(|(_, status)| std::cmp::Reverse(status.revision));
    for (node, _) in members {
        let file = tempfile::tempfile()?;
        let saved = etcd::snapshot(&source.platform.shell(node), file.try_clone()?).await;
        outcome = saved.map(|()| file).context(node.name.clone());
        if outcome.is_ok() && !has_quorum {
            let note = format!("etcd has no quorum, so the snapshot of {} may lack the last writes", node.name);
            source.context.progress.note(&note);
        }
        if outcome.is_ok() {
            break;
        }
    }
    Ok(outcome.map_err(|error| {
        Failure::from_error(error, ExitCode::NotStable).help("`seatrial status` shows etcd's members")
    })?)
}

async fn take(mut source: Source<'_>) -> Result<(Backup, Proof)> {
    let (state, progress) = (&mut source.remote_state.state, &*source.context.progress);
    // Until an apply has succeeded, the state has only the Kubernetes version, so the current file fills in the rest.
    let version = state.immutable.target_version().context("the cluster has not been created")?;
    let stand_in = source.current.clone().map(|it| Applied { spec: Spec { version, ..it.spec }, ..it });
    state.last = state.last.take().or(stand_in);
    let mut spec =
        state.last.as_ref().context("install-config.yaml has errors; `seatrial check` shows them")?.spec.clone();
    source.current.iter().for_each(|current| spec.artifacts = current.spec.artifacts.clone());

    let task = progress.begin("backup", "snapshot of etcd", None);
    let snapshot = snapshot(&source).await?;
    task.finish();

    let lock = files::read(&source.folder.lock_file())?.context("seatrial.lock is missing; restore it from git")?;
    let store = new_store(&spec, seatrial_artifacts::Lock::read(&source.folder.lock_file())?, source.context)?;
    let mut backup = Backup {
        taken: keys::now(),
        metadata: source.metadata.clone(),
        remote_state: source.remote_state,
        lock,
        snapshot,
    };
    let task = progress.begin("backup", "a throw-away etcd and API server read it", None);
    let restore = async |node: &Node, folder: &Path| {
        unpack_snapshot(&backup, &store, node, std::slice::from_ref(node), &Epoch::new(), folder).await
    };
    let proof = seatrial_trial::prove(&spec, &backup.remote_state.state.keys, &store, restore)
        .await
        .context("the snapshot is of no use")?;
    task.finish();
    if let Some(uid) = &proof.cluster_uid {
        backup.remote_state.state.require_uid(uid)?;
        backup.remote_state.state.uid = Some(uid.clone());
    }
    Ok((backup, proof))
}

/// Creates, in `folder`, the etcd data directory with which `node` starts as one of `members`.
pub(crate) async fn unpack_snapshot(
    backup: &Backup,
    store: &Store,
    node: &Node,
    members: &[Node],
    epoch: &Epoch,
    folder: &Path,
) -> Result<()> {
    // etcd 3.5 still has the snapshot commands in etcdctl, and Debian ships no etcdutl.
    let program = if store.provides(Artifact::Etcdutl) { Artifact::Etcdutl } else { Artifact::Etcdctl };
    let members: Vec<_> = members.iter().map(|it| (it.name.clone(), it.etcd_peer_url())).collect();
    let program = store.verified(program, Arch::NATIVE).await?.path;
    let run = async |verb: &str, flags: &[String]| {
        let mut command = process::command(&program);
        let outcome =
            process::run(command.env_clear().args(["snapshot", verb]).arg(backup.snapshot_path()).args(flags)).await;
        outcome.map_err(|error| anyhow!("{}", error.to_string().lines().last().unwrap_or_default()))
    };
    let status: serde_json::Value = serde_json::from_str(&run("status", &["--write-out=json".into()]).await?)?;
    let revision = status["revision"].as_i64().context("the snapshot has no revision")?;
    let flags = [
        format!("--bump-revision={}", (epoch.began * REVISIONS_A_SECOND - revision).max(1)),
        "--mark-compacted".into(),
        format!("--name={}", node.name),
        format!("--initial-advertise-peer-urls={}", node.etcd_peer_url()),
        format!("--initial-cluster-token={}", epoch.token),
        format!("--initial-cluster={}", etcd_membership(&members, true)["ETCD_INITIAL_CLUSTER"]),
        format!("--data-dir={}", folder.display()),
    ];
    run("restore", &flags).await.map(drop)
}
