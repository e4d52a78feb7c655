//! A pool's MachineSet and its Machines, as one resource. MachineSets that users have made are never touched.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kube::ResourceExt;
use seatrial_api::{Api, Collection, ListParams, ObjectExt, SHORT, until};
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_render::machine_api::{NAMESPACE, SET_LABEL, user_data_secret_names, without_blanks};
use seatrial_render::machine_types::{self, Machine};
use seatrial_render::yaml;
use seatrial_spec::Spec;
use serde_json::json;

pub(crate) struct MachineSet {
    pub api: Arc<Api>,
    pub body: machine_types::MachineSet,
    pub machines: Vec<Machine>,
    /// The CRDs, and all else that the controller needs before it sees a set.
    pub needs: Vec<ResourceId>,
}

fn machines(api: &Api) -> Collection<'_, Machine> {
    api.namespaced(NAMESPACE)
}

fn sets(api: &Api) -> Collection<'_, machine_types::MachineSet> {
    api.namespaced(NAMESPACE)
}

fn is_healthy(machine: &Machine) -> bool {
    !machine.is_deleting() && !machine.has_failed()
}

fn fields(set: &machine_types::MachineSet, machines: &[Machine]) -> Fields {
    let mut template = without_blanks(json!(set.spec.template));
    template.sort_all_objects();
    let line = |machine: &Machine| {
        format!("{}{}\n", machine.name(), if is_healthy(machine) { "" } else { " (failed or going)" })
    };
    let mut lines: Vec<_> = machines.iter().map(line).collect();
    lines.sort();
    Fields::from([
        ("replicas".into(), Field::text(set.spec.replicas.to_string())),
        ("template".into(), Field::text(yaml(&template))),
        ("machines".into(), Field::text(lines.concat())),
    ])
}

async fn members(api: &Api, set: &str) -> Result<Vec<Machine>> {
    let mut members = machines(api).list_with(&ListParams::default().labels(&format!("{SET_LABEL}={set}"))).await?;
    // A user's copy of a MachineSet may still have this set's label, so the owner is checked too.
    members.retain(|machine| machine.owner_references().iter().all(|owner| owner.name == set));
    Ok(members)
}

/// Fails if `apply` would remove a Machine that has a lifecycle hook, or the user-data Secret of a user's MachineSet.
pub(crate) async fn require_no_objection(api: &Api, spec: &Spec, leaving: &[String]) -> Result<()> {
    let refuse = |message: String, help: &str| {
        Err(Failure::new(ExitCode::Other, format!("nothing was changed: {message}")).help(help).into())
    };
    for machine in unless_unserved(machines(api).list().await)? {
        let hooks = &machine.spec.lifecycle_hooks;
        if let Some(hook) = hooks.pre_drain.first().or(hooks.pre_terminate.first())
            && leaving.iter().any(|name| name == machine.name())
        {
            let message = format!("the Machine {} would go, and has the hook \"{}\"", machine.name(), hook.name);
            return refuse(message, "apply again once the hook's owner has removed it");
        }
    }
    for set in unless_unserved(sets(api).list().await)? {
        if let Some(secret) = set.spec.template.spec.provider_spec.value["userDataSecret"]["name"].as_str()
            && !set.is_of_a_pool()
            && user_data_secret_names(spec).iter().all(|(name, _)| name != secret)
        {
            let message =
                format!("your MachineSet {} names the Secret {secret}, which would go with its pool", set.name());
            return refuse(message, "keep the pool with `replicas: 0`, or name another `userDataSecret` in the set");
        }
    }
    Ok(())
}

/// Treats a missing CRD as an empty list. A cluster whose first `apply` was interrupted may not have the CRDs yet.
fn unless_unserved<K>(listed: Result<Vec<K>, seatrial_api::Error>) -> Result<Vec<K>> {
    match listed {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

/// Deletes a Machine without its finalizer, so that the controller leaves its instance to `apply`.
async fn delete_without_instance(api: &Api, machine: &Machine) -> Result<()> {
    machines(api).patch(machine.name(), &json!({"metadata": {"finalizers": null}})).await?;
    Ok(machines(api).delete(machine.name()).await?)
}

impl MachineSet {
    pub async fn remove(api: &Api, name: &str) -> Result<()> {
        for machine in members(api, name).await? {
            delete_without_instance(api, &machine).await?;
        }
        Ok(sets(api).delete(name).await?)
    }

    async fn write(&self) -> Result<()> {
        let api = &*self.api;
        let name = self.body.name();
        let set = match sets(api).get(name).await? {
            // A patch would keep a field that someone has added to the template.
            Some(mut live) => {
                live.spec.replicas = self.body.spec.replicas;
                live.spec.template = self.body.spec.template.clone();
                sets(api).replace(name, &live).await?
            }
            None => sets(api).apply(name, &self.body).await?,
        };
        let mut missing: Vec<_> = self.machines.iter().collect();
        for live in members(api, name).await? {
            if is_healthy(&live) && missing.iter().any(|wanted| wanted.name() == live.name()) {
                missing.retain(|wanted| wanted.name() != live.name());
                self.update_labels_and_taints(live).await?;
            } else {
                delete_without_instance(api, &live).await?;
            }
        }
        for wanted in missing {
            let mut machine = wanted.clone();
            machine.owner_references_mut().push(set.owner_reference());
            machines(api).create_if_absent(&machine).await?;
        }
        Ok(())
    }

    /// Without this, the controller would put a label or taint that was removed from the file back on the Node.
    async fn update_labels_and_taints(&self, mut machine: Machine) -> Result<()> {
        let template = &self.body.spec.template.spec;
        if machine.spec.metadata != template.metadata || machine.spec.taints != template.taints {
            machine.spec.metadata = template.metadata.clone();
            machine.spec.taints = template.taints.clone();
            machines(&self.api).replace(machine.name(), &machine).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Resource for MachineSet {
    fn meta(&self) -> ResourceMeta {
        let name = self.body.name();
        let id = ResourceId::MachineSet(name.into());
        let meta = ResourceMeta::new(id, Scope::Cluster, format!("MachineSet {name}"), ExitCode::Install);
        meta.parent(ResourceId::Api).needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        fields(&self.body, &self.machines)
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = sets(&self.api).get(self.body.name()).await? else { return Ok(Found::Absent) };
        Ok(Found::Present(fields(&live, &members(&self.api, live.name()).await?)))
    }

    /// The write is retried, since a new CRD is served only after a moment and the controller's writes cause conflicts.
    async fn apply(&self) -> Result<()> {
        until(SHORT, || self.write()).await
    }
}
