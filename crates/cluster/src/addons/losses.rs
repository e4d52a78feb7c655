//! What Helm would take from the user along with a release's objects. That needs `--delete-volumes`.

use anyhow::Result;
use seatrial_base::{ExitCode, Failure};
use seatrial_helm::Manifest;
use serde_json::Value;

use super::Addons;
use super::leftovers::{CRDS, instances, occupant};
use seatrial_api::name_of;

/// Fails if there is any such loss. `staying` is what the release will consist of afterwards.
pub(super) async fn forbid(addons: &Addons, namespace: &str, name: &str, staying: &[Manifest]) -> Result<()> {
    let Some(loss) = first(addons, namespace, name, staying).await? else { return Ok(()) };
    let help = "have the chart annotate it with helm.sh/resource-policy: keep; or pass --delete-volumes to give it up";
    Err(Failure::new(ExitCode::Other, format!("Helm would delete {loss}, as a part of the release {namespace}/{name}"))
        .help(help)
        .into())
}

async fn first(addons: &Addons, namespace: &str, name: &str, staying: &[Manifest]) -> Result<Option<String>> {
    let note = |object: &Value, key: &str, value: &str| object["metadata"]["annotations"][key] == value;
    let is_its = |object: &Value| {
        note(object, "meta.helm.sh/release-namespace", namespace) && note(object, "meta.helm.sh/release-name", name)
    };
    let goes = |object: &Value, kind: &str| {
        let stays = staying.iter().any(|it| it.kind == kind && it.name == name_of(object));
        is_its(object) && !stays && !note(object, "helm.sh/resource-policy", "keep")
    };
    let is_users = |object: &Value| {
        !is_its(object)
            && object["metadata"]["ownerReferences"].is_null()
            && object["metadata"]["labels"]["owner"] != "helm"
    };

    let claims = addons.api.list("/api/v1/persistentvolumeclaims").await?;
    if let Some(claim) =
        claims.iter().find(|it| goes(it, "PersistentVolumeClaim") && it["spec"]["volumeName"].is_string())
    {
        return Ok(Some(format!("the claim {} and its data", name_of(claim))));
    }
    for crd in addons.api.list_metadata(CRDS).await?.iter().filter(|it| goes(it, "CustomResourceDefinition")) {
        if let Some(object) = instances(addons, name_of(crd)).await?.iter().find(|it| is_users(it)) {
            return Ok(Some(format!("the CRD {} and with it {}", name_of(crd), name_of(object))));
        }
    }
    for space in addons.api.list_metadata("/api/v1/namespaces").await?.iter().filter(|it| goes(it, "Namespace")) {
        if let Some(object) = occupant(addons, name_of(space), is_users).await? {
            return Ok(Some(format!("the namespace {} and with it {object}", name_of(space))));
        }
    }
    Ok(None)
}
