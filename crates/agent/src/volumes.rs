//! Node-local volumes. A control plane turns each claim into a PersistentVolume; the node keeps its folder.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use seatrial_base::{files, mounts};
use seatrial_render::{LOCAL_PROVISIONER, VOLUME_NODE, VOLUME_PREFIX, paths};
use serde_json::json;

use crate::api::follow;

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
            "metadata": {"name": name, "labels": {VOLUME_NODE: node}, "annotations": {"pv.kubernetes.io/provisioned-by": LOCAL_PROVISIONER}},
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
    let volumes = Api::<PersistentVolume>::all(client);
    follow(&volumes, watcher::Config::default().labels(&format!("{VOLUME_NODE}={node}")), async |volume| {
        // From the name, which holds no slash, and never from the path that the object gives.
        let folder = Path::new(paths::VOLUMES).join(volume.name_any());
        let is_released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
        if is_released
            && volume
                .spec
                .as_ref()
                .is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
        {
            tokio::task::spawn_blocking(move || mounts::remove_folder(&folder)).await??;
            let this_one = Preconditions { uid: volume.uid(), resource_version: None };
            match volumes.delete(&volume.name_any(), &DeleteParams::default().preconditions(this_one)).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                other => drop(other?),
            }
        } else if !is_released && !folder.exists() {
            // Any user of the pod may write to it, and no user of the host can reach it.
            files::make_folder(Path::new(paths::VOLUMES), 0o700)?;
            files::make_folder(&folder, 0o777)?;
            std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777))?;
        }
        Ok(())
    })
    .await
}
