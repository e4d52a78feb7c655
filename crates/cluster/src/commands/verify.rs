//! `verify`: runs real pods on every schedulable node, and sends traffic between them.
//!
//! The pods run the node's own agent inside the pause image, so they need no registry and work with any artifact
//! source.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{
    Affinity, Container, HostPathVolumeSource, Namespace, Node, NodeAffinity, NodeSelector, NodeSelectorRequirement,
    NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
    PersistentVolumeClaimVolumeSource, PersistentVolumeSpec, Pod, PodSpec, Service, ServicePort, ServiceSpec,
    Toleration, Volume, VolumeMount, VolumeResourceRequirements,
};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{AttachParams, ObjectMeta};
use seatrial_api::{Api, Collection, LONG, ListParams, NodeExt, ObjectExt, PodExt, SHORT, cluster_ip, until};
use seatrial_base::{Artifact, ExitCode, Failure, count, digest};
use seatrial_render::{DEFAULT_CLASS, paths};
use tokio::io::AsyncReadExt;

use crate::executor::probe::describe_pod;
use crate::resources::addons::OWNER;

const PORT: u16 = 8080;
const LABEL: &str = "seatrial/verify";
/// The name of the Service, and the name prefix of its pods.
const SERVER: &str = "greeter";
/// A test namespace of this age belongs to a run that is over, and can be deleted.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

struct Test<'a> {
    api: &'a Api,
    namespace: String,
}

/// Calls `passed` after each step.
pub(crate) async fn verify(api: &Api, passed: impl Fn(&str)) -> Result<()> {
    let test = Test { api, namespace: format!("seatrial-verify-{}", &digest::of(digest::random::<8>())[..6]) };
    let outcome = async {
        api.find_ready_server().await?;
        let outcome = test.run(passed).await;
        outcome.and(test.clean_up().await)
    };
    Ok(outcome.await.map_err(|error| Failure::from_error(error, ExitCode::NotStable))?)
}

impl Test<'_> {
    async fn run(&self, passed: impl Fn(&str)) -> Result<()> {
        let mut nodes = self.api.all::<Node>().list().await?;
        let unready: Vec<_> = nodes.iter().filter(|node| !node.is_ready()).map(Node::name).collect();
        ensure!(unready.is_empty(), "these nodes are not Ready: {}", unready.join(", "));
        nodes.retain(|node| !node.is_cordoned());
        ensure!(!nodes.is_empty(), "every node is cordoned");

        self.create_namespace().await?;
        let service = self.create_service().await?;
        let pods = each(nodes.iter().enumerate().map(|(number, node)| self.start_server(number, node))).await?;
        passed(&format!("a pod is scheduled and runs on each of {}", count(pods.len(), "node")));

        each(pods.iter().map(|pod| self.has_its_own_log(pod))).await?;
        passed("logs");

        // In a ring, each node sends and receives once.
        let ring = pods.iter().zip(pods.iter().cycle().skip(1));
        each(ring.map(|(from, to)| self.reaches(from, pod_ip(to).unwrap_or_default(), to.name()))).await?;
        passed(if pods.len() > 1 { "exec, and traffic between nodes" } else { "exec" });

        let dns_name = format!("{SERVER}.{}.svc.cluster.local", self.namespace);
        for (host, step) in [(cluster_ip(&service).unwrap_or_default(), "a Service"), (&dns_name, "DNS")] {
            each(pods.iter().map(|pod| self.reaches(pod, host, SERVER))).await.context(step)?;
            passed(step);
        }
        let classes = self.api.all::<StorageClass>().list_with(&ListParams::default().labels(OWNER)).await?;
        if classes.iter().any(|class| class.annotation(DEFAULT_CLASS) == Some("true")) {
            self.use_a_volume().await.context("a volume of the default class")?;
            passed("a volume of the default class");
        }
        Ok(())
    }

    fn pods(&self) -> Collection<'_, Pod> {
        self.api.namespaced(&self.namespace)
    }

    async fn create_namespace(&self) -> Result<()> {
        let mut namespace = Namespace { metadata: labelled(&self.namespace), ..Namespace::default() };
        for mode in ["enforce", "warn"] {
            namespace.labels_mut().insert(format!("pod-security.kubernetes.io/{mode}"), "privileged".into());
        }
        self.api.all().apply(&self.namespace, &namespace).await?;
        Ok(())
    }

    async fn create_service(&self) -> Result<Service> {
        let spec = ServiceSpec {
            selector: Some(labels()),
            ports: Some(vec![ServicePort { port: PORT.into(), ..ServicePort::default() }]),
            ..ServiceSpec::default()
        };
        let service = Service { metadata: labelled(SERVER), spec: Some(spec), status: None };
        Ok(self.api.namespaced(&self.namespace).apply(SERVER, &service).await?)
    }

    async fn start_server(&self, number: usize, node: &Node) -> Result<Pod> {
        let mut spec = agent_pod(&["greet", &PORT.to_string()]);
        spec.affinity = Some(only_on(node));
        spec.tolerations = Some(node.taints().iter().map(|taint| tolerate(Some(&taint.key))).collect());
        let pod = Pod { metadata: labelled(&format!("{SERVER}-{number}")), spec: Some(spec), status: None };
        // A pod is refused until its namespace has a ServiceAccount.
        until(SHORT, async || Ok(self.pods().apply(pod.name(), &pod).await?)).await?;
        self.await_pod(pod.name(), Pod::is_ready)
            .await
            .with_context(|| format!("the pod on {} does not run", node.name()))
    }

    async fn await_pod(&self, name: &str, is_done: fn(&Pod) -> bool) -> Result<Pod> {
        let check = async || {
            let live = self.pods().get(name).await?.context("it was deleted")?;
            ensure!(is_done(&live), "{}", describe_pod(&live));
            Ok(live)
        };
        until(LONG, check).await
    }

    async fn has_its_own_log(&self, pod: &Pod) -> Result<()> {
        let check = async || {
            let log = self.pods().once().logs(pod).await?;
            ensure!(log.trim() == pod.name(), "the log of {} is not its own", pod.name());
            Ok(())
        };
        until(SHORT, check).await
    }

    /// Connects from inside `pod` to `host`, whose answer must start with `expected`.
    async fn reaches(&self, pod: &Pod, host: &str, expected: &str) -> Result<()> {
        let pods = kube::Api::<Pod>::namespaced(self.api.client(), &self.namespace);
        let attempt = async || {
            let command = ["/seatrial", "agent", "listen", &format!("{host}:{PORT}")];
            let mut process = pods.exec(pod.name(), command, &AttachParams::default()).await?;
            let (mut stdout, mut stderr) = process.stdout().zip(process.stderr()).context("no output")?;
            let (mut answer, mut error) = (String::new(), String::new());
            tokio::try_join!(stdout.read_to_string(&mut answer), stderr.read_to_string(&mut error))?;
            ensure!(answer.starts_with(expected), "{}{}", answer.trim(), error.trim());
            Ok(())
        };
        let node = pod.node_name().unwrap_or_default();
        until(SHORT, attempt).await.with_context(|| format!("a pod on {node} cannot reach {host}"))
    }

    async fn use_a_volume(&self) -> Result<()> {
        let claims = self.api.namespaced::<PersistentVolumeClaim>(&self.namespace);
        let requests = Some([("storage".into(), Quantity("1Gi".into()))].into());
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            ..PersistentVolumeClaimSpec::default()
        };
        let claim = PersistentVolumeClaim { metadata: labelled("data"), spec: Some(spec), status: None };
        claims.apply(claim.name(), &claim).await?;
        let pod = writer_pod(claim.name());
        self.pods().apply(pod.name(), &pod).await?;
        self.await_pod(pod.name(), |pod| pod.phase() == Some("Succeeded")).await?;

        let bound = claims.get(claim.name()).await?;
        let volume = bound.and_then(|claim| claim.spec?.volume_name).context("the claim is not bound")?;
        let volumes = self.api.all::<PersistentVolume>();
        let spec =
            PersistentVolumeSpec { persistent_volume_reclaim_policy: Some("Delete".into()), ..Default::default() };
        volumes.patch(&volume, &PersistentVolume { spec: Some(spec), ..PersistentVolume::default() }).await?;
        self.pods().delete(pod.name()).await?;
        claims.delete(claim.name()).await?;
        let is_deleted = async || {
            ensure!(volumes.get(&volume).await?.is_none(), "the volume is not deleted");
            Ok(())
        };
        until(LONG, is_deleted).await
    }

    /// Deletes this run's namespace, and those that interrupted runs have left.
    async fn clean_up(&self) -> Result<()> {
        let namespaces = self.api.all::<Namespace>();
        let cutoff = Timestamp::now() - ABANDONED_AFTER;
        for namespace in namespaces.list_with(&ListParams::default().labels(LABEL)).await? {
            let is_abandoned = namespace.creation_timestamp().is_some_and(|created| created.0 < cutoff);
            if namespace.name() == self.namespace || is_abandoned {
                self.api.namespaced::<Pod>(namespace.name()).delete_all(&ListParams::default()).await?;
                namespaces.delete(namespace.name()).await?;
            }
        }
        Ok(())
    }
}

fn labels() -> BTreeMap<String, String> {
    [(LABEL.into(), "true".into())].into()
}

fn labelled(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(labels()), ..ObjectMeta::default() }
}

fn pod_ip(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.pod_ip.as_deref()
}

/// A toleration without a key tolerates every taint.
fn tolerate(key: Option<&str>) -> Toleration {
    Toleration { key: key.map(Into::into), operator: Some("Exists".into()), ..Toleration::default() }
}

/// `nodeName` would bypass the scheduler, which is under test too.
fn only_on(node: &Node) -> Affinity {
    let rule = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(vec![node.name_any()]),
    };
    let term = NodeSelectorTerm { match_fields: Some(vec![rule]), match_expressions: None };
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector { node_selector_terms: vec![term] }),
        ..NodeAffinity::default()
    };
    Affinity { node_affinity: Some(node_affinity), ..Affinity::default() }
}

/// A pod that writes a file to a claim and exits. It has no label, so the Service does not select it.
fn writer_pod(claim: &str) -> Pod {
    let mut spec = agent_pod(&["scribble", "/data/note"]);
    spec.restart_policy = Some("OnFailure".into());
    spec.tolerations = Some(vec![tolerate(None)]);
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.into(), read_only: None };
    let volume = Volume { name: "data".into(), persistent_volume_claim: Some(source), ..Volume::default() };
    spec.volumes.get_or_insert_default().push(volume);
    let mount = VolumeMount { name: "data".into(), mount_path: "/data".into(), ..VolumeMount::default() };
    spec.containers[0].volume_mounts.get_or_insert_default().push(mount);
    Pod {
        metadata: ObjectMeta { name: Some("writer".into()), ..ObjectMeta::default() },
        spec: Some(spec),
        status: None,
    }
}

/// The spec of a pod that runs the node's agent.
fn agent_pod(args: &[&str]) -> PodSpec {
    let program = HostPathVolumeSource { path: paths::program(Artifact::Agent), type_: Some("File".into()) };
    let mount = VolumeMount {
        name: "agent".into(),
        mount_path: "/seatrial".into(),
        read_only: Some(true),
        ..Default::default()
    };
    let container = Container {
        name: "agent".into(),
        image: Artifact::PauseImage.image_name(),
        image_pull_policy: Some("Never".into()),
        command: Some(vec!["/seatrial".into(), "agent".into()]),
        args: Some(args.iter().map(ToString::to_string).collect()),
        volume_mounts: Some(vec![mount]),
        ..Container::default()
    };
    PodSpec {
        automount_service_account_token: Some(false),
        termination_grace_period_seconds: Some(0),
        volumes: Some(vec![Volume { name: "agent".into(), host_path: Some(program), ..Volume::default() }]),
        containers: vec![container],
        ..PodSpec::default()
    }
}

async fn each<T>(work: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(work).buffered(32).try_collect().await
}
