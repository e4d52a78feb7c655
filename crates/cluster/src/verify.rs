//! `verify`: real pods on every node that takes them, and traffic between them.
//!
//! The pods run the node's own agent inside the pause image, so they need no registry and no particular source.

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use seatrial_base::{Artifact, ExitCode, Failure, count, digest};
use seatrial_render::{DEFAULT_CLASS, api_path, paths};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::Installed;
use crate::addons::OWNER;
use crate::probe::describe_pod;
use seatrial_api::{Api, Payload, is_ready, items, name_of};
use seatrial_api::{LONG, SHORT, until};

const PORT: u16 = 8080;
const LABEL: &str = "seatrial/verify";

struct Test {
    api: std::sync::Arc<Api>,
    namespace: String,
}

/// Calls `passed` after each step.
pub async fn verify(cluster: &Installed, passed: impl Fn(&str)) -> Result<()> {
    cluster.require_nodes()?;
    let api = cluster.api().await?;
    let test = Test { api, namespace: format!("seatrial-verify-{}", &digest::of(digest::random::<8>())[..6]) };
    let outcome = async {
        test.api.choose().await?;
        let outcome = test.run(passed).await;
        outcome.and(test.clean_up().await)
    };
    Ok(outcome.await.map_err(|error| Failure::from_error(error, ExitCode::NotStable))?)
}

impl Test {
    async fn run(&self, passed: impl Fn(&str)) -> Result<()> {
        let mut nodes = self.api.list("/api/v1/nodes").await?;
        let unready: Vec<_> = nodes.iter().filter(|node| !is_ready(node)).map(name_of).collect();
        ensure!(unready.is_empty(), "these nodes are not Ready: {}", unready.join(", "));
        nodes.retain(|node| node["spec"]["unschedulable"] != true);
        ensure!(!nodes.is_empty(), "every node is cordoned");

        let labels = json!({LABEL: "true", "pod-security.kubernetes.io/enforce": "privileged", "pod-security.kubernetes.io/warn": "privileged"});
        self.api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}})).await?;
        let service = json!({"selector": {LABEL: "true"}, "ports": [{"port": PORT}]});
        let service = self.api.apply(&self.object("Service", "greeter", service)).await?;
        let pods = each(nodes.iter().enumerate().map(|(at, node)| self.start_pod(at, node))).await?;
        passed(&format!("a pod is scheduled and runs on each of {}", count(pods.len(), "node")));

        each(pods.iter().map(|pod| {
            until(SHORT, async move || {
                let log = self.api.once(Method::GET, &format!("{}/log", api_path(pod)), Payload::Nothing).await?;
                ensure!(log.trim() == name_of(pod), "the log of {} is not its own", name_of(pod));
                Ok(())
            })
        }))
        .await?;
        passed("logs");

        // In a ring, each node sends and receives once.
        let hop = async |(from, to): (&Value, &Value)| {
            self.hears(from, to["status"]["podIP"].as_str().unwrap_or_default(), name_of(to)).await
        };
        each(pods.iter().zip(pods.iter().cycle().skip(1)).map(hop)).await?;
        passed(if pods.len() > 1 { "exec, and traffic between nodes" } else { "exec" });
        let name = format!("greeter.{}.svc.cluster.local", self.namespace);
        for (address, step) in
            [(service["spec"]["clusterIP"].as_str().unwrap_or_default(), "a Service"), (&name, "DNS")]
        {
            each(pods.iter().map(|pod| self.hears(pod, address, "greeter-"))).await.context(step)?;
            passed(step);
        }
        let classes = self.api.list(&format!("/apis/storage.k8s.io/v1/storageclasses?labelSelector={OWNER}")).await?;
        if classes.iter().any(|class| class["metadata"]["annotations"][DEFAULT_CLASS] == "true") {
            self.use_a_volume().await.context("a volume of the default class")?;
            passed("a volume of the default class");
        }
        Ok(())
    }

    async fn use_a_volume(&self) -> Result<()> {
        let wish = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = self.api.apply(&self.object("PersistentVolumeClaim", "data", wish)).await?;
        let mut spec = agent_pod(&["scribble", "/data/note"]);
        spec["restartPolicy"] = "OnFailure".into();
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        spec["volumes"] = json!([spec["volumes"][0], {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let mounts = &mut spec["containers"][0]["volumeMounts"];
        *mounts = json!([mounts[0], {"name": "data", "mountPath": "/data"}]);
        let mut pod = self.object("Pod", "writer", spec);
        // It is no part of the Service.
        pod["metadata"]["labels"] = json!({});
        self.api.apply(&pod).await?;
        until(LONG, async || {
            let live = self.api.get(&api_path(&pod)).await?.context("it was deleted")?;
            ensure!(live["status"]["phase"] == "Succeeded", "{}", describe_pod(&live));
            Ok(())
        })
        .await?;

        let bound = self.api.get(&api_path(&claim)).await?.unwrap_or_default();
        let volume = format!(
            "/api/v1/persistentvolumes/{}",
            bound["spec"]["volumeName"].as_str().context("the claim is not bound")?
        );
        self.api.merge(&volume, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})).await?;
        self.api.delete(&api_path(&pod)).await?;
        self.api.delete(&api_path(&claim)).await?;
        until(LONG, async || self.api.get(&volume).await?.is_none().then_some(()).context("the volume is not deleted"))
            .await
    }

    fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": self.namespace, "labels": {LABEL: "true"}}, "spec": spec})
    }

    async fn start_pod(&self, number: usize, node: &Value) -> Result<Value> {
        let only_there =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name_of(node)]}]});
        let mut spec = agent_pod(&["greet", &PORT.to_string()]);
        spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only_there]}}});
        spec["tolerations"] =
            items(&node["spec"]["taints"]).map(|taint| json!({"key": taint["key"], "operator": "Exists"})).collect();
        let pod = self.object("Pod", &format!("greeter-{number}"), spec);
        // A pod is refused until its namespace has a ServiceAccount.
        until(SHORT, || self.api.apply(&pod)).await?;
        let runs = async || {
            let live = self.api.get(&api_path(&pod)).await?.context("it was deleted")?;
            ensure!(is_ready(&live), "{}", describe_pod(&live));
            Ok(live)
        };
        until(LONG, runs).await.with_context(|| format!("the pod on {} does not run", name_of(node)))
    }

    async fn hears(&self, pod: &Value, host: &str, greeting: &str) -> Result<()> {
        let pods: kube::Api<Pod> = kube::Api::namespaced(self.api.client(), &self.namespace);
        let attempt = async || {
            let command = ["/seatrial", "agent", "listen", &format!("{host}:{PORT}")];
            let mut process = pods.exec(name_of(pod), command, &AttachParams::default()).await?;
            let (mut stdout, mut stderr) = process.stdout().zip(process.stderr()).context("no output")?;
            let (mut heard, mut complaint) = (String::new(), String::new());
            tokio::try_join!(stdout.read_to_string(&mut heard), stderr.read_to_string(&mut complaint))?;
            ensure!(heard.starts_with(greeting), "{}{}", heard.trim(), complaint.trim());
            Ok(())
        };
        until(SHORT, attempt).await.with_context(|| format!("a pod on {} cannot reach {host}", pod["spec"]["nodeName"]))
    }

    /// Also takes away what an interrupted run left, once that is surely over.
    async fn clean_up(&self) -> Result<()> {
        let hour_ago = k8s_openapi::jiff::Timestamp::now() - std::time::Duration::from_secs(3600);
        for namespace in self.api.list("/api/v1/namespaces?labelSelector=seatrial%2Fverify").await? {
            let made = namespace["metadata"]["creationTimestamp"]
                .as_str()
                .and_then(|text| text.parse::<k8s_openapi::jiff::Timestamp>().ok());
            if name_of(&namespace) == self.namespace || made.is_some_and(|made| made < hour_ago) {
                self.api.delete(&format!("/api/v1/namespaces/{}/pods", name_of(&namespace))).await?;
                self.api.delete(&format!("/api/v1/namespaces/{}", name_of(&namespace))).await?;
            }
        }
        Ok(())
    }
}

/// The spec of a pod that runs the node's agent.
fn agent_pod(args: &[&str]) -> Value {
    json!({
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "agent", "hostPath": {"path": paths::program(Artifact::Agent), "type": "File"}}],
        "containers": [{
            "name": "agent",
            "image": Artifact::PauseImage.image_name(),
            "imagePullPolicy": "Never",
            "command": ["/seatrial", "agent"],
            "args": args,
            "volumeMounts": [{"name": "agent", "mountPath": "/seatrial", "readOnly": true}],
        }],
    })
}

async fn each<T>(work: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(work).buffered(32).try_collect().await
}
