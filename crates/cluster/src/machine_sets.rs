//! A pool's MachineSet and its Machines, as one resource. MachineSets that users have made are never touched.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_api::{Api, SHORT, items, name_of, until};
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::machine_api::{SET_LABEL, is_of_a_pool, list_path, owner_reference, recipes, without_blanks};
use seatrial_render::{Node, api_path, yaml};
use seatrial_spec::Spec;
use serde_json::{Value, json};

pub(crate) struct MachineSet {
    pub api: Arc<Api>,
    pub body: Value,
    pub machines: Vec<Value>,
    /// The definitions, and what the controller needs before it sees a set.
    pub needs: Vec<ResourceId>,
}

fn fields(set: &Value, machines: &[Value]) -> Fields {
    let mut template = without_blanks(set["spec"]["template"].clone());
    template.sort_all_objects();
    let is_sound = |it: &&Value| it["metadata"]["deletionTimestamp"].is_null() && it["status"]["phase"] != "Failed";
    let mut names: Vec<_> = machines
        .iter()
        .map(|it| format!("{}{}\n", name_of(it), if is_sound(&it) { "" } else { " (failed or going)" }))
        .collect();
    names.sort();
    [("replicas", set["spec"]["replicas"].to_string()), ("template", yaml(&template)), ("machines", names.concat())]
        .map(|(name, text)| (name.into(), Field::text(text)))
        .into()
}

async fn members(api: &Api, set: &str) -> Result<Vec<Value>> {
    let labelled = api.list(&format!("{}?labelSelector={SET_LABEL}%3D{set}", list_path("machines"))).await?;
    // A user's copy of a set may still have this one's label.
    let is_anothers = |it: &Value| items(&it["metadata"]["ownerReferences"]).any(|owner| owner["name"] != set);
    Ok(labelled.into_iter().filter(|machine| !is_anothers(machine)).collect())
}

/// Fails if `apply` would remove a Machine that has a hook, or the Secret from which a user's own set installs.
pub(crate) async fn require_no_objection(api: &Api, spec: &Spec, leaving: &[Node]) -> Result<()> {
    let list = async |plural| {
        let listed = api.get(&list_path(plural)).await?.unwrap_or_default();
        anyhow::Ok(items(&listed["items"]).cloned().collect::<Vec<_>>())
    };
    let refuse = |message: String, help: &str| {
        Err(Failure::new(ExitCode::Other, format!("nothing was changed: {message}")).help(help).into())
    };
    for machine in list("machines").await?.iter().filter(|it| leaving.iter().any(|node| node.name == name_of(it))) {
        let hooks = &machine["spec"]["lifecycleHooks"];
        if let Some(hook) = items(&hooks["preDrain"]).chain(items(&hooks["preTerminate"])).next() {
            let message = format!("the Machine {} would go, and has the hook {}", name_of(machine), hook["name"]);
            return refuse(message, "apply again once the hook's owner has removed it");
        }
    }
    for set in list("machinesets").await?.iter().filter(|set| !is_of_a_pool(set)) {
        let secret = set["spec"]["template"]["spec"]["providerSpec"]["value"]["userDataSecret"]["name"].as_str();
        if let Some(secret) = secret.filter(|secret| recipes(spec).iter().all(|(name, _)| name != secret)) {
            let message =
                format!("your MachineSet {} names the Secret {secret}, which would go with its pool", name_of(set));
            return refuse(message, "keep the pool with `replicas: 0`, or name another `userDataSecret` in the set");
        }
    }
    Ok(())
}

/// Takes a Machine from the controller. Its instance is `apply`'s to keep or remove.
async fn withdraw(api: &Api, machine: &Value) -> Result<()> {
    api.merge(&api_path(machine), &json!({"metadata": {"finalizers": null}})).await?;
    api.delete(&api_path(machine)).await
}

impl MachineSet {
    pub async fn remove(api: &Api, name: &str) -> Result<()> {
        for machine in members(api, name).await? {
            withdraw(api, &machine).await?;
        }
        api.delete(&format!("{}/{name}", list_path("machinesets"))).await
    }

    async fn write(&self) -> Result<()> {
        let (api, name) = (&*self.api, name_of(&self.body));
        let set = match api.get(&api_path(&self.body)).await? {
            // A merge would keep a field that someone has added.
            Some(mut live) => {
                ["replicas", "template"].iter().for_each(|key| live["spec"][key] = self.body["spec"][key].clone());
                api.replace(&live).await?
            }
            None => api.apply(&self.body).await?,
        };
        let live = members(api, name).await?;
        let is_good = |it: &&Value| {
            let is_wanted = self.machines.iter().any(|wanted| name_of(wanted) == name_of(it));
            is_wanted && it["metadata"]["deletionTimestamp"].is_null() && it["status"]["phase"] != "Failed"
        };
        let (good, bad): (Vec<_>, Vec<_>) = live.iter().partition(is_good);
        // The controller would put a label or taint that has left the file back on the Node.
        let template = &self.body["spec"]["template"]["spec"];
        for machine in
            good.iter().filter(|it| ["metadata", "taints"].iter().any(|key| it["spec"][key] != template[key]))
        {
            let mut machine = (*machine).clone();
            for key in ["metadata", "taints"] {
                machine["spec"][key] = template[key].clone();
            }
            api.replace(&machine).await?;
        }
        for machine in bad {
            withdraw(api, machine).await?;
        }
        for mut machine in
            self.machines.iter().filter(|wanted| good.iter().all(|it| name_of(it) != name_of(wanted))).cloned()
        {
            machine["metadata"]["ownerReferences"] = json!([owner_reference(&set)]);
            api.create(&machine).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Resource for MachineSet {
    fn meta(&self) -> ResourceMeta {
        let name = name_of(&self.body);
        let meta = ResourceMeta::new(
            ResourceId::MachineSet(name.into()),
            Scope::Cluster,
            format!("MachineSet {name}"),
            ExitCode::Install,
        );
        meta.parent(ResourceId::Api).needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        fields(&self.body, &self.machines)
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = self.api.get(&api_path(&self.body)).await? else { return Ok(Found::Absent) };
        Ok(Found::Present(fields(&live, &members(&self.api, name_of(&live)).await?)))
    }

    /// A definition is served a moment after it is stored, and the controller writes the status.
    async fn apply(&self) -> Result<()> {
        until(SHORT, || self.write()).await
    }
}
