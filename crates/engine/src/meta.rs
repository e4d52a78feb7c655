use std::collections::{HashMap, HashSet};

use seatrial_base::ExitCode;
use serde::{Deserialize, Serialize};

use crate::{ResourceId, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ownership {
    Made,
    /// The resource existed before, and seatrial never deletes it.
    Borrowed,
}

/// A resource's place in the graph. The ledger keeps it, so it must be enough to delete the resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceMeta {
    pub id: ResourceId,
    #[serde(rename = "lane")]
    pub scope: Scope,
    /// The title is for display only.
    pub title: String,
    /// These resources are created before this one and deleted after it.
    pub needs: Vec<ResourceId>,
    /// The resource that contains this one. It is a prerequisite, it must run for this one to be observed, and deleting
    /// it deletes this one.
    #[serde(rename = "within")]
    pub parent: Option<ResourceId>,
    pub ownership: Ownership,
    /// The command exits with this if the resource fails.
    #[serde(rename = "stage")]
    pub exit_code: ExitCode,
    /// Deleting the resource needs the user's approval, and no other step runs meanwhile.
    #[serde(rename = "precious")]
    pub requires_approval: bool,
    /// The cloud's own id for the resource, if its name can change or be reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    /// Why `destroy` deletes or keeps the resource, if ownership alone does not explain it.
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

    /// The resource's node. The id is the fallback, since the scope of a node named `cluster` is read back as
    /// [`Scope::Cluster`].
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

/// The ids of the chosen resources, and of all among `metas` that they need.
pub fn with_prerequisites<'m>(
    metas: impl IntoIterator<Item = &'m ResourceMeta>,
    is_chosen: impl Fn(&ResourceId) -> bool,
) -> HashSet<ResourceId> {
    let by_id: HashMap<_, _> = metas.into_iter().map(|meta| (&meta.id, meta)).collect();
    let mut open: Vec<_> = by_id.keys().copied().filter(|id| is_chosen(id)).collect();
    let mut needed = HashSet::new();
    while let Some(id) = open.pop() {
        if let Some(meta) = by_id.get(id)
            && needed.insert(id.clone())
        {
            open.extend(meta.prerequisites());
        }
    }
    needed
}
