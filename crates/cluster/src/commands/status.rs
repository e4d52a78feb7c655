//! The cluster's health, as its API and its machines report it. Anything unreachable counts as a problem.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as k8s;
use seatrial_api::{Api, NodeExt, ObjectExt, PodExt, cluster_ip};
use seatrial_node::unit_states::{self, UnitState};
use seatrial_node::{Presence, etcd};
use seatrial_render::{Node, Role, STARTUP_TAINT, paths};

use crate::Installed;
use crate::executor::probe::{Probe, describe_pod, dns_pods};
use crate::parallel::PARALLEL_MACHINES;
use crate::volumes::{Scope, Volumes};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Health {
    pub nodes: Vec<NodeHealth>,
    pub etcd: Vec<EtcdHealth>,
    /// Each check of the whole cluster that has passed.
    pub passed: Vec<String>,
    /// Information that is worth showing but is not a problem.
    pub notes: Vec<String>,
    /// Empty if all is well.
    pub problems: Vec<String>,
}

pub struct NodeHealth {
    pub name: String,
    pub role: &'static str,
    pub address: String,
    pub state: &'static str,
    pub version: String,
    /// `None` if the machine could not be asked.
    pub units: Option<Vec<UnitState>>,
}

pub struct EtcdHealth {
    pub node: String,
    pub state: &'static str,
    /// `None` if the member reported no status.
    pub status: Option<etcd::Status>,
}

/// The state that one machine reports.
struct Answer {
    units: Vec<UnitState>,
    etcd: Option<Result<etcd::Status>>,
}

impl Installed {
    pub async fn health(&mut self) -> Result<Health> {
        let mut health = Health::default();
        if let Err(error) = self.refresh().await {
            health.problems.push(format!("the cloud cannot be asked for its machines: {error:#}"));
        }
        health.problems.extend(self.ledger_damage.clone());
        let api = self.api().await?;
        if !self.is_ours() {
            return Ok(health);
        }
        let nodes = self.machines().0;
        let asks: Vec<_> = nodes.iter().map(|node| self.ask_machine(node)).collect();
        let answers = stream::iter(asks).buffered(PARALLEL_MACHINES).collect::<Vec<_>>();
        let (answers, live) = tokio::join!(answers, self.ask_api(&api, &mut health));
        let live = live.inspect_err(|error| health.problems.push(format!("{error:#}"))).ok();

        for (node, answer) in nodes.iter().zip(answers) {
            let answer = answer.inspect_err(|error| health.problems.push(format!("{}: {error:#}", node.name))).ok();
            let (units, member) = answer.map_or((None, None), |answer| (Some(answer.units), answer.etcd));
            if node.role == Role::ControlPlane {
                health.add_member(node, member);
            }
            health.add_node(node, live.as_deref(), units);
        }
        if live.is_some() {
            match self.dns(&api, &nodes, &health).await {
                Ok(line) => health.passed.push(line),
                Err(error) => health.problems.push(format!("{error:#}")),
            }
            let volumes =
                Volumes::find(Some(&api), &*self.platform, &self.metadata.cluster_id, &nodes, Scope::Cluster).await?;
            health.notes.extend(volumes.orphans());
            health.problems.extend(volumes.losses(&nodes));
            // An unreachable host is among the problems already, and must not be reported twice.
            if health.problems.is_empty() {
                health.problems.extend(volumes.unknown);
                health.problems.extend(self.probe_if_needed(&api, &nodes).await);
            }
        }
        Ok(health)
    }

    async fn ask_machine(&self, node: &Node) -> Result<Answer> {
        self.platform.require_access(true)?;
        let shell = self.platform.shell(node);
        let member = async {
            match node.role {
                Role::ControlPlane => Some(etcd::status(&shell).await),
                Role::Worker => None,
            }
        };
        let (presence, units, etcd) = tokio::join!(Presence::ask(&shell), unit_states::states(&shell), member);
        let is_ours = presence?.owner.is_some_and(|owner| owner.cluster_id == self.metadata.cluster_id);
        anyhow::ensure!(is_ours, "it has no record of this cluster in {}", paths::STATE);
        Ok(Answer { units: units?, etcd })
    }

    /// Starts a probe pod on each node after a failed or interrupted apply, since running units do not prove that a pod
    /// can start.
    async fn probe_if_needed(&self, api: &Arc<Api>, nodes: &[Node]) -> Vec<String> {
        let Some(state) = self.state.as_ref().filter(|state| state.needs_probe) else { return Vec::new() };
        let Some(applied) = state.last.as_ref().or(self.current.as_ref()) else {
            return vec!["the cluster's first apply has not ended".into()];
        };
        let probe = Probe::new(api.clone(), &applied.spec, self.context.progress.clone());
        let start =
            async |node: &Node| probe.any_pod_starts(&node.name, &self.platform.shell(node), PROBE_TIMEOUT).await;
        let starts: Vec<_> = nodes.iter().map(start).collect();
        let outcomes: Vec<_> = stream::iter(starts).buffered(PARALLEL_MACHINES).collect().await;
        outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    }

    /// Checks the API, and returns its Nodes.
    async fn ask_api(&self, api: &Api, health: &mut Health) -> Result<Vec<k8s::Node>> {
        let (chosen, current) = tokio::join!(api.find_ready_server(), api.try_current_context());
        chosen?;
        let endpoints = seatrial_render::read_kubeconfig(&self.kubeconfig()?).map(|(_, endpoints)| endpoints);
        let address = endpoints.into_iter().flatten().next().map(|it| it.address).unwrap_or_default();
        match current {
            Ok(()) => health.passed.push(format!("The API answers at {address}.")),
            Err(error) => {
                health.problems.push(format!("the kubeconfig's address {address} does not answer: {error:#}"))
            }
        }
        // This uses the installer's credentials, since the kubeconfig's user has no rights if etcd holds another
        // cluster's data.
        if let Some(state) = &self.state {
            state.require_uid(&state.api(&*self.platform, self.name(), &self.layout).await?.cluster_uid().await?)?;
        }
        Ok(api.all().list().await?)
    }

    async fn dns(&self, api: &Api, nodes: &[Node], health: &Health) -> Result<String> {
        let pods = dns_pods(api).await?;
        let mut hosts: Vec<_> = pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| pod.node_name()).collect();
        anyhow::ensure!(
            !hosts.is_empty(),
            "no DNS pod is ready [{}]",
            pods.iter().map(describe_pod).collect::<Vec<_>>().join("; ")
        );
        hosts.sort_unstable();
        hosts.dedup();
        let address = async |namespace, name| {
            let service =
                api.namespaced(namespace).get(name).await?.with_context(|| format!("the Service {name} is missing"))?;
            anyhow::Ok(cluster_ip(&service).unwrap_or_default().to_owned())
        };
        let server = address("kube-system", "kube-dns").await?;
        let expected = address("default", "kubernetes").await?;
        let asked = nodes.iter().zip(&health.nodes).find(|(_, seen)| seen.units.is_some() && seen.state == "Ready");
        let asked = asked.map(|(node, _)| node).or(nodes.first()).context("there is no node to ask DNS from")?;
        let query = ["resolve", &server, "kubernetes.default.svc.cluster.local", &expected];
        self.platform
            .shell(asked)
            .agent(&query, &[])
            .await
            .with_context(|| format!("DNS was asked from {}", asked.name))?;
        Ok(format!("DNS answers, with pods on {}.", hosts.join(" and ")))
    }
}

impl Health {
    fn add_member(&mut self, node: &Node, answer: Option<Result<etcd::Status>>) {
        let name = &node.name;
        let state = match &answer {
            None => "Unknown",
            Some(Err(_)) => "Down",
            Some(Ok(status)) if !status.has_quorum => "NoQuorum",
            Some(Ok(status)) if status.is_leader => "Leader",
            Some(Ok(_)) => "Follower",
        };
        let status =
            answer.and_then(|it| it.inspect_err(|error| self.problems.push(format!("{name}: {error:#}"))).ok());
        if status.as_ref().is_some_and(|status| !status.has_quorum) {
            self.problems.push(format!("etcd on {name} is cut off from a quorum"));
        }
        for alarm in status.iter().flat_map(|status| &status.alarms) {
            let problem = format!("etcd has the alarm {alarm}, and refuses writes");
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
        self.etcd.push(EtcdHealth { node: name.clone(), state, status });
    }

    /// `live` is `None` if the API could not be asked.
    fn add_node(&mut self, node: &Node, live: Option<&[k8s::Node]>, units: Option<Vec<UnitState>>) {
        let object = live.into_iter().flatten().find(|object| object.name() == node.name);
        let state = match object {
            None if live.is_none() => "Unknown",
            None => "Missing",
            Some(object) if !object.is_ready() => "NotReady",
            Some(object) if object.taints().iter().any(|taint| taint.key == STARTUP_TAINT) => "Joining",
            Some(object) if object.is_cordoned() => "Cordoned",
            Some(_) => "Ready",
        };
        if matches!(state, "Missing" | "NotReady" | "Joining") {
            self.problems.push(format!("the node {} is {state}", node.name));
        }
        for unit in units.iter().flatten() {
            self.problems.extend(unit.problem.map(|problem| format!("{}: {} {problem}", node.name, unit.name)));
        }
        let version = object.and_then(NodeExt::kubelet_version);
        self.nodes.push(NodeHealth {
            name: node.name.clone(),
            role: node.role.name(),
            address: node.address.to_string(),
            state,
            version: version.unwrap_or("-").into(),
            units,
        });
    }
}
