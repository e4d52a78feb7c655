//! Turns each claim of the node-local class into a PersistentVolume. Its node then makes the folder.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{
    Event, EventSource, LocalVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume,
    PersistentVolumeClaim, PersistentVolumeSpec, VolumeNodeAffinity,
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;
use kube::runtime::watcher;
use kube::{Resource, ResourceExt};
use seatrial_api::{Api, ObjectExt, follow};
use seatrial_render::{LOCAL_PROVISIONER, VOLUME_NODE, VOLUME_PENDING, VOLUME_PREFIX, paths};

const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Every control plane runs this. All derive the same name for a volume, so it does not matter which one is first.
pub(crate) async fn run(api: &Api) -> Result<()> {
    follow(kube::Api::all(api.client()), watcher::Config::default(), async |claim| provision(api, &claim).await).await
}

async fn provision(api: &Api, claim: &PersistentVolumeClaim) -> Result<()> {
    let Some(spec) = &claim.spec else { return Ok(()) };
    if spec.volume_name.is_some() || claim.is_deleting() || claim.annotation(PROVISIONER) != Some(LOCAL_PROVISIONER) {
        return Ok(());
    }
    match node_for(claim) {
        Ok(node) => {
            let name = spec.storage_class_name.as_deref().unwrap_or_default();
            let class = api.all::<StorageClass>().once().get(name).await?;
            let class = class.with_context(|| format!("there is no StorageClass {name}"))?;
            api.all().once().create_if_absent(&volume(claim, class, node)).await?;
        }
        Err(reason) => {
            let events = api.namespaced(&claim.namespace().unwrap_or_default()).once();
            events.create_if_absent(&refusal(claim, reason)).await?;
        }
    }
    Ok(())
}

/// The node that gets the claim's folder, or why a folder cannot serve the claim.
fn node_for(claim: &PersistentVolumeClaim) -> Result<&str, &'static str> {
    let spec = claim.spec.clone().unwrap_or_default();
    if spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")) {
        return Err("a folder on one node cannot be shared with others; ask for ReadWriteOnce");
    }
    if spec.volume_mode.as_deref() == Some("Block") {
        return Err("a folder cannot be a block device");
    }
    if spec.data_source_ref.is_some() || spec.selector.is_some() {
        return Err("data sources and selectors are not supported");
    }
    claim.annotation(SELECTED_NODE).ok_or("its class must have volumeBindingMode: WaitForFirstConsumer")
}

fn volume(claim: &PersistentVolumeClaim, class: StorageClass, node: &str) -> PersistentVolume {
    let wanted = claim.spec.clone().unwrap_or_default();
    let name = format!("{VOLUME_PREFIX}{}", claim.uid().unwrap_or_default());
    let on_node = NodeSelectorRequirement {
        key: "kubernetes.io/hostname".into(),
        operator: "In".into(),
        values: Some(vec![node.into()]),
    };
    let term = NodeSelectorTerm { match_expressions: Some(vec![on_node]), match_fields: None };
    let spec = PersistentVolumeSpec {
        capacity: wanted.resources.and_then(|resources| resources.requests),
        access_modes: wanted.access_modes,
        claim_ref: Some(claim.object_ref(&())),
        storage_class_name: wanted.storage_class_name,
        persistent_volume_reclaim_policy: class.reclaim_policy,
        local: Some(LocalVolumeSource { path: format!("{}/{name}", paths::VOLUMES), fs_type: None }),
        node_affinity: Some(VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms: vec![term] }) }),
        ..PersistentVolumeSpec::default()
    };
    let annotations = [("pv.kubernetes.io/provisioned-by", LOCAL_PROVISIONER), (VOLUME_PENDING, "true")];
    let metadata = ObjectMeta {
        name: Some(name),
        labels: Some([(VOLUME_NODE.into(), node.into())].into()),
        annotations: Some(annotations.map(|(key, value)| (key.into(), value.into())).into()),
        ..ObjectMeta::default()
    };
    PersistentVolume { metadata, spec: Some(spec), status: None }
}

/// The claim stays pending, and `kubectl describe` shows this event.
fn refusal(claim: &PersistentVolumeClaim, reason: &str) -> Event {
    let name = format!("seatrial-{}", claim.uid().unwrap_or_default());
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: claim.object_ref(&()),
        type_: Some("Warning".into()),
        reason: Some("ProvisioningFailed".into()),
        message: Some(reason.into()),
        source: Some(EventSource { component: Some(LOCAL_PROVISIONER.into()), host: None }),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_gets_a_folder_only_on_its_selected_node_and_only_for_that_node() {
        let mut claim = PersistentVolumeClaim::default();
        assert!(node_for(&claim).unwrap_err().contains("WaitForFirstConsumer"));
        claim.annotations_mut().insert(SELECTED_NODE.into(), "w1".into());
        assert_eq!(node_for(&claim), Ok("w1"));
        claim.spec.get_or_insert_default().access_modes = Some(vec!["ReadWriteMany".into()]);
        assert!(node_for(&claim).unwrap_err().contains("ReadWriteOnce"));
    }
}
