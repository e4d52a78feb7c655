use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_base::Failure;

use crate::schedule::PARALLEL;
use crate::{Action, Found, Id, Ledger, Observed, Plan, Resource};

/// Looks at every resource, from the outside in, and plans. It changes nothing.
pub async fn observe(resources: &[Arc<dyn Resource>], ledger: &Ledger) -> Result<Plan> {
    let outlines: Vec<_> = resources.iter().map(|resource| resource.outline()).collect();
    let mut seen: HashMap<&Id, Option<Found>> = HashMap::new();
    while seen.len() < resources.len() {
        let is_next = |at: &usize| {
            !seen.contains_key(&outlines[*at].id)
                && outlines[*at].within.as_ref().is_none_or(|it| seen.contains_key(it))
        };
        let look = async |at: usize| {
            let outline = &outlines[at];
            let found = match outline.within.as_ref().map(|container| &seen[container]) {
                None | Some(Some(Found::Present(_))) => {
                    let found =
                        resources[at].observe().await.with_context(|| format!("{}: {}", outline.lane, outline.title));
                    Some(found.map_err(|error| Failure::from_error(&error, outline.stage))?)
                }
                Some(Some(Found::Absent)) => Some(Found::Absent),
                Some(Some(Found::Stopped | Found::Unknown) | None) => None,
            };
            anyhow::Ok((&outline.id, found))
        };
        let looks: Vec<_> = (0..resources.len()).filter(is_next).map(look).collect();
        let level: Vec<_> = stream::iter(looks).buffer_unordered(PARALLEL).try_collect().await?;
        ensure!(!level.is_empty(), "the graph has two resources with one id, or one that lives in nothing");
        seen.extend(level);
    }

    let observed = resources.iter().zip(&outlines).map(|(resource, outline)| Observed {
        outline: outline.clone(),
        wanted: resource.wanted(),
        found: seen[&outline.id].clone(),
    });
    let mut plan = crate::plan(&observed.collect::<Vec<_>>(), &ledger.entries());
    let by_id: HashMap<_, _> = outlines.iter().map(|outline| &outline.id).zip(resources).collect();
    for change in plan.changes.iter_mut().filter(|change| change.action == Action::Update) {
        change.effect = by_id[&change.id].disruption(change);
    }
    Ok(plan)
}
