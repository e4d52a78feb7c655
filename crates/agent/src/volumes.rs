//! Node-local volumes. A control plane turns each claim into a PersistentVolume; the node keeps its folder.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use seatrial_base::{files, mounts};
use seatrial_render::{LOCAL_PROVISIONER, NODE_FOLDERS, VOLUME_NODE, VOLUME_PENDING, VOLUME_PREFIX, paths};
use serde_json::json;

use crate::api::follow;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Each control plane does this. They agree on a volume's name, so it does not matter who comes first.
pub(crate) async fn provision(client: Client) -> Result<()> {
    follow(&Api::<PersistentVolumeClaim>::all(client.clone()), watcher::Config::default(), async |claim| {
        let note = |name: &str| claim.annotations().get(&format!("volume.kubernetes.io/{name}"));
        let spec = claim.spec.clone().unwrap_or_default();
        let is_waiting = spec.volume_name.is_none() && claim.metadata.deletion_timestamp.is_none();
        if !is_waiting || note("storage-provisioner").is_none_or(|name| name != LOCAL_PROVISIONER) {
            return Ok(());
        }
        let is_shared = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
        let node = match note("selected-node") {
            _ if is_shared => return refuse(&client, &claim, "a folder on one node cannot be shared with others; ask for ReadWriteOnce").await,
            _ if spec.volume_mode.as_deref() == Some("Block") => return refuse(&client, &claim, "a folder cannot be a block device").await,
            _ if spec.data_source_ref.is_some() || spec.selector.is_some() => return refuse(&client, &claim, "data sources and selectors are not supported").await,
            None => return refuse(&client, &claim, "its class must have volumeBindingMode: WaitForFirstConsumer").await,
            Some(node) => node,
        };
        let class = Api::<StorageClass>::all(client.clone()).get(spec.storage_class_name.as_deref().unwrap_or_default()).await?;
        let name = format!("{VOLUME_PREFIX}{}", claim.uid().unwrap_or_default());
        let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let volume: PersistentVolume = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {VOLUME_NODE: node}, "annotations": {"pv.kubernetes.io/provisioned-by": LOCAL_PROVISIONER, VOLUME_PENDING: "true"}},
            "spec": {
                "capacity": spec.resources.and_then(|resources| resources.requests),
                "accessModes": spec.access_modes,
                "claimRef": claim.object_ref(&()),
                "storageClassName": spec.storage_class_name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "local": {"path": format!("{}/{name}", paths::VOLUMES)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            },
        }))?;
        unless_there(Api::all(client.clone()).create(&PostParams::default(), &volume).await)
    })
    .await
}

/// The claim stays pending, and says why in `kubectl describe`.
async fn refuse(client: &Client, claim: &PersistentVolumeClaim, reason: &str) -> Result<()> {
    let event: Event = serde_json::from_value(json!({
        "metadata": {"name": format!("seatrial-{}", claim.uid().unwrap_or_default())},
        "involvedObject": claim.object_ref(&()),
        "type": "Warning",
        "reason": "ProvisioningFailed",
        "message": reason,
        "source": {"component": LOCAL_PROVISIONER},
    }))?;
    unless_there(
        Api::namespaced(client.clone(), &claim.namespace().unwrap_or_default())
            .create(&PostParams::default(), &event)
            .await,
    )
}

fn unless_there<T>(outcome: kube::Result<T>) -> Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

/// A folder goes only when its volume is released and asks for that. One whose volume has simply vanished stays.
pub(crate) async fn keep_folders(client: Client, node: &str) -> Result<()> {
    let owner = std::fs::read_to_string(paths::OWNER).with_context(|| format!("cannot read {}", paths::OWNER))?;
    let cluster_id = owner.split(' ').next().unwrap_or_default();
    let volumes = Api::<PersistentVolume>::all(client);
    follow(&volumes, watcher::Config::default().labels(&format!("{VOLUME_NODE}={node}")), async |volume| {
        // The name holds no slash and starts with no dot, which the path in the object might.
        let name = volume.name_any();
        let (folder, record) = (Path::new(paths::VOLUMES).join(&name), Path::new(paths::VOLUME_OWNERS).join(&name));
        let recorded = files::read(&record)?;
        let is_anothers = recorded.as_ref().is_some_and(|id| id.trim_ascii() != cluster_id.as_bytes());
        let is_released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if is_released && policy == Some("Delete") {
            if !is_anothers {
                let name = name.clone();
                tokio::task::spawn_blocking(move || remove_folder(&name)).await??;
            }
            let this_one = Preconditions { uid: volume.uid(), resource_version: None };
            return match volumes.delete(&name, &DeleteParams::default().preconditions(this_one)).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                other => Ok(other.map(drop)?),
            };
        }
        let is_pending = volume.annotations().contains_key(VOLUME_PENDING);
        if !is_pending && !folder.exists() {
            // An empty folder would pass for the volume. Without one, the kubelet refuses to start its pods.
            tracing::warn!("the volume {name} has lost its data: {} is gone", folder.display());
            return Ok(());
        }
        if recorded.is_none() {
            // No user of the host can reach what is inside.
            files::make_folder(Path::new(paths::VOLUMES), 0o700)?;
            files::make_folder(Path::new(paths::VOLUME_OWNERS), 0o700)?;
            files::write(&record, format!("{cluster_id}\n"), 0o600)?;
        }
        if is_pending {
            // Any user of the pod may write to it.
            files::make_folder(&folder, 0o777)?;
            std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777))?;
            let made = Patch::Merge(json!({"metadata": {"annotations": {VOLUME_PENDING: null}}}));
            volumes.patch(&name, &PatchParams::default(), &made).await?;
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

/// Lists on the Node which folders hold data, since the Machine controller cannot look at a machine's disk.
pub(crate) async fn report_folders(node: &str) -> Result<()> {
    let mut has_reported = false;
    loop {
        let folders = folders_with_data()?.join(" ");
        // A restore brings back an older Node, so a list is compared again for as long as it is not empty.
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
    let nodes = Api::<Node>::all(crate::api::client(paths::KUBELET_KUBECONFIG).await?);
    if nodes.get(node).await?.annotations().get(NODE_FOLDERS).map_or("", String::as_str) != folders {
        let value = Some(folders).filter(|folders| !folders.is_empty());
        let patch = Patch::Merge(json!({"metadata": {"annotations": {NODE_FOLDERS: value}}}));
        nodes.patch(node, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
