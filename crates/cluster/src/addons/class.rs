//! The default StorageClass. There is never a second one, and no volume loses its class.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_base::ExitCode;
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::{DEFAULT_CLASS, api_path, yaml};
use serde_json::{Value, json};

use super::{Addons, OWNER};
use seatrial_api::{name_of, refusal};

pub(super) const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const OLD_DEFAULT_CLASS: &str = "storageclass.beta.kubernetes.io/is-default-class";
const SETTINGS: [&str; 7] = [
    "provisioner",
    "parameters",
    "reclaimPolicy",
    "volumeBindingMode",
    "allowVolumeExpansion",
    "mountOptions",
    "allowedTopologies",
];

pub(crate) struct ClassResource {
    pub addons: Arc<Addons>,
    pub body: Value,
}

pub(super) fn is_default(class: &Value) -> bool {
    [DEFAULT_CLASS, OLD_DEFAULT_CLASS].iter().any(|key| class["metadata"]["annotations"][key] == "true")
}

fn fields(class: &Value) -> Fields {
    let mut shown = json!({"name": name_of(class), "default": is_default(class)});
    SETTINGS.iter().filter(|key| !class[**key].is_null()).for_each(|key| shown[*key] = class[*key].clone());
    shown.sort_all_objects();
    [("class".into(), Field::text(yaml(&shown)))].into()
}

/// Takes every class of ours out of service but `kept`. One that a volume or claim still names stays, as no default.
pub(super) async fn retire(addons: &Addons, kept: Option<&str>) -> Result<()> {
    let api = &addons.api;
    for class in api.list(CLASSES).await?.iter().filter(|class| addons.owns(class) && Some(name_of(class)) != kept) {
        let path = format!("{CLASSES}/{}", name_of(class));
        let users =
            [api.list("/api/v1/persistentvolumes").await?, api.list("/api/v1/persistentvolumeclaims").await?].concat();
        if !users.iter().any(|user| user["spec"]["storageClassName"] == name_of(class)) {
            api.delete(&path).await?;
        } else if is_default(class) {
            api.merge(&path, &json!({"metadata": {"annotations": {DEFAULT_CLASS: null, OLD_DEFAULT_CLASS: null}}}))
                .await?;
            addons.progress.note(&format!(
                "the class {} stays for the volumes that use it, but is no longer the default",
                name_of(class)
            ));
        }
    }
    Ok(())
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
        let classes = self.addons.api.list(CLASSES).await?;
        let rank = |class: &&Value| {
            (is_default(class) && name_of(class) != name_of(&self.body), name_of(class) == name_of(&self.body))
        };
        let ours =
            classes.iter().filter(|class| self.addons.owns(class) && rank(class) != (false, false)).max_by_key(rank);
        Ok(ours.map_or(Found::Absent, |class| Found::Present(fields(class))))
    }

    async fn apply(&self) -> Result<()> {
        let api = &self.addons.api;
        // The review looks for this too, but not on a cluster that was stopped.
        let is_in_the_way =
            |other: &Value| !self.addons.owns(other) && (is_default(other) || name_of(other) == name_of(&self.body));
        if let Some(other) = api.list(CLASSES).await?.into_iter().find(is_in_the_way) {
            self.addons
                .progress
                .note(&format!("the cluster has the class {} of its own, so seatrial makes none", name_of(&other)));
            return Ok(());
        }
        retire(&self.addons, Some(name_of(&self.body))).await?;
        let mut body = self.body.clone();
        body["metadata"]["labels"] = json!({OWNER: self.addons.cluster_id});
        let Err(error) = api.apply(&body).await else { return Ok(()) };
        // Most of a class cannot change. Making it anew leaves its volumes as they are.
        if refusal(&error) != Some(422)
            || !error.to_string().contains("Forbidden") && !error.to_string().contains("immutable")
        {
            return Err(error);
        }
        api.delete(&api_path(&body)).await?;
        api.apply(&body).await.map(drop)
    }
}
