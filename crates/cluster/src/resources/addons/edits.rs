//! A release's objects that were edited or deleted since Helm installed them.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_api::discovery::ServedKind;
use seatrial_api::drift::{self, Installer};
use seatrial_api::{Api, Collection, name_of};
use seatrial_helm::Manifest;
use serde_json::Value;

use super::context::Addons;
use super::losses::{RELEASE_NAME, RELEASE_NAMESPACE};

/// Objects of these kinds run to completion and may be deleted afterwards, so they are not compared.
const FINITE_KINDS: [&str; 2] = ["Job", "Pod"];
const PARALLEL_OBJECTS: usize = 16;

pub(super) struct Edit {
    title: String,
    /// `None` if the object's kind is no longer served.
    kind: Option<ServedKind>,
    namespace: String,
    wanted: Value,
    /// The edited fields. The list is empty if the object was deleted.
    fields: Vec<String>,
}

/// `objects` are as Helm stored them, since rendering them again may give other random values.
pub(super) async fn find(api: &Api, namespace: &str, objects: Vec<Manifest>) -> Result<Vec<Edit>> {
    let kinds = api.kinds().await?;
    let mut comparisons = Vec::new();
    for object in objects {
        if !object.name.is_empty() && !FINITE_KINDS.contains(&object.kind.as_str()) {
            comparisons.push(compare(api, &kinds, namespace, object));
        }
    }
    let edits: Vec<_> = stream::iter(comparisons).buffered(PARALLEL_OBJECTS).try_collect().await?;
    Ok(edits.into_iter().flatten().collect())
}

async fn compare(api: &Api, kinds: &[ServedKind], namespace: &str, object: Manifest) -> Result<Option<Edit>> {
    let title = format!("{} {}", object.kind, object.name);
    // The parser's own message could quote a secret.
    let wanted = serde_saphyr::from_str_with_options(&object.text, lenient()).ok();
    let kind =
        kinds.iter().find(|kind| kind.resource.api_version == object.api_version && kind.resource.kind == object.kind);
    let mut edit = Edit {
        wanted: wanted.with_context(|| format!("cannot read {title}"))?,
        title,
        kind: kind.cloned(),
        namespace: object.namespace.unwrap_or_else(|| namespace.into()),
        fields: Vec::new(),
    };
    if let Some(objects) = edit.collection(api)
        && let Some(live) = objects.get(&object.name).await.context(edit.title.clone())?
    {
        edit.fields = drift::find(objects, &edit.wanted, live, Installer::Helm).await.context(edit.title.clone())?;
        if edit.fields.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(edit))
}

/// Parses YAML as Helm does: `0400` is octal, and the last value of a duplicate key wins.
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
        self.kind.is_some()
    }

    fn collection<'a>(&self, api: &'a Api) -> Option<Collection<'a, Value>> {
        let kind = self.kind.as_ref()?;
        Some(api.dynamic(&kind.resource, kind.is_namespaced.then_some(&self.namespace)))
    }

    pub async fn undo(mut self, addons: &Addons, namespace: &str, release: &str) -> Result<()> {
        let objects =
            self.collection(&addons.api).with_context(|| format!("the kind of {} is not served", self.title))?;
        let outcome = match objects.get(name_of(&self.wanted)).await? {
            Some(live) => drift::undo(objects, &self.wanted, live, Installer::Helm).await,
            None => {
                // Helm upgrades only an object that has its label and annotations.
                let metadata = &mut self.wanted["metadata"];
                metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
                metadata["annotations"][RELEASE_NAME] = release.into();
                metadata["annotations"][RELEASE_NAMESPACE] = namespace.into();
                objects.managed_by(Installer::Helm.manager()).create(&self.wanted).await.map(drop)
            }
        };
        match outcome {
            // An edit that cannot be reverted, such as an expanded claim, must not block all other changes.
            Err(error) if !self.fields.is_empty() && error.is_denied() => {
                let advice = "give the chart's values what the object has now";
                addons.progress.note(&format!("the edit of {} cannot be undone ({error}); {advice}", self.title));
                Ok(())
            }
            outcome => outcome.with_context(|| format!("cannot restore {}", self.title)),
        }
    }
}
