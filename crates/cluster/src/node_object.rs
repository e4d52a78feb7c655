//! A Node's labels and taints. Those that others have set are left as they are.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_base::Stage;
use seatrial_check::Spec;
use seatrial_config::model::Taint;
use seatrial_engine::{Field, Fields, Found, Id, Outline, Resource};
use seatrial_node::api_id;
use seatrial_render::{Node, NodeMarks, api_path, node_marks, node_object};
use serde_json::{Map, Value, json};

use seatrial_api::drain::DRAINING;
use seatrial_api::{Api, items, refusal};

/// Holds the marks that seatrial set last, so that one that leaves the file can be taken off.
const MARKS: &str = "seatrial/marks";

pub(crate) struct NodeObject {
    api: Arc<Api>,
    node: Node,
    marks: NodeMarks,
    body: Value,
}

impl NodeObject {
    pub fn new(api: Arc<Api>, spec: &Spec, node: &Node) -> Self {
        Self { api, node: node.clone(), marks: node_marks(spec, node), body: Self::body(spec, node) }
    }

    /// A new Node says from the start which marks are ours, as the command may end before it is looked at again.
    pub fn body(spec: &Spec, node: &Node) -> Value {
        let mut body = node_object(spec, node);
        body["metadata"]["annotations"][MARKS] = json!(node_marks(spec, node)).to_string().into();
        body
    }

    pub fn id(name: &str) -> Id {
        Id::new("node", name)
    }

    pub fn outline_of(node: &Node) -> Outline {
        let outline = Outline::new(Self::id(&node.name), &node.name, "Node", Stage::Install);
        outline.within(api_id()).needs(crate::graph::before_node_object(node)).precious()
    }

    /// The marks that are or were ours.
    fn ours(&self, live: &Value) -> NodeMarks {
        let mut ours: NodeMarks = live["metadata"]["annotations"][MARKS]
            .as_str()
            .and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default();
        ours.labels.extend(self.marks.labels.clone());
        ours.taints.extend(self.marks.taints.clone());
        ours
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
            "spec": {"taints": taints, "podCIDR": self.node.pod_subnet},
        });
        if let Some(id) = self.body["spec"].get("providerID") {
            patch["spec"]["providerID"] = id.clone();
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

fn is_draining(live: &Value) -> bool {
    !live["metadata"]["annotations"][DRAINING].is_null()
}

fn fields(marks: &NodeMarks, pod_subnet: &str, is_draining: bool) -> Fields {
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
    fn outline(&self) -> Outline {
        Self::outline_of(&self.node)
    }

    fn wanted(&self) -> Fields {
        fields(&self.marks, &self.node.pod_subnet.to_string(), false)
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = self.api.get(&api_path(&self.body)).await? else { return Ok(Found::Absent) };
        let ours = self.ours(&live);
        let labels =
            ours.labels.keys().filter_map(|key| Some((key.clone(), live["metadata"]["labels"][key].as_str()?.into())));
        let taints = items(&live["spec"]["taints"]).filter(|taint| is_among(taint, &ours.taints));
        let found = NodeMarks {
            labels: labels.collect(),
            taints: taints.filter_map(|it| serde_json::from_value(it.clone()).ok()).collect(),
        };
        Ok(Found::Present(fields(&found, live["spec"]["podCIDR"].as_str().unwrap_or_default(), is_draining(&live))))
    }

    async fn apply(&self) -> Result<()> {
        let path = api_path(&self.body);
        // The taints are one list that controllers write too, so a write must be of the version that was read.
        let mut tries_left = 20;
        loop {
            let live = match self.api.get(&path).await? {
                Some(live) => live,
                None => self.api.apply(&self.body).await?,
            };
            tries_left -= 1;
            match self.api.merge(&path, &self.patch(&live)).await {
                Err(error) if refusal(&error) == Some(409) && tries_left > 0 => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
