//! Runs the Machine and MachineSet reconcilers on `kube::runtime`, and decides when each runs again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::watcher;
use seatrial_api::{Api, ObjectExt};
use seatrial_cloud::locked;
use seatrial_render::machine_api::{FINALIZER, NAMESPACE};
use seatrial_render::machine_types::{Machine, MachineSet};
use seatrial_spec::Cloud;

use crate::cloud_client::CloudClient;
use crate::machine::{MachineReconciler, Progress, Removal};
use crate::pod_subnets::Reservations;
use crate::set;
use crate::snapshot::Snapshots;

/// Instances and Nodes are not watched, so a vanished instance or a NotReady node is noticed within this interval.
const RESYNC_INTERVAL: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

struct Context {
    api: Arc<Api>,
    snapshots: Snapshots,
    reservations: Reservations,
    /// The backoff of each Machine whose last reconcile failed, by name.
    backoffs: Mutex<HashMap<String, Backoff>>,
}

#[derive(Clone, Copy)]
struct Backoff {
    delay: Duration,
    until: Instant,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    /// kube's `finalizer` keeps the finalizer only if the cleanup fails, so a pending removal has to be an error.
    #[error("its removal has to wait")]
    RemovalPending(Progress),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Runs both controllers and never returns. Dropping the future cancels every running reconcile.
pub(crate) async fn run(api: Arc<Api>, cloud: Cloud, cloud_client: Arc<CloudClient>) {
    let machines = kube::Api::<Machine>::namespaced(api.client(), NAMESPACE);
    let sets = kube::Api::<MachineSet>::namespaced(api.client(), NAMESPACE);
    let context = Arc::new(Context {
        snapshots: Snapshots::new(api.clone(), cloud, cloud_client),
        api,
        reservations: Reservations::default(),
        backoffs: Mutex::default(),
    });
    let machine_controller = Controller::new(machines.clone(), watcher::Config::default())
        .reconcile_all_on(resync_ticks())
        .run(reconcile_machine, machine_error_policy, context.clone());
    let set_controller = Controller::new(sets, watcher::Config::default())
        .owns(machines, watcher::Config::default())
        .reconcile_all_on(resync_ticks())
        .run(reconcile_set, set_error_policy, context);
    tokio::join!(drive(machine_controller), drive(set_controller));
}

async fn drive<T, E: std::fmt::Display>(controller: impl Stream<Item = Result<T, E>>) {
    let mut outcomes = std::pin::pin!(controller);
    while let Some(outcome) = outcomes.next().await {
        // The error policies have already logged reconcile failures, so only watch errors are new here.
        if let Err(error) = outcome {
            tracing::debug!("{error}");
        }
    }
}

/// All objects resync at the same moment, so that they share one listing of the cloud.
fn resync_ticks() -> impl Stream<Item = ()> + Send + 'static {
    stream::repeat(RESYNC_INTERVAL).then(tokio::time::sleep)
}

fn next_action(progress: Progress) -> Action {
    match progress {
        Progress::Settled => Action::await_change(),
        Progress::Changing => Action::requeue(POLL_INTERVAL),
    }
}

async fn reconcile_machine(cached: Arc<Machine>, context: Arc<Context>) -> Result<Action, finalizer::Error<Error>> {
    let name = cached.name();
    // Writing an error to the status triggers a reconcile, which must not cut the backoff short.
    let backoff = locked(&context.backoffs).get(name).copied();
    if let Some(remaining) = backoff.and_then(|backoff| backoff.until.checked_duration_since(Instant::now())) {
        return Ok(Action::requeue(remaining));
    }
    let Some(snapshot) = context.snapshots.fresh().await else { return Ok(Action::requeue(POLL_INTERVAL)) };
    let Some(machine) = snapshot.machines.get(name) else { return Ok(Action::await_change()) };

    let reconciler = MachineReconciler::new(&context.api, &snapshot, &context.reservations, machine.clone());
    let machines = kube::Api::<Machine>::namespaced(context.api.client(), NAMESPACE);
    let action = finalizer(&machines, FINALIZER, Arc::new(machine.clone()), |event| async move {
        match event {
            Event::Apply(_) => Ok(next_action(reconciler.apply().await?)),
            Event::Cleanup(_) => match reconciler.clean_up().await? {
                Removal::Done => Ok(Action::await_change()),
                Removal::Pending(progress) => Err(Error::RemovalPending(progress)),
            },
        }
    })
    .await?;
    locked(&context.backoffs).remove(name);
    Ok(action)
}

fn machine_error_policy(machine: Arc<Machine>, error: &finalizer::Error<Error>, context: Arc<Context>) -> Action {
    let name = machine.name();
    let mut backoffs = locked(&context.backoffs);
    let previous = backoffs.remove(name);
    match error {
        finalizer::Error::CleanupFailed(Error::RemovalPending(progress)) => return next_action(*progress),
        finalizer::Error::ApplyFailed(cause) | finalizer::Error::CleanupFailed(cause) => {
            tracing::warn!("the Machine {name}: {cause:#}");
        }
        other => tracing::warn!("the Machine {name}: {other}"),
    }
    let delay = previous.map_or(POLL_INTERVAL, |previous| (previous.delay * 2).min(MAX_BACKOFF));
    backoffs.insert(name.into(), Backoff { delay, until: Instant::now() + delay });
    Action::requeue(delay)
}

async fn reconcile_set(cached: Arc<MachineSet>, context: Arc<Context>) -> Result<Action, Error> {
    let Some(snapshot) = context.snapshots.fresh().await else { return Ok(Action::requeue(POLL_INTERVAL)) };
    match snapshot.sets.get(cached.name()) {
        Some(set) if !set.is_deleting() => Ok(next_action(set::reconcile(&context.api, &snapshot, set).await?)),
        _ => Ok(Action::await_change()),
    }
}

fn set_error_policy(set: Arc<MachineSet>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!("the MachineSet {}: {error:#}", set.name());
    Action::requeue(RESYNC_INTERVAL)
}
