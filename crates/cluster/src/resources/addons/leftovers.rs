//! The CRDs and the namespace that were created for a release. They are deleted with it, unless they hold the user's
//! objects.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::PartialObjectMeta;
use seatrial_api::{Api, ListParams, ObjectExt};
use serde_json::json;

use super::context::Addons;

/// This annotation on a CRD lists the releases that installed it.
pub(super) const RELEASES: &str = "seatrial/releases";

/// These objects do not keep a namespace from being deleted: Kubernetes puts them in every namespace, or they outlive
/// their owner only briefly.
const INCIDENTAL_KINDS: [&str; 5] = ["events", "leases", "endpoints", "endpointslices", "controllerrevisions"];
const INCIDENTAL_OBJECTS: [(&str, &str); 2] = [("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")];

pub(super) async fn remove(addons: &Addons, namespace: &str, release: &str) -> Result<()> {
    remove_crds(addons, &format!("{namespace}/{release}")).await?;
    let namespaces = addons.api.all::<Namespace>();
    if namespaces.get(namespace).await?.is_some_and(|live| addons.owns(&live)) {
        let reason = match first_object_in(&addons.api, namespace, |_| true).await {
            Ok(None) => return Ok(namespaces.delete(namespace).await?),
            Ok(Some(object)) => format!("it holds {object}"),
            Err(error) => format!("not all of it can be seen: {error:#}"),
        };
        addons.progress.note(&format!("the namespace {namespace} stays, as {reason}"));
    }
    Ok(())
}

async fn remove_crds(addons: &Addons, release: &str) -> Result<()> {
    let crds = addons.api.all::<CustomResourceDefinition>();
    for crd in crds.list_metadata(&ListParams::default().labels(&addons.selector())).await? {
        let mut releases = releases_of(&crd);
        if !releases.remove(release) {
            continue;
        }
        if !releases.is_empty() {
            crds.patch(crd.name(), &json!({"metadata": {"annotations": {RELEASES: listing(releases)}}})).await?;
        } else if let Some(object) = custom_resources(&addons.api, crd.name()).await?.first() {
            addons.progress.note(&format!("the CRD {} stays, as {} would go with it", crd.name(), object.name()));
        } else {
            crds.delete(crd.name()).await?;
        }
    }
    Ok(())
}

pub(super) fn releases_of(crd: &impl ObjectExt) -> BTreeSet<String> {
    crd.annotation(RELEASES).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

pub(super) fn listing(releases: BTreeSet<String>) -> String {
    Vec::from_iter(releases).join(" ")
}

/// The metadata of every object of a CRD's kind.
pub(super) async fn custom_resources(api: &Api, crd: &str) -> Result<Vec<PartialObjectMeta>> {
    let Some(CustomResourceDefinition { spec, .. }) = api.all().get(crd).await? else { return Ok(Vec::new()) };
    let served = spec.versions.iter().filter(|version| version.served);
    let Some(version) = served.max_by_key(|version| version.storage) else { return Ok(Vec::new()) };
    let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
    Ok(api.dynamic(&resource, None).list_metadata(&ListParams::default()).await?)
}

/// Names an object that somebody has created in the namespace and that `counts` accepts.
pub(super) async fn first_object_in(
    api: &Api,
    namespace: &str,
    counts: impl Fn(&PartialObjectMeta) -> bool,
) -> Result<Option<String>> {
    for resource in api.namespaced_kinds().await? {
        let plural = resource.plural.as_str();
        if INCIDENTAL_KINDS.contains(&plural) {
            continue;
        }
        let objects = match api.dynamic(&resource, Some(namespace)).list_metadata(&ListParams::default()).await {
            Err(error) if error.is_not_found() => continue,
            objects => objects?,
        };
        for object in objects {
            // A claim that is being deleted still has its data.
            let is_leaving = object.is_deleting() && plural != "persistentvolumeclaims";
            if counts(&object) && !is_leaving && !INCIDENTAL_OBJECTS.contains(&(plural, object.name())) {
                return Ok(Some(format!("{plural}/{}", object.name())));
            }
        }
    }
    Ok(None)
}
