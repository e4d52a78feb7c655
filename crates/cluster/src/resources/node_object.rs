//! A Node's labels and taints. Labels and taints that others have set are left as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1 as k8s;
use seatrial_api::drain::{DRAINING, is_draining};
use seatrial_api::{Api, LONG, NodeExt, ObjectExt, SHORT, until};
use seatrial_base::ExitCode;
use seatrial_base::Unit;
use seatrial_base::retry::Retry;
use seatrial_config::model::{Taint, TaintEffect};
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_node::NodeHost;
use seatrial_node::etcd::EtcdPromotion;
use seatrial_render::{LabelsAndTaints, Node, Role, STARTUP_TAINT, api_taint, labels_and_taints};
use seatrial_spec::Spec;
use serde_json::{Value, json};

/// This annotation holds the labels and taints that seatrial set last, so that they can be removed once the file drops
/// them.
const LAST_APPLIED: &str = "seatrial/marks";
const REGISTRATION: &str = "registration";
const MANAGED: &str = "managed labels and taints";

pub(crate) struct NodeObject {
    api: Arc<Api>,
    machine: Arc<NodeHost>,
    wanted: LabelsAndTaints,
    /// The labels and taints of the last apply. They stand in for the annotation on a Node that the Machine controller
    /// has set up since.
    former: LabelsAndTaints,
    /// An upgrade uncordons each node itself, once it is Ready. Any other apply uncordons a node whose drain was
    /// abandoned.
    is_upgrade: bool,
}

impl NodeObject {
    pub fn new(api: Arc<Api>, machine: Arc<NodeHost>, spec: &Spec, last: Option<&Spec>, is_upgrade: bool) -> Self {
        let node = &machine.node;
        let last = last.filter(|last| last.pools.iter().any(|pool| pool.name == node.pool));
        let former = last.map(|last| labels_and_taints(last, node)).unwrap_or_default();
        Self { api, wanted: labels_and_taints(spec, node), former, machine, is_upgrade }
    }

    pub fn id(name: &str) -> ResourceId {
        ResourceId::Node(name.into())
    }

    pub fn meta_of(node: &Node) -> ResourceMeta {
        let meta = ResourceMeta::new(Self::id(&node.name), Scope::Node(node.name.clone()), "Node", ExitCode::Install);
        // Removal runs in reverse order, so this prerequisite deletes the Node before its etcd member is removed.
        let vote = (node.role == Role::ControlPlane).then(|| EtcdPromotion::id(&node.name));
        let needs = vote.into_iter().chain([ResourceId::Installation(node.name.clone())]);
        meta.parent(ResourceId::Api).needs(needs).requires_approval()
    }

    async fn live(&self) -> Result<Option<k8s::Node>> {
        Ok(self.api.all().get(&self.machine.node.name).await?)
    }

    /// The labels and taints that are or were seatrial's.
    fn ours(&self, live: &k8s::Node) -> LabelsAndTaints {
        let mut ours = last_applied(live).unwrap_or_else(|| self.former.clone());
        ours.labels.extend(self.wanted.labels.clone());
        ours.taints.extend(self.wanted.taints.clone());
        ours.taints.push(Taint { key: STARTUP_TAINT.into(), value: None, effect: TaintEffect::NoSchedule });
        ours
    }

    /// Waits until the kubelet has registered the Node. Only the kubelet adds the capacity, the labels and the CSINode,
    /// and only at startup, so a running kubelet is restarted if need be.
    async fn await_registration(&self) -> Result<()> {
        let registered = async || self.live().await?.filter(is_registered).context("its kubelet has not registered");
        if self.machine.was_seen_running("kubelet") && !self.live().await?.as_ref().is_some_and(is_registered) {
            self.machine.shell.run("systemctl restart kubelet", &[]).await?;
        }
        tokio::select! {
            outcome = until(LONG, registered) => outcome.map(drop),
            error = crate::executor::ready::a_unit_keeps_dying(|| self.machine.watch_units()) => Err(error),
        }
    }

    fn must_uncordon(&self, live: &k8s::Node) -> bool {
        is_draining(live) && !self.is_upgrade
    }

    /// Builds a merge patch, in which `null` removes a label.
    fn patch(&self, live: &k8s::Node) -> Value {
        let ours = self.ours(live);
        let labels: BTreeMap<_, _> = ours.labels.keys().map(|key| (key, self.wanted.labels.get(key))).collect();
        let others = live.taints().iter().filter(|taint| find_taint(&ours.taints, taint).is_none()).cloned();
        let taints: Vec<_> = others.chain(self.wanted.taints.iter().map(api_taint)).collect();
        let record = serde_json::to_string(&self.wanted).expect("it has only text keys");
        let mut patch = json!({
            "metadata": {
                "resourceVersion": live.metadata.resource_version,
                "labels": labels,
                "annotations": {LAST_APPLIED: record},
            },
            "spec": {"taints": taints, "podCIDR": self.machine.node.pod_subnet},
        });
        if let Some(id) = self.machine.node.placement.as_ref().and_then(|placement| placement.provider_id.as_deref()) {
            patch["spec"]["providerID"] = id.into();
        }
        if self.must_uncordon(live) {
            patch["metadata"]["annotations"][DRAINING] = Value::Null;
            patch["spec"]["unschedulable"] = Value::Null;
        }
        patch
    }
}

/// A taint is identified by its key and its effect.
fn find_taint<'t>(taints: &'t [Taint], live: &k8s::Taint) -> Option<&'t Taint> {
    taints.iter().find(|taint| taint.key == live.key && taint.effect.to_string() == live.effect)
}

fn last_applied(live: &k8s::Node) -> Option<LabelsAndTaints> {
    serde_json::from_str(live.annotation(LAST_APPLIED)?).ok()
}

fn is_registered(live: &k8s::Node) -> bool {
    live.label("kubernetes.io/hostname").is_some()
}

/// The names of the labels and taints that seatrial manages. If a label was set by hand and then added to the file,
/// only this field changes.
fn managed(set: &LabelsAndTaints) -> Field {
    let taints = set.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect));
    let names: BTreeSet<_> = set.labels.keys().cloned().chain(taints).collect();
    Field { is_unedited: true, ..Field::text(names.into_iter().map(|name| name + "\n").collect::<String>()) }
}

fn fields(set: &LabelsAndTaints, pod_subnet: &str, is_draining: bool) -> Fields {
    let labels: String = set.labels.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    let line =
        |taint: &Taint| format!("{}={}:{}\n", taint.key, taint.value.as_deref().unwrap_or_default(), taint.effect);
    let mut taints: Vec<_> = set.taints.iter().map(line).collect();
    taints.sort();
    Fields::from([
        ("labels".into(), Field::text(labels)),
        ("taints".into(), Field::text(taints.concat())),
        ("pod subnet".into(), Field::text(pod_subnet)),
        ("drain".into(), Field::text(if is_draining { "begun" } else { "none" })),
    ])
}

#[async_trait]
impl Resource for NodeObject {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of(&self.machine.node).needs([ResourceId::Unit(self.machine.node.name.clone(), Unit::Kubelet)])
    }

    fn wanted(&self) -> Fields {
        let mut fields = fields(&self.wanted, &self.machine.node.pod_subnet.to_string(), false);
        fields.insert(REGISTRATION.into(), Field::text("done"));
        fields.insert(MANAGED.into(), Field { is_unedited: false, ..managed(&self.wanted) });
        fields
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = self.live().await? else { return Ok(Found::Absent) };
        let ours = self.ours(&live);
        let label = |key: &String| Some((key.clone(), live.label(key)?.into()));
        let taint =
            |live: &k8s::Taint| Some(Taint { value: live.value.clone(), ..find_taint(&ours.taints, live)?.clone() });
        let found = LabelsAndTaints {
            labels: ours.labels.keys().filter_map(label).collect(),
            taints: live.taints().iter().filter_map(taint).collect(),
        };
        let mut fields = fields(&found, live.pod_cidr().unwrap_or_default(), self.must_uncordon(&live));
        fields.insert(REGISTRATION.into(), Field::text(if is_registered(&live) { "done" } else { "missing" }));
        fields.insert(MANAGED.into(), managed(last_applied(&live).as_ref().unwrap_or(&self.wanted)));
        Ok(Found::Present(fields))
    }

    async fn apply(&self) -> Result<()> {
        self.await_registration().await?;
        // Controllers write the list of taints too, so the patch carries a `resourceVersion` and is retried on a
        // conflict.
        let update = async || {
            let live = self.live().await?.context("it was deleted")?;
            self.api.all::<k8s::Node>().patch(live.name(), &self.patch(&live)).await?;
            Ok(())
        };
        let is_conflict = |error: &anyhow::Error| error.downcast_ref().is_some_and(seatrial_api::Error::is_conflict);
        Retry::polling(SHORT).run_if(update, is_conflict).await
    }
}
