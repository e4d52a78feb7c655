//! Compute Engine's resources and operations.

use seatrial_cloud::Json;
use serde_json::{Value, json};

use super::{Answer, Gcp, LINKS, PROJECT, REGION, catalog, last, refusal, relative, topology};
use crate::lists::{free_address, page};
use crate::{Reply, Request};

/// What a request can refer to, and so keep from being deleted.
const REFERRED: [&str; 9] = [
    "networks",
    "subnetworks",
    "instanceGroups",
    "healthChecks",
    "httpHealthChecks",
    "backendServices",
    "targetPools",
    "addresses",
    "instances",
];

fn collection(link: &str) -> &str {
    link.rsplit('/').nth(1).unwrap_or_default()
}

fn not_found(link: &str) -> Reply {
    refusal(404, "notFound", &format!("The resource '{link}' was not found"))
}

fn references(resource: &Value) -> Vec<String> {
    let links = resource
        .texts()
        .into_iter()
        .filter(|text| text.contains("projects/") && !text.contains(' ') && resource["selfLink"] != *text);
    links.map(relative).filter(|link| REFERRED.contains(&collection(link))).map(Into::into).collect()
}

/// Replies hold whole links, with another host than the one that was asked.
fn with_whole_links(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with("projects/") => text.insert_str(0, LINKS),
        Value::String(text) if text.starts_with("zones/") => text.insert_str(0, &format!("{LINKS}projects/{PROJECT}/")),
        Value::Array(items) => items.iter_mut().for_each(with_whole_links),
        Value::Object(map) => map.values_mut().for_each(with_whole_links),
        _ => {}
    }
}

impl Gcp {
    pub(super) fn compute(&mut self, method: &str, request: &Request) -> Answer<Option<Value>> {
        let path = relative(&request.path);
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let zone = path.split('/').nth(3).unwrap_or_default();
        let is_ours =
            path.split('/').nth(1) == Some(PROJECT) && (!path.contains("/zones/") || catalog::ZONES.contains(&zone));
        if !method.starts_with("compute.images") && (!is_ours || path.contains("/regions/") && zone != REGION) {
            return Err(not_found(path));
        }
        if let Some(earlier) = request.parameter("requestId").and_then(|id| self.requests.get(id)) {
            return Ok(Some(self.operations[earlier].clone()));
        }
        let found = |resource: Option<Value>| resource.ok_or_else(|| not_found(path));
        let answer = match method.split('.').collect::<Vec<_>>()[1..] {
            [_, "wait"] => {
                return Ok(Some(found(self.operations.get(last(parent)).cloned())?).filter(|it| it["status"] == "DONE"));
            }
            ["projects", "get"] => json!({"name": PROJECT, "quotas": self.quotas(true)}),
            ["regions", "get"] => {
                let zones = catalog::ZONES.map(|zone| format!("{LINKS}projects/{PROJECT}/zones/{zone}"));
                json!({"name": REGION, "zones": zones, "quotas": self.quotas(false)})
            }
            ["machineTypes", "get"] => found(catalog::machine_type(zone, name))?,
            ["acceleratorTypes", "get"] => found(catalog::accelerator(zone, name))?,
            ["images", _] => {
                found((name.starts_with("ubuntu-2404-lts-") || name == "demo-node").then(|| json!({"name": name})))?
            }
            ["instances", "getGuestAttributes"] => {
                let is_enabled = self
                    .resources
                    .get(parent)
                    .is_some_and(|it| topology::metadata(it, "enable-guest-attributes") == "TRUE");
                let words: Vec<_> = self
                    .host_keys
                    .get(last(parent))
                    .filter(|_| is_enabled)
                    .ok_or_else(|| not_found(path))?
                    .split_whitespace()
                    .collect();
                json!({"queryValue": {"items": [{"namespace": "hostkeys", "key": words[0], "value": words[1]}]}})
            }
            ["instanceGroups", "listInstances"] => {
                found(self.resources.get(parent).cloned())?;
                let members = self
                    .members
                    .get(parent)
                    .into_iter()
                    .flatten()
                    .map(|it| json!({"instance": format!("{LINKS}{it}")}));
                self.list(members.collect(), request)
            }
            [_, "get"] => found(self.resources.get(path).cloned())?,
            [_, "list"] => {
                let label = request.parameter("filter").and_then(|it| it.strip_prefix("labels.")?.split_once(" = "));
                let has_label = |resource: &&Value| {
                    label.is_none_or(|(key, value)| resource["labels"][key] == value.trim_matches('"'))
                };
                let inside = self.resources.range(format!("{path}/")..format!("{path}0")).map(|(_, resource)| resource);
                self.list(inside.filter(has_label).cloned().collect(), request)
            }
            [_, "insert"] => self.insert(&format!("{path}/{}", request.body.text("/name")), request)?,
            [_, "delete"] => self.delete(path, request)?,
            [_, verb] => self.change(if verb == "update" { path } else { parent }, verb, request)?,
            _ => return Err(refusal(501, "notImplemented", method)),
        };
        Ok(Some(answer))
    }

    /// An empty list has no `items`, and the first page of a longer one is empty too.
    fn list(&self, items: Vec<Value>, request: &Request) -> Value {
        let token = request.parameter("pageToken");
        if token.is_none() && items.len() > self.page {
            return json!({"nextPageToken": "0"});
        }
        let (items, next) = page(items, token, self.page);
        let mut reply = if items.is_empty() { json!({}) } else { json!({"items": items}) };
        next.inspect(|next| reply["nextPageToken"] = next.to_string().into());
        reply
    }

    fn used(&self, metric: &str) -> f64 {
        self.usage.values().flatten().filter(|(name, _)| *name == metric).map(|(_, amount)| amount).sum()
    }

    fn quotas(&self, of_project: bool) -> Value {
        let metrics =
            self.limits.iter().filter(|(metric, _)| matches!(**metric, "GPUS_ALL_REGIONS" | "ROUTES") == of_project);
        metrics.map(|(metric, limit)| json!({"metric": metric, "limit": limit, "usage": self.used(metric)})).collect()
    }

    /// `finish` runs when the operation ends, and may return a status, a code and a message for it.
    fn operate(
        &mut self,
        link: &str,
        request: &Request,
        finish: impl FnOnce(&mut Self) -> Option<(u16, &'static str, String)> + Send + 'static,
    ) -> Value {
        let name = format!("operation-{}", self.next_number());
        let mut operation = json!({"name": name, "status": "RUNNING", "targetLink": format!("{LINKS}{link}")});
        if let [_, _, scope @ ("zones" | "regions"), place, ..] = link.split('/').collect::<Vec<_>>()[..] {
            operation[scope.trim_end_matches('s')] = format!("{LINKS}projects/{PROJECT}/{scope}/{place}").into();
        }
        self.requests.extend(request.parameter("requestId").map(|id| (id.into(), name.clone())));
        self.operations.insert(name.clone(), operation.clone());
        let link = link.to_owned();
        self.busy.push(link.clone());
        self.clock.later(move |cloud| {
            cloud.busy.iter().position(|it| *it == link).map(|at| cloud.busy.swap_remove(at));
            let failure = finish(cloud);
            let operation = cloud.operations.entry(name).or_default();
            operation["status"] = "DONE".into();
            if let Some((status, code, message)) = failure {
                (operation["httpErrorStatusCode"], operation["error"]) =
                    (status.into(), json!({"errors": [{"code": code, "message": message}]}));
            }
        });
        operation
    }

    fn require_ready(&self, link: &str) -> Answer<()> {
        match self.resources.contains_key(link) {
            false => Err(not_found(link)),
            true if self.busy.iter().any(|it| it == link) => {
                Err(refusal(400, "resourceNotReady", &format!("The resource '{link}' is not ready")))
            }
            true => Ok(()),
        }
    }

    fn insert(&mut self, link: &str, request: &Request) -> Answer {
        if self.resources.contains_key(link) {
            return Err(refusal(409, "alreadyExists", &format!("The resource '{link}' already exists")));
        }
        let (mut resource, referred) = (request.body.clone(), references(&request.body));
        referred.iter().try_for_each(|other| self.require_ready(other))?;
        with_whole_links(&mut resource);
        let (number, zone) = (self.next_number(), link.split('/').nth(3).unwrap_or_default().to_owned());
        (resource["id"], resource["selfLink"]) = (number.to_string().into(), format!("{LINKS}{link}").into());
        let public = |cloud: &Self| crate::lists::free_public_address(number, cloud.resources.values());
        let inner = |cloud: &Self, subnet: &str| {
            free_address(cloud.resources[relative(subnet)].text("/ipCidrRange"), cloud.resources.values())
        };
        let mut usage = Vec::new();
        match collection(link) {
            "networks" if resource["autoCreateSubnetworks"] != false => {
                return Err(refusal(400, "invalid", "Legacy networks cannot be made."));
            }
            "addresses" if resource["addressType"] == "INTERNAL" => {
                resource["address"] = json!(inner(self, resource.text("/subnetwork")))
            }
            "addresses" => resource["address"] = public(self).into(),
            "forwardingRules" => {
                resource["IPAddress"] = self
                    .resources
                    .get(relative(resource.text("/IPAddress")))
                    .map_or_else(|| public(self).into(), |it| it["address"].clone());
            }
            "backendServices" => resource["fingerprint"] = "AA==".into(),
            "routes" => usage.push(("ROUTES", 1.0)),
            "disks" => resource["zone"] = zone.as_str().into(),
            "instances" => {
                usage = catalog::validate(&zone, &resource)?;
                resource
                    .each("/serviceAccounts")
                    .try_for_each(|account| self.require_account(account.text("/email")))?;
                (resource["zone"], resource["status"]) =
                    (format!("{LINKS}projects/{PROJECT}/zones/{zone}").into(), "PROVISIONING".into());
                resource["networkInterfaces"][0]["networkIP"] =
                    json!(inner(self, resource.text("/networkInterfaces/0/subnetwork")));
                if let Some(access) = resource.pointer_mut("/networkInterfaces/0/accessConfigs/0") {
                    access["natIP"] = public(self).into();
                }
                for (at, disk) in resource["disks"].as_array_mut().into_iter().flatten().enumerate() {
                    let name = format!("{}{}", last(link), if at == 0 { String::new() } else { format!("-{at}") });
                    let (own, settings) =
                        (format!("projects/{PROJECT}/zones/{zone}/disks/{name}"), &disk["initializeParams"]);
                    let made = json!({"name": name, "zone": zone, "labels": settings["labels"], "sizeGb": settings["diskSizeGb"], "type": settings["diskType"], "users": [format!("{LINKS}{link}")]});
                    disk["source"] = format!("{LINKS}{own}").into();
                    self.resources.insert(own, made);
                }
            }
            _ => {}
        }
        let over = usage
            .iter()
            .find(|(metric, amount)| self.limits.get(metric).is_some_and(|limit| self.used(metric) + amount > *limit));
        let is_exhausted = collection(link) == "instances" && self.exhausted.contains(&zone);
        let failure = over.map(|(metric, _)| (403, "QUOTA_EXCEEDED", format!("Quota '{metric}' exceeded.")));
        let failure = failure
            .or(is_exhausted.then(|| (503, "ZONE_RESOURCE_POOL_EXHAUSTED", "There are not enough resources.".into())));
        self.critical_path.made(link, referred, 1);
        self.usage.insert(link.into(), usage);
        self.resources.insert(link.into(), resource);
        let own = link.to_owned();
        Ok(self.operate(link, request, move |cloud| {
            match cloud.resources.get_mut(&own) {
                Some(_) if failure.is_some() => cloud.remove(&own),
                Some(resource) if collection(&own) == "instances" => resource["status"] = "RUNNING".into(),
                _ => {}
            }
            failure
        }))
    }

    fn delete(&mut self, link: &str, request: &Request) -> Answer {
        self.require_ready(link)?;
        let resource = &self.resources[link];
        let holds = |other: &&Value| {
            let by_number = collection(link) == "addresses" && other["IPAddress"] == resource["address"];
            by_number
                || collection(link) != "instances"
                    && other["selfLink"] != resource["selfLink"]
                    && references(other).iter().any(|it| it == link)
        };
        let may_be_held = REFERRED.contains(&collection(link)) && collection(link) != "instances";
        let holder = self.resources.values().filter(|_| may_be_held).find(holds).map(|it| it.text("/name"));
        if let Some(holder) = holder.or(resource["users"][0].as_str()) {
            return Err(refusal(
                400,
                "resourceInUseByAnotherResource",
                &format!("The resource '{link}' is already being used by '{holder}'"),
            ));
        }
        self.critical_path.removed(link, 1);
        let own = link.to_owned();
        Ok(self.operate(link, request, move |cloud| {
            cloud.remove(&own);
            None
        }))
    }

    fn remove(&mut self, link: &str) {
        let resource = self.resources.remove(link).unwrap_or_default();
        for disk in resource.each("/disks") {
            let own = relative(disk.text("/source"));
            match self.resources.get_mut(own).and_then(Value::as_object_mut) {
                Some(kept) if disk["autoDelete"] != true => drop(kept.remove("users")),
                _ => drop(self.resources.remove(own)),
            }
        }
        if collection(link) == "instances" {
            self.host_keys.remove(last(link));
        }
        self.usage.remove(link);
        self.members.remove(link);
        self.members.values_mut().for_each(|members| members.retain(|member| member != link));
    }

    fn change(&mut self, link: &str, verb: &str, request: &Request) -> Answer {
        self.require_ready(link)?;
        let (mut body, referred) = (request.body.clone(), references(&request.body));
        referred.iter().try_for_each(|other| self.require_ready(other))?;
        let resource = self.resources.get_mut(link).ok_or_else(|| not_found(link))?;
        match verb {
            "update" if resource["fingerprint"] != body["fingerprint"] => {
                return Err(refusal(412, "conditionNotMet", "The fingerprint is stale."));
            }
            "update" => {
                with_whole_links(&mut body);
                *resource = body;
            }
            "setLabels" => resource["labels"] = body["labels"].take(),
            "start" | "stop" => resource["status"] = if verb == "start" { "RUNNING" } else { "TERMINATED" }.into(),
            "addInstances" if self.members.values().flatten().any(|member| referred.contains(member)) => {
                return Err(refusal(400, "memberAlreadyExists", "The instance is already in a load-balanced group."));
            }
            "addInstances" => {
                self.members.entry(link.into()).or_default().extend(referred.clone());
                self.critical_path.made(
                    &referred.concat().replace('/', " "),
                    [referred, vec![link.into()]].concat(),
                    1,
                );
            }
            _ => return Err(refusal(501, "notImplemented", verb)),
        }
        Ok(self.operate(link, request, |_| None))
    }
}
