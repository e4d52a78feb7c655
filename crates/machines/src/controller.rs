//! The controller's loop: it looks at all MachineSets, Machines and instances, and starts a job for each that needs one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};
use ipnet::Ipv4Net;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use seatrial_api::{Api, name_of};
use seatrial_cloud::{Compute, Instance};
use seatrial_render::machine_api::{GROUP, NAMESPACE, list_path};
use seatrial_spec::Cloud;
use serde_json::Value;

use crate::{Controllers, machine, set};

/// How soon a vanished instance or a node that is no longer Ready shows.
const AT_REST: Duration = Duration::from_secs(20);
const IN_TRANSIT: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// What one pass has seen.
pub(crate) struct View<'a> {
    pub api: &'a Api,
    pub compute: Arc<dyn Compute>,
    pub instances: HashMap<String, Instance>,
    pub nodes: HashMap<String, Value>,
    /// The pod subnets of instances that are being made, by their names.
    pub promised: &'a RefCell<HashMap<String, Ipv4Net>>,
}

/// Each job ends with its Machine's name, and whether it is at rest.
type Jobs<'a> = FuturesUnordered<LocalBoxFuture<'a, (String, Result<bool>)>>;

/// For each Machine that has a job or has failed one: when the next may start, and how long the last pause was.
type Waiting = HashMap<String, Option<(Instant, Duration)>>;

fn changes(api: &Api, kind: &str) -> impl Stream<Item = ()> + use<> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", kind));
    let objects = kube::Api::<DynamicObject>::namespaced_with(api.client(), NAMESPACE, &resource);
    watcher(objects, watcher::Config::default()).default_backoff().map(drop)
}

/// `apply` and `destroy` hold this lock on every control plane, and know better while they do.
fn is_paused() -> bool {
    std::fs::File::open("/run").is_ok_and(|folder| folder.try_lock_shared().is_err())
}

pub(crate) async fn run(controllers: &Controllers, cloud: &Cloud, api: &Api) -> Result<()> {
    let promised = RefCell::default();
    let mut changes = pin!(stream::select(changes(api, "Machine"), changes(api, "MachineSet")));
    let (mut jobs, mut waiting, mut pauses) = (Jobs::new(), Waiting::new(), HashMap::<String, Duration>::new());
    let mut next = tokio::time::Instant::now();
    loop {
        let soon = |after: Duration| next.min(tokio::time::Instant::now() + after);
        tokio::select! {
            _ = changes.next() => next = soon(Duration::from_millis(200)),
            Some((name, outcome)) = jobs.next() => {
                waiting.remove(&name);
                let pause = pauses.remove(&name).map_or(IN_TRANSIT, |last| (last * 2).min(LONGEST_BACKOFF));
                match outcome {
                    Ok(true) => {}
                    Ok(false) => next = soon(IN_TRANSIT),
                    Err(error) => {
                        tracing::warn!("the Machine {name}: {error:#}");
                        next = soon(pause);
                        waiting.insert(name.clone(), Some((Instant::now(), pause)));
                        pauses.insert(name, pause);
                    }
                }
            }
            () = tokio::time::sleep_until(next) => {
                // Jobs go on meanwhile, and one that ends during the look has changed what it saw, so it sits this pass out.
                let mut ended = Vec::new();
                let mut looking = pin!(look(controllers, cloud, api, &promised));
                let seen = loop {
                    tokio::select! {
                        seen = &mut looking => break seen,
                        Some(outcome) = jobs.next() => ended.push(outcome),
                    }
                };
                let seen = seen.inspect_err(|error| tracing::warn!("cannot look at the Machines: {error:#}")).ok().flatten();
                next = tokio::time::Instant::now() + if seen.is_some() && ended.is_empty() { AT_REST } else { IN_TRANSIT };
                ended.into_iter().for_each(|outcome| jobs.push(Box::pin(std::future::ready(outcome))));
                let Some((view, machines)) = seen else { continue };
                for object in machines {
                    let name = name_of(&object).to_owned();
                    let is_due = |wait: &Option<(Instant, Duration)>| wait.is_some_and(|(since, pause)| since.elapsed() >= pause);
                    if waiting.get(&name).is_none_or(is_due) {
                        waiting.insert(name.clone(), None);
                        let view = view.clone();
                        jobs.push(Box::pin(async move { (name, machine::advance(&view, object).await) }));
                    }
                }
            }
        }
    }
}

/// Scales the sets too. `None` while the controller is paused.
async fn look<'a>(
    controllers: &Controllers,
    cloud: &Cloud,
    api: &'a Api,
    promised: &'a RefCell<HashMap<String, Ipv4Net>>,
) -> Result<Option<(Rc<View<'a>>, Vec<Value>)>> {
    if is_paused() {
        return Ok(None);
    }
    // A Machine is listed before its instance is, so one that has had an instance and has none now has lost it.
    let machines = api.list(&list_path("machines")).await?;
    let compute = controllers.compute(cloud, api).await?;
    let instances = compute.instances().await?.into_iter().map(|instance| (instance.name.clone(), instance)).collect();
    let nodes = api.list("/api/v1/nodes").await?.into_iter().map(|node| (name_of(&node).to_owned(), node)).collect();
    let (sets, view) = (api.list(&list_path("machinesets")).await?, View { api, compute, instances, nodes, promised });
    if is_paused() {
        return Ok(None);
    }
    for set in &sets {
        if let Err(error) = set::scale(&view, set, &machines).await {
            tracing::warn!("the MachineSet {}: {error:#}", name_of(set));
        }
    }
    Ok(Some((Rc::new(view), machines)))
}
