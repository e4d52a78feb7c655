//! Finds the user's data and objects that Helm would delete along with a release's. Deleting them needs
//! `--delete-volumes`.

use anyhow::Result;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use seatrial_api::{Api, ListParams, ObjectExt};
use seatrial_base::{ExitCode, Failure};
use seatrial_helm::Manifest;

use super::context::Addons;
use super::leftovers::{custom_resources, first_object_in};

/// Helm's annotations, which name the release that an object belongs to.
pub(super) const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(super) const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Fails if Helm would delete the user's data or objects. `staying` lists the release's objects after the change.
pub(super) async fn forbid(addons: &Addons, namespace: &str, name: &str, staying: &[Manifest]) -> Result<()> {
    let release = Release { namespace, name, staying };
    let Some(loss) = release.first_loss(&addons.api).await? else { return Ok(()) };
    let help = "have the chart annotate it with helm.sh/resource-policy: keep; or pass --delete-volumes to give it up";
    Err(Failure::new(ExitCode::Other, format!("Helm would delete {loss}, as a part of the release {namespace}/{name}"))
        .help(help)
        .into())
}

/// A release, and the objects that it will consist of after a change.
struct Release<'a> {
    namespace: &'a str,
    name: &'a str,
    staying: &'a [Manifest],
}

impl Release<'_> {
    fn contains(&self, object: &impl ObjectExt) -> bool {
        object.annotation(RELEASE_NAMESPACE) == Some(self.namespace)
            && object.annotation(RELEASE_NAME) == Some(self.name)
    }

    fn deletes(&self, kind: &str, object: &impl ObjectExt) -> bool {
        let stays = self.staying.iter().any(|manifest| manifest.kind == kind && manifest.name == object.name());
        self.contains(object) && !stays && object.annotation("helm.sh/resource-policy") != Some("keep")
    }

    fn is_users(&self, object: &PartialObjectMeta) -> bool {
        !self.contains(object) && object.owner_references().is_empty() && object.label("owner") != Some("helm")
    }

    async fn first_loss(&self, api: &Api) -> Result<Option<String>> {
        for claim in api.all::<PersistentVolumeClaim>().list().await? {
            let is_bound = claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some());
            if is_bound && self.deletes(PersistentVolumeClaim::KIND, &claim) {
                return Ok(Some(format!("the claim {} and its data", claim.name())));
            }
        }
        for crd in api.all::<CustomResourceDefinition>().list_metadata(&ListParams::default()).await? {
            if self.deletes(CustomResourceDefinition::KIND, &crd)
                && let Some(object) =
                    custom_resources(api, crd.name()).await?.iter().find(|object| self.is_users(object))
            {
                return Ok(Some(format!("the CRD {} and with it {}", crd.name(), object.name())));
            }
        }
        for namespace in api.all::<Namespace>().list().await? {
            if self.deletes(Namespace::KIND, &namespace)
                && let Some(object) = first_object_in(api, namespace.name(), |object| self.is_users(object)).await?
            {
                return Ok(Some(format!("the namespace {} and with it {object}", namespace.name())));
            }
        }
        Ok(None)
    }
}
