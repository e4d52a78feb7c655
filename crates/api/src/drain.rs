//! Moving a node's pods elsewhere, as far as their disruption budgets allow.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use http::Method;
use seatrial_base::progress::Progress;
use serde_json::{Value, json};

use crate::{Api, LONG, Payload, is_ready, items, name_of, refusal, until};

/// Set while seatrial drains a node, so that a drain that was given up can be undone.
pub const DRAINING: &str = "seatrial/draining";

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Removal,
    /// The node comes back, so a pod that nothing would make again stays on it.
    Upgrade,
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// Waits for up to five minutes.
pub async fn drain(api: &Api, name: &str, cause: Cause, progress: &dyn Progress) -> Result<()> {
    let said = Mutex::new(HashSet::new());
    let round = async || {
        let Some(reason) = round(api, name, cause).await? else { return Ok(()) };
        if reason.starts_with(BUDGET) && said.lock().unwrap_or_else(PoisonError::into_inner).insert(reason.clone()) {
            progress.note(&format!("{name}: waiting, as {reason}"));
        }
        bail!(reason)
    };
    until(LONG, round).await
}

const BUDGET: &str = "a disruption budget";

/// Cordons the node and evicts what may go. Returns what there is still to wait for.
pub async fn round(api: &Api, name: &str, cause: Cause) -> Result<Option<String>> {
    let Some(node) = api.get(&node_path(name)).await? else { return Ok(None) };
    // A node that the user has cordoned stays so afterwards.
    if node["spec"]["unschedulable"] != true {
        let cordon = json!({"metadata": {"annotations": {DRAINING: "true"}}, "spec": {"unschedulable": true}});
        api.merge(&node_path(name), &cordon).await?;
    }
    let mut waiting = None;
    let pods = api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")).await?;
    for pod in pods.iter().filter(|pod| must_move(pod, cause)) {
        let title = format!("the pod {}/{}", pod["metadata"]["namespace"].as_str().unwrap_or_default(), name_of(pod));
        if pod["metadata"]["deletionTimestamp"].is_null() && !evict(api, pod).await? {
            waiting = Some(format!("{BUDGET} does not let {title} go"));
        } else if is_ready(&node) {
            // On a node that is down, no kubelet will ever confirm that a pod has ended.
            waiting.get_or_insert(format!("{title} has not ended"));
        }
    }
    Ok(waiting)
}

/// Undoes seatrial's own cordon.
pub async fn uncordon(api: &Api, node: &Value) -> Result<()> {
    if !node["metadata"]["annotations"][DRAINING].is_null() {
        let patch = json!({"metadata": {"annotations": {DRAINING: null}}, "spec": {"unschedulable": null}});
        api.merge(&node_path(name_of(node)), &patch).await?;
    }
    Ok(())
}

/// A DaemonSet's pod and a static one belong to the node.
fn must_move(pod: &Value, cause: Cause) -> bool {
    let owners = || items(&pod["metadata"]["ownerReferences"]);
    !owners().any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        && (cause == Cause::Removal || owners().any(|owner| owner["controller"] == true))
}

/// Returns false if a budget forbids it for now.
async fn evict(api: &Api, pod: &Value) -> Result<bool> {
    let (namespace, name) = (pod["metadata"]["namespace"].as_str().unwrap_or_default(), name_of(pod));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
    match api.once(Method::POST, &path, Payload::Body("json", &eviction)).await {
        Err(error) if refusal(&error) == Some(429) => Ok(false),
        Err(error) if refusal(&error) != Some(404) => Err(error),
        _ => Ok(true),
    }
}
