//! The phases that only a restore has.

use std::io::Seek;

use anyhow::{Context, Result};
use futures::future::join_all;
use seatrial_base::mounts;
use seatrial_render::{Node, Role, paths};

use crate::Cluster;
use crate::commands::backup::{Epoch, unpack_snapshot};
use crate::persistence::archive::Backup;

/// The units are killed, since an API server without its etcd is slow to stop and has nothing to lose.
const STOP: &str = r#"
for unit in kube-scheduler kube-controller-manager kube-apiserver etcd; do
  [ -e "/etc/systemd/system/$unit.service" ] || continue
  systemctl stop --no-block "$unit"
  systemctl kill --signal=KILL "$unit" 2>/dev/null || true
  systemctl stop "$unit"
done"#;

/// The new data is fully written before the old is moved aside, and the old is never deleted.
const SWAP: &str = r#"
data=$1 kept=$2
umask 077
rm -rf "$data/incoming"
mkdir -p "$data/incoming"
tar -x --no-same-owner -C "$data/incoming"
sync -f "$data/incoming"
if [ -e "$data/member" ]; then mkdir -p "$kept"; mv "$data/member" "$kept"; echo kept; fi
mv "$data/incoming/member" "$data"
rmdir "$data/incoming""#;

/// Stops the control planes. From here on, no other command may change the cluster until the restore has finished.
pub(crate) async fn stop(cluster: &mut Cluster, backup: &Backup, names: &[String]) -> Result<()> {
    cluster.state.restoring = true;
    cluster.state.uid.clone_from(&backup.remote_state.state.uid);
    cluster.save().await?;
    let nodes = nodes_named(cluster, names);
    let outcomes = join_all(nodes.iter().map(async |node| cluster.platform.shell(node).run(STOP, &[]).await)).await;
    for (node, outcome) in nodes.iter().zip(outcomes) {
        // An old control plane may be lost for good, which is often the reason for the restore.
        if cluster.layout.node(&node.name).is_some() {
            outcome.with_context(|| format!("{}: cannot stop the control plane", node.name))?;
        }
    }
    Ok(())
}

pub(crate) async fn put_data(cluster: &Cluster, backup: &Backup, names: &[String]) -> Result<()> {
    let (members, epoch) = (nodes_named(cluster, names), Epoch::new());
    for node in &members {
        put_data_on(cluster, backup, node, &members, &epoch).await.with_context(|| node.name.clone())?;
    }
    Ok(())
}

async fn put_data_on(cluster: &Cluster, backup: &Backup, node: &Node, members: &[Node], epoch: &Epoch) -> Result<()> {
    let (progress, scratch) = (&cluster.context.progress, cluster.folder.scratch());
    let task = progress.begin(&node.name, "the backup's data", None);
    mounts::remove_folder(&scratch)?;
    unpack_snapshot(backup, &cluster.store, node, members, epoch, &scratch).await?;
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    archive.sparse(false);
    archive.append_dir_all("member", scratch.join("member"))?;
    let mut file = archive.into_inner()?;
    mounts::remove_folder(&scratch)?;
    file.rewind()?;
    let kept = format!("{}/{}-{}", paths::REPLACED, epoch.began, epoch.token);
    if !cluster.platform.shell(node).stream(SWAP, &[paths::ETCD_DATA, &kept], file).await?.is_empty() {
        progress.note(&format!("{}: the data that it had is kept in {kept}", node.name));
    }
    task.finish();
    Ok(())
}

pub(crate) async fn redirect_workers(cluster: &Cluster) -> Result<()> {
    let address = |node: &Node| format!("{}:{}", node.address, paths::API_PORT);
    let servers = serde_json::to_vec(&cluster.layout.control_planes().map(address).collect::<Vec<_>>())?;
    let leaving = cluster.leaving_nodes();
    for node in leaving.iter().filter(|node| node.role == Role::Worker).chain(&cluster.user_managed.0) {
        if let Err(error) = cluster.platform.shell(node).write(paths::LEARNT_SERVERS, &servers).await {
            cluster.context.progress.note(&format!("{} was not told of the control planes: {error:#}", node.name));
        }
    }
    Ok(())
}

fn nodes_named(cluster: &Cluster, names: &[String]) -> Vec<Node> {
    cluster.all_nodes().0.into_iter().filter(|node| names.contains(&node.name)).collect()
}
