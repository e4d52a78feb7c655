//! Carries out a list of changes.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Change;
use anyhow::{Context, Result};
use petgraph::graph::{DiGraph, NodeIndex};
use seatrial_base::progress::Progress;
use seatrial_base::{ExitCode, Failure};

use crate::diff::{ancestors, change};
use crate::schedule::{self, Concurrency, OnFailure};
use crate::{Action, Ledger, ObservedResource, Ownership, Remover, Resource, ResourceId, ResourceMeta};

/// Creates, starts and updates resources, and records every one of `resources` in the ledger. It stops at the first
/// failure. The caller is responsible for prerequisites that are not among `resources`.
pub async fn apply(
    resources: &[Arc<dyn Resource>],
    changes: &[Change],
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<()> {
    let metas: Vec<_> = resources.iter().map(|resource| resource.meta()).collect();
    let changes: HashMap<_, _> = changes.iter().map(|change| (&change.id, change)).collect();
    let positions = positions(&metas);
    let mut graph = DiGraph::new();
    for meta in &metas {
        graph.add_node(match changes.get(&meta.id) {
            Some(change) if change.disruption.is_some() => Concurrency::Exclusive,
            Some(change) if change.action != Action::Create => Concurrency::Uncancellable,
            _ => Concurrency::Cancellable,
        });
    }
    for meta in &metas {
        for needed in meta.prerequisites().filter_map(|id| positions.get(id)) {
            graph.add_edge(*needed, positions[&meta.id], ());
        }
    }

    let step = async |at: usize| {
        let (resource, meta) = (&resources[at], &metas[at]);
        let mut action = changes.get(&meta.id).map(|change| change.action);
        if action == Some(Action::Check) {
            let found = Some(resource.observe().await?);
            let observed = ObservedResource { meta: meta.clone(), wanted: resource.wanted(), found, disruption: None };
            action = change(&observed, &Default::default()).map(|change| change.action);
        }
        if action.is_some() {
            ledger.intend(meta)?;
            let task = progress.begin(meta.scope.as_str(), &meta.title, None);
            resource.apply().await?;
            task.finish();
        }
        ledger.confirm(&resource.meta(), resource.wanted())
    };
    combine(schedule::run(&graph, OnFailure::Stop, |at| in_context(&metas[at], step(at))).await)
}

/// Deletes or orphans resources. After a failure, the removals that do not depend on the failed one still run.
pub async fn remove(changes: &[Change], remover: &dyn Remover, ledger: &Ledger, progress: &dyn Progress) -> Result<()> {
    let entries = ledger.entries();
    let metas: Vec<_> = changes
        .iter()
        .filter(|change| change.action.removes())
        .filter_map(|change| Some(entries.get(&change.id)?.meta.clone()))
        .collect();
    let positions = positions(&metas);
    // Finds the step that removes an entry: its own, or the deletion of an ancestor.
    let taken_by = |id: &ResourceId| {
        let mut outer = ancestors(&entries.get(id)?.meta, &entries).filter_map(|outer| positions.get(outer));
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
            let task = progress.begin(meta.scope.as_str(), &format!("remove {}", meta.title), None);
            remover.delete(meta).await?;
            task.finish();
        }
        // The parent leaves the ledger last. Otherwise, after a crash, its children would seem to need deletion still.
        contents[at].iter().filter(|id| ***id != meta.id).try_for_each(|id| ledger.forget(id))?;
        ledger.forget(&meta.id)
    };
    combine(schedule::run(&graph, OnFailure::GoOn, |at| in_context(&metas[at], step(at))).await)
}

fn positions(metas: &[ResourceMeta]) -> HashMap<&ResourceId, NodeIndex> {
    metas.iter().enumerate().map(|(at, meta)| (&meta.id, NodeIndex::new(at))).collect()
}

async fn in_context(meta: &ResourceMeta, work: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = work.await.with_context(|| format!("{}: {}", meta.scope, meta.title));
    Ok(outcome.map_err(|error| Failure::from_error(error, meta.exit_code))?)
}

/// The failures of steps that ran in parallel. Each keeps its own message and help.
#[derive(Debug)]
struct Failures(Vec<Failure>);

impl std::fmt::Display for Failures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let messages: Vec<_> = self.0.iter().map(Failure::message).collect();
        f.write_str(&messages.join("\n"))
    }
}

impl std::error::Error for Failures {}

/// Merges several errors into one, which has the exit code of the first.
pub fn combine(mut errors: Vec<anyhow::Error>) -> Result<()> {
    if errors.len() <= 1 {
        return errors.pop().map_or(Ok(()), Err);
    }
    let failures: Vec<_> = errors.into_iter().map(|error| Failure::from_error(error, ExitCode::Other)).collect();
    let mut helps: Vec<String> = Vec::new();
    for help in failures.iter().filter_map(|failure| failure.help.clone()) {
        if !helps.contains(&help) {
            helps.push(help);
        }
    }
    let exit_code = failures[0].exit_code;
    let mut combined = Failure::from_error(Failures(failures).into(), exit_code);
    combined.help = (!helps.is_empty()).then(|| helps.join("\n"));
    Err(combined.into())
}
