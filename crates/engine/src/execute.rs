//! Carrying out a plan.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use petgraph::graph::{DiGraph, NodeIndex};
use seatrial_base::progress::Progress;
use seatrial_base::{Failure, Stage};

use crate::plan::{change, containers};
use crate::schedule::{self, OnFailure, Pace};
use crate::{Action, Id, Ledger, Observed, Outline, Ownership, Plan, Remover, Resource};

/// Makes, starts and updates. The first failure stops it.
pub async fn apply(
    resources: &[Arc<dyn Resource>],
    plan: &Plan,
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<()> {
    let outlines: Vec<_> = resources.iter().map(|resource| resource.outline()).collect();
    let changes: HashMap<_, _> = plan.changes.iter().map(|change| (&change.id, change)).collect();
    let positions = positions(&outlines);
    let mut graph = DiGraph::new();
    for outline in &outlines {
        graph.add_node(match changes.get(&outline.id) {
            Some(change) if change.effect.is_some() => Pace::Alone,
            Some(change) if change.action != Action::Create => Pace::Careful,
            _ => Pace::Free,
        });
    }
    for outline in &outlines {
        for needed in outline.prerequisites() {
            let needed = positions.get(needed).with_context(|| format!("{} needs the unknown {needed}", outline.id))?;
            graph.add_edge(*needed, positions[&outline.id], ());
        }
    }

    let step = async |at: usize| {
        let (resource, outline) = (&resources[at], &outlines[at]);
        let mut action = changes.get(&outline.id).map(|change| change.action);
        if action == Some(Action::Check) {
            let found = Some(resource.observe().await?);
            let observed = Observed { outline: outline.clone(), wanted: resource.wanted(), found };
            action = change(&observed, &Default::default()).map(|change| change.action);
        }
        if action.is_some() {
            ledger.intend(outline)?;
            let task = progress.begin(&outline.lane, &outline.title, None);
            resource.apply().await?;
            task.finish();
        }
        ledger.confirm(&resource.outline(), resource.wanted())
    };
    combine(schedule::run(&graph, OnFailure::Stop, |at| blamed(&outlines[at], step(at))).await)
}

/// Deletes and releases. After a failure it goes on with all that does not depend on it.
pub async fn remove(plan: &Plan, remover: &dyn Remover, ledger: &Ledger, progress: &dyn Progress) -> Result<()> {
    let entries = ledger.entries();
    let outlines: Vec<_> =
        plan.removals().filter_map(|change| Some(entries.get(&change.id)?.outline.clone())).collect();
    let positions = positions(&outlines);
    // The removal that takes each entry with it.
    let taken_by = |id: &Id| {
        let mut outer = containers(&entries.get(id)?.outline, &entries).filter_map(|outer| positions.get(outer));
        positions.get(id).or_else(|| outer.find(|step| outlines[step.index()].ownership == Ownership::Made)).copied()
    };
    let mut graph = DiGraph::new();
    let mut contents = vec![Vec::new(); outlines.len()];
    for outline in &outlines {
        graph.add_node(if outline.precious { Pace::Alone } else { Pace::Careful });
    }
    for (id, step) in entries.keys().filter_map(|id| Some((id, taken_by(id)?))) {
        contents[step.index()].push(id);
    }
    for outline in &outlines {
        for later in outline.prerequisites().filter_map(taken_by) {
            graph.update_edge(positions[&outline.id], later, ());
        }
    }

    let step = async |at: usize| {
        let outline = &outlines[at];
        if outline.ownership == Ownership::Made {
            let task = progress.begin(&outline.lane, &format!("remove {}", outline.title), None);
            remover.delete(outline).await?;
            task.finish();
        }
        // The container is forgotten last, or after a crash its content would look like work still to do.
        contents[at].iter().filter(|id| ***id != outline.id).try_for_each(|id| ledger.forget(id))?;
        ledger.forget(&outline.id)
    };
    combine(schedule::run(&graph, OnFailure::GoOn, |at| blamed(&outlines[at], step(at))).await)
}

fn positions(outlines: &[Outline]) -> HashMap<&Id, NodeIndex> {
    outlines.iter().enumerate().map(|(at, outline)| (&outline.id, NodeIndex::new(at))).collect()
}

async fn blamed(outline: &Outline, work: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = work.await.with_context(|| format!("{}: {}", outline.lane, outline.title));
    Ok(outcome.map_err(|error| Failure::from_error(&error, outline.stage))?)
}

fn combine(errors: Vec<anyhow::Error>) -> Result<()> {
    let failures = errors.iter().map(|error| Failure::from_error(error, Stage::Other));
    let joined =
        failures.reduce(|first, next| Failure { message: format!("{}\n{}", first.message, next.message), ..first });
    joined.map_or(Ok(()), |failure| Err(failure.into()))
}
