//! A pool's MachineSet and its Machines, as one resource. MachineSets that users have made are never touched.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use seatrial_api::{Api, SHORT, items, name_of, until};
use seatrial_base::Stage;
use seatrial_engine::{Field, Fields, Found, Id, Outline, Resource};
use seatrial_node::api_id;
use seatrial_render::machine_api::{SET_LABEL, list_path, owner_reference, without_blanks};
use seatrial_render::{api_path, yaml};
use serde_json::{Value, json};

use crate::objects::LANE;

pub(crate) struct MachineSet {
    pub api: Arc<Api>,
    pub body: Value,
    pub machines: Vec<Value>,
    /// The definitions, and what the controller needs before it sees a set.
    pub needs: Vec<Id>,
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

/// Takes a Machine from the controller. Its instance is `apply`'s to keep or remove.
async fn withdraw(api: &Api, machine: &Value) -> Result<()> {
    api.merge(&api_path(machine), &json!({"metadata": {"finalizers": null}})).await?;
    api.delete(&api_path(machine)).await
}

impl MachineSet {
    pub const KIND: &str = "machineset";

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
    fn outline(&self) -> Outline {
        let name = name_of(&self.body);
        let outline = Outline::new(Id::new(Self::KIND, name), LANE, format!("MachineSet {name}"), Stage::Install);
        outline.within(api_id()).needs(self.needs.iter().cloned())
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
