//! A Machine: its instance, route and Node, made in that order and removed in the reverse.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use ipnet::Ipv4Net;
use seatrial_api::drain::{self, Cause, node_path};
use seatrial_api::volumes::may_be_on;
use seatrial_api::{is_ready, name_of};
use seatrial_base::digest;
use seatrial_cloud::{Instance, InstanceTags, Json, LaunchRequest, Purpose, Rejected, SshKeys, State};
use seatrial_config::MachineDocument;
use seatrial_render::keys::JOINING_GROUP;
use seatrial_render::machine_api::{CLUSTER_LABEL, FINALIZER, NAMESPACE, POOL_SET};
use seatrial_render::{Layout, NODE_FOLDERS, STARTUP_TAINT, api_path, paths, secret};
use serde_json::{Value, json};
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use crate::controller::View;
use crate::join::{self, JoinParameters};
use crate::worker_config::WorkerConfig;

const TOKEN_LIFE: Duration = Duration::minutes(30);
const STATE: &str = "machine.openshift.io/instance-state";
const SKIP_DRAIN: &str = "machine.openshift.io/exclude-node-draining";
/// With this, a Machine goes even though its disk may hold the data of volumes.
const DELETE_VOLUMES: &str = "seatrial/delete-volumes";

struct Job<'a> {
    view: &'a View<'a>,
    name: String,
    object: Value,
}

/// Takes a Machine as far as it goes for now. Returns whether it is at rest.
pub(crate) async fn advance<'a>(view: &'a View<'a>, object: Value) -> Result<bool> {
    let mut job = Job { view, name: name_of(&object).into(), object };
    if !job.object["metadata"]["deletionTimestamp"].is_null() {
        return job.remove().await;
    }
    if job.object["status"]["phase"] == "Failed" {
        return Ok(true);
    }
    match job.provide().await {
        Err(error) => {
            let mut status = json!({"errorMessage": format!("{error:#}")});
            if error.downcast_ref::<Rejected>().is_none() {
                job.set_status(status).await?;
                return Err(error);
            }
            let had_instance = !job.object["status"]["addresses"].is_null();
            (status["phase"], status["errorReason"]) =
                ("Failed".into(), if had_instance { "InstanceMissing" } else { "InvalidConfiguration" }.into());
            job.revoke_token().await?;
            job.set(json!({"metadata": {"annotations": {STATE: "Unknown"}}})).await?;
            job.set_status(status).await.map(|()| true)
        }
        done => done,
    }
}

/// Whether a merge patch would change nothing.
fn holds(object: &Value, patch: &Value) -> bool {
    patch.as_object().map_or(object == patch, |map| map.iter().all(|(key, inner)| holds(&object[key], inner)))
}

impl Job<'_> {
    async fn patch(&mut self, subresource: &str, patch: Value) -> Result<()> {
        if !holds(&self.object, &patch) {
            let path = format!("{}{subresource}", api_path(&self.object));
            self.object = self.view.api.merge(&path, &patch).await?.context("it is gone")?;
        }
        Ok(())
    }

    async fn set(&mut self, patch: Value) -> Result<()> {
        self.patch("", patch).await
    }

    async fn set_status(&mut self, status: Value) -> Result<()> {
        self.patch("/status", json!({"status": status})).await
    }

    /// A control plane or the bastion is no Machine's to take, whatever the Machine is called.
    fn instance(&self) -> Option<&Instance> {
        self.view.instances.get(&self.name).filter(|it| matches!(it.marks.purpose, Purpose::Pool | Purpose::Users))
    }

    fn pod_subnet(&self) -> Option<Ipv4Net> {
        self.instance().map(|it| it.marks.pod_subnet).or(self
            .object
            .text("/status/providerStatus/podSubnet")
            .parse()
            .ok())
    }

    async fn provide(&mut self) -> Result<bool> {
        let mut finalizers = self.object["metadata"]["finalizers"].texts();
        if !finalizers.contains(&FINALIZER) {
            finalizers.push(FINALIZER);
            self.set(json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        let machine = seatrial_check::machine(&self.object, seatrial_platforms::REGISTRY).map_err(Rejected)?;
        let was_provisioned = !self.object["status"]["addresses"].is_null();
        let instance = match self.instance().filter(|it| it.state != State::Gone).cloned() {
            // A launch that was cut short may have left an instance that runs, but lacks something.
            Some(instance) if was_provisioned || machine.spec.provider_id.is_some() => instance,
            None if was_provisioned || machine.spec.provider_id.is_some() => {
                bail!(Rejected("its instance is gone".into()))
            }
            None if self.instance().is_none()
                && (self.view.nodes.contains_key(&self.name) || self.view.instances.contains_key(&self.name)) =>
            {
                bail!(Rejected("a node or instance of this name exists, and is not this Machine's".into()))
            }
            _ => self.launch(&machine).await?,
        };
        let (cloud, node) = (self.view.compute.cloud(), self.view.nodes.get(&self.name));
        if !was_provisioned && cloud.is_routed {
            self.view.compute.route(&instance).await?;
        }
        if let Some(node) = node {
            self.set_node(&machine, &instance, node).await?;
        }

        let labels = json!({
            CLUSTER_LABEL: cloud.cluster_id,
            "machine.openshift.io/instance-type": instance.instance_type,
            "machine.openshift.io/region": cloud.region(),
            "machine.openshift.io/zone": instance.zone,
        });
        let state = match instance.state {
            State::Starting => "STARTING",
            State::Running => "RUNNING",
            State::Stopped => "STOPPED",
            State::Gone => "GONE",
        };
        let annotations = json!({STATE: state});
        self.set(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"providerID": instance.provider_id}})).await?;
        let joined = node.filter(|node| !node.text("/status/nodeInfo/kubeletVersion").is_empty());
        let has_joined = joined.is_some() || self.object["status"]["phase"] == "Running";
        if has_joined && self.object["status"]["phase"] != "Running" {
            self.revoke_token().await?;
        }
        let mut status = json!({
            "phase": if has_joined { "Running" } else { "Provisioned" },
            "addresses": [{"type": "InternalIP", "address": instance.address}],
            "providerStatus": {"instanceId": instance.name, "instanceState": state, "podSubnet": instance.marks.pod_subnet},
            "errorMessage": null,
        });
        if let Some(node) = joined {
            status["nodeRef"] = json!({"kind": "Node", "name": self.name, "uid": node["metadata"]["uid"]});
        }
        let created = OffsetDateTime::parse(self.object.text("/metadata/creationTimestamp"), &Rfc3339)?;
        let is_young = OffsetDateTime::now_utc() - created < TOKEN_LIFE;
        if !has_joined && !is_young {
            status["errorMessage"] =
                "the instance has not joined within half an hour: read its serial log, and delete this Machine".into();
        }
        self.set_status(status).await?;
        Ok(node.is_some_and(is_ready) || !is_young)
    }

    async fn launch(&mut self, machine: &MachineDocument) -> Result<Instance> {
        let (view, name) = (self.view, self.name.clone());
        let recipe = WorkerConfig::read(view.api, machine.provider.recipe()).await?;
        let promised = view.promised.borrow().get(&name).copied();
        let pod_subnet =
            self.instance().map(|it| it.marks.pod_subnet).or(promised).map_or_else(|| self.free_subnet(&recipe), Ok)?;
        view.promised.borrow_mut().insert(name.clone(), pod_subnet);
        self.set_status(json!({"phase": "Provisioning", "providerStatus": {"podSubnet": pod_subnet}})).await?;

        // The token follows from the Machine, so an instance from an earlier try holds the same one.
        let signing_key = std::fs::read_to_string(paths::pki("sa.key"))?;
        let hidden = &digest::of(format!("{} {signing_key}", self.object.text("/metadata/uid")))[..16];
        let (id, expiry) =
            (self.token_id(), (OffsetDateTime::now_utc() + TOKEN_LIFE).replace_nanosecond(0)?.format(&Rfc3339)?);
        let entries = [
            ("token-id", id.as_str()),
            ("token-secret", hidden),
            ("expiration", &expiry),
            ("usage-bootstrap-authentication", "true"),
            ("auth-extra-groups", &format!("{JOINING_GROUP}{name}")),
        ];
        let mut token = secret("kube-system", &format!("bootstrap-token-{id}"), &entries);
        token["type"] = "bootstrap.kubernetes.io/token".into();
        view.api.apply(&token).await?;

        let parameters = JoinParameters {
            node: &name,
            pod_subnet,
            token: format!("{id}.{hidden}"),
            recipe_name: machine.provider.recipe(),
            login_user: view.compute.login_user(),
        };
        let script = Some(join::script(parameters, &recipe)?);
        let set = self.object["metadata"]["annotations"][POOL_SET].text("");
        let is_a_pools = self.object.each("/metadata/ownerReferences").any(|owner| owner["name"] == set);
        let marks = InstanceTags::new(
            if is_a_pools { Purpose::Pool } else { Purpose::Users },
            set,
            &machine.provider,
            pod_subnet,
        );
        let order = LaunchRequest { name, spec: machine.provider.clone(), marks, guest_keys: Vec::new(), script };
        view.compute.launch(&order, &SshKeys::new(&signing_key)).await
    }

    /// From the top, as `apply` takes them from the bottom.
    fn free_subnet(&self, recipe: &WorkerConfig) -> Result<Ipv4Net> {
        let of_nodes = self.view.nodes.values().filter_map(|node| node.text("/spec/podCIDR").parse().ok());
        let of_instances = self.view.instances.values().map(|instance| instance.marks.pod_subnet);
        let used = of_nodes.chain(of_instances).chain(self.view.promised.borrow().values().copied()).collect();
        Layout::free_subnets(&recipe.spec, used)
            .next_back()
            .context(Rejected("every pod subnet of the cluster is in use".into()))
    }

    fn token_id(&self) -> String {
        digest::of(self.object.text("/metadata/uid"))[..6].into()
    }

    async fn revoke_token(&self) -> Result<()> {
        self.view
            .api
            .delete(&format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", self.token_id()))
            .await
    }

    /// The startup taint keeps pods away until this is done. Labels and taints are only ever added.
    async fn set_node(&self, machine: &MachineDocument, instance: &Instance, live: &Value) -> Result<()> {
        let (spec, placement) = (&machine.spec, instance.placement(self.view.compute.cloud()));
        let role = [("node-role.kubernetes.io/worker".to_owned(), String::new())];
        let labels: Value = role.into_iter().chain(placement.labels).chain(spec.metadata.labels.clone()).collect();
        let link = ("machine.openshift.io/machine".to_owned(), format!("{NAMESPACE}/{}", self.name));
        let annotations: Value = spec.metadata.annotations.clone().into_iter().chain([link]).collect();
        let mut taints: Vec<_> = live.each("/spec/taints").filter(|it| it["key"] != STARTUP_TAINT).cloned().collect();
        for taint in self.object.each("/spec/taints") {
            let is_new = !taints.iter().any(|it| it["key"] == taint["key"] && it["effect"] == taint["effect"]);
            taints.extend(is_new.then(|| taint.clone()));
        }
        let mut patch = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"podCIDR": instance.marks.pod_subnet, "providerID": instance.provider_id},
        });
        if holds(live, &patch) && live.each("/spec/taints").eq(&taints) {
            return Ok(());
        }
        patch["spec"]["taints"] = taints.into();
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        self.view.api.merge(&node_path(&self.name), &patch).await.map(drop)
    }

    /// Says on the Machine why it waits, if its instance's disk may hold the data of volumes.
    async fn is_held_by_volumes(&mut self) -> Result<bool> {
        let has_instance = self.instance().is_some_and(|it| it.state != State::Gone);
        if !has_instance || self.object["metadata"]["annotations"][DELETE_VOLUMES] == "true" {
            return Ok(false);
        }
        let unregistered = json!({"metadata": {"name": self.name}});
        let node = self.view.nodes.get(&self.name).unwrap_or(&unregistered);
        let volumes = self.view.api.list("/api/v1/persistentvolumes").await?;
        let mut names: BTreeSet<_> = volumes.iter().filter(|it| may_be_on(it, node)).map(name_of).collect();
        names.extend(node["metadata"]["annotations"][NODE_FOLDERS].text("").split_whitespace());
        // No pod has ever run on a machine that has not joined.
        if names.is_empty() || self.object["status"]["nodeRef"].is_null() && !self.view.nodes.contains_key(&self.name) {
            return Ok(false);
        }
        let message = format!(
            "its disk may hold the data of the volumes {}; copy the data and delete them, or annotate this Machine with \
             {DELETE_VOLUMES}=true to give the data up",
            Vec::from_iter(names).join(", ")
        );
        self.set_status(json!({"errorMessage": message})).await.map(|()| true)
    }

    async fn remove(&mut self) -> Result<bool> {
        let others: Vec<String> = self.object["metadata"]["finalizers"]
            .texts()
            .into_iter()
            .filter(|it| *it != FINALIZER)
            .map(Into::into)
            .collect();
        if others.len() == self.object.each("/metadata/finalizers").count() {
            return Ok(true);
        }
        self.set_status(json!({"phase": "Deleting"})).await?;
        if self.is_held_by_volumes().await? {
            return Ok(true);
        }
        let (view, instance) = (self.view, self.instance().cloned());
        let has_hook = |object: &Value, kind: &str| object["spec"]["lifecycleHooks"][kind].each("").next().is_some();
        let provider_id = instance.as_ref().map_or(self.object.text("/spec/providerID"), |it| &it.provider_id);
        let is_its_node = |node: &Value| {
            // A Node that has just registered has no provider id yet.
            (node["spec"]["providerID"] == provider_id || instance.is_some() && node["spec"]["providerID"].is_null())
                && node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].is_null()
        };
        let has_node = view.nodes.get(&self.name).is_some_and(is_its_node);
        if has_node && self.object["metadata"]["annotations"][SKIP_DRAIN].is_null() {
            if has_hook(&self.object, "preDrain") {
                return Ok(true);
            }
            let waiting = drain::round(view.api, &self.name, Cause::Removal).await?;
            self.set_status(json!({"errorMessage": waiting})).await?;
            if waiting.is_some() {
                return Ok(false);
            }
        }
        if has_hook(&self.object, "preTerminate") {
            return Ok(true);
        }
        self.revoke_token().await?;
        let is_anothers = |pods: &Ipv4Net| {
            let holders = view.instances.values().map(|it| (&it.name, it.marks.pod_subnet));
            holders
                .chain(view.promised.borrow().iter().map(|(name, it)| (name, *it)))
                .any(|(name, it)| it == *pods && *name != self.name)
        };
        if let Some(pods) = self.pod_subnet().filter(|pods| view.compute.cloud().is_routed && !is_anothers(pods)) {
            view.compute.unroute(pods).await?;
        }
        if let Some(instance) = &instance {
            view.compute.terminate(instance).await?;
        }
        if has_node {
            view.api.delete(&node_path(&self.name)).await?;
        }
        view.promised.borrow_mut().remove(&self.name);
        view.api.merge(&api_path(&self.object), &json!({"metadata": {"finalizers": others}})).await.map(|_| true)
    }
}
