//! Moves a node's pods elsewhere, as far as their disruption budgets allow.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use seatrial_base::progress::Progress;
use serde_json::json;

use crate::client::Api;
use crate::object::{NodeExt, ObjectExt};
use crate::wait::{LONG, until};

/// A Node has this annotation while seatrial drains it, so that an abandoned drain can be undone.
pub const DRAINING: &str = "seatrial/draining";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Removal,
    /// The node will return, so a pod that no controller would recreate stays on it.
    Upgrade,
}

/// Why a drain has not finished. Each variant holds a pod as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Blocker {
    #[error("a disruption budget does not let the pod {0} go")]
    Budget(String),
    #[error("the pod {0} has not ended")]
    Terminating(String),
}

/// Evicts the node's pods, and waits up to five minutes for them to terminate.
pub async fn drain(api: &Api, name: &str, cause: Cause, progress: &dyn Progress) -> Result<()> {
    let reported = Mutex::new(HashSet::new());
    let is_new = |blocker: &Blocker| reported.lock().unwrap_or_else(PoisonError::into_inner).insert(blocker.clone());
    let is_drained = async || {
        let Some(blocker) = evict_pods(api, name, cause).await? else { return Ok(()) };
        if matches!(blocker, Blocker::Budget(_)) && is_new(&blocker) {
            progress.note(&format!("{name}: waiting, as {blocker}"));
        }
        Err(blocker.into())
    };
    until(LONG, is_drained).await
}

/// Cordons the node and evicts the pods that budgets allow, without waiting for them to terminate.
pub async fn evict_pods(api: &Api, name: &str, cause: Cause) -> Result<Option<Blocker>> {
    let nodes = api.all::<Node>();
    let Some(node) = nodes.get(name).await? else { return Ok(None) };
    // A node that the user has cordoned gets no annotation, so it stays cordoned after the drain.
    if !node.is_cordoned() {
        let cordon = json!({"metadata": {"annotations": {DRAINING: "true"}}, "spec": {"unschedulable": true}});
        nodes.patch(name, &cordon).await?;
    }
    let mut blocker = None;
    let pods = api.all::<Pod>().list_with(&ListParams::default().fields(&format!("spec.nodeName={name}"))).await?;
    for pod in pods.iter().filter(|pod| must_move(pod, cause)) {
        let namespace = pod.namespace().unwrap_or_default();
        let title = format!("{namespace}/{}", pod.name());
        if !pod.is_deleting() && !api.namespaced::<Pod>(&namespace).evict(pod).await? {
            blocker = Some(Blocker::Budget(title));
        } else if node.is_ready() {
            // On a node that is down, no kubelet will ever confirm that a pod has ended.
            blocker.get_or_insert(Blocker::Terminating(title));
        }
    }
    Ok(blocker)
}

/// Whether seatrial has cordoned the node, as opposed to the user.
pub fn is_draining(node: &Node) -> bool {
    node.annotation(DRAINING).is_some()
}

/// Undoes seatrial's own cordon.
pub async fn uncordon(api: &Api, node: &Node) -> Result<()> {
    if is_draining(node) {
        let patch = json!({"metadata": {"annotations": {DRAINING: null}}, "spec": {"unschedulable": null}});
        api.all::<Node>().patch(node.name(), &patch).await?;
    }
    Ok(())
}

fn must_move(pod: &Pod, cause: Cause) -> bool {
    let owners = pod.owner_references();
    // The owner of a static pod is its Node.
    let belongs_to_node = owners.iter().any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node");
    let has_controller = owners.iter().any(|owner| owner.controller == Some(true));
    !belongs_to_node && (cause == Cause::Removal || has_controller)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

    use super::*;

    fn moves(owner: Option<&str>) -> [bool; 2] {
        let mut pod = Pod::default();
        let owner =
            owner.map(|kind| OwnerReference { kind: kind.into(), controller: Some(true), ..Default::default() });
        pod.owner_references_mut().extend(owner);
        [Cause::Removal, Cause::Upgrade].map(|cause| must_move(&pod, cause))
    }

    #[test]
    fn a_bare_pod_is_evicted_only_from_a_node_that_goes_and_the_nodes_own_pods_never() {
        assert_eq!(moves(Some("ReplicaSet")), [true, true]);
        assert_eq!(moves(None), [true, false]);
        assert_eq!(moves(Some("DaemonSet")), [false, false]);
        assert_eq!(moves(Some("Node")), [false, false]);
    }
}
