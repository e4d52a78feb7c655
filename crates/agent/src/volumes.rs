//! The folders of this node's local volumes.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::ResourceExt;
use kube::runtime::watcher;
use seatrial_api::volumes::phase;
use seatrial_api::{Api, ObjectExt, follow};
use seatrial_base::{files, mounts};
use seatrial_render::{NODE_FOLDERS, VOLUME_NODE, VOLUME_PENDING, paths};
use serde_json::json;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Creates and deletes the volumes' folders. A folder is deleted only when its volume is `Released` with the reclaim
/// policy `Delete`, so it stays if the PersistentVolume just disappears.
pub(crate) async fn keep_folders(api: &Api, node: &str) -> Result<()> {
    let owner = std::fs::read_to_string(paths::OWNER).with_context(|| format!("cannot read {}", paths::OWNER))?;
    let cluster_id = owner.split(' ').next().unwrap_or_default();
    let volumes = api.all::<PersistentVolume>().once();
    let on_this_node = watcher::Config::default().labels(&format!("{VOLUME_NODE}={node}"));
    follow(kube::Api::all(api.client()), on_this_node, async |volume: PersistentVolume| {
        // The folder is derived from the name, which unlike the object's path cannot hold a slash or start with a dot.
        let name = volume.name_any();
        let folder = Path::new(paths::VOLUMES).join(&name);
        let record = Path::new(paths::VOLUME_OWNERS).join(&name);
        let recorded = files::read(&record)?;
        let is_anothers = recorded.as_ref().is_some_and(|id| id.trim_ascii() != cluster_id.as_bytes());
        let is_released = phase(&volume) == Some("Released");
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if is_released && policy == Some("Delete") {
            if !is_anothers {
                let name = name.clone();
                tokio::task::spawn_blocking(move || remove_folder(&name)).await??;
            }
            return Ok(volumes.delete_exactly(&name, volume.uid()).await?);
        }
        let is_pending = volume.annotations().contains_key(VOLUME_PENDING);
        if !is_pending && !folder.exists() {
            // The folder is not recreated, as an empty one would hide the loss. The kubelet then starts no pod on it.
            tracing::warn!("the volume {name} has lost its data: {} is gone", folder.display());
            return Ok(());
        }
        if recorded.is_none() {
            // The parent folders are private, so the host's other users cannot reach the volumes.
            files::make_folder(Path::new(paths::VOLUMES), 0o700)?;
            files::make_folder(Path::new(paths::VOLUME_OWNERS), 0o700)?;
            files::write(&record, format!("{cluster_id}\n"), 0o600)?;
        }
        if is_pending {
            // The pod may run as any user, so the folder is world-writable.
            files::make_folder(&folder, 0o777)?;
            std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777))?;
            volumes.patch(&name, &json!({"metadata": {"annotations": {VOLUME_PENDING: null}}})).await?;
        }
        Ok(())
    })
    .await
}

/// Deletes a volume's folder, and then the record of its owner.
pub(crate) fn remove_folder(name: &str) -> Result<()> {
    mounts::remove_unless_mounted(&Path::new(paths::VOLUMES).join(name))?;
    files::remove(&Path::new(paths::VOLUME_OWNERS).join(name))
}

/// Annotates the Node with the folders that hold data, since the Machine controller cannot read a machine's disk.
pub(crate) async fn report_folders(node: &str) -> Result<()> {
    let mut has_reported = false;
    loop {
        let folders = folders_with_data()?.join(" ");
        // An etcd restore can bring back an older Node, so the annotation is rechecked while the list is not empty.
        if !folders.is_empty() || !has_reported {
            let outcome = annotate(node, &folders).await.inspect_err(|error| tracing::debug!("{error:#}"));
            has_reported = outcome.is_ok() && folders.is_empty();
        }
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

fn folders_with_data() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in files::unless_missing(std::fs::read_dir(paths::VOLUMES))?.into_iter().flatten().flatten() {
        let has_data = std::fs::read_dir(entry.path()).is_ok_and(|mut content| content.next().is_some());
        if has_data && entry.path() != Path::new(paths::VOLUME_OWNERS) {
            names.push(entry.file_name().display().to_string());
        }
    }
    names.sort();
    Ok(names)
}

/// Only the kubelet's identity may write to the Node.
async fn annotate(node: &str, folders: &str) -> Result<()> {
    let api = Api::from_file(paths::KUBELET_KUBECONFIG).await?;
    let nodes = api.all::<Node>().once();
    let live = nodes.get(node).await?.context("the Node is missing")?;
    let wanted = Some(folders).filter(|folders| !folders.is_empty());
    if live.annotation(NODE_FOLDERS) != wanted {
        nodes.patch(node, &json!({"metadata": {"annotations": {NODE_FOLDERS: wanted}}})).await?;
    }
    Ok(())
}
