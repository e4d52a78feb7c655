//! A MachineSet: as many Machines as it says.

use anyhow::Result;
use seatrial_api::{is_ready, name_of};
use seatrial_base::digest;
use seatrial_cloud::Json;
use seatrial_render::api_path;
use seatrial_render::machine_api::{API_VERSION, FINALIZER, NAMESPACE, POOL_SET, is_of_a_pool, owner_reference};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::controller::View;

const DELETE_FIRST: &str = "machine.openshift.io/delete-machine";

pub(crate) async fn scale(view: &View<'_>, set: &Value, machines: &[Value]) -> Result<()> {
    if !set["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    let (spec, api) = (&set["spec"], view.api);
    let selector = spec["selector"]["matchLabels"].as_object().cloned().unwrap_or_default();
    let mut members = Vec::new();
    for machine in machines.iter().filter(|machine| machine["metadata"]["deletionTimestamp"].is_null()) {
        let matches =
            !selector.is_empty() && selector.iter().all(|(key, value)| machine["metadata"]["labels"][key] == *value);
        match machine.each("/metadata/ownerReferences").find(|owner| owner["controller"] == true) {
            Some(owner) if owner["uid"] == set["metadata"]["uid"] => members.push(machine),
            None if matches => {
                let metadata = json!({"resourceVersion": machine["metadata"]["resourceVersion"], "ownerReferences": [owner_reference(set)]});
                api.merge(&api_path(machine), &json!({"metadata": metadata})).await?;
                members.push(machine);
            }
            _ => {}
        }
    }
    let wanted = spec["replicas"].as_u64().unwrap_or(1) as usize;
    for _ in members.len()..wanted {
        api.create(&new_machine(set)).await?;
    }
    members.sort_by_key(|machine| machine.text("/metadata/creationTimestamp"));
    if spec["deletePolicy"] != "Oldest" {
        members.reverse();
    }
    let goes_by_age = matches!(spec.text("/deletePolicy"), "Oldest" | "Newest");
    members.sort_by_key(|machine| {
        let is_marked = !machine["metadata"]["annotations"][DELETE_FIRST].text("").is_empty()
            || machine["status"]["phase"] == "Failed";
        (!is_marked, goes_by_age || !machine["status"]["nodeRef"].is_null())
    });
    for surplus in members.drain(..members.len().saturating_sub(wanted)) {
        api.delete(&api_path(surplus)).await?;
    }

    let nodes =
        members.iter().filter(|it| !it["status"]["nodeRef"].is_null()).filter_map(|it| view.nodes.get(name_of(it)));
    let ready: Vec<_> = nodes.filter(|node| is_ready(node)).collect();
    let has_lasted = |node: &&&Value| {
        let condition = node.each("/status/conditions").find(|condition| condition["type"] == "Ready");
        let since = condition.and_then(|it| OffsetDateTime::parse(it.text("/lastTransitionTime"), &Rfc3339).ok());
        let least = spec["minReadySeconds"].as_i64().unwrap_or(0);
        least == 0 || since.is_some_and(|since| (OffsetDateTime::now_utc() - since).whole_seconds() >= least)
    };
    let status = json!({
        "replicas": members.len(),
        "readyReplicas": ready.len(),
        "availableReplicas": ready.iter().filter(has_lasted).count(),
        "observedGeneration": set["metadata"]["generation"],
        "labelSelector": selector.iter().map(|(key, value)| format!("{key}={}", value.text(""))).collect::<Vec<_>>().join(","),
    });
    if set["status"] != status {
        api.merge(&format!("{}/status", api_path(set)), &json!({"status": status})).await?;
    }
    Ok(())
}

/// Its name is chosen here, so that a request which is repeated makes no second one.
fn new_machine(set: &Value) -> Value {
    let template = &set["spec"]["template"];
    let mut machine = json!({
        "apiVersion": API_VERSION,
        "kind": "Machine",
        "metadata": {
            "name": format!("{}-{}", name_of(set), &digest::of(digest::random::<16>())[..5]),
            "namespace": NAMESPACE,
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [owner_reference(set)],
            "finalizers": [FINALIZER],
        },
        "spec": template["spec"],
    });
    if is_of_a_pool(set) {
        machine["metadata"]["annotations"][POOL_SET] = name_of(set).into();
    }
    machine
}
