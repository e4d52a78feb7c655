//! A Node's labels and taints. Those that others have set are left as they are.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_api::drain::{DRAINING, node_path};
use seatrial_api::{Api, LONG, items, refusal, until};
use seatrial_base::ExitCode;
use seatrial_config::model::{Taint, TaintEffect};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_node::Machine;
use seatrial_render::{LabelsAndTaints, Node, STARTUP_TAINT, labels_and_taints};
use seatrial_spec::Spec;
use serde_json::{Map, Value, json};

/// Holds the marks that seatrial set last, so that one that leaves the file can be taken off.
const MARKS: &str = "seatrial/marks";
const REGISTRATION: &str = "registration";
const MANAGED: &str = "managed labels and taints";

pub(crate) struct NodeObject {
    api: Arc<Api>,
    machine: Arc<Machine>,
    marks: LabelsAndTaints,
    /// Those of the last apply, for a Node that the Machine controller has set up since.
    former: LabelsAndTaints,
    kubelet: Option<ResourceId>,
}

impl NodeObject {
    /// `kubelet` is the service to wait for, unless that waits for this Node's drain.
    pub fn new(
        api: Arc<Api>,
        machine: Arc<Machine>,
        spec: &Spec,
        last: Option<&Spec>,
        kubelet: Option<ResourceId>,
    ) -> Self {
        let node = &machine.node;
        let last = last.filter(|last| last.pools.iter().any(|pool| pool.name == node.pool));
        let former = last.map(|last| labels_and_taints(last, node)).unwrap_or_default();
        Self { api, marks: labels_and_taints(spec, node), former, machine, kubelet }
    }

    pub fn id(name: &str) -> ResourceId {
        ResourceId::Node(name.into())
    }

    pub fn meta_of(node: &Node) -> ResourceMeta {
        let meta = ResourceMeta::new(Self::id(&node.name), Scope::Node(node.name.clone()), "Node", ExitCode::Install);
        meta.parent(ResourceId::Api).needs(crate::graph::before_node_object(node)).requires_approval()
    }

    /// The marks that are or were ours.
    fn ours(&self, live: &Value) -> LabelsAndTaints {
        let mut ours = recorded_marks(live).unwrap_or_else(|| self.former.clone());
        ours.labels.extend(self.marks.labels.clone());
        ours.taints.extend(self.marks.taints.clone());
        ours.taints.push(Taint { key: STARTUP_TAINT.into(), value: None, effect: TaintEffect::NoSchedule });
        ours
    }

    /// Only a kubelet makes a Node whole, with its capacity, its labels and its CSINode, and it does so only at its start.
    async fn await_registration(&self, path: &str) -> Result<()> {
        let registered =
            async || self.api.get(path).await?.filter(is_registered).context("its kubelet has not registered");
        if self.machine.was_seen_running("kubelet") && !self.api.get(path).await?.is_some_and(|it| is_registered(&it)) {
            self.machine.shell.run("systemctl restart kubelet", &[]).await?;
        }
        tokio::select! {
            outcome = until(LONG, registered) => outcome.map(drop),
            error = crate::ready::a_unit_keeps_dying(|| self.machine.watch_units()) => Err(error),
        }
    }

    fn patch(&self, live: &Value) -> Value {
        let ours = self.ours(live);
        let labels: Map<_, _> =
            ours.labels.keys().map(|key| (key.clone(), json!(self.marks.labels.get(key)))).collect();
        let others = items(&live["spec"]["taints"]).filter(|taint| !is_among(taint, &ours.taints)).cloned();
        let taints: Value = others.chain(self.marks.taints.iter().map(|taint| json!(taint))).collect();
        let annotations = json!({MARKS: json!(self.marks).to_string(), DRAINING: null});
        let mut patch = json!({
            "metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "labels": labels, "annotations": annotations},
            "spec": {"taints": taints, "podCIDR": self.machine.node.pod_subnet},
        });
        if let Some(placement) = &self.machine.node.placement {
            patch["spec"]["providerID"] = placement.provider_id.as_str().into();
        }
        if is_draining(live) {
            patch["spec"]["unschedulable"] = Value::Null;
        }
        patch
    }
}

fn is_among(taint: &Value, taints: &[Taint]) -> bool {
    taints.iter().any(|ours| taint["key"] == ours.key.as_str() && taint["effect"] == json!(ours.effect))
}

fn recorded_marks(live: &Value) -> Option<LabelsAndTaints> {
    serde_json::from_str(live["metadata"]["annotations"][MARKS].as_str()?).ok()
}

fn is_registered(live: &Value) -> bool {
    live["metadata"]["labels"]["kubernetes.io/hostname"].is_string()
}

/// A label that was set by hand and then put into the file changes nothing but this.
fn managed(marks: &LabelsAndTaints) -> Field {
    let taints = marks.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect));
    let names: std::collections::BTreeSet<_> = marks.labels.keys().cloned().chain(taints).collect();
    Field { is_unedited: true, ..Field::text(names.into_iter().map(|name| name + "\n").collect::<String>()) }
}

fn is_draining(live: &Value) -> bool {
    !live["metadata"]["annotations"][DRAINING].is_null()
}

fn fields(marks: &LabelsAndTaints, pod_subnet: &str, is_draining: bool) -> Fields {
    let labels: String = marks.labels.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    let mut taints: Vec<_> = marks
        .taints
        .iter()
        .map(|it| format!("{}={}:{}\n", it.key, it.value.as_deref().unwrap_or_default(), it.effect))
        .collect();
    taints.sort();
    let drain = if is_draining { "begun" } else { "none" };
    [("labels", labels), ("taints", taints.concat()), ("pod subnet", pod_subnet.into()), ("drain", drain.into())]
        .map(|(name, text)| (name.into(), Field::text(text)))
        .into()
}

#[async_trait]
impl Resource for NodeObject {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of(&self.machine.node).needs(self.kubelet.clone())
    }

    fn wanted(&self) -> Fields {
        let mut fields = fields(&self.marks, &self.machine.node.pod_subnet.to_string(), false);
        fields.insert(REGISTRATION.into(), Field::text("done"));
        fields.insert(MANAGED.into(), Field { is_unedited: false, ..managed(&self.marks) });
        fields
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = self.api.get(&node_path(&self.machine.node.name)).await? else { return Ok(Found::Absent) };
        let ours = self.ours(&live);
        let labels =
            ours.labels.keys().filter_map(|key| Some((key.clone(), live["metadata"]["labels"][key].as_str()?.into())));
        let taints = items(&live["spec"]["taints"]).filter(|taint| is_among(taint, &ours.taints));
        let found = LabelsAndTaints {
            labels: labels.collect(),
            taints: taints.filter_map(|it| serde_json::from_value(it.clone()).ok()).collect(),
        };
        let mut fields = fields(&found, live["spec"]["podCIDR"].as_str().unwrap_or_default(), is_draining(&live));
        fields.insert(REGISTRATION.into(), Field::text(if is_registered(&live) { "done" } else { "missing" }));
        fields.insert(MANAGED.into(), managed(&recorded_marks(&live).unwrap_or_else(|| self.marks.clone())));
        Ok(Found::Present(fields))
    }

    async fn apply(&self) -> Result<()> {
        let path = node_path(&self.machine.node.name);
        self.await_registration(&path).await?;
        // The taints are one list that controllers write too, so a write must be of the version that was read.
        let mut tries_left = 20;
        loop {
            let live = self.api.get(&path).await?.context("it was deleted")?;
            tries_left -= 1;
            match self.api.merge(&path, &self.patch(&live)).await {
                Err(error) if refusal(&error) == Some(409) && tries_left > 0 => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
