//! Short-lived pods and Services that show whether the cluster works right now.
//!
//! They go into `kube-system`, which admission webhooks tend to leave alone. The pods meet the `restricted` Pod
//! Security level, tolerate every taint and request nothing. They have no priority, so they never evict a pod of the
//! user's.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, Event, Node, Pod, PodSecurityContext, PodSpec, SeccompProfile, SecurityContext, Service,
    ServiceAccount, ServicePort, ServiceSpec, Toleration,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Resource;
use kube::api::ObjectMeta;
use seatrial_api::{Api, ListParams, NodeExt, ObjectExt, PodExt, cluster_ip, until};
use seatrial_base::progress::Progress;
use seatrial_base::{Artifact, digest};
use seatrial_config::model::NetworkType;
use seatrial_node::{NodeHost, Shell};
use seatrial_spec::Spec;
use serde::Serialize;
use serde::de::DeserializeOwned;

const NAMESPACE: &str = "kube-system";
/// This is longer than the scheduler's backoff.
const SCHEDULER_RETRIES: Duration = Duration::from_secs(12);
const TOKEN_SECONDS: i64 = 3 * 3600;
const LABEL: &str = "seatrial/probe";

pub(crate) struct Probe {
    pub api: Arc<Api>,
    pub progress: Arc<dyn Progress>,
    network: NetworkType,
    dns: Ipv4Addr,
}

/// Admission control has denied the probe, so the probe says nothing about the cluster's health.
#[derive(Debug, thiserror::Error)]
#[error("the API refuses the probe: {0}")]
pub(crate) struct Refused(seatrial_api::Error);

impl Probe {
    pub fn new(api: Arc<Api>, spec: &Spec, progress: Arc<dyn Progress>) -> Self {
        Self { api, progress, network: spec.networking.network_type, dns: spec.dns_address() }
    }

    /// Whether a node still waits for a pod network that seatrial does not run itself.
    pub async fn lacks_network(&self, node: &str) -> Result<bool> {
        if self.network == NetworkType::Routed {
            return Ok(false);
        }
        Ok(!self.api.all::<Node>().get(node).await?.is_some_and(|node| node.is_ready()))
    }

    /// Checks that a pod starts on `node`. If the API or the kubelet refuses the pod, containerd runs a pod sandbox
    /// instead.
    pub async fn pod_starts(&self, node: &str, shell: &Shell, host_network: bool, timeout: Duration) -> Result<()> {
        let spec = PodSpec { node_name: Some(node.into()), host_network: Some(host_network), ..pause_pod() };
        let has_started = match self.create_pod(spec, timeout).await? {
            Ok(pod) => {
                let outcome = self.await_start(pod.name(), timeout).await;
                self.delete(&pod).await;
                outcome.with_context(|| format!("a new pod does not start on {node}"))?
            }
            Err(Refused(error)) => {
                self.progress.note(&format!("{node}: only containerd is tried, as the probe pod is refused: {error}"));
                false
            }
        };
        if has_started {
            return Ok(());
        }
        // Only seatrial's own pod network works for a bare sandbox. Other CNI plugins look the pod up in the API.
        let flags: &[_] = if self.network == NetworkType::Routed { &["--pod-network"] } else { &[] };
        let outcome = shell.agent(&[&["run-sandbox"], flags].concat(), &[]).await;
        outcome.map(drop).with_context(|| format!("a new pod does not start on {node}"))
    }

    /// Starts a pod on the pod network, or on the host's if the node has none yet.
    pub async fn any_pod_starts(&self, node: &str, shell: &Shell, timeout: Duration) -> Result<()> {
        self.pod_starts(node, shell, self.lacks_network(node).await?, timeout).await
    }

    /// Returns false if the kubelet has no room for the pod.
    async fn await_start(&self, name: &str, timeout: Duration) -> Result<bool> {
        let has_settled = async || {
            let pod = self.pod(name).await?;
            ensure!(pod.phase() != Some("Pending"), "{}", describe_pod(&pod));
            Ok(pod)
        };
        let pod = match until(timeout, has_settled).await {
            Ok(pod) => pod,
            Err(error) => match self.last_warning(name).await {
                Some(warning) => return Err(anyhow!("{error:#}: {warning}")),
                None => return Err(error),
            },
        };
        let status = pod.status.clone().unwrap_or_default();
        if status.reason.is_some_and(|reason| reason.starts_with("OutOf")) {
            return Ok(false);
        }
        ensure!(pod.phase() == Some("Running"), "{}", status.message.unwrap_or_else(|| describe_pod(&pod)));
        Ok(true)
    }

    async fn pod(&self, name: &str) -> Result<Pod> {
        self.api.namespaced(NAMESPACE).get(name).await?.context("it was deleted")
    }

    async fn last_warning(&self, pod: &str) -> Option<String> {
        let warnings = ListParams::default().fields(&format!("type=Warning,involvedObject.name={pod}"));
        self.api.namespaced::<Event>(NAMESPACE).once().list_with(&warnings).await.ok()?.pop()?.message
    }

    pub async fn pod_is_scheduled(&self, timeout: Duration) -> Result<()> {
        let created = self.create_pod(pause_pod(), timeout).await??;
        let began = Instant::now();
        let verdict = async || {
            let pod = self.pod(created.name()).await?;
            let is_unschedulable = is_unschedulable(&pod);
            if pod.node_name().is_some() || is_unschedulable && self.is_full().await? {
                return Ok(Ok(()));
            }
            // Once the scheduler has retried and knows all nodes, `Unschedulable` is final, so stop waiting.
            let reason = anyhow!(describe_pod(&pod));
            if is_unschedulable && began.elapsed() > SCHEDULER_RETRIES { Ok(Err(reason)) } else { Err(reason) }
        };
        let outcome = until(timeout, verdict).await.flatten();
        self.delete(&created).await;
        outcome.context("a new pod is not scheduled")
    }

    /// Whether every node has reached its pod limit.
    async fn is_full(&self) -> Result<bool> {
        let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods = self.api.all::<Pod>().list_with(&unfinished).await?;
        let mut counts: HashMap<&str, u64> = HashMap::new();
        for node in pods.iter().filter_map(Pod::node_name) {
            *counts.entry(node).or_default() += 1;
        }
        let is_full = |node: &Node| max_pods(node).is_some_and(|max| *counts.get(node.name()).unwrap_or(&0) >= max);
        Ok(self.api.all::<Node>().list().await?.iter().all(is_full))
    }

    /// Checks that a new Service resolves. The check is skipped while there is no pod network, since DNS cannot run.
    pub async fn service_resolves(&self, from: &NodeHost, timeout: Duration) -> Result<()> {
        if self.lacks_network(&from.node.name).await? {
            return Ok(());
        }
        let service = self.create_service(timeout).await?;
        let name = format!("{}.{NAMESPACE}.svc.cluster.local", service.name());
        let query = ["resolve", &self.dns.to_string(), &name, cluster_ip(&service).unwrap_or_default()];
        // CoreDNS caches a negative answer for five seconds, so it gets a moment to see the Service before the first
        // query.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let outcome = until(timeout, || from.shell.agent(&query, &[])).await;
        self.delete(&service).await;
        outcome.map(drop).context("a new Service does not resolve")
    }

    /// Checks that a new Service gets an EndpointSlice. A health check is not enough, since a restarted controller
    /// manager passes it long before it is the leader.
    pub async fn controllers_work(&self, timeout: Duration) -> Result<()> {
        let service = self.create_service(timeout).await?;
        let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={}", service.name()));
        let slices = self.api.namespaced::<EndpointSlice>(NAMESPACE);
        let has_slice =
            async || slices.list_metadata(&of_service).await?.pop().context("a new Service gets no EndpointSlice");
        let outcome = until(timeout, has_slice).await;
        self.delete(&service).await;
        outcome.map(drop).context("kube-controller-manager does no work")
    }

    /// Requests a token like those of running pods. Its ServiceAccount has no rights.
    pub async fn token(&self) -> Result<String> {
        let spec = TokenRequestSpec { expiration_seconds: Some(TOKEN_SECONDS), ..TokenRequestSpec::default() };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let accounts = self.api.namespaced::<ServiceAccount>(NAMESPACE);
        let answer = accounts.create_subresource("default", "token", &request).await?;
        Ok(answer.status.context("the API gave no token")?.token)
    }

    /// Deletes all probe objects, including those that a killed command has left.
    pub async fn clean_up(&self) -> Result<()> {
        let ours = ListParams::default().labels(LABEL);
        self.api.namespaced::<Pod>(NAMESPACE).delete_all(&ours).await?;
        self.api.namespaced::<Service>(NAMESPACE).delete_all(&ours).await?;
        Ok(())
    }

    async fn create_pod(&self, spec: PodSpec, timeout: Duration) -> Result<Result<Pod, Refused>> {
        let pod = Pod { spec: Some(spec), ..Pod::default() };
        until(timeout, || self.create(pod.clone())).await.context("cannot create a pod")
    }

    async fn create_service(&self, timeout: Duration) -> Result<Service> {
        let spec = ServiceSpec {
            selector: Some([(LABEL.into(), "none".into())].into()),
            ports: Some(vec![ServicePort { port: 80, ..ServicePort::default() }]),
            ..ServiceSpec::default()
        };
        let service = Service { spec: Some(spec), ..Service::default() };
        Ok(until(timeout, || self.create(service.clone())).await.context("cannot create a Service")??)
    }

    /// Each attempt uses a new name, since a request that timed out may still have created its object.
    async fn create<K>(&self, mut object: K) -> Result<Result<K, Refused>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Serialize + DeserializeOwned,
    {
        *object.meta_mut() = ObjectMeta {
            name: Some(format!("seatrial-probe-{}", &digest::of(digest::random::<16>())[..10])),
            labels: Some([(LABEL.into(), "true".into())].into()),
            ..ObjectMeta::default()
        };
        match self.api.namespaced(NAMESPACE).once().create(&object).await {
            Ok(created) => Ok(Ok(created)),
            Err(error) if error.is_denied() => Ok(Err(Refused(error))),
            Err(error) => {
                // Look for a ready server, so that the next attempt can fail over to it.
                let _ = self.api.find_ready_server().await;
                Err(error.into())
            }
        }
    }

    /// Errors are ignored, since [`Self::clean_up`] removes any object that is left.
    async fn delete<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, object: &K) {
        let _ = self.api.namespaced::<K>(NAMESPACE).once().delete(object.name()).await;
    }
}

fn pause_pod() -> PodSpec {
    let container = Container {
        name: "pause".into(),
        image: Artifact::PauseImage.image_name(),
        image_pull_policy: Some("Never".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    };
    PodSpec {
        containers: vec![container],
        service_account_name: Some("coredns".into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(0),
        active_deadline_seconds: Some(900),
        tolerations: Some(vec![Toleration { operator: Some("Exists".into()), ..Toleration::default() }]),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(65535),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..PodSecurityContext::default()
        }),
        ..PodSpec::default()
    }
}

fn is_unschedulable(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}

fn max_pods(node: &Node) -> Option<u64> {
    node.status.as_ref()?.allocatable.as_ref()?.get("pods")?.0.parse().ok()
}

pub(crate) async fn dns_pods(api: &Api) -> Result<Vec<Pod>> {
    Ok(api.namespaced(NAMESPACE).list_with(&ListParams::default().labels("k8s-app=kube-dns")).await?)
}

/// A pod's name, and the most specific reason that its status gives for not running.
pub(crate) fn describe_pod(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let mut waiting = status.container_statuses.into_iter().flatten().filter_map(|container| container.state?.waiting);
    let of_container = waiting.find_map(|waiting| waiting.message.or(waiting.reason));
    let of_condition = status.conditions.into_iter().flatten().find_map(|condition| condition.message);
    format!("{}: {}", pod.name(), of_container.or(of_condition).or(status.phase).unwrap_or_default())
}
