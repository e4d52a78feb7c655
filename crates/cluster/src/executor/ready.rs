//! Waits until the cluster is ready, and watches for crashing units meanwhile. After a change, "ready" means that a new
//! pod has just started on each node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node, ServiceAccount};
use seatrial_api::{Api, LONG, NodeExt, ObjectExt, SHORT, until};
use seatrial_base::progress::Task;
use seatrial_base::{ExitCode, Failure};
use seatrial_config::model::NetworkType;
use seatrial_engine::Scope;
use seatrial_node::NodeHost;
use seatrial_plan::Readiness;
use seatrial_spec::Spec;

use crate::executor::probe::{Probe, Refused, describe_pod, dns_pods};
use crate::parallel::on_each;

const NOT_READY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn wait(machines: &[Arc<NodeHost>], spec: &Spec, probe: &Probe, readiness: Readiness) -> Result<()> {
    let has_network = spec.networking.network_type != NetworkType::None;
    let stages = async {
        let task = begin(probe, if has_network { "nodes take pods" } else { "nodes have joined" });
        until(LONG, || nodes_take_pods(&probe.api, machines, has_network)).await?;
        task.finish();
        let answers = async {
            let task = begin(probe, if has_network { "kubelets and DNS answer" } else { "kubelets answer" });
            on_each(machines, |machine| node_answers(machine, spec, &probe.api, has_network)).await?;
            task.finish();
            anyhow::Ok(())
        };
        let starts =
            async { if readiness == Readiness::Unchanged { Ok(()) } else { pods_start(machines, probe).await } };
        tokio::try_join!(answers, starts)?;
        // A new cluster skips these checks, since CoreDNS has just been scheduled and has answered.
        if readiness == Readiness::Changed {
            control_plane_works(&machines[0], probe).await?;
            await_dns_replicas(probe, has_network).await?;
        }
        probe.clean_up().await
    };
    let crash = a_unit_keeps_dying(|| on_each(machines, NodeHost::watch_units));
    tokio::select! {
        outcome = stages => outcome.map_err(|error| Failure::from_error(error, ExitCode::NotStable))?,
        error = crash => Err(Failure::from_error(error, ExitCode::Install))?,
    }
    if !has_network {
        let note = "with `networkType: None`, nodes become Ready and DNS starts once you have installed a pod network";
        probe.progress.note(note);
    }
    Ok(())
}

fn begin(probe: &Probe, title: &str) -> Box<dyn Task> {
    probe.progress.begin(Scope::Cluster.as_str(), title, None)
}

async fn node_answers(machine: &NodeHost, spec: &Spec, api: &Api, has_network: bool) -> Result<()> {
    let nodes = api.all::<Node>().once();
    let help = "the agent on a control plane approves its certificate: see `journalctl -u seatrial-agent` there";
    let answer = until(LONG, async || Ok(nodes.get_subresource(&machine.node.name, "proxy/healthz").await?)).await;
    let answer = answer.context("the API cannot reach its kubelet");
    answer.map_err(|error| Failure::from_error(error, ExitCode::NotStable).help(help))?;
    if has_network { dns_answers(machine, spec, api).await } else { Ok(()) }
}

async fn pods_start(machines: &[Arc<NodeHost>], probe: &Probe) -> Result<()> {
    let task = begin(probe, "a new pod starts on each node");
    on_each(machines, |machine| probe.any_pod_starts(&machine.node.name, &machine.shell, PROBE_TIMEOUT)).await?;
    task.finish();
    Ok(())
}

async fn control_plane_works(from: &NodeHost, probe: &Probe) -> Result<()> {
    let task = begin(probe, "a new pod is scheduled, and a new Service resolves");
    let outcomes = tokio::join!(
        probe.pod_is_scheduled(PROBE_TIMEOUT),
        probe.service_resolves(from, PROBE_TIMEOUT),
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

/// Waits for all CoreDNS replicas. DNS answers already, so a replica that cannot be scheduled, as when the user has
/// cordoned a node, only causes a note.
async fn await_dns_replicas(probe: &Probe, has_network: bool) -> Result<()> {
    let nodes = probe.api.all::<Node>().list().await?;
    let has_room = has_network && !nodes.iter().any(Node::is_cordoned);
    let is_complete = async || {
        let live = probe.api.namespaced::<Deployment>("kube-system").get("coredns").await?.unwrap_or_default();
        let wanted = live.spec.and_then(|spec| spec.replicas);
        let status = live.status.unwrap_or_default();
        let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
        ensure!(counts == [wanted; 3], "not all of CoreDNS's replicas are ready");
        Ok(())
    };
    if let Err(error) = until(if has_room { SHORT } else { Duration::ZERO }, is_complete).await
        && has_network
    {
        probe.progress.note(&format!("{}, so DNS may not survive the loss of a machine", error.root_cause()));
    }
    Ok(())
}

async fn nodes_take_pods(api: &Api, machines: &[Arc<NodeHost>], has_network: bool) -> Result<()> {
    let nodes = api.all::<Node>().list().await?;
    for name in machines.iter().map(|machine| &machine.node.name) {
        let node =
            nodes.iter().find(|node| node.name() == name).with_context(|| format!("the node {name} is missing"))?;
        let addresses = node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default();
        ensure!(!addresses.is_empty(), "the kubelet of {name} has not reported");
        if has_network {
            let reason = node.ready_condition().and_then(|condition| condition.message.as_deref());
            ensure!(node.is_ready(), "the node {name} is not ready: {}", reason.unwrap_or_default());
            let is_tainted = node.taints().iter().any(|taint| NOT_READY_TAINTS.contains(&taint.key.as_str()));
            ensure!(!is_tainted, "the node {name} is ready, but kube-controller-manager has not lifted its taint");
        }
    }
    // Without these, a pod is refused or cannot mount its token.
    let account = api.namespaced::<ServiceAccount>("default").get("default").await?;
    ensure!(account.is_some(), "serviceaccounts/default is missing");
    let root_ca = api.namespaced::<ConfigMap>("default").get("kube-root-ca.crt").await?;
    ensure!(root_ca.is_some(), "configmaps/kube-root-ca.crt is missing");
    Ok(())
}

async fn dns_answers(machine: &NodeHost, spec: &Spec, api: &Api) -> Result<()> {
    let server = spec.dns_address().to_string();
    let expected = spec.api_service_address().to_string();
    let query = ["resolve", &server, "kubernetes.default.svc.cluster.local", &expected];
    let Err(error) = until(LONG, || machine.shell.agent(&query, &[])).await else { return Ok(()) };
    let pods: Vec<_> = dns_pods(api).await?.iter().map(describe_pod).collect();
    Err(error.context(format!("CoreDNS has these pods: [{}]", pods.join("; "))))
}

/// A controller that loses its lease exits once and is fine, so only a second failure counts.
pub(crate) async fn a_unit_keeps_dying<F: Future<Output = Result<()>>>(watch: impl Fn() -> F) -> anyhow::Error {
    let mut failures = 0;
    loop {
        // Each check costs a login on every machine. The interval is not a multiple of a unit's one-second restart
        // delay.
        tokio::time::sleep(Duration::from_millis(1700)).await;
        if let Err(error) = watch().await {
            failures += 1;
            if failures == 2 {
                return error;
            }
        }
    }
}
