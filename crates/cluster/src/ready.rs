//! Waiting until a pod can be scheduled and DNS answers, while watching for a unit that dies.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use http::Method;
use seatrial_base::progress::Progress;
use seatrial_base::{Failure, Stage};
use seatrial_check::Spec;
use seatrial_config::model::NetworkType;
use seatrial_node::Machine;
use serde_json::Value;

use crate::graph::{Graph, on_each};
use crate::objects::LANE;
use seatrial_api::{Api, LONG, Payload, is_ready, items, name_of, until};

pub(crate) async fn wait(graph: &Graph, spec: &Spec, progress: &dyn Progress) -> Result<()> {
    let has_network = spec.networking.network_type != NetworkType::None;
    let stages = async {
        let task = progress.begin(LANE, if has_network { "nodes take pods" } else { "nodes have joined" }, None);
        until(LONG, || nodes_take_pods(graph, has_network)).await?;
        task.finish();
        let task = progress.begin(LANE, if has_network { "kubelets and DNS answer" } else { "kubelets answer" }, None);
        on_each(&graph.machines, async |machine| {
            let kubelet = format!("/api/v1/nodes/{}/proxy/healthz", machine.node.name);
            let help =
                "the agent on a control plane approves its certificate: see `journalctl -u seatrial-agent` there";
            let answer = until(LONG, || graph.api.once(Method::GET, &kubelet, Payload::Nothing)).await;
            let answer = answer.context("the API cannot reach its kubelet");
            answer.map_err(|error| Failure::from_error(&error, Stage::NotStable).help(help))?;
            if has_network { dns_answers(machine, spec, &graph.api).await } else { Ok(()) }
        })
        .await?;
        task.finish();
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = stages => outcome.map_err(|error| Failure::from_error(&error, Stage::NotStable))?,
        error = a_unit_keeps_dying(graph) => Err(Failure::from_error(&error, Stage::Install))?,
    }
    if !has_network {
        progress
            .note("with `networkType: None`, nodes become Ready and DNS starts once you have installed a pod network");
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
    let pods = api.list("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns").await?;
    Err(error
        .context(format!("CoreDNS has these pods: [{}]", pods.iter().map(describe_pod).collect::<Vec<_>>().join("; "))))
}

/// A pod's name, and why it does not run if it says.
pub(crate) fn describe_pod(pod: &Value) -> String {
    let status = &pod["status"];
    let waiting = items(&status["containerStatuses"])
        .map(|it| &it["state"]["waiting"])
        .flat_map(|it| [&it["message"], &it["reason"]]);
    let reason = waiting
        .chain(items(&status["conditions"]).map(|it| &it["message"]))
        .chain([&status["phase"]])
        .find_map(Value::as_str);
    format!("{}: {}", name_of(pod), reason.unwrap_or_default())
}

/// A controller that loses its lease exits once and is fine, so it takes two sightings.
async fn a_unit_keeps_dying(graph: &Graph) -> anyhow::Error {
    let mut sightings = 0;
    loop {
        // Each look costs a login on every machine. The pause is no multiple of the second between a unit's restarts.
        tokio::time::sleep(Duration::from_millis(1700)).await;
        if let Err(error) = on_each(&graph.machines, Machine::watch_units).await {
            sightings += 1;
            if sightings == 2 {
                return error;
            }
        }
    }
}
