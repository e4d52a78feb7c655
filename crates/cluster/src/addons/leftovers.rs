//! The CRDs and the namespace that were made for a release. They go with it, unless they hold something of the user's.

use anyhow::Result;
use serde_json::Value;

use super::Addons;
use crate::api::{Payload, items, name_of};

pub(super) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// On a CRD: the release that it came with.
pub(super) const RELEASE: &str = "seatrial/release";

/// What Kubernetes puts in every namespace, or what only outlives its owner for a while.
const INCIDENTAL_KINDS: [&str; 5] = ["events", "leases", "endpoints", "endpointslices", "controllerrevisions"];
const INCIDENTAL_OBJECTS: [(&str, &str); 2] = [("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")];

pub(super) async fn remove(addons: &Addons, namespace: &str, release: &str) -> Result<()> {
    let api = &addons.api;
    let came_with_it = |crd: &&Value| crd["metadata"]["annotations"][RELEASE] == format!("{namespace}/{release}");
    for crd in api.list(&format!("{CRDS}?{}", addons.selector())).await?.iter().filter(came_with_it) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let version = items(&crd["spec"]["versions"])
            .find(|version| version["storage"] == true)
            .map(|it| text(&it["name"]))
            .unwrap_or_default();
        let objects = api
            .list_metadata(&format!(
                "/apis/{}/{version}/{}?limit=1",
                text(&crd["spec"]["group"]),
                text(&crd["spec"]["names"]["plural"])
            ))
            .await?;
        match objects.first() {
            None => api.delete(&format!("{CRDS}/{}", name_of(crd))).await?,
            Some(object) => addons.progress.note(&format!(
                "the CRD {} stays, as {} would go with it",
                name_of(crd),
                name_of(object)
            )),
        }
    }
    let path = format!("/api/v1/namespaces/{namespace}");
    if api.get(&path).await?.is_some_and(|live| addons.owns(&live)) {
        match occupant(addons, namespace).await {
            Ok(None) => api.delete(&path).await?,
            Ok(Some(object)) => addons.progress.note(&format!("the namespace {namespace} stays, as it holds {object}")),
            Err(error) => addons
                .progress
                .note(&format!("the namespace {namespace} stays, as not all of it can be seen: {error:#}")),
        }
    }
    Ok(())
}

/// Something in the namespace that somebody has put there.
async fn occupant(addons: &Addons, namespace: &str) -> Result<Option<String>> {
    let api = &addons.api;
    let groups = api.get("/apis").await?.unwrap_or_default();
    let versions = items(&groups["groups"]).filter_map(|group| group["preferredVersion"]["groupVersion"].as_str());
    for root in ["/api/v1".to_owned()].into_iter().chain(versions.map(|version| format!("/apis/{version}"))) {
        let listing: Value = serde_json::from_str(&api.once(http::Method::GET, &root, Payload::Nothing).await?)?;
        let is_stored = |kind: &&Value| {
            kind["namespaced"] == true
                && ["list", "delete"].iter().all(|verb| items(&kind["verbs"]).any(|it| it == verb))
        };
        for kind in items(&listing["resources"])
            .filter(is_stored)
            .filter_map(|it| it["name"].as_str())
            .filter(|it| !INCIDENTAL_KINDS.contains(it))
        {
            let objects = api.list_metadata(&format!("{root}/namespaces/{namespace}/{kind}")).await?;
            let is_leaving =
                |object: &Value| !object["metadata"]["deletionTimestamp"].is_null() && kind != "persistentvolumeclaims";
            if let Some(object) =
                objects.iter().find(|it| !is_leaving(it) && !INCIDENTAL_OBJECTS.contains(&(kind, name_of(it))))
            {
                return Ok(Some(format!("{kind}/{}", name_of(object))));
            }
        }
    }
    Ok(None)
}
