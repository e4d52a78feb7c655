//! Runs steps in parallel, each after those it waits for.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) const PARALLEL: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Concurrency {
    /// It may be cut off when another step fails.
    Cancellable,
    /// It runs beside others, and is left to finish, as it may be undoing itself.
    Uncancellable,
    /// It runs while nothing else does.
    Exclusive,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFailure {
    Stop,
    /// Go on with all that does not wait for the failed step.
    GoOn,
}

/// An edge leads from a step to one that waits for it. Returns the errors.
pub(crate) async fn run<F: Future<Output = Result<()>>>(
    graph: &DiGraph<Concurrency, ()>,
    on_failure: OnFailure,
    start: impl Fn(usize) -> F,
) -> Vec<anyhow::Error> {
    if petgraph::algo::is_cyclic_directed(graph) {
        return vec![anyhow!("the graph of resources has a cycle")];
    }
    let mut waits: Vec<_> = graph.node_indices().map(|step| graph.neighbors_directed(step, Incoming).count()).collect();
    // Steps that run alone come last, so that what is stopped is started before anything is restarted.
    let rank = |step: NodeIndex| (graph[step] == Concurrency::Exclusive, step);
    let mut ready: BTreeSet<_> = graph.node_indices().filter(|step| waits[step.index()] == 0).map(rank).collect();
    let (mut running, mut errors, mut unstoppable) = (FuturesUnordered::new(), Vec::new(), 0);
    loop {
        let is_stopping = on_failure == OnFailure::Stop && !errors.is_empty();
        if is_stopping && unstoppable == 0 {
            return errors;
        }
        while let Some(&(is_exclusive, step)) = ready.first().filter(|_| !is_stopping && running.len() < PARALLEL) {
            if is_exclusive && !running.is_empty() {
                break;
            }
            ready.pop_first();
            unstoppable += usize::from(graph[step] != Concurrency::Cancellable);
            let work = start(step.index());
            running.push(async move { (step, work.await) });
        }
        let Some((step, outcome)) = running.next().await else { return errors };
        unstoppable -= usize::from(graph[step] != Concurrency::Cancellable);
        if let Err(error) = outcome {
            errors.push(error);
            continue;
        }
        for next in graph.neighbors_directed(step, Outgoing) {
            waits[next.index()] -= 1;
            if waits[next.index()] == 0 {
                ready.insert(rank(next));
            }
        }
    }
}
