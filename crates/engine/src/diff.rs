//! Compares what is wanted, what was found and what was last applied, and gives a list of changes.

use crate::Scope;
use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::{Entries, Fields, Found, Ownership, ResourceId, ResourceMeta};

/// A desired resource and its observed state.
#[derive(Clone, Debug)]
pub struct ObservedResource {
    pub meta: ResourceMeta,
    pub wanted: Fields,
    /// `None` if the resource was not observed, for example because its parent is stopped.
    pub found: Option<Found>,
    /// The disruption that updating the resource would cause for users of the cluster.
    pub disruption: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Start,
    Update,
    /// Observe the resource once it is reachable, and apply it if it differs.
    Check,
    Delete,
    /// Drop a borrowed resource from the ledger.
    #[serde(rename = "release")]
    Orphan,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub id: ResourceId,
    pub action: Action,
    #[serde(rename = "place")]
    pub scope: Scope,
    pub title: String,
    #[serde(rename = "needsApproval")]
    pub needs_approval: bool,
    /// The disruption that users of the cluster will notice. A disruptive change runs alone within its batch.
    #[serde(rename = "effect", skip_serializing_if = "Option::is_none")]
    pub disruption: Option<String>,
    pub differences: Vec<Difference>,
}

/// One field that differs. A text is `None` where the field is absent or must not be shown.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The field has changed since seatrial last applied it.
    pub drifted: bool,
    pub added: bool,
    pub removed: bool,
}

impl Action {
    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Orphan)
    }
}

impl Change {
    pub fn node(&self) -> Option<&str> {
        match &self.scope {
            Scope::Node(name) => Some(name),
            _ => self.id.node(),
        }
    }

    fn new(meta: &ResourceMeta, action: Action, differences: Vec<Difference>) -> Self {
        let ResourceMeta { id, scope, title, .. } = meta.clone();
        let needs_approval = action == Action::Delete && meta.requires_approval;
        Self { id, action, scope, title, needs_approval, disruption: None, differences }
    }
}

/// Lists the changes to make. A resource that is in the ledger but not in `observed` is removed, so an empty `observed`
/// destroys the cluster.
pub fn diff(observed: &[ObservedResource], ledger: &Entries) -> Vec<Change> {
    let mut changes: Vec<_> = observed.iter().filter_map(|observed| change(observed, ledger)).collect();
    let wanted: HashSet<_> = observed.iter().map(|observed| &observed.meta.id).collect();
    let is_deleted =
        |id: &ResourceId| !wanted.contains(id) && ledger.get(id).is_some_and(|it| it.meta.ownership == Ownership::Made);
    for meta in ledger.values().map(|entry| &entry.meta).filter(|meta| !wanted.contains(&meta.id)) {
        if !ancestors(meta, ledger).any(is_deleted) {
            let action = if meta.ownership == Ownership::Made { Action::Delete } else { Action::Orphan };
            changes.push(Change::new(meta, action, Vec::new()));
        }
    }
    changes
}

/// A resource's parent, that one's parent, and so on.
pub(crate) fn ancestors<'l>(meta: &'l ResourceMeta, ledger: &'l Entries) -> impl Iterator<Item = &'l ResourceId> {
    std::iter::successors(meta.parent.as_ref(), |id| ledger.get(id)?.meta.parent.as_ref()).take(ledger.len())
}

pub(crate) fn change(
    ObservedResource { meta, wanted, found, disruption }: &ObservedResource,
    ledger: &Entries,
) -> Option<Change> {
    let applied = ledger.get(&meta.id).and_then(|entry| entry.applied.as_ref());
    let against_last = || applied.map(|applied| differences(wanted, applied, Some(applied))).unwrap_or_default();
    let (action, differences) = match found {
        // The desired state may depend on facts that could not be queried, so no difference is reported.
        None | Some(Found::Unknown) => (Action::Check, Vec::new()),
        Some(Found::Absent) => (Action::Create, differences(wanted, &Fields::new(), None)),
        Some(Found::Stopped) => (Action::Start, against_last()),
        Some(Found::Present(found)) => {
            (Action::Update, Some(differences(wanted, found, applied)).filter(|it| !it.is_empty())?)
        }
    };
    Some(Change { disruption: disruption.clone(), ..Change::new(meta, action, differences) })
}

fn differences(wanted: &Fields, found: &Fields, applied: Option<&Fields>) -> Vec<Difference> {
    let names: BTreeSet<_> = wanted.keys().chain(found.keys()).collect();
    let difference = |name: &String| {
        let (after, now, last) = (wanted.get(name), found.get(name), applied.and_then(|applied| applied.get(name)));
        let [after_digest, now_digest, last_digest] = [after, now, last].map(|field| field.map(|field| &field.digest));
        // A file on a machine may hold secrets that we no longer know and cannot redact, so its old text comes from the
        // ledger.
        let before = now.and_then(|now| now.text.clone().or_else(|| last?.text.clone()));
        (after_digest != now_digest).then(|| Difference {
            name: name.clone(),
            before,
            after: after.and_then(|field| field.text.clone()),
            drifted: applied.is_some() && now_digest != last_digest && !now.is_some_and(|now| now.is_unedited),
            added: now.is_none(),
            removed: after.is_none(),
        })
    };
    names.into_iter().filter_map(difference).collect()
}
