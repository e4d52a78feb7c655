//! What surrounds each restart on a running cluster: a check of etcd's quorum before it, and a probe after it. A change
//! after which the probe fails is rolled back, and reaches no second machine.
//!
//! The same probe runs before the first change. What fails even then is not held against a change, which may be its repair.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use seatrial_api::{SHORT, until};
use seatrial_base::Unit;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::{Change, ResourceId};
use seatrial_engine::{Fields, Found, Resource, ResourceMeta};
use seatrial_node::etcd::Quorum;
use seatrial_node::{Machine, UnitResource};
use tokio::sync::OnceCell;

use crate::executor::probe::Probe;
use crate::resources::graph::Graph;

const ROLLBACK_HELP: &str = "take the change out of install-config.yaml, or mend it";

const BEFORE: Duration = Duration::from_secs(30);
const AFTER: Duration = Duration::from_secs(60);
/// After the API has been away, client-go makes CoreDNS wait for up to a minute before it watches again.
const DNS_BACKOFF: Duration = Duration::from_secs(60);
/// A member that has just restarted may still be catching up.
const QUORUM: Duration = Duration::from_secs(30);

pub(crate) struct Guard {
    quorum: Quorum,
    units: HashMap<ResourceId, Arc<UnitResource>>,
    /// `None` while the API is being repaired.
    probe: Option<Arc<Probe>>,
    /// For each node on which a pod started before: whether that pod needed the host's network.
    nodes: HashMap<String, OnceCell<Option<bool>>>,
    control_plane: OnceCell<Baseline>,
    /// A standby shows its faults only once it leads, so these stay held until all of their kind have changed.
    /// So does a node's unit that was down, since a pod can start only once all of them run again.
    held: Mutex<Vec<Arc<UnitResource>>>,
}

/// How a unit was found before its change.
#[derive(Clone, Copy, PartialEq)]
enum Case {
    Running,
    /// It runs on a change that was cut short and may be a bad one, so a probe now would not tell how it was before.
    Unfinished,
    Down,
}

/// Held changes that stand or fall together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Manager(Unit),
    Node(String),
}

/// What the control plane did before its first change.
struct Baseline {
    token: Option<String>,
    schedules: bool,
    resolves: bool,
    controls: bool,
}

impl Guard {
    pub fn new(graph: &Graph, probe: Option<Arc<Probe>>) -> Arc<Self> {
        let nodes = graph.machines.iter().map(|machine| (machine.node.name.clone(), OnceCell::new())).collect();
        let quorum = graph.quorum.clone();
        Arc::new(Self {
            quorum,
            units: graph.units.clone(),
            probe,
            nodes,
            control_plane: OnceCell::new(),
            held: Mutex::default(),
        })
    }

    /// The same resources, with the guard around each unit that `changes` restart.
    pub fn around(self: &Arc<Self>, resources: Vec<Arc<dyn Resource>>, changes: &[Change]) -> Vec<Arc<dyn Resource>> {
        let changes: HashMap<_, _> = changes.iter().map(|change| (&change.id, change)).collect();
        let wrap = |resource: Arc<dyn Resource>| {
            let id = resource.meta().id;
            let Some((unit, change)) = self.units.get(&id).zip(changes.get(&id)) else {
                return resource;
            };
            let case = if unit.is_disruptive(change) {
                if UnitResource::was_left_unfinished(change) { Case::Unfinished } else { Case::Running }
            } else if unit.needs_restart(change) && self.probe.is_some() && unit.unit().name.runs_pods() {
                Case::Down
            } else {
                return resource;
            };
            Arc::new(Guarded { guard: self.clone(), unit: unit.clone(), case }) as _
        };
        resources.into_iter().map(wrap).collect()
    }

    async fn restart(&self, resource: &Arc<UnitResource>, case: Case) -> Result<()> {
        if case == Case::Down {
            if resource.install(true).await? {
                self.held().push(resource.clone());
            }
            return Ok(());
        }
        let (name, machine) = (resource.unit().name, &*resource.machine);
        let is_control_plane = name.is_control_plane();
        let Some(probe) = self.probe.as_deref().filter(|_| is_control_plane || name.runs_pods()) else {
            self.require_quorum(resource).await?;
            return resource.apply().await;
        };
        let outcome = if is_control_plane {
            let before = self.control_plane.get_or_try_init(|| Baseline::take(probe, machine, case)).await?;
            self.require_quorum(resource).await?;
            if !resource.install(true).await? {
                return Ok(());
            }
            before.holds(probe, machine).await
        } else {
            let before =
                self.nodes[&machine.node.name].get_or_try_init(|| pod_started_before(probe, machine, case)).await?;
            let Some(host_network) = *before else { return resource.apply().await };
            if !resource.install(true).await? {
                return Ok(());
            }
            probe.pod_starts(&machine.node.name, &machine.shell, host_network, AFTER).await
        };
        match outcome {
            Ok(()) if name.elects_leader() => self.held().push(resource.clone()),
            Ok(()) => resource.commit().await?,
            Err(error) => {
                let peers: Vec<_> = self.held().extract_if(.., |held| held.unit().name == name).collect();
                return Err(roll_back(error, [resource.clone()].into_iter().chain(peers)).await);
            }
        }
        Ok(())
    }

    async fn require_quorum(&self, resource: &UnitResource) -> Result<()> {
        if resource.unit().name != Unit::Etcd {
            return Ok(());
        }
        until(QUORUM, || self.quorum.require_safe_restart(&resource.machine.node)).await
    }

    /// Settles the changes that are still held.
    pub async fn finish(&self) -> Result<()> {
        let Some(probe) = &self.probe else { return Ok(()) };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resource in std::mem::take(&mut *self.held()) {
            let name = resource.unit().name;
            let group =
                if name.runs_pods() { Group::Node(resource.machine.node.name.clone()) } else { Group::Manager(name) };
            groups.entry(group).or_default().push(resource);
        }
        let controls = self.control_plane.get().is_some_and(|before| before.controls);
        let settle = async |(group, resources): (Group, Vec<Arc<UnitResource>>)| {
            let outcome = match group {
                Group::Node(node) => probe.any_pod_starts(&node, &resources[0].machine.shell, AFTER).await,
                Group::Manager(Unit::ControllerManager) if controls => probe.controllers_work(AFTER).await,
                Group::Manager(_) => Ok(()),
            };
            match outcome {
                Ok(()) => try_join_all(resources.iter().map(|resource| resource.commit())).await.map(drop),
                Err(error) => Err(roll_back(error, resources).await),
            }
        };
        join_all(groups.into_iter().map(settle)).await.into_iter().collect()
    }

    fn held(&self) -> std::sync::MutexGuard<'_, Vec<Arc<UnitResource>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn roll_back(cause: anyhow::Error, resources: impl IntoIterator<Item = Arc<UnitResource>>) -> anyhow::Error {
    let mut failure = Failure::from_error(cause, ExitCode::Install);
    let mut message = failure.message();
    for resource in resources {
        message += &format!("\n{}: {}", resource.machine.node.name, resource.roll_back().await);
    }
    failure = Failure::new(failure.exit_code, message).help(failure.help.unwrap_or(ROLLBACK_HELP.into()));
    failure.into()
}

/// An API that does not answer says nothing about the node, so that is waited for.
async fn pod_started_before(probe: &Probe, machine: &Machine, case: Case) -> Result<Option<bool>> {
    until(SHORT, || probe.api.choose()).await?;
    let host_network = probe.lacks_network(&machine.node.name).await?;
    if case == Case::Unfinished {
        return Ok(Some(host_network));
    }
    let outcome = probe.pod_starts(&machine.node.name, &machine.shell, host_network, BEFORE).await;
    Ok(worked(probe, outcome).map(|()| host_network))
}

fn worked<T>(probe: &Probe, outcome: Result<T>) -> Option<T> {
    let note = |error: &anyhow::Error| probe.progress.note(&format!("even before the change, {error:#}"));
    outcome.inspect_err(note).ok()
}

impl Baseline {
    async fn take(probe: &Probe, machine: &Machine, case: Case) -> Result<Self> {
        until(SHORT, || probe.api.choose()).await?;
        let token = async { probe.token().await.context("no token is issued") };
        if case == Case::Unfinished {
            return Ok(Self { token: worked(probe, token.await), schedules: true, resolves: true, controls: true });
        }
        let (token, schedules, resolves, controls) = tokio::join!(
            token,
            probe.pod_is_scheduled(BEFORE),
            probe.service_resolves(machine, BEFORE + DNS_BACKOFF),
            probe.controllers_work(BEFORE)
        );
        Ok(Self {
            token: worked(probe, token),
            schedules: worked(probe, schedules).is_some(),
            resolves: worked(probe, resolves).is_some(),
            controls: worked(probe, controls).is_some(),
        })
    }

    /// `machine` is the control plane that has changed.
    async fn holds(&self, probe: &Probe, machine: &Machine) -> Result<()> {
        until(AFTER, || probe.api.choose()).await?;
        if let Some(token) = &self.token {
            let check = || machine.shell.agent(&["check-token"], token.as_bytes());
            let outcome =
                until(Duration::from_secs(15), check).await.context("the tokens of running pods are not accepted");
            let help =
                "keep the issuer and the audience of those tokens among `service-account-issuer` and `api-audiences`";
            outcome.map_err(|error| Failure::from_error(error, ExitCode::Install).help(help))?;
        }
        let schedules = async { if self.schedules { probe.pod_is_scheduled(AFTER).await } else { Ok(()) } };
        let resolves =
            async { if self.resolves { probe.service_resolves(machine, AFTER + DNS_BACKOFF).await } else { Ok(()) } };
        let (schedules, resolves) = tokio::join!(schedules, resolves);
        schedules.and(resolves)
    }
}

struct Guarded {
    guard: Arc<Guard>,
    unit: Arc<UnitResource>,
    case: Case,
}

#[async_trait]
impl Resource for Guarded {
    fn meta(&self) -> ResourceMeta {
        self.unit.meta()
    }

    fn wanted(&self) -> Fields {
        self.unit.wanted()
    }

    async fn observe(&self) -> Result<Found> {
        self.unit.observe().await
    }

    async fn apply(&self) -> Result<()> {
        self.guard.restart(&self.unit, self.case).await
    }
}
