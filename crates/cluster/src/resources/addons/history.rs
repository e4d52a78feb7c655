//! Helm's record of a release's revisions, which it keeps in the labels of Secrets.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use seatrial_api::{Api, ListParams, ObjectExt};

pub(super) type Revision = PartialObjectMeta;

/// The oldest revision comes first.
pub(super) async fn history(api: &Api, namespace: &str, name: &str) -> Result<Vec<Revision>> {
    let of_release = ListParams::default().labels(&format!("owner=helm,name={name}"));
    let mut revisions = api.namespaced::<Secret>(namespace).list_metadata(&of_release).await?;
    revisions.sort_by_key(number);
    Ok(revisions)
}

pub(super) fn number(revision: &Revision) -> u64 {
    revision.label("version").and_then(|number| number.parse().ok()).unwrap_or(0)
}

pub(super) fn was_deployed(revision: &Revision) -> bool {
    matches!(revision.label("status"), Some("deployed" | "superseded"))
}
