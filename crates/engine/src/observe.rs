use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_base::Failure;

use crate::diff::change;
use crate::schedule::PARALLEL;
use crate::{Action, Entries, Found, ObservedResource, Resource, ResourceId, ResourceMeta, with_prerequisites};

/// Observes the chosen resources and their prerequisites, each after its parent. It changes nothing.
pub async fn observe(
    resources: &[Arc<dyn Resource>],
    ledger: &Entries,
    is_chosen: impl Fn(&ResourceId) -> bool,
) -> Result<Vec<ObservedResource>> {
    let metas: Vec<_> = resources.iter().map(|resource| resource.meta()).collect();
    require_complete(&metas)?;
    let chosen = with_prerequisites(&metas, is_chosen);
    let mut seen: HashMap<&ResourceId, Option<Found>> = HashMap::new();
    while seen.len() < resources.len() {
        let is_next = |meta: &ResourceMeta| {
            !seen.contains_key(&meta.id) && meta.parent.as_ref().is_none_or(|parent| seen.contains_key(parent))
        };
        let look = async |at: usize| {
            let meta = &metas[at];
            let found = match meta.parent.as_ref().map(|parent| &seen[parent]) {
                _ if !chosen.contains(&meta.id) => None,
                None | Some(Some(Found::Present(_))) => {
                    let found =
                        resources[at].observe().await.with_context(|| format!("{}: {}", meta.scope, meta.title));
                    Some(found.map_err(|error| Failure::from_error(error, meta.exit_code))?)
                }
                Some(Some(Found::Absent)) => Some(Found::Absent),
                Some(Some(Found::Stopped | Found::Unknown) | None) => None,
            };
            anyhow::Ok((&meta.id, found))
        };
        let looks: Vec<_> = (0..resources.len()).filter(|at| is_next(&metas[*at])).map(look).collect();
        let level: Vec<_> = stream::iter(looks).buffer_unordered(PARALLEL).try_collect().await?;
        ensure!(!level.is_empty(), "some resources are each other's parents");
        seen.extend(level);
    }
    let observed = resources
        .iter()
        .zip(&metas)
        .map(|(resource, meta)| ObservedResource::new(&**resource, seen[&meta.id].clone(), ledger));
    Ok(observed.collect())
}

fn require_complete(metas: &[ResourceMeta]) -> Result<()> {
    let mut ids = HashSet::new();
    for meta in metas {
        ensure!(ids.insert(&meta.id), "two resources have the id {}", meta.id);
    }
    for meta in metas {
        if let Some(missing) = meta.prerequisites().find(|id| !ids.contains(id)) {
            bail!("{} needs {missing}, which is not among the resources", meta.id);
        }
    }
    Ok(())
}

impl ObservedResource {
    pub fn new(resource: &dyn Resource, found: Option<Found>, ledger: &Entries) -> Self {
        let mut observed = Self { meta: resource.meta(), wanted: resource.wanted(), found, disruption: None };
        if let Some(update) = change(&observed, ledger).filter(|change| change.action == Action::Update) {
            observed.disruption = resource.disruption(&update);
        }
        observed
    }
}
