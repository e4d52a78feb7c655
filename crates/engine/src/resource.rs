use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_base::{ExitCode, digest};
use serde::{Deserialize, Serialize};

use crate::{Change, ResourceId, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ownership {
    Made,
    /// It was there before, and is never deleted.
    Borrowed,
}

/// A resource's place in the graph. The ledger keeps it, so it must be enough to delete the resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceMeta {
    pub id: ResourceId,
    #[serde(rename = "lane")]
    pub scope: Scope,
    /// It is only ever shown.
    pub title: String,
    /// These are made before it and deleted after it.
    pub needs: Vec<ResourceId>,
    /// What it lives in: it is needed, must run for this to be seen, and takes this with it when deleted.
    #[serde(rename = "within")]
    pub parent: Option<ResourceId>,
    pub ownership: Ownership,
    /// The command exits with this if the resource fails.
    #[serde(rename = "stage")]
    pub exit_code: ExitCode,
    /// Deleting it takes the user's approval, and happens while nothing else does.
    #[serde(rename = "precious")]
    pub requires_approval: bool,
    /// The cloud's own id, where a name can change or come to mean something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    /// Why destroy deletes or keeps it, if there is more to say than who made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ResourceMeta {
    pub fn new(id: ResourceId, scope: Scope, title: impl Into<String>, exit_code: ExitCode) -> Self {
        Self {
            id,
            scope,
            title: title.into(),
            needs: Vec::new(),
            parent: None,
            ownership: Ownership::Made,
            exit_code,
            requires_approval: false,
            handle: None,
            reason: None,
        }
    }

    /// The node that it belongs to. The id counts first, since a node may be called `cluster`.
    pub fn node(&self) -> Option<&str> {
        match &self.scope {
            Scope::Node(name) => Some(name),
            _ => self.id.node(),
        }
    }

    #[must_use]
    pub fn parent(self, parent: ResourceId) -> Self {
        Self { parent: Some(parent), ..self }
    }

    #[must_use]
    pub fn needs(mut self, others: impl IntoIterator<Item = ResourceId>) -> Self {
        self.needs.extend(others);
        self
    }

    #[must_use]
    pub fn requires_approval(self) -> Self {
        Self { requires_approval: true, ..self }
    }

    #[must_use]
    pub fn borrowed(self) -> Self {
        Self { ownership: Ownership::Borrowed, ..self }
    }

    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    pub fn prerequisites(&self) -> impl Iterator<Item = &ResourceId> {
        self.needs.iter().chain(&self.parent)
    }
}

/// One aspect of a resource. The digest is compared; the text is what a diff may show, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// It was found as seatrial wrote it, whatever the ledger says.
    #[serde(skip)]
    pub is_unedited: bool,
}

impl Field {
    pub fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { digest: digest::of(&text), text: Some(text), is_unedited: false }
    }

    pub fn opaque(digest: impl Into<String>) -> Self {
        Self { digest: digest.into(), text: None, is_unedited: false }
    }
}

pub type Fields = BTreeMap<String, Field>;

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Absent,
    /// It exists but does not run, so what lives in it cannot be seen.
    Stopped,
    /// It could not be asked, and neither can what lives in it.
    Unknown,
    Present(Fields),
}

impl Found {
    /// For a resource that has nothing to compare.
    pub fn present_if(exists: bool) -> Self {
        if exists { Self::Present(Fields::new()) } else { Self::Absent }
    }
}

/// A machine, a service, a Kubernetes object: anything that seatrial makes match the file.
#[async_trait]
pub trait Resource: Send + Sync {
    /// Once it is applied, this may have a handle.
    fn meta(&self) -> ResourceMeta;

    /// How it should be. This may sharpen once [`Self::observe`] or [`Self::apply`] has seen the machine.
    fn wanted(&self) -> Fields {
        Fields::new()
    }

    /// Looks, and changes nothing.
    async fn observe(&self) -> Result<Found>;

    /// Makes it as wanted, from whatever an interrupted run may have left.
    async fn apply(&self) -> Result<()>;

    /// What users of the cluster would notice of this update. Such updates happen one at a time.
    fn disruption(&self, _update: &Change) -> Option<String> {
        None
    }
}

/// Deletes resources that only the ledger still knows. One that is already gone counts as deleted.
#[async_trait]
pub trait Remover: Send + Sync {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()>;
}
