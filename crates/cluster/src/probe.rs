//! Short-lived pods and Services that show whether the cluster works right now.
//!
//! They go into `kube-system`, which admission webhooks tend to leave alone. The pods meet the `restricted` Pod Security
//! level, tolerate every taint and request nothing. They have no priority, so they never evict a pod of the user's.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use seatrial_api::drain::node_path;
use seatrial_api::{Api, Payload, is_ready, items, name_of, refusal, until};
use seatrial_base::progress::Progress;
use seatrial_base::{Artifact, digest};
use seatrial_config::model::NetworkType;
use seatrial_node::{Machine, Shell};
use seatrial_spec::Spec;
use serde_json::{Value, json};

const NAMESPACE: &str = "/api/v1/namespaces/kube-system";
/// Longer than the scheduler's backoff.
const SCHEDULER_RETRIES: Duration = Duration::from_secs(12);
const LABEL: &str = "seatrial/probe";
pub(crate) const DNS_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns";

pub(crate) struct Probe {
    pub api: Arc<Api>,
    pub progress: Arc<dyn Progress>,
    network: NetworkType,
    dns: Ipv4Addr,
}

/// What became of a request to create a pod.
enum Admission {
    Created(String),
    Refused(anyhow::Error),
}

impl Probe {
    pub fn new(api: Arc<Api>, spec: &Spec, progress: Arc<dyn Progress>) -> Self {
        Self { api, progress, network: spec.networking.network_type, dns: spec.dns_address() }
    }

    /// Whether a node still waits for a pod network that seatrial does not run itself.
    pub async fn lacks_network(&self, node: &str) -> Result<bool> {
        if self.network == NetworkType::Routed {
            return Ok(false);
        }
        Ok(!self.api.get(&node_path(node)).await?.is_some_and(|node| is_ready(&node)))
    }

    /// Where the API or the kubelet takes no more pods, containerd runs a pod sandbox instead.
    pub async fn pod_starts(&self, node: &str, shell: &Shell, host_network: bool, timeout: Duration) -> Result<()> {
        let has_started = match self.create_pod(json!({"nodeName": node, "hostNetwork": host_network}), timeout).await?
        {
            Admission::Created(path) => {
                let outcome = self.await_start(&path, timeout).await;
                self.delete(&path).await;
                outcome.with_context(|| format!("a new pod does not start on {node}"))?
            }
            Admission::Refused(error) => {
                self.progress
                    .note(&format!("{node}: only containerd is tried, as the probe pod is refused: {error:#}"));
                false
            }
        };
        if has_started {
            return Ok(());
        }
        // Other CNI plugins look the pod up in the API.
        let flags: &[_] = if self.network == NetworkType::Routed { &["--pod-network"] } else { &[] };
        let outcome = shell.agent(&[&["run-sandbox"], flags].concat(), &[]).await;
        outcome.map(drop).with_context(|| format!("a new pod does not start on {node}"))
    }

    /// The same on the network that the node has now.
    pub async fn any_pod_starts(&self, node: &str, shell: &Shell, timeout: Duration) -> Result<()> {
        self.pod_starts(node, shell, self.lacks_network(node).await?, timeout).await
    }

    /// Returns false if the kubelet has no room for the pod.
    async fn await_start(&self, path: &str, timeout: Duration) -> Result<bool> {
        let has_settled = async || {
            let pod = self.api.get(path).await?.context("it was deleted")?;
            ensure!(pod["status"]["phase"] != "Pending", "{}", describe_pod(&pod));
            Ok(pod)
        };
        let pod = match until(timeout, has_settled).await {
            Ok(pod) => pod,
            Err(error) => match self.last_warning(path).await {
                Some(warning) => bail!("{error:#}: {warning}"),
                None => return Err(error),
            },
        };
        let status = &pod["status"];
        if status["reason"].as_str().is_some_and(|reason| reason.starts_with("OutOf")) {
            return Ok(false);
        }
        ensure!(status["phase"] == "Running", "{}", status["message"].as_str().map_or(describe_pod(&pod), Into::into));
        Ok(true)
    }

    async fn last_warning(&self, path: &str) -> Option<String> {
        let name = path.rsplit('/').next()?;
        let url = format!("{NAMESPACE}/events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}");
        let events: Value =
            serde_json::from_str(&self.api.once(Method::GET, &url, Payload::Nothing).await.ok()?).ok()?;
        Some(items(&events["items"]).last()?["message"].as_str()?.into())
    }

    pub async fn pod_is_scheduled(&self, timeout: Duration) -> Result<()> {
        let path = match self.create_pod(json!({}), timeout).await? {
            Admission::Created(path) => path,
            Admission::Refused(error) => bail!(Refused(format!("{error:#}"))),
        };
        let began = Instant::now();
        let verdict = async || {
            let pod = self.api.get(&path).await?.context("it was deleted")?;
            let was_turned_down = items(&pod["status"]["conditions"]).any(|it| it["reason"] == "Unschedulable");
            if pod["spec"]["nodeName"].is_string() || was_turned_down && self.is_full().await? {
                return Ok(Ok(()));
            }
            // A scheduler that has said no will not change its mind once it knows all nodes.
            let reason = anyhow!(describe_pod(&pod));
            if was_turned_down && began.elapsed() > SCHEDULER_RETRIES { Ok(Err(reason)) } else { Err(reason) }
        };
        let outcome = until(timeout, verdict).await.flatten();
        self.delete(&path).await;
        outcome.context("a new pod is not scheduled")
    }

    /// Whether every node has as many pods as it may.
    async fn is_full(&self) -> Result<bool> {
        let pods = self.api.list("/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed").await?;
        let mut counts: HashMap<&str, u64> = HashMap::new();
        for node in pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()) {
            *counts.entry(node).or_default() += 1;
        }
        let is_full = |node: &Value| {
            let most = node["status"]["allocatable"]["pods"].as_str().and_then(|most| most.parse().ok());
            counts.get(name_of(node)).copied().unwrap_or(0) >= most.unwrap_or(u64::MAX)
        };
        Ok(self.api.list("/api/v1/nodes").await?.iter().all(is_full))
    }

    /// Where no pod network is installed yet, there is no DNS to try.
    pub async fn service_resolves(&self, from: &Machine, timeout: Duration) -> Result<()> {
        if self.lacks_network(&from.node.name).await? {
            return Ok(());
        }
        let service = self.create_service(timeout).await?;
        let (name, server) = (format!("{}.kube-system.svc.cluster.local", name_of(&service)), self.dns.to_string());
        let query = ["resolve", &server, &name, service["spec"]["clusterIP"].as_str().unwrap_or_default()];
        // CoreDNS remembers for five seconds that a name was missing, so it gets a moment to learn of this one.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let outcome = until(timeout, || from.shell.agent(&query, &[])).await;
        self.delete(&format!("{NAMESPACE}/services/{}", name_of(&service))).await;
        outcome.map(drop).context("a new Service does not resolve")
    }

    /// A controller manager that has restarted answers its health checks long before it leads.
    pub async fn controllers_work(&self, timeout: Duration) -> Result<()> {
        let service = self.create_service(timeout).await?;
        let name = name_of(&service);
        let slices = format!(
            "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices?labelSelector=kubernetes.io/service-name%3D{name}"
        );
        let has_slice = async || self.api.list(&slices).await?.pop().context("a new Service gets no EndpointSlice");
        let outcome = until(timeout, has_slice).await;
        self.delete(&format!("{NAMESPACE}/services/{name}")).await;
        outcome.map(drop).context("kube-controller-manager does no work")
    }

    /// A token like those of running pods. Its account has no rights.
    pub async fn token(&self) -> Result<String> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 10_800}});
        let path = format!("{NAMESPACE}/serviceaccounts/default/token");
        let answer = self.api.send(Method::POST, &path, Payload::Body("json", &request)).await?;
        Ok(answer["status"]["token"].as_str().context("the API gave no token")?.into())
    }

    /// Removes what a command that was killed has left.
    pub async fn clean_up(&self) -> Result<()> {
        for kind in ["pods", "services"] {
            self.api.delete(&format!("{NAMESPACE}/{kind}?labelSelector={LABEL}")).await?;
        }
        Ok(())
    }

    async fn create_pod(&self, mut spec: Value, timeout: Duration) -> Result<Admission> {
        spec["serviceAccountName"] = "coredns".into();
        spec["automountServiceAccountToken"] = false.into();
        spec["enableServiceLinks"] = false.into();
        spec["restartPolicy"] = "Never".into();
        spec["terminationGracePeriodSeconds"] = 0.into();
        spec["activeDeadlineSeconds"] = 900.into();
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        spec["securityContext"] =
            json!({"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}});
        spec["containers"] = json!([{
            "name": "pause",
            "image": Artifact::PauseImage.image_name(),
            "imagePullPolicy": "Never",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }]);
        let create = async || match self.create("pods", "Pod", &spec).await {
            Ok(pod) => Ok(Admission::Created(format!("{NAMESPACE}/pods/{}", name_of(&pod)))),
            Err(error) if is_denied(&error) => Ok(Admission::Refused(error)),
            Err(error) => Err(error),
        };
        until(timeout, create).await.context("cannot create a pod")
    }

    async fn create_service(&self, timeout: Duration) -> Result<Value> {
        let spec = json!({"selector": {LABEL: "none"}, "ports": [{"port": 80}]});
        let create = async || match self.create("services", "Service", &spec).await {
            Err(error) if !is_denied(&error) => Err(error),
            outcome => Ok(outcome),
        };
        let outcome = until(timeout, create).await.context("cannot create a Service")?;
        outcome.map_err(|error| Refused(format!("{error:#}")).into())
    }

    async fn create(&self, plural: &str, kind: &str, spec: &Value) -> Result<Value> {
        let name = format!("seatrial-probe-{}", &digest::of(digest::random::<16>())[..10]);
        let metadata = json!({"name": name, "labels": {LABEL: "true"}});
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec});
        let answer =
            self.api.once(Method::POST, &format!("{NAMESPACE}/{plural}"), Payload::Body("json", &object)).await;
        if answer.as_ref().is_err_and(|error| !is_denied(error)) {
            // The next try may go to another server.
            let _ = self.api.choose().await;
        }
        Ok(serde_json::from_str(&answer?)?)
    }

    /// What stays is removed by [`Self::clean_up`].
    async fn delete(&self, path: &str) {
        let _ = self.api.once(Method::DELETE, path, Payload::Nothing).await;
    }
}

/// An admission plugin, a policy or a webhook has said no.
fn is_denied(error: &anyhow::Error) -> bool {
    matches!(refusal(error), Some(400 | 403 | 422))
}

/// The cluster's admission control does not let the probe in, so the probe says nothing about the cluster's health.
#[derive(Debug)]
pub(crate) struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the API refuses the probe: {}", self.0)
    }
}

impl std::error::Error for Refused {}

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
