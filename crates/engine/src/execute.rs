//! Carrying out a plan.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use petgraph::graph::{DiGraph, NodeIndex};
use seatrial_base::progress::Progress;
use seatrial_base::{Failure, Stage};

use crate::plan::{change, containers};
use crate::schedule::{self, Concurrency, OnFailure};
use crate::{Action, Id, Ledger, Observed, Ownership, Plan, Remover, Resource, ResourceMeta};

/// Makes, starts and updates. The first failure stops it.
pub async fn apply(
    resources: &[Arc<dyn Resource>],
    plan: &Plan,
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<()> {
    let metas: Vec<_> = resources.iter().map(|resource| resource.meta()).collect();
    let changes: HashMap<_, _> = plan.changes.iter().map(|change| (&change.id, change)).collect();
    let positions = positions(&metas);
    let mut graph = DiGraph::new();
    for meta in &metas {
        graph.add_node(match changes.get(&meta.id) {
            Some(change) if change.effect.is_some() => Concurrency::Exclusive,
            Some(change) if change.action != Action::Create => Concurrency::Uncancellable,
            _ => Concurrency::Cancellable,
        });
    }
    for meta in &metas {
        for needed in meta.prerequisites() {
            let needed = positions.get(needed).with_context(|| format!("{} needs the unknown {needed}", meta.id))?;
            graph.add_edge(*needed, positions[&meta.id], ());
        }
    }

    let step = async |at: usize| {
        let (resource, meta) = (&resources[at], &metas[at]);
        let mut action = changes.get(&meta.id).map(|change| change.action);
        if action == Some(Action::Check) {
            let found = Some(resource.observe().await?);
            let observed = Observed { meta: meta.clone(), wanted: resource.wanted(), found };
            action = change(&observed, &Default::default()).map(|change| change.action);
        }
        if action.is_some() {
            ledger.intend(meta)?;
            let task = progress.begin(&meta.lane, &meta.title, None);
            resource.apply().await?;
            task.finish();
        }
        ledger.confirm(&resource.meta(), resource.wanted())
    };
    combine(schedule::run(&graph, OnFailure::Stop, |at| blamed(&metas[at], step(at))).await)
}

/// Deletes and releases. After a failure it goes on with all that does not depend on it.
pub async fn remove(plan: &Plan, remover: &dyn Remover, ledger: &Ledger, progress: &dyn Progress) -> Result<()> {
    let entries = ledger.entries();
    let metas: Vec<_> = plan.removals().filter_map(|change| Some(entries.get(&change.id)?.meta.clone())).collect();
    let positions = positions(&metas);
    // The removal that takes each entry with it.
    let taken_by = |id: &Id| {
        let mut outer = containers(&entries.get(id)?.meta, &entries).filter_map(|outer| positions.get(outer));
        positions.get(id).or_else(|| outer.find(|step| metas[step.index()].ownership == Ownership::Made)).copied()
    };
    let mut graph = DiGraph::new();
    let mut contents = vec![Vec::new(); metas.len()];
    for meta in &metas {
        graph.add_node(if meta.requires_approval { Concurrency::Exclusive } else { Concurrency::Uncancellable });
    }
    for (id, step) in entries.keys().filter_map(|id| Some((id, taken_by(id)?))) {
        contents[step.index()].push(id);
    }
    for meta in &metas {
        for later in meta.prerequisites().filter_map(taken_by) {
            graph.update_edge(positions[&meta.id], later, ());
        }
    }

    let step = async |at: usize| {
        let meta = &metas[at];
        if meta.ownership == Ownership::Made {
            let task = progress.begin(&meta.lane, &format!("remove {}", meta.title), None);
            remover.delete(meta).await?;
            task.finish();
        }
        // The container is forgotten last, or after a crash its content would look like work still to do.
        contents[at].iter().filter(|id| ***id != meta.id).try_for_each(|id| ledger.forget(id))?;
        ledger.forget(&meta.id)
    };
    combine(schedule::run(&graph, OnFailure::GoOn, |at| blamed(&metas[at], step(at))).await)
}

fn positions(metas: &[ResourceMeta]) -> HashMap<&Id, NodeIndex> {
    metas.iter().enumerate().map(|(at, meta)| (&meta.id, NodeIndex::new(at))).collect()
}

async fn blamed(meta: &ResourceMeta, work: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = work.await.with_context(|| format!("{}: {}", meta.lane, meta.title));
    Ok(outcome.map_err(|error| Failure::from_error(&error, meta.stage))?)
}

fn combine(errors: Vec<anyhow::Error>) -> Result<()> {
    let failures = errors.iter().map(|error| Failure::from_error(error, Stage::Other));
    let joined =
        failures.reduce(|first, next| Failure { message: format!("{}\n{}", first.message, next.message), ..first });
    joined.map_or(Ok(()), |failure| Err(failure.into()))
}
