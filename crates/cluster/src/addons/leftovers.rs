//! The CRDs and the namespace that were made for a release. They go with it, unless they hold something of the user's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::Addons;
use seatrial_api::{Payload, items, name_of, refusal};

pub(super) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// On a CRD: the releases that it came with.
pub(super) const RELEASES: &str = "seatrial/releases";

/// What Kubernetes puts in every namespace, or what only outlives its owner for a while.
const INCIDENTAL_KINDS: [&str; 5] = ["events", "leases", "endpoints", "endpointslices", "controllerrevisions"];
const INCIDENTAL_OBJECTS: [(&str, &str); 2] = [("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")];

pub(super) async fn remove(addons: &Addons, namespace: &str, release: &str) -> Result<()> {
    let api = &addons.api;
    let own = format!("{namespace}/{release}");
    for crd in api.list_metadata(&format!("{CRDS}?{}", addons.selector())).await? {
        let (mut others, path) = (releases_of(&crd), format!("{CRDS}/{}", name_of(&crd)));
        if !others.remove(&own) {
            continue;
        }
        match instances(addons, name_of(&crd)).await?.first() {
            _ if !others.is_empty() => {
                drop(api.merge(&path, &json!({"metadata": {"annotations": {RELEASES: listing(others)}}})).await?)
            }
            None => api.delete(&path).await?,
            Some(object) => addons.progress.note(&format!(
                "the CRD {} stays, as {} would go with it",
                name_of(&crd),
                name_of(object)
            )),
        }
    }
    let path = format!("/api/v1/namespaces/{namespace}");
    if api.get(&path).await?.is_some_and(|live| addons.owns(&live)) {
        match occupant(addons, namespace, |_| true).await {
            Ok(None) => api.delete(&path).await?,
            Ok(Some(object)) => addons.progress.note(&format!("the namespace {namespace} stays, as it holds {object}")),
            Err(error) => addons
                .progress
                .note(&format!("the namespace {namespace} stays, as not all of it can be seen: {error:#}")),
        }
    }
    Ok(())
}

pub(super) fn releases_of(crd: &Value) -> BTreeSet<String> {
    crd["metadata"]["annotations"][RELEASES].as_str().unwrap_or_default().split_whitespace().map(Into::into).collect()
}

pub(super) fn listing(releases: BTreeSet<String>) -> String {
    Vec::from_iter(releases).join(" ")
}

/// The metadata of every object of a CRD's kind.
pub(super) async fn instances(addons: &Addons, crd: &str) -> Result<Vec<Value>> {
    let crd = addons.api.get(&format!("{CRDS}/{crd}")).await?.unwrap_or_default();
    let served =
        items(&crd["spec"]["versions"]).filter(|it| it["served"] == true).max_by_key(|it| it["storage"] == true);
    let Some(version) = served else { return Ok(Vec::new()) };
    let parts = [&crd["spec"]["group"], &version["name"], &crd["spec"]["names"]["plural"]];
    addons.api.list_metadata(&format!("/apis/{}", parts.map(|it| it.as_str().unwrap_or_default()).join("/"))).await
}

/// Something in the namespace that somebody has put there, and that `counts`.
pub(super) async fn occupant(
    addons: &Addons,
    namespace: &str,
    counts: impl Fn(&Value) -> bool,
) -> Result<Option<String>> {
    let api = &addons.api;
    let groups = api.get("/apis").await?.unwrap_or_default();
    let versions = items(&groups["groups"]).filter_map(|group| group["preferredVersion"]["groupVersion"].as_str());
    for root in ["/api/v1".to_owned()].into_iter().chain(versions.map(|version| format!("/apis/{version}"))) {
        // A group whose CRDs have just been deleted is still listed for a moment.
        let listing: Value = match api.once(http::Method::GET, &root, Payload::Nothing).await {
            Err(error) if refusal(&error) == Some(404) => continue,
            answer => serde_json::from_str(&answer?)?,
        };
        let is_stored = |kind: &&Value| {
            kind["namespaced"] == true
                && ["list", "delete"].iter().all(|verb| items(&kind["verbs"]).any(|it| it == verb))
        };
        for kind in items(&listing["resources"])
            .filter(is_stored)
            .filter_map(|it| it["name"].as_str())
            .filter(|it| !INCIDENTAL_KINDS.contains(it))
        {
            let objects = match api.list_metadata(&format!("{root}/namespaces/{namespace}/{kind}")).await {
                Err(error) if refusal(&error) == Some(404) => continue,
                objects => objects?,
            };
            let is_leaving =
                |object: &Value| !object["metadata"]["deletionTimestamp"].is_null() && kind != "persistentvolumeclaims";
            if let Some(object) = objects
                .iter()
                .find(|it| counts(it) && !is_leaving(it) && !INCIDENTAL_OBJECTS.contains(&(kind, name_of(it))))
            {
                return Ok(Some(format!("{kind}/{}", name_of(object))));
            }
        }
    }
    Ok(None)
}
