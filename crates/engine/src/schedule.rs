//! Runs steps in parallel, each after its dependencies.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) const PARALLEL: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Concurrency {
    /// The step may be cancelled when another step fails.
    Cancellable,
    /// The step runs in parallel with others and is never cancelled, since it may be rolling itself back.
    Uncancellable,
    /// The step runs alone.
    Exclusive,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFailure {
    Stop,
    /// Continue with every step that does not depend on the failed one.
    GoOn,
}

/// Runs the steps and returns their errors. An edge leads from a step to one that depends on it.
pub(crate) async fn run<F: Future<Output = Result<()>>>(
    graph: &DiGraph<Concurrency, ()>,
    on_failure: OnFailure,
    start: impl Fn(usize) -> F,
) -> Vec<anyhow::Error> {
    if petgraph::algo::is_cyclic_directed(graph) {
        return vec![anyhow!("the graph of resources has a cycle")];
    }
    let mut waits: Vec<_> = graph.node_indices().map(|step| graph.neighbors_directed(step, Incoming).count()).collect();
    // Exclusive steps come last, so that stopped resources are started before any running one is restarted.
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
