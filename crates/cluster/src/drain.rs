//! Moving a node's pods elsewhere, as far as their disruption budgets allow, and then deleting it.

use std::sync::Once;

use anyhow::{Result, bail};
use http::Method;
use seatrial_base::progress::Progress;
use seatrial_base::{Failure, Stage};
use serde_json::{Value, json};

use crate::api::{Api, Payload, is_ready, items, name_of, refusal};
use crate::node_object::DRAINING;
use crate::ready::{LONG, until};

pub(crate) async fn remove_node(api: &Api, name: &str, progress: &dyn Progress) -> Result<()> {
    let path = format!("/api/v1/nodes/{name}");
    if api
        .merge(&path, &json!({"metadata": {"annotations": {DRAINING: "true"}}, "spec": {"unschedulable": true}}))
        .await?
        .is_none()
    {
        return Ok(());
    }
    let said = Once::new();
    let round = async || {
        // On a node that is down, no kubelet will ever confirm that a pod has ended.
        let is_up = api.get(&path).await?.is_some_and(|node| is_ready(&node));
        let mut waiting = None;
        for pod in api
            .list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"))
            .await?
            .iter()
            .filter(|pod| must_move(pod))
        {
            let title =
                format!("the pod {}/{}", pod["metadata"]["namespace"].as_str().unwrap_or_default(), name_of(pod));
            if pod["metadata"]["deletionTimestamp"].is_null() && !evict(api, pod).await? {
                said.call_once(|| progress.note(&format!("{name}: waiting for the disruption budget of {title}")));
                waiting = Some(format!("a disruption budget does not let {title} go"));
            } else if is_up {
                waiting.get_or_insert(format!("{title} has not ended"));
            }
        }
        waiting.map_or(Ok(()), |reason| bail!(reason))
    };
    let help = "the node stays cordoned; make room for the pod or relax its budget and apply again, or put the node back in the file";
    until(LONG, round).await.map_err(|error| Failure::from_error(&error, Stage::Install).help(help))?;
    api.delete(&path).await
}

/// A DaemonSet's pod and a static one belong to the node.
fn must_move(pod: &Value) -> bool {
    !items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
}

/// Returns false if a budget forbids it for now.
async fn evict(api: &Api, pod: &Value) -> Result<bool> {
    let (namespace, name) = (pod["metadata"]["namespace"].as_str().unwrap_or_default(), name_of(pod));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
    match api
        .once(
            Method::POST,
            &format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
            Payload::Body("json", &eviction),
        )
        .await
    {
        Err(error) if refusal(&error) == Some(429) => Ok(false),
        Err(error) if refusal(&error) != Some(404) => Err(error),
        _ => Ok(true),
    }
}
