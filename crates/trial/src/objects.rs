//! Sends every object that would be installed through the throw-away API server.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::core::Status;
use kube::{Api, Client, ResourceExt};
use seatrial_base::retry::Retry;
use seatrial_render::{Blueprint, node_object, objects, storage_class};

const DEFAULT: &str = "default";
/// The system's namespaces and Service range appear just after the server is ready.
const SETTLING: Retry = Retry::polling(Duration::from_secs(5));

/// Returns the API server's answer, if the error is one.
fn status(error: &anyhow::Error) -> Option<&Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

/// Deletes the default ServiceAccount. The controller manager recreates it, which shows that its controllers run.
pub(crate) async fn delete_default_account(client: Client) -> Result<()> {
    match Api::<ServiceAccount>::namespaced(client, DEFAULT).delete(DEFAULT, &DeleteParams::default()).await {
        Ok(_) | Err(kube::Error::Api(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) async fn await_default_account(client: Client, retry: Retry) -> Result<()> {
    let accounts = Api::<ServiceAccount>::namespaced(client, DEFAULT);
    retry.run(async || Ok(accounts.get(DEFAULT).await?)).await.map(drop)
}

pub(crate) fn all(blueprint: &Blueprint) -> Result<Vec<DynamicObject>> {
    let spec = &blueprint.spec;
    let nodes = blueprint.layout.0.iter().map(|node| node_object(spec, node));
    let all = objects(spec, seatrial_platforms::REGISTRY)
        .into_iter()
        .chain(nodes)
        .chain(spec.storage.as_ref().map(storage_class));
    Ok(all.map(serde_json::from_value).collect::<Result<_, _>>()?)
}

/// Returns the first refusal, if there is one.
pub(crate) async fn dry_run(client: &Client, blueprint: &Blueprint) -> Result<Option<String>> {
    let refusals = try_join_all(all(blueprint)?.iter().map(|object| refusal(client, object))).await?;
    Ok(refusals.into_iter().flatten().next())
}

async fn refusal(client: &Client, object: &DynamicObject) -> Result<Option<String>> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let mut params = PatchParams::apply("seatrial").validation_strict();
    // A Namespace is really created, because other objects go into it.
    params.dry_run = kind.kind != "Namespace";
    let name = object.name_any();
    let patch = Patch::Apply(object);
    let apply = async || Ok(api.patch(&name, &params, &patch).await?);
    let Err(error) = SETTLING.run_if(apply, |error| status(error).is_some_and(is_retryable)).await else {
        return Ok(None);
    };
    match status(&error) {
        Some(status) => {
            Ok(Some(format!("the cluster's own {} {name:?} cannot be made: {}", kind.kind, status.message)))
        }
        None => Err(error),
    }
}

fn is_retryable(status: &Status) -> bool {
    status.code >= 500
        || status.code == 429
        || status.details.as_ref().is_some_and(|details| details.kind == "namespaces")
}
