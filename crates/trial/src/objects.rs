//! Sends every object that would be installed through the throw-away API server.

use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, StatusCode};
use seatrial_render::{Blueprint, api_path, node_object, objects, storage_class};
use serde_json::Value;

pub(crate) const DEFAULT_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";

pub(crate) async fn delete_default_account(api: &Client) -> Result<()> {
    api.delete(format!("https://localhost{DEFAULT_ACCOUNT}")).send().await?;
    Ok(())
}

/// Returns the first refusal, if there is one.
pub(crate) async fn dry_run(api: &Client, blueprint: &Blueprint) -> Result<Option<String>> {
    let nodes = blueprint.layout.0.iter().map(|node| node_object(&blueprint.spec, node));
    let all: Vec<_> = objects(&blueprint.spec, seatrial_platforms::REGISTRY)
        .into_iter()
        .chain(nodes)
        .chain(blueprint.spec.storage.as_ref().map(storage_class))
        .collect();
    Ok(futures::future::try_join_all(all.iter().map(|object| refusal(api, object))).await?.into_iter().flatten().next())
}

async fn refusal(api: &Client, object: &Value) -> Result<Option<String>> {
    // A Namespace is really created, because other objects go into it.
    let dry = if object["kind"] == "Namespace" { "" } else { "dryRun=All&" };
    let url = format!("https://localhost{}?{dry}fieldValidation=Strict&fieldManager=seatrial", api_path(object));
    let mut tries_left = 50;
    loop {
        let request = api.patch(&url).header("content-type", "application/apply-patch+yaml").body(object.to_string());
        let answer = request.send().await?;
        let status = answer.status();
        if status.is_success() {
            return Ok(None);
        }
        let body: Value = serde_json::from_slice(&answer.bytes().await?).unwrap_or_default();
        // The system's namespaces and Service range appear just after the server is ready.
        let is_retryable = status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || body["details"]["kind"] == "namespaces";
        tries_left -= 1;
        if !is_retryable || tries_left == 0 {
            let kind = object["kind"].as_str().unwrap_or_default();
            let name = &object["metadata"]["name"];
            return Ok(Some(format!(
                "the cluster's own {kind} {name} cannot be made: {}",
                body["message"].as_str().unwrap_or(status.as_str())
            )));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
