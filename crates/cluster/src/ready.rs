//! Waiting until the cluster is ready, while watching for a unit that dies. After a change, "ready" means that a new pod
//! has just started on each node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use seatrial_api::{Api, LONG, Payload, SHORT, is_ready, items, name_of, until};
use seatrial_base::{ExitCode, Failure};
use seatrial_config::model::NetworkType;
use seatrial_engine::Scope;
use seatrial_node::Machine;
use seatrial_spec::Spec;
use serde_json::Value;

use crate::graph::{Graph, on_each};
use crate::probe::{DNS_PODS, Probe, Refused, describe_pod};

const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

/// How much has happened to the cluster in this run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum After {
    Nothing,
    Creation,
    Change,
}

pub(crate) async fn wait(graph: &Graph, spec: &Spec, probe: &Probe, after: After) -> Result<()> {
    let (has_network, progress) = (spec.networking.network_type != NetworkType::None, &*probe.progress);
    let stages = async {
        let task = progress.begin(
            Scope::Cluster.as_str(),
            if has_network { "nodes take pods" } else { "nodes have joined" },
            None,
        );
        until(LONG, || nodes_take_pods(graph, has_network)).await?;
        task.finish();
        let answers = async {
            let title = if has_network { "kubelets and DNS answer" } else { "kubelets answer" };
            let task = progress.begin(Scope::Cluster.as_str(), title, None);
            on_each(&graph.machines, |machine| node_answers(machine, spec, &graph.api, has_network)).await?;
            task.finish();
            anyhow::Ok(())
        };
        tokio::try_join!(answers, async {
            if after == After::Nothing { Ok(()) } else { pods_start(graph, probe).await }
        })?;
        // A new cluster's own DNS has just shown all this.
        if after == After::Change {
            control_plane_works(graph, probe).await?;
            await_dns_replicas(probe, has_network).await?;
        }
        probe.clean_up().await
    };
    tokio::select! {
        outcome = stages => outcome.map_err(|error| Failure::from_error(error, ExitCode::NotStable))?,
        error = a_unit_keeps_dying(|| on_each(&graph.machines, Machine::watch_units)) => Err(Failure::from_error(error, ExitCode::Install))?,
    }
    if !has_network {
        progress
            .note("with `networkType: None`, nodes become Ready and DNS starts once you have installed a pod network");
    }
    Ok(())
}

async fn node_answers(machine: &Machine, spec: &Spec, api: &Api, has_network: bool) -> Result<()> {
    let kubelet = format!("/api/v1/nodes/{}/proxy/healthz", machine.node.name);
    let help = "the agent on a control plane approves its certificate: see `journalctl -u seatrial-agent` there";
    let answer = until(LONG, || api.once(Method::GET, &kubelet, Payload::Nothing)).await;
    let answer = answer.context("the API cannot reach its kubelet");
    answer.map_err(|error| Failure::from_error(error, ExitCode::NotStable).help(help))?;
    if has_network { dns_answers(machine, spec, api).await } else { Ok(()) }
}

async fn pods_start(graph: &Graph, probe: &Probe) -> Result<()> {
    let task = probe.progress.begin(Scope::Cluster.as_str(), "a new pod starts on each node", None);
    let pod_starts =
        async |machine: &Machine| probe.any_pod_starts(&machine.node.name, &machine.shell, PROBE_TIMEOUT).await;
    on_each(&graph.machines, pod_starts).await.map(|()| task.finish())
}

async fn control_plane_works(graph: &Graph, probe: &Probe) -> Result<()> {
    let task =
        probe.progress.begin(Scope::Cluster.as_str(), "a new pod is scheduled, and a new Service resolves", None);
    let outcomes = tokio::join!(
        probe.pod_is_scheduled(PROBE_TIMEOUT),
        probe.service_resolves(&graph.machines[0], PROBE_TIMEOUT),
        probe.controllers_work(PROBE_TIMEOUT)
    );
    for outcome in <[_; 3]>::from(outcomes) {
        match outcome {
            Err(error) if error.is::<Refused>() => probe.progress.note(&format!("not tried, as {error}")),
            outcome => outcome?,
        }
    }
    task.finish();
    Ok(())
}

/// DNS answers already. A replica that finds no node, as when the user has cordoned one, is only worth a note.
async fn await_dns_replicas(probe: &Probe, has_network: bool) -> Result<()> {
    let nodes = probe.api.list("/api/v1/nodes").await?;
    let has_room = has_network && nodes.iter().all(|node| node["spec"]["unschedulable"] != true);
    let is_complete = async || {
        let live = probe.api.get("/apis/apps/v1/namespaces/kube-system/deployments/coredns").await?.unwrap_or_default();
        let counts = ["replicas", "updatedReplicas", "readyReplicas"].map(|key| &live["status"][key]);
        ensure!(counts == [&live["spec"]["replicas"]; 3], "not all of CoreDNS's replicas are ready");
        Ok(())
    };
    if let Err(error) = until(if has_room { SHORT } else { Duration::ZERO }, is_complete).await
        && has_network
    {
        probe.progress.note(&format!("{}, so DNS may not survive the loss of a machine", error.root_cause()));
    }
    Ok(())
}

async fn nodes_take_pods(graph: &Graph, has_network: bool) -> Result<()> {
    let nodes = graph.api.list("/api/v1/nodes").await?;
    for name in graph.machines.iter().map(|machine| &machine.node.name) {
        let node =
            nodes.iter().find(|node| name_of(node) == name).with_context(|| format!("the node {name} is missing"))?;
        ensure!(items(&node["status"]["addresses"]).next().is_some(), "the kubelet of {name} has not reported");
        let is_held = |taint: &Value| {
            taint["key"] == "node.kubernetes.io/not-ready" || taint["key"] == "node.kubernetes.io/unreachable"
        };
        let reason =
            items(&node["status"]["conditions"]).find(|it| it["type"] == "Ready").and_then(|it| it["message"].as_str());
        ensure!(is_ready(node) || !has_network, "the node {name} is not ready: {}", reason.unwrap_or_default());
        ensure!(
            !items(&node["spec"]["taints"]).any(is_held) || !has_network,
            "the node {name} is ready, but kube-controller-manager has not lifted its taint"
        );
    }
    // Without these, a pod is refused or cannot mount its token.
    for object in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
        graph
            .api
            .get(&format!("/api/v1/namespaces/default/{object}"))
            .await?
            .with_context(|| format!("{object} is missing"))?;
    }
    Ok(())
}

async fn dns_answers(machine: &Machine, spec: &Spec, api: &Api) -> Result<()> {
    let (server, address) = (spec.dns_address().to_string(), spec.api_service_address().to_string());
    let query = ["resolve", &server, "kubernetes.default.svc.cluster.local", &address];
    let Err(error) = until(LONG, || machine.shell.agent(&query, &[])).await else { return Ok(()) };
    let pods = api.list(DNS_PODS).await?;
    Err(error
        .context(format!("CoreDNS has these pods: [{}]", pods.iter().map(describe_pod).collect::<Vec<_>>().join("; "))))
}

/// A controller that loses its lease exits once and is fine, so it takes two sightings.
pub(crate) async fn a_unit_keeps_dying<F: Future<Output = Result<()>>>(watch: impl Fn() -> F) -> anyhow::Error {
    let mut sightings = 0;
    loop {
        // Each look costs a login on every machine. The pause is no multiple of the second between a unit's restarts.
        tokio::time::sleep(Duration::from_millis(1700)).await;
        if let Err(error) = watch().await {
            sightings += 1;
            if sightings == 2 {
                return error;
            }
        }
    }
}
