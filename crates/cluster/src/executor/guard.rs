//! Guards each restart on a running cluster with a check of etcd's quorum before it and a probe after it. If the probe
//! fails, the change is rolled back and reaches no second machine. A controller manager or a scheduler shows its faults
//! only once it is the leader, so all of its instances change first, and are rolled back together.
//!
//! The same probe runs before the first change, as a baseline. A check that fails even then is not blamed on the
//! change, which may be the fix.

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
use seatrial_node::etcd::EtcdMembers;
use seatrial_node::{NodeHost, UnitResource};
use tokio::sync::OnceCell;

use crate::executor::probe::Probe;
use crate::resources::graph::Graph;

const CHANGE_HELP: &str = "take the change out of install-config.yaml, or fix it";
/// A minor version cannot be lowered once its upgrade has begun.
const UPGRADE_HELP: &str =
    "fix the cause and apply again to go on; to go back, `seatrial restore` the backup from before the upgrade";

const TIMEOUT_BEFORE: Duration = Duration::from_secs(30);
const TIMEOUT_AFTER: Duration = Duration::from_secs(60);
/// After an API outage, client-go's backoff makes CoreDNS wait for up to a minute before it watches again.
const DNS_BACKOFF: Duration = Duration::from_secs(60);
/// A member that has just restarted may still be catching up.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Guard {
    quorum: EtcdMembers,
    units: HashMap<ResourceId, Arc<UnitResource>>,
    /// `None` while the API is being repaired.
    probe: Option<Arc<Probe>>,
    /// The baseline of each node: whether its probe pod needed the host network, or `None` if the pod did not start.
    nodes: HashMap<String, OnceCell<Option<bool>>>,
    control_plane: OnceCell<Baseline>,
    is_upgrade: bool,
    /// The units whose probe is deferred. A standby shows its faults only once it is the leader, so it stays
    /// uncommitted until all instances have changed. So does a node's unit that was down, since a pod can start only
    /// once all of the node's units run again.
    uncommitted: Mutex<Vec<Arc<UnitResource>>>,
}

/// The state of a unit before its change.
#[derive(Clone, Copy, PartialEq)]
enum PriorState {
    Running,
    /// An earlier command was interrupted after it changed this unit. That change may be the fault, so no baseline is
    /// taken.
    Unfinished,
    Down,
}

/// The changes in a group are committed or rolled back together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    LeaderElected(Unit),
    Node(String),
}

/// Which functions of the control plane worked before its first change.
struct Baseline {
    token: Option<String>,
    scheduler_works: bool,
    dns_works: bool,
    controller_manager_works: bool,
}

impl Guard {
    pub fn new(graph: &Graph, probe: Option<Arc<Probe>>) -> Arc<Self> {
        let nodes = graph.machines.iter().map(|machine| (machine.node.name.clone(), OnceCell::new())).collect();
        let quorum = graph.quorum.clone();
        Arc::new(Self {
            quorum,
            units: graph.units.clone(),
            probe,
            is_upgrade: graph.is_upgrade,
            nodes,
            control_plane: OnceCell::new(),
            uncommitted: Mutex::default(),
        })
    }

    /// Returns `resources`, with each unit that `changes` restart wrapped in the guard.
    pub fn around(self: &Arc<Self>, resources: Vec<Arc<dyn Resource>>, changes: &[Change]) -> Vec<Arc<dyn Resource>> {
        let changes: HashMap<_, _> = changes.iter().map(|change| (&change.id, change)).collect();
        let wrap = |resource: Arc<dyn Resource>| {
            let id = resource.meta().id;
            let Some((unit, change)) = self.units.get(&id).zip(changes.get(&id)) else {
                return resource;
            };
            let prior_state = if unit.is_disruptive(change) {
                if UnitResource::was_left_unfinished(change) { PriorState::Unfinished } else { PriorState::Running }
            } else if unit.needs_restart(change) && self.probe.is_some() && unit.unit().name.is_node_component() {
                PriorState::Down
            } else {
                return resource;
            };
            Arc::new(Guarded { guard: self.clone(), unit: unit.clone(), prior_state }) as _
        };
        resources.into_iter().map(wrap).collect()
    }

    async fn restart(&self, resource: &Arc<UnitResource>, prior_state: PriorState) -> Result<()> {
        if prior_state == PriorState::Down {
            if resource.install(true).await? {
                self.uncommitted().push(resource.clone());
            }
            return Ok(());
        }
        let (name, machine) = (resource.unit().name, &*resource.machine);
        let is_control_plane = name.is_control_plane();
        let Some(probe) = self.probe.as_deref().filter(|_| is_control_plane || name.is_node_component()) else {
            self.require_quorum(resource).await?;
            return resource.apply().await;
        };
        let outcome = if is_control_plane {
            let before = self.control_plane.get_or_try_init(|| Baseline::take(probe, machine, prior_state)).await?;
            self.require_quorum(resource).await?;
            if !resource.install(true).await? {
                return Ok(());
            }
            if name == Unit::Etcd && self.is_upgrade {
                // Once all members run a new minor version, etcd's old binary no longer starts on the data.
                resource.commit().await?;
                let outcome = before.verify(probe, machine).await;
                return Ok(outcome.map_err(|error| Failure::from_error(error, ExitCode::Install).help(UPGRADE_HELP))?);
            }
            before.verify(probe, machine).await
        } else {
            let before = self.nodes[&machine.node.name]
                .get_or_try_init(|| pod_started_before(probe, machine, prior_state))
                .await?;
            let Some(host_network) = *before else { return resource.apply().await };
            if !resource.install(true).await? {
                return Ok(());
            }
            probe.pod_starts(&machine.node.name, &machine.shell, host_network, TIMEOUT_AFTER).await
        };
        match outcome {
            Ok(()) if name.elects_leader() => self.uncommitted().push(resource.clone()),
            Ok(()) => resource.commit().await?,
            Err(error) => {
                let peers: Vec<_> =
                    self.uncommitted().extract_if(.., |uncommitted| uncommitted.unit().name == name).collect();
                return Err(self.roll_back(error, [resource.clone()].into_iter().chain(peers)).await);
            }
        }
        Ok(())
    }

    async fn require_quorum(&self, resource: &UnitResource) -> Result<()> {
        if resource.unit().name != Unit::Etcd {
            return Ok(());
        }
        until(QUORUM_TIMEOUT, || self.quorum.require_safe_restart(&resource.machine.node)).await
    }

    /// Probes the changes that are still uncommitted, and commits or rolls back each.
    pub async fn verify_and_commit(&self) -> Result<()> {
        self.verify_and_commit_units(|_| true).await
    }

    /// Like [`Self::verify_and_commit`], but only for the controller managers and schedulers. A drain needs them to
    /// replace the evicted pods.
    pub async fn verify_and_commit_leader_elected(&self) -> Result<()> {
        self.verify_and_commit_units(Unit::elects_leader).await
    }

    async fn verify_and_commit_units(&self, is_chosen: impl Fn(Unit) -> bool) -> Result<()> {
        let Some(probe) = &self.probe else { return Ok(()) };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resource in self.uncommitted().extract_if(.., |resource| is_chosen(resource.unit().name)) {
            let name = resource.unit().name;
            let group = if name.is_node_component() {
                Group::Node(resource.machine.node.name.clone())
            } else {
                Group::LeaderElected(name)
            };
            groups.entry(group).or_default().push(resource);
        }
        let controller_manager_works = self.control_plane.get().is_some_and(|before| before.controller_manager_works);
        let verify_group = async |(group, resources): (Group, Vec<Arc<UnitResource>>)| {
            let outcome = match group {
                Group::Node(node) => probe.any_pod_starts(&node, &resources[0].machine.shell, TIMEOUT_AFTER).await,
                Group::LeaderElected(Unit::ControllerManager) if controller_manager_works => {
                    probe.controllers_work(TIMEOUT_AFTER).await
                }
                Group::LeaderElected(_) => Ok(()),
            };
            match outcome {
                Ok(()) => try_join_all(resources.iter().map(|resource| resource.commit())).await.map(drop),
                Err(error) => Err(self.roll_back(error, resources).await),
            }
        };
        join_all(groups.into_iter().map(verify_group)).await.into_iter().collect()
    }

    fn uncommitted(&self) -> std::sync::MutexGuard<'_, Vec<Arc<UnitResource>>> {
        self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn roll_back(
        &self,
        cause: anyhow::Error,
        resources: impl IntoIterator<Item = Arc<UnitResource>>,
    ) -> anyhow::Error {
        let failure = Failure::from_error(cause, ExitCode::Install);
        let mut message = failure.message();
        for resource in resources {
            message += &format!("\n{}: {}", resource.machine.node.name, resource.roll_back().await);
        }
        let default_help = if self.is_upgrade { UPGRADE_HELP } else { CHANGE_HELP };
        Failure::new(failure.exit_code, message).help(failure.help.as_deref().unwrap_or(default_help)).into()
    }
}

/// Takes a node's baseline. It waits for the API first, since an API outage says nothing about the node.
async fn pod_started_before(probe: &Probe, machine: &NodeHost, prior_state: PriorState) -> Result<Option<bool>> {
    until(SHORT, || probe.api.find_ready_server()).await?;
    let host_network = probe.lacks_network(&machine.node.name).await?;
    if prior_state == PriorState::Unfinished {
        return Ok(Some(host_network));
    }
    let outcome = probe.pod_starts(&machine.node.name, &machine.shell, host_network, TIMEOUT_BEFORE).await;
    Ok(worked(probe, outcome).map(|()| host_network))
}

fn worked<T>(probe: &Probe, outcome: Result<T>) -> Option<T> {
    let note = |error: &anyhow::Error| probe.progress.note(&format!("even before the change, {error:#}"));
    outcome.inspect_err(note).ok()
}

impl Baseline {
    async fn take(probe: &Probe, machine: &NodeHost, prior_state: PriorState) -> Result<Self> {
        until(SHORT, || probe.api.find_ready_server()).await?;
        let token = async { probe.token().await.context("no token is issued") };
        if prior_state == PriorState::Unfinished {
            return Ok(Self {
                token: worked(probe, token.await),
                scheduler_works: true,
                dns_works: true,
                controller_manager_works: true,
            });
        }
        let (token, scheduler_works, dns_works, controller_manager_works) = tokio::join!(
            token,
            probe.pod_is_scheduled(TIMEOUT_BEFORE),
            probe.service_resolves(machine, TIMEOUT_BEFORE + DNS_BACKOFF),
            probe.controllers_work(TIMEOUT_BEFORE)
        );
        Ok(Self {
            token: worked(probe, token),
            scheduler_works: worked(probe, scheduler_works).is_some(),
            dns_works: worked(probe, dns_works).is_some(),
            controller_manager_works: worked(probe, controller_manager_works).is_some(),
        })
    }

    /// Checks that everything that worked in the baseline still works. `machine` is the control plane that has changed.
    async fn verify(&self, probe: &Probe, machine: &NodeHost) -> Result<()> {
        until(TIMEOUT_AFTER, || probe.api.find_ready_server()).await?;
        if let Some(token) = &self.token {
            let check = || machine.shell.agent(&["check-token"], token.as_bytes());
            let outcome =
                until(Duration::from_secs(15), check).await.context("the tokens of running pods are not accepted");
            let help =
                "keep the issuer and the audience of those tokens among `service-account-issuer` and `api-audiences`";
            outcome.map_err(|error| Failure::from_error(error, ExitCode::Install).help(help))?;
        }
        let scheduler_works =
            async { if self.scheduler_works { probe.pod_is_scheduled(TIMEOUT_AFTER).await } else { Ok(()) } };
        let dns_works = async {
            if self.dns_works { probe.service_resolves(machine, TIMEOUT_AFTER + DNS_BACKOFF).await } else { Ok(()) }
        };
        let (scheduler_works, dns_works) = tokio::join!(scheduler_works, dns_works);
        scheduler_works.and(dns_works)
    }
}

struct Guarded {
    guard: Arc<Guard>,
    unit: Arc<UnitResource>,
    prior_state: PriorState,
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
        self.guard.restart(&self.unit, self.prior_state).await
    }
}
