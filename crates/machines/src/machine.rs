//! Reconciles one Machine: its instance, route and Node are made in that order, and removed again when it is deleted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Node, NodeSpec, ObjectReference, PersistentVolume, Taint};
use kube::ResourceExt;
use seatrial_api::drain::{self, Cause};
use seatrial_api::volumes::may_be_on;
use seatrial_api::{Api, Collection, NodeExt, ObjectExt};
use seatrial_cloud::{Instance, InstanceTags, LaunchRequest, Purpose, Rejected, SshKeys, State};
use seatrial_config::model::ProviderSpec;
use seatrial_platforms::REGISTRY;
use seatrial_render::machine_api::{CLUSTER_LABEL, NAMESPACE, POOL_SET};
use seatrial_render::machine_types::{Machine, MachineAddress, MachineStatus, Phase, ProviderStatus};
use seatrial_render::{NODE_FOLDERS, STARTUP_TAINT, paths};
use serde_json::json;

use crate::bootstrap_token;
use crate::join::{self, JoinParameters};
use crate::pod_subnets::Reservations;
use crate::snapshot::Snapshot;
use crate::worker_config::WorkerConfig;

const INSTANCE_STATE: &str = "machine.openshift.io/instance-state";
const SKIP_DRAIN: &str = "machine.openshift.io/exclude-node-draining";
/// With this annotation, a Machine is removed even though its disk may hold the data of volumes.
const DELETE_VOLUMES: &str = "seatrial/delete-volumes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    /// Nothing will happen until somebody changes something.
    Settled,
    /// An operation is in progress that no watch reports, so it has to be polled.
    Changing,
}

pub(crate) enum Removal {
    Done,
    Pending(Progress),
}

pub(crate) struct MachineReconciler<'a> {
    api: &'a Api,
    snapshot: &'a Snapshot,
    reservations: &'a Reservations,
    name: String,
    /// Each write replaces this copy with the server's reply.
    machine: Machine,
}

impl<'a> MachineReconciler<'a> {
    pub fn new(api: &'a Api, snapshot: &'a Snapshot, reservations: &'a Reservations, machine: Machine) -> Self {
        Self { api, snapshot, reservations, name: machine.name_any(), machine }
    }

    /// Takes the Machine as far towards `Running` as it can go now, and reports any error in its status.
    pub async fn apply(mut self) -> Result<Progress> {
        if self.machine.has_failed() {
            return Ok(Progress::Settled);
        }
        let error = match self.provision().await {
            Ok(progress) => return Ok(progress),
            Err(error) => error,
        };
        let message = Some(format!("{error:#}"));
        if !error.is::<Rejected>() {
            self.update_status(|status| status.error_message = message).await?;
            return Err(error);
        }
        let reason = if self.machine.status.addresses.is_some() { "InstanceMissing" } else { "InvalidConfiguration" };
        bootstrap_token::revoke(self.api, &self.machine).await?;
        self.update(|machine| set_instance_state(machine, "Unknown")).await?;
        self.update_status(|status| {
            status.phase = Some(Phase::Failed);
            status.error_reason = Some(reason.into());
            status.error_message = message;
        })
        .await?;
        Ok(Progress::Settled)
    }

    async fn provision(&mut self) -> Result<Progress> {
        let compute = &self.snapshot.compute;
        let instance = self.find_or_launch().await?;
        if self.machine.status.addresses.is_none() && compute.cloud().is_routed {
            compute.route(&instance).await?;
        }
        if let Some(node) = self.node() {
            self.initialize_node(&instance, node).await?;
        }
        self.report(&instance).await?;
        let is_awaited = !self.node().is_some_and(Node::is_ready) && bootstrap_token::may_still_join(&self.machine);
        Ok(if is_awaited { Progress::Changing } else { Progress::Settled })
    }

    async fn find_or_launch(&mut self) -> Result<Instance> {
        let document = seatrial_check::machine(&serde_json::to_value(&self.machine)?, REGISTRY).map_err(Rejected)?;
        if self.machine.status.addresses.is_some() || document.spec.provider_id.is_some() {
            return self.live_instance().cloned().context(Rejected("its instance is gone".into()));
        }
        let is_name_taken = self.node().is_some() || self.snapshot.instances.contains_key(&self.name);
        if is_name_taken && self.instance().is_none() {
            bail!(Rejected("a node or instance of this name exists, and is not this Machine's".into()));
        }
        // An interrupted launch may have left a running but incomplete instance, so the launch is repeated.
        self.launch(document.provider).await
    }

    async fn launch(&mut self, provider: ProviderSpec) -> Result<Instance> {
        let compute = &self.snapshot.compute;
        let config = WorkerConfig::read(self.api, provider.user_data_secret()).await?;
        let pod_subnet = self.reservations.reserve(&self.name, self.snapshot, &config.spec);
        let pod_subnet = pod_subnet.context(Rejected("every pod subnet of the cluster is in use".into()))?;
        self.update_status(|status| {
            status.phase = Some(Phase::Provisioning);
            status.provider_status.get_or_insert_default().pod_subnet = Some(pod_subnet);
        })
        .await?;

        let signing_key = std::fs::read_to_string(paths::pki("sa.key"))?;
        let parameters = JoinParameters {
            node: &self.name,
            pod_subnet,
            token: bootstrap_token::issue(self.api, &self.machine, &signing_key).await?,
            user_data_secret: provider.user_data_secret(),
            login_user: compute.login_user(),
        };
        let script = Some(join::script(parameters, &config)?);
        let set = self.machine.annotation(POOL_SET).unwrap_or_default();
        let is_of_a_pool = self.machine.owner_references().iter().any(|owner| owner.name == set);
        let purpose = if is_of_a_pool { Purpose::Pool } else { Purpose::Users };
        let tags = InstanceTags::new(purpose, set, &provider, pod_subnet);
        let request = LaunchRequest { name: self.name.clone(), spec: provider, tags, guest_keys: Vec::new(), script };
        compute.launch(&request, &SshKeys::new(&signing_key)).await
    }

    /// Sets the Node's labels, annotations, taints, pod CIDR and provider id. Labels and taints are only ever added,
    /// except that the startup taint, which keeps pods away until now, is removed.
    async fn initialize_node(&self, instance: &Instance, live: &Node) -> Result<()> {
        let spec = &self.machine.spec;
        let mut labels = BTreeMap::from([("node-role.kubernetes.io/worker".to_owned(), String::new())]);
        labels.extend(instance.placement(self.snapshot.compute.cloud()).labels);
        labels.extend(spec.metadata.labels.clone());
        let mut annotations = spec.metadata.annotations.clone();
        annotations.insert("machine.openshift.io/machine".into(), format!("{NAMESPACE}/{}", self.name));
        let taints = node_taints(&self.machine, live);
        let pod_cidr = instance.tags.pod_subnet.to_string();

        let is_current = labels.iter().all(|(key, value)| live.label(key) == Some(value))
            && annotations.iter().all(|(key, value)| live.annotation(key) == Some(value))
            && live.taints() == taints
            && live.pod_cidr() == Some(&pod_cidr)
            && live.provider_id() == Some(&instance.provider_id);
        if is_current {
            return Ok(());
        }
        let mut patch = Node::default();
        // Other controllers write taints too, so the patch applies only to the resource version that was read.
        patch.metadata.resource_version = live.resource_version();
        patch.metadata.labels = Some(labels);
        patch.metadata.annotations = Some(annotations);
        patch.spec = Some(NodeSpec {
            pod_cidr: Some(pod_cidr),
            provider_id: Some(instance.provider_id.clone()),
            taints: Some(taints),
            ..NodeSpec::default()
        });
        self.api.all::<Node>().patch(&self.name, &patch).await?;
        Ok(())
    }

    /// Records the state of the instance and the Node in the Machine's labels and status.
    async fn report(&mut self, instance: &Instance) -> Result<()> {
        let cloud = self.snapshot.compute.cloud();
        let state = match instance.state {
            State::Starting => "STARTING",
            State::Running => "RUNNING",
            State::Stopped => "STOPPED",
            State::Gone => "GONE",
        };
        let labels = [
            (CLUSTER_LABEL, cloud.cluster_id.as_str()),
            ("machine.openshift.io/instance-type", &instance.instance_type),
            ("machine.openshift.io/region", cloud.region()),
            ("machine.openshift.io/zone", &instance.zone),
        ];
        self.update(|machine| {
            machine.labels_mut().extend(labels.map(|(key, value)| (key.into(), value.into())));
            set_instance_state(machine, state);
            machine.spec.provider_id = Some(instance.provider_id.clone());
        })
        .await?;

        let joined_node = self.node().filter(|node| node.kubelet_version().is_some());
        let was_running = self.machine.status.phase == Some(Phase::Running);
        if joined_node.is_some() && !was_running {
            bootstrap_token::revoke(self.api, &self.machine).await?;
        }
        let has_joined = joined_node.is_some() || was_running;
        let is_overdue = !has_joined && !bootstrap_token::may_still_join(&self.machine);
        self.update_status(|status| {
            status.phase = Some(if has_joined { Phase::Running } else { Phase::Provisioned });
            status.addresses = Some(vec![MachineAddress::internal(instance.address)]);
            status.provider_status = Some(ProviderStatus {
                instance_id: Some(instance.name.clone()),
                instance_state: Some(state.into()),
                pod_subnet: Some(instance.tags.pod_subnet),
            });
            status.error_message = is_overdue.then(|| {
                "the instance has not joined within half an hour: read its serial log, and delete this Machine".into()
            });
            if let Some(node) = joined_node {
                status.node_ref = Some(ObjectReference {
                    kind: Some("Node".into()),
                    name: Some(node.name_any()),
                    uid: node.uid(),
                    ..ObjectReference::default()
                });
            }
        })
        .await
    }

    /// Drains the node, and deletes the route, the instance and the Node, as far as volumes, hooks and budgets allow.
    pub async fn clean_up(mut self) -> Result<Removal> {
        self.update_status(|status| status.phase = Some(Phase::Deleting)).await?;
        let volumes = self.volumes_at_risk().await?;
        if !volumes.is_empty() {
            let message = format!(
                "its disk may hold the data of the volumes {}; copy the data and delete them, or annotate this Machine \
                 with {DELETE_VOLUMES}=true to give the data up",
                Vec::from_iter(volumes).join(", ")
            );
            self.update_status(|status| status.error_message = Some(message)).await?;
            return Ok(Removal::Pending(Progress::Settled));
        }
        let has_node = self.node().is_some_and(|node| self.owns(node));
        if has_node && self.machine.annotation(SKIP_DRAIN).is_none() {
            if !self.machine.spec.lifecycle_hooks.pre_drain.is_empty() {
                return Ok(Removal::Pending(Progress::Settled));
            }
            let blocker = drain::evict_pods(self.api, &self.name, Cause::Removal).await?;
            self.update_status(|status| status.error_message = blocker.as_ref().map(ToString::to_string)).await?;
            if blocker.is_some() {
                return Ok(Removal::Pending(Progress::Changing));
            }
        }
        if !self.machine.spec.lifecycle_hooks.pre_terminate.is_empty() {
            return Ok(Removal::Pending(Progress::Settled));
        }
        bootstrap_token::revoke(self.api, &self.machine).await?;
        self.delete_route().await?;
        if let Some(instance) = self.instance() {
            self.snapshot.compute.terminate(instance).await?;
        }
        if has_node {
            self.api.all::<Node>().delete(&self.name).await?;
        }
        self.reservations.release(&self.name);
        Ok(Removal::Done)
    }

    /// Returns the volumes whose data may be on the instance's disk, or none if the user has set [`DELETE_VOLUMES`].
    async fn volumes_at_risk(&self) -> Result<BTreeSet<String>> {
        let node = self.node();
        // No pod has ever run on a machine that has not joined.
        let has_joined = node.is_some() || self.machine.status.node_ref.is_some();
        if !has_joined || self.live_instance().is_none() || self.machine.annotation(DELETE_VOLUMES) == Some("true") {
            return Ok(BTreeSet::new());
        }
        let folders = node.and_then(|node| node.annotation(NODE_FOLDERS)).unwrap_or_default();
        let mut names: BTreeSet<String> = folders.split_whitespace().map(Into::into).collect();
        for volume in self.api.all::<PersistentVolume>().list().await? {
            if may_be_on(&volume, &self.name, node.map(|node| &node.metadata)) {
                names.insert(volume.name_any());
            }
        }
        Ok(names)
    }

    async fn delete_route(&self) -> Result<()> {
        let recorded = self.machine.status.provider_status.as_ref().and_then(|status| status.pod_subnet);
        if let Some(subnet) = self.instance().map(|instance| instance.tags.pod_subnet).or(recorded)
            && self.snapshot.compute.cloud().is_routed
            && !self.reservations.is_anothers(subnet, &self.name, self.snapshot)
        {
            self.snapshot.compute.unroute(subnet).await?;
        }
        Ok(())
    }

    /// A control plane or the bastion never belongs to a Machine, whatever the Machine is called.
    fn instance(&self) -> Option<&'a Instance> {
        let instance = self.snapshot.instances.get(&self.name)?;
        matches!(instance.tags.purpose, Purpose::Pool | Purpose::Users).then_some(instance)
    }

    fn live_instance(&self) -> Option<&'a Instance> {
        self.instance().filter(|instance| instance.state != State::Gone)
    }

    /// Returns the Node with the Machine's name, which may not belong to this Machine.
    fn node(&self) -> Option<&'a Node> {
        self.snapshot.nodes.get(&self.name)
    }

    fn owns(&self, node: &Node) -> bool {
        let has_same_id = match (node.provider_id(), self.instance()) {
            (Some(id), Some(instance)) => id == instance.provider_id,
            (Some(id), None) => self.machine.spec.provider_id.as_deref() == Some(id),
            // A Node that has just registered has no provider id yet.
            (None, instance) => instance.is_some(),
        };
        has_same_id && node.label("node-role.kubernetes.io/control-plane").is_none()
    }

    fn machines(&self) -> Collection<'a, Machine> {
        self.api.namespaced(NAMESPACE)
    }

    /// Writes the labels, annotations and provider id that `change` sets. The rest of the object is the user's.
    async fn update(&mut self, change: impl FnOnce(&mut Machine)) -> Result<()> {
        let mut wanted = self.machine.clone();
        change(&mut wanted);
        if wanted == self.machine {
            return Ok(());
        }
        wanted.labels_mut().retain(|key, value| self.machine.label(key) != Some(value));
        wanted.annotations_mut().retain(|key, value| self.machine.annotation(key) != Some(value));
        let patch = json!({
            "metadata": {"labels": wanted.labels(), "annotations": wanted.annotations()},
            "spec": {"providerID": wanted.spec.provider_id},
        });
        self.machine = self.machines().patch(&self.name, &patch).await?.context("it is gone")?;
        Ok(())
    }

    async fn update_status(&mut self, change: impl FnOnce(&mut MachineStatus)) -> Result<()> {
        let mut status = self.machine.status.clone();
        change(&mut status);
        if status != self.machine.status {
            let patch = json!({"status": status});
            self.machine =
                self.machines().patch_subresource(&self.name, "status", &patch).await?.context("it is gone")?;
        }
        Ok(())
    }
}

fn set_instance_state(machine: &mut Machine, state: &str) {
    machine.annotations_mut().insert(INSTANCE_STATE.into(), state.into());
}

/// Returns the Node's taints without the startup taint, followed by the Machine's taints that the Node lacks.
fn node_taints(machine: &Machine, node: &Node) -> Vec<Taint> {
    let mut taints: Vec<_> = node.taints().iter().filter(|taint| taint.key != STARTUP_TAINT).cloned().collect();
    for wanted in &machine.spec.taints {
        if !taints.iter().any(|taint| taint.key == wanted.key && taint.effect == wanted.effect) {
            let (key, effect) = (wanted.key.clone(), wanted.effect.clone());
            taints.push(Taint { key, effect, value: wanted.value.clone(), time_added: None });
        }
    }
    taints
}

#[cfg(test)]
mod tests {
    use seatrial_render::machine_types::{MachineSet, MachineTaint};

    use super::*;

    #[test]
    fn a_node_loses_the_startup_taint_keeps_its_others_and_gains_the_machines() {
        let taint = |key: &str| Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let spec = NodeSpec { taints: Some([STARTUP_TAINT, "users", "both"].map(taint).into()), ..NodeSpec::default() };
        let mut machine = MachineSet::of_pool("a", BTreeMap::new(), Default::default()).machine("a");
        for key in ["both", "machines"] {
            machine.spec.taints.push(MachineTaint {
                key: key.into(),
                effect: "NoSchedule".into(),
                ..Default::default()
            });
        }
        let node = Node { spec: Some(spec), ..Node::default() };
        assert_eq!(node_taints(&machine, &node), ["users", "both", "machines"].map(taint));
    }
}
