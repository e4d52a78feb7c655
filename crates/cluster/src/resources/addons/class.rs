//! The default StorageClass. seatrial never creates a second default, and never deletes a class that is in use.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use http::StatusCode;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use seatrial_api::{Api, ObjectExt};
use seatrial_base::ExitCode;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_render::{DEFAULT_CLASS, yaml};
use serde_json::json;

use super::context::{Addons, OWNER};

const OLD_DEFAULT_CLASS: &str = "storageclass.beta.kubernetes.io/is-default-class";

pub(crate) struct ClassResource {
    pub addons: Arc<Addons>,
    pub body: StorageClass,
}

pub(super) fn is_default(class: &StorageClass) -> bool {
    [DEFAULT_CLASS, OLD_DEFAULT_CLASS].iter().any(|key| class.annotation(key) == Some("true"))
}

/// Whether `other` is the user's, and keeps seatrial from making a default class called `name`.
pub(super) fn is_in_the_way(addons: &Addons, other: &StorageClass, name: &str) -> bool {
    !addons.owns(other) && (is_default(other) || other.name() == name)
}

fn fields(class: &StorageClass) -> Fields {
    let mut shown = json!({
        "name": class.name(),
        "default": is_default(class),
        "provisioner": class.provisioner,
        "parameters": class.parameters,
        "reclaimPolicy": class.reclaim_policy,
        "volumeBindingMode": class.volume_binding_mode,
        "allowVolumeExpansion": class.allow_volume_expansion,
        "mountOptions": class.mount_options,
        "allowedTopologies": class.allowed_topologies,
    });
    if let Some(settings) = shown.as_object_mut() {
        settings.retain(|_, value| !value.is_null());
    }
    shown.sort_all_objects();
    [("class".into(), Field::text(yaml(&shown)))].into()
}

fn differs_in_an_immutable_field(live: &StorageClass, wanted: &StorageClass) -> bool {
    live.provisioner != wanted.provisioner
        || live.parameters != wanted.parameters
        || live.reclaim_policy != wanted.reclaim_policy
        || live.volume_binding_mode != wanted.volume_binding_mode
}

/// Deletes every class of ours except `kept`. A class that a volume or claim still names stays, but is no longer the
/// default.
pub(super) async fn retire(addons: &Addons, kept: Option<&str>) -> Result<()> {
    let classes = addons.api.all::<StorageClass>();
    for class in classes.list().await? {
        let name = class.name();
        if !addons.owns(&class) || Some(name) == kept {
            continue;
        }
        if !classes_in_use(&addons.api).await?.contains(name) {
            classes.delete(name).await?;
        } else if is_default(&class) {
            let patch = json!({"metadata": {"annotations": {DEFAULT_CLASS: null, OLD_DEFAULT_CLASS: null}}});
            classes.patch(name, &patch).await?;
            addons
                .progress
                .note(&format!("the class {name} stays for the volumes that use it, but is no longer the default"));
        }
    }
    Ok(())
}

async fn classes_in_use(api: &Api) -> Result<HashSet<String>> {
    let volumes = api.all::<PersistentVolume>().list().await?;
    let claims = api.all::<PersistentVolumeClaim>().list().await?;
    let of_volumes = volumes.into_iter().filter_map(|volume| volume.spec?.storage_class_name);
    let of_claims = claims.into_iter().filter_map(|claim| claim.spec?.storage_class_name);
    Ok(of_volumes.chain(of_claims).collect())
}

impl ClassResource {
    pub fn meta_of() -> ResourceMeta {
        ResourceMeta::new(ResourceId::StorageClass, Scope::Cluster, "default StorageClass", ExitCode::Install)
            .parent(ResourceId::Api)
    }
}

#[async_trait]
impl Resource for ClassResource {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of()
    }

    fn wanted(&self) -> Fields {
        fields(&self.body)
    }

    async fn observe(&self) -> Result<Found> {
        let mut ours = self.addons.api.all::<StorageClass>().list().await?;
        ours.retain(|class| self.addons.owns(class));
        // A default class with another name is reported first, since it must be retired even if the wanted class
        // exists.
        let former = ours.iter().rfind(|class| is_default(class) && class.name() != self.body.name());
        let found = former.or_else(|| ours.iter().find(|class| class.name() == self.body.name()));
        Ok(found.map_or(Found::Absent, |class| Found::Present(fields(class))))
    }

    async fn apply(&self) -> Result<()> {
        let classes = self.addons.api.all::<StorageClass>();
        let name = self.body.name();
        let live = classes.list().await?;
        // Preflight checks this too, but cannot if the cluster was stopped.
        if let Some(other) = live.iter().find(|other| is_in_the_way(&self.addons, other, name)) {
            let note = format!("the cluster has the class {} of its own, so seatrial makes none", other.name());
            self.addons.progress.note(&note);
            return Ok(());
        }
        retire(&self.addons, Some(name)).await?;
        let mut wanted = self.body.clone();
        wanted.labels_mut().insert(OWNER.into(), self.addons.cluster_id.clone());
        let must_recreate = live.iter().any(|live| live.name() == name && differs_in_an_immutable_field(live, &wanted));
        match classes.apply(name, &wanted).await {
            Ok(_) => {}
            // An immutable field differs, so the class is recreated. Deleting a class does not affect its volumes.
            Err(error) if must_recreate && error.status() == Some(StatusCode::UNPROCESSABLE_ENTITY) => {
                classes.delete(name).await?;
                classes.apply(name, &wanted).await?;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
