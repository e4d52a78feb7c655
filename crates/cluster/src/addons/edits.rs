//! A release's objects that were edited or deleted since Helm installed them.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use seatrial_api::drift::{self, Installer};
use seatrial_api::{Api, Payload, refusal};
use seatrial_helm::Manifest;
use serde_json::Value;

use super::Addons;

/// These run to their end, and may be removed afterwards.
const FINITE_KINDS: [&str; 2] = ["Job", "Pod"];
const PARALLEL_OBJECTS: usize = 16;

pub(super) struct Edit {
    title: String,
    /// `None` if its kind is no longer served.
    collection: Option<String>,
    wanted: Value,
    /// Empty if the object is gone.
    fields: Vec<String>,
}

/// `objects` are as Helm stored them, since rendering them again may give other random values.
pub(super) async fn find(api: &Api, namespace: &str, objects: Vec<Manifest>) -> Result<Vec<Edit>> {
    let kinds = api.kinds().await?;
    let look = async |object: Manifest| {
        let Manifest { text, api_version, kind, name, .. } = &object;
        let title = format!("{kind} {name}");
        let wanted: Value = serde_saphyr::from_str_with_options(text, lenient())
            .ok()
            .with_context(|| format!("cannot read {title}"))?;
        let collection = kinds.get(&(api_version.clone(), kind.clone())).map(|(plural, is_namespaced)| {
            let root = if api_version.contains('/') { "apis" } else { "api" };
            match is_namespaced {
                true => format!(
                    "/{root}/{api_version}/namespaces/{}/{plural}",
                    object.namespace.as_deref().unwrap_or(namespace)
                ),
                false => format!("/{root}/{api_version}/{plural}"),
            }
        });
        let mut fields = Vec::new();
        if let Some(collection) = &collection {
            let path = format!("{collection}/{name}");
            if let Some(live) = api.get(&path).await.context(title.clone())? {
                fields = drift::find(api, &path, &wanted, live, Installer::Helm).await.context(title.clone())?;
                if fields.is_empty() {
                    return Ok(None);
                }
            }
        }
        anyhow::Ok(Some(Edit { title, collection, wanted, fields }))
    };
    let lasting = objects.into_iter().filter(|it| !it.name.is_empty() && !FINITE_KINDS.contains(&it.kind.as_str()));
    let looks: Vec<_> = lasting.map(look).collect();
    let edits: Vec<_> = stream::iter(looks).buffered(PARALLEL_OBJECTS).try_collect().await?;
    Ok(edits.into_iter().flatten().collect())
}

/// As Helm reads YAML: `0400` is octal, and of a key that is rendered twice the last one wins.
fn lenient() -> serde_saphyr::Options {
    serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, legacy_octal_numbers: true }
}

impl Edit {
    pub fn line(&self) -> String {
        match self.fields.is_empty() {
            true if self.wanted["kind"] == "PersistentVolumeClaim" => {
                format!("{}: deleted, and a new claim has none of its data\n", self.title)
            }
            true => format!("{}: deleted\n", self.title),
            false => format!("{}: edited in {}\n", self.title, self.fields.join(", ")),
        }
    }

    pub fn is_kind_served(&self) -> bool {
        self.collection.is_some()
    }

    pub async fn undo(mut self, addons: &Addons, namespace: &str, release: &str) -> Result<()> {
        let api = &*addons.api;
        let collection = self.collection.with_context(|| format!("the kind of {} is not served", self.title))?;
        let path = format!("{collection}/{}", seatrial_api::name_of(&self.wanted));
        let outcome = match api.get(&path).await? {
            Some(live) => drift::undo(api, &path, &self.wanted, live, Installer::Helm).await,
            None => {
                // Helm upgrades only what is marked as its own.
                let metadata = &mut self.wanted["metadata"];
                metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
                metadata["annotations"]["meta.helm.sh/release-name"] = release.into();
                metadata["annotations"]["meta.helm.sh/release-namespace"] = namespace.into();
                let url = format!("{collection}?fieldManager=helm");
                api.send(Method::POST, &url, Payload::Body("json", &self.wanted)).await.map(drop)
            }
        };
        match outcome {
            // A claim that has been enlarged, or another field that cannot go back, must not hold up all other changes.
            Err(error) if !self.fields.is_empty() && matches!(refusal(&error), Some(403 | 422)) => {
                let advice = "give the chart's values what the object has now";
                addons.progress.note(&format!("the edit of {} cannot be undone ({error}); {advice}", self.title));
                Ok(())
            }
            outcome => outcome.with_context(|| format!("cannot restore {}", self.title)),
        }
    }
}
