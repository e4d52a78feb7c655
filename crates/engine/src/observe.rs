use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_base::Failure;

use crate::schedule::PARALLEL;
use crate::{Action, Found, Ledger, Observed, Plan, Resource, ResourceId};

/// Looks at every resource, from the outside in, and plans. It changes nothing.
pub async fn observe(resources: &[Arc<dyn Resource>], ledger: &Ledger) -> Result<Plan> {
    let metas: Vec<_> = resources.iter().map(|resource| resource.meta()).collect();
    let mut seen: HashMap<&ResourceId, Option<Found>> = HashMap::new();
    while seen.len() < resources.len() {
        let is_next = |at: &usize| {
            !seen.contains_key(&metas[*at].id) && metas[*at].parent.as_ref().is_none_or(|it| seen.contains_key(it))
        };
        let look = async |at: usize| {
            let meta = &metas[at];
            let found = match meta.parent.as_ref().map(|container| &seen[container]) {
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
        let looks: Vec<_> = (0..resources.len()).filter(is_next).map(look).collect();
        let level: Vec<_> = stream::iter(looks).buffer_unordered(PARALLEL).try_collect().await?;
        ensure!(!level.is_empty(), "the graph has two resources with one id, or one whose parent is missing");
        seen.extend(level);
    }

    let observed = resources.iter().zip(&metas).map(|(resource, meta)| Observed {
        meta: meta.clone(),
        wanted: resource.wanted(),
        found: seen[&meta.id].clone(),
    });
    let mut plan = crate::plan(&observed.collect::<Vec<_>>(), &ledger.entries());
    let by_id: HashMap<_, _> = metas.iter().map(|meta| &meta.id).zip(resources).collect();
    for change in plan.changes.iter_mut().filter(|change| change.action == Action::Update) {
        change.effect = by_id[&change.id].disruption(change);
    }
    Ok(plan)
}
