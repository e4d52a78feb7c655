//! The VPC API.

use std::time::Instant;

use seatrial_cloud::Json;
use serde_json::{Value, json};

use super::catalog::{self, filled, merge};
use super::{ACCOUNT, Answer, Ibm, REGION, refusal, shown};
use crate::lists::{free_address, page};
use crate::{Reply, Request};

const HOST: &str = "https://eu-de.iaas.cloud.ibm.com/v1";
const VCPU_QUOTA: u64 = 200;

/// The field with a kind's state, and what that says while it is made, once it is ready, and while it is deleted.
fn states(kind: &str) -> Option<[&'static str; 4]> {
    match kind {
        "vpcs" | "subnets" | "public_gateways" | "floating_ips" | "volumes" => {
            Some(["status", "pending", "available", "deleting"])
        }
        "instances" => Some(["status", "pending", "running", "deleting"]),
        "load_balancers" => Some(["provisioning_status", "create_pending", "active", "delete_pending"]),
        "dedicated_hosts" | "routes" => Some(["lifecycle_state", "pending", "stable", "deleting"]),
        _ => None,
    }
}

fn is_ready(resource: &Value) -> bool {
    states(resource.text("/@kind")).is_none_or(|[field, _, ready, _]| resource[field] == ready)
}

fn bad(message: &str) -> Reply {
    refusal(400, "bad_field", message)
}

fn missing() -> Reply {
    refusal(404, "not_found", "The resource was not found.")
}

/// The ids that a request refers to.
fn ids(value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, it)| if key == "id" { vec![it.text("").into()] } else { ids(it) }).collect()
        }
        Value::Array(items) => items.iter().flat_map(ids).collect(),
        _ => Vec::new(),
    }
}

/// How one resource names another.
fn reference(resource: &Value, keys: &[&str]) -> Value {
    ["id", "name", "href"].iter().chain(keys).map(|key| (*key, resource[*key].as_str().unwrap_or_default())).collect()
}

const TYPED: &[&str] = &["crn", "resource_type"];

impl Ibm {
    fn new_id(&mut self) -> String {
        self.numbers += 1;
        format!("r010-{:08}", self.numbers)
    }

    /// A part of a resource that has an id, but no life of its own.
    fn part(&mut self, name: &str, mut more: Value) -> Value {
        merge(&mut more, json!({"id": self.new_id(), "name": name, "href": HOST}));
        more
    }

    pub(super) fn add(&mut self, kind: &str, path: &str, fields: Value) -> String {
        let (id, mut resource) = (self.new_id(), filled(kind, fields));
        merge(&mut resource, json!({"@kind": kind, "@path": path, "id": id}));
        if !matches!(kind, "routes" | "address_prefixes") {
            let service = if kind.starts_with("resource_") { "other:global".into() } else { format!("is:{REGION}") };
            let singular = if kind == "groups" {
                "dedicated-host-group".into()
            } else {
                kind.trim_end_matches('s').replace('_', "-")
            };
            resource["crn"] = format!("crn:v1:bluemix:public:{service}:a/{ACCOUNT}::{singular}:{id}").into();
            self.tags.insert(resource.text("/crn").into(), (Instant::now() + self.tag_lag, Vec::new()));
        }
        if !path.is_empty() {
            resource["href"] = format!("{HOST}{path}/{id}").into();
        }
        states(kind).inspect(|[field, _, ready, _]| resource[*field] = (*ready).into());
        self.resources.insert(id.clone(), resource);
        id
    }

    fn referred(&self, identity: &Value) -> Answer<&Value> {
        self.resources.get(identity.text("/id")).ok_or_else(missing)
    }

    /// A resource with what follows from the others.
    pub(super) fn view(&self, resource: &Value) -> Value {
        let (mut view, id) = (shown(resource), &resource["id"]);
        match resource.text("/@kind") {
            "dedicated_hosts" => {
                let guests: Vec<_> = self.all("instances").filter(|it| it["dedicated_host"]["id"] == *id).collect();
                let left = |pointer: &str| {
                    let amount = |of: &Value| of.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
                    amount(resource) - guests.iter().map(|guest| amount(guest)).sum::<u64>()
                };
                (view["available_vcpu"]["count"], view["available_memory"]) =
                    (left("/vcpu/count").into(), left("/memory").into());
                view["instances"] = guests.iter().map(|guest| reference(guest, &["crn"])).collect();
            }
            "groups" => {
                view["dedicated_hosts"] = self
                    .all("dedicated_hosts")
                    .filter(|it| it["group"]["id"] == *id)
                    .map(|it| reference(it, TYPED))
                    .collect();
            }
            "security_groups" => {
                let targets =
                    self.resources.values().filter(|it| it["@groups"].each("").any(|group| group["id"] == *id));
                let target =
                    |it: &Value| reference(it.get("primary_network_interface").unwrap_or(it), &["resource_type"]);
                view["targets"] = targets.map(target).collect();
            }
            _ => {}
        }
        view
    }

    fn list(&self, path: &str, items: Vec<Value>, request: &Request) -> Reply {
        let items: Vec<_> =
            items.into_iter().filter(|it| request.parameter("name").is_none_or(|name| it["name"] == name)).collect();
        let (total, (items, next)) = (items.len(), page(items, request.parameter("start"), self.page));
        let key = path.rsplit('/').next().unwrap_or_default();
        let mut reply =
            json!({key: items, "first": {"href": format!("{HOST}{path}")}, "limit": self.page, "total_count": total});
        merge(
            &mut reply,
            json!({"next": next.map(|next| json!({"href": format!("{HOST}{path}?limit={}&start={next}", self.page)}))}),
        );
        Reply(200, reply)
    }

    pub(super) fn vpc(&mut self, path: &str, request: &Request) -> Answer<Reply> {
        let (body, segments): (_, Vec<_>) = (&request.body, path.split('/').skip(1).collect());
        let (method, last) = (request.method.as_str(), segments[segments.len() - 1]);
        let reply = match (method, &segments[..]) {
            ("GET", ["regions", REGION, "zones"]) => {
                json!({"zones": catalog::ZONES.map(|zone| filled("zones", json!({"name": zone})))})
            }
            ("GET", [kind, "profiles", name]) => {
                catalog::profile(name, *kind == "dedicated_host").ok_or_else(missing)?
            }
            ("GET", ["images"]) => return Ok(self.list(path, catalog::images(), request)),
            (_, ["security_groups", id, "rules", rest @ ..]) => self.change_rules(id, rest.first().copied(), body)?,
            (_, ["load_balancers", id, "pools", _, "members"]) => {
                self.members(id, (method == "PUT").then_some(body))?
            }
            ("POST", ["instances", id, "actions"]) => {
                self.resources.get_mut(*id).ok_or_else(missing)?["status"] =
                    if body["type"] == "start" { "running" } else { "stopped" }.into();
                filled("actions", json!({"type": body["type"]}))
            }
            ("GET", _) if last.starts_with("r010-") => self.view(self.resources.get(last).ok_or_else(missing)?),
            ("GET", ["regions", ..]) => return Err(missing()),
            ("GET", _) => {
                let inside = self.resources.values().filter(|it| {
                    it["@path"] == path && request.parameter("name").is_none_or(|name| it["name"] == name)
                });
                return Ok(self.list(path, inside.map(|it| self.view(it)).collect(), request));
            }
            ("POST", _) => return self.create(last, path, body).map(|id| Reply(201, self.view(&self.resources[&id]))),
            ("PATCH", _) => {
                let mut patch = body.clone();
                if let Some(target) = patch.get_mut("target") {
                    let mut interfaces = self.all("instances").map(|it| &it["primary_network_interface"]);
                    *target = reference(
                        interfaces.find(|it| it["id"] == target["id"]).ok_or_else(missing)?,
                        &["resource_type"],
                    );
                }
                merge(self.resources.get_mut(last).ok_or_else(missing)?, patch);
                self.view(&self.resources[last])
            }
            ("DELETE", _) => return self.delete(last).map(|()| Reply(204, Value::Null)),
            _ => return Err(missing()),
        };
        Ok(Reply(200, reply))
    }

    fn change_rules(&mut self, group: &str, deleted: Option<&str>, body: &Value) -> Answer {
        let mut rule = self.part(
            "rule",
            json!({"ip_version": "ipv4", "resource_type": "security_group_rule", "local": {"cidr_block": "0.0.0.0/0"}}),
        );
        merge(&mut rule, if deleted.is_some() { json!({}) } else { body.clone() });
        if !body["remote"]["id"].is_null() {
            rule["remote"] = reference(self.referred(&body["remote"])?, &["crn"]);
        }
        let rules =
            self.resources.get_mut(group).and_then(|group| group["rules"].as_array_mut()).ok_or_else(missing)?;
        match deleted {
            Some(id) => Ok(rules
                .iter()
                .position(|it| it["id"] == id)
                .map(|at| rules.remove(at))
                .map(|_| Value::Null)
                .ok_or_else(missing)?),
            None => Ok(rules.push_mut(rule).clone()),
        }
    }

    fn members(&mut self, balancer: &str, wanted: Option<&Value>) -> Answer {
        let resource = self.resources.get(balancer).ok_or_else(missing)?;
        if let Some(wanted) = wanted {
            if !is_ready(resource) {
                return Err(refusal(409, "load_balancer_update_conflict", "The load balancer is busy."));
            }
            let members: Value = wanted.each("/members").map(|member| filled("members", member.clone())).collect();
            let is_member = |it: &&Value| {
                wanted.each("/members").any(|member| {
                    member["target"]["address"] == it["primary_network_interface"]["primary_ip"]["address"]
                })
            };
            let referred = self
                .all("instances")
                .filter(is_member)
                .map(|it| it.text("/id").into())
                .chain([balancer.into()])
                .collect();
            self.critical_path.made("members", referred, 1);
            let (resource, id) = (self.resources.entry(balancer.into()).or_default(), balancer.to_owned());
            (resource["@members"], resource["provisioning_status"]) = (members, "update_pending".into());
            self.clock.later(move |cloud| {
                cloud.resources.get_mut(&id).into_iter().for_each(|it| it["provisioning_status"] = "active".into())
            });
        }
        Ok(json!({"members": self.resources[balancer].each("/@members").collect::<Vec<_>>()}))
    }

    fn create(&mut self, kind: &str, path: &str, body: &Value) -> Answer<String> {
        let name = body.text("/name");
        if !(1..=63).contains(&name.len()) || !name.starts_with(char::is_lowercase) {
            return Err(bad("The name is not valid."));
        }
        if self.resources.values().any(|it| it["@path"] == path && it["name"] == name) {
            return Err(refusal(400, "validation_unique_failed", &format!("The name {name} is in use.")));
        }
        let mut referred: Vec<_> = ids(body).into_iter().filter(|id| !id.starts_with("image-")).collect();
        referred.extend(path.split('/').nth(2).filter(|id| id.starts_with("r010-")).map(Into::into));
        for other in &referred {
            let other = self.resources.get(other).ok_or_else(missing)?;
            if !is_ready(other) {
                return Err(refusal(409, "resource_not_ready", &format!("{} is not ready.", other["name"])));
            }
        }
        let mut fields =
            json!({"name": name, "zone": body.get("zone").map(|zone| json!({"name": zone["name"], "href": ""}))});
        if !matches!(kind, "routes" | "address_prefixes") {
            fields["resource_group"] =
                reference(self.referred(&body["resource_group"]).map_err(|_| bad("Name a resource group."))?, &[]);
        }
        if body.get("vpc").is_some() {
            fields["vpc"] = reference(self.referred(&body["vpc"])?, TYPED);
        }
        let own = self.own_fields(kind, body, &fields, &mut referred)?;
        merge(&mut fields, own);
        fields["@holds"] = referred.clone().into();
        let id = self.add(kind, path, fields);
        self.critical_path.made(&id, referred, states(kind).map_or(0, |_| 1));
        let resource = self.resources.entry(id.clone()).or_default();
        if let Some([field, pending, ready, _]) = states(kind) {
            resource[field] = pending.into();
            let (id, fails) = (
                id.clone(),
                kind == "instances" && self.exhausted.iter().any(|zone| resource["zone"]["name"] == **zone),
            );
            let outcome = match fails {
                true => {
                    json!({field: "failed", "status_reasons": [{"code": "cannot_start_capacity", "message": "Insufficient capacity"}]})
                }
                false => json!({field: ready}),
            };
            self.clock.later(move |cloud| {
                cloud.resources.get_mut(&id).filter(|it| it[field] == pending).map_or((), |it| merge(it, outcome))
            });
        }
        if kind == "vpcs" {
            let own = json!({"name": format!("default-of-{id}"), "@with": id, "vpc": reference(&self.resources[&id], TYPED), "resource_group": self.resources[&id]["resource_group"]});
            let group = self.add("security_groups", "/security_groups", own);
            self.resources.entry(id.clone()).or_default()["default_security_group"] =
                reference(&self.resources[&group], &["crn"]);
        }
        Ok(id)
    }

    /// What a kind has besides its name, zone, group and VPC.
    fn own_fields(&mut self, kind: &str, body: &Value, common: &Value, referred: &mut Vec<String>) -> Answer {
        let (name, public) =
            (body.text("/name"), crate::lists::free_public_address(self.numbers, self.resources.values()));
        Ok(match kind {
            "vpcs" => json!({"default_routing_table": self.part("table", json!({}))}),
            "address_prefixes" => json!({"cidr": body["cidr"], "@with": referred[0]}),
            "public_gateways" => {
                if self
                    .all(kind)
                    .any(|it| it["vpc"]["id"] == body["vpc"]["id"] && it["zone"]["name"] == body["zone"]["name"])
                {
                    return Err(refusal(400, "over_quota", "A zone has one public gateway."));
                }
                let own = json!({"name": format!("{name}-ip"), "address": public, "zone": common["zone"], "resource_group": common["resource_group"]});
                let floating = self.add("floating_ips", "/floating_ips", own);
                json!({"floating_ip": reference(&self.resources[&floating], &["crn", "address"])})
            }
            "subnets" => {
                let range: ipnet::Ipv4Net =
                    body.text("/ipv4_cidr_block").parse().map_err(|_| bad("The range is not valid."))?;
                let holds_it = |it: &&Value| {
                    it["@with"] == body["vpc"]["id"]
                        && it["zone"] == common["zone"]
                        && it.text("/cidr").parse().is_ok_and(|it: ipnet::Ipv4Net| it.contains(&range))
                };
                referred.push(
                    self.all("address_prefixes")
                        .find(holds_it)
                        .ok_or_else(|| bad("The range is in no prefix of the zone."))?
                        .text("/id")
                        .into(),
                );
                let gateway = self.referred(&body["public_gateway"]).ok().map(|it| reference(it, TYPED));
                json!({"ipv4_cidr_block": range, "public_gateway": gateway, "routing_table": self.referred(&body["vpc"])?["default_routing_table"]})
            }
            "keys" if self.all(kind).any(|it| it["public_key"] == body["public_key"]) => {
                return Err(bad("The key is registered already."));
            }
            "keys" => json!({"public_key": body["public_key"], "type": body["type"]}),
            "floating_ips" => json!({"address": public}),
            "volumes" => json!({"user_tags": body["user_tags"]}),
            "groups" => json!({"class": body["class"], "family": body["family"]}),
            "dedicated_hosts" => {
                let (profile, group) = (body.text("/profile/name"), self.referred(&body["group"])?);
                let [cpus, memory, _] = catalog::size(profile);
                if catalog::profile(profile, true)
                    .is_none_or(|it| it["class"] != group["class"] || it["family"] != group["family"])
                {
                    return Err(bad("The profile does not suit the group."));
                }
                self.require_quota(cpus)?;
                json!({
                    "zone": group["zone"], "group": reference(group, TYPED), "profile": {"name": profile}, "vcpu": {"count": cpus}, "memory": memory,
                    "instance_placement_enabled": true, "provisionable": true, "state": "available",
                    "supported_instance_profiles": catalog::supported(catalog::class(profile)),
                })
            }
            "load_balancers" => {
                let subnets = body
                    .each("/subnets")
                    .map(|it| self.referred(it).map(|it| reference(it, TYPED)))
                    .collect::<Answer<Value>>()?;
                let groups = body
                    .each("/security_groups")
                    .map(|it| self.referred(it).map(|it| reference(it, &["crn"])))
                    .collect::<Answer<Value>>()?;
                let address =
                    free_address(self.referred(&subnets[0])?.text("/ipv4_cidr_block"), self.resources.values());
                // No DNS server stands behind a name here, so the address is the name.
                json!({
                    "hostname": if body["is_public"] == true { json!(public) } else { json!(address) },
                    "private_ips": [self.part("ip", json!({"address": address, "resource_type": "subnet_reserved_ip"}))],
                    "pools": [self.part("api", json!({}))],
                    "is_public": body["is_public"], "subnets": subnets, "@groups": groups, "security_groups": groups,
                })
            }
            "routes" => {
                json!({"destination": body["destination"], "next_hop": body["next_hop"], "action": body["action"], "@with": referred[0]})
            }
            "instances" => self.instance(body, common)?,
            _ => json!({}),
        })
    }

    fn require_quota(&self, cpus: u64) -> Answer<()> {
        let counted =
            self.all("instances").filter(|it| it["dedicated_host"].is_null()).chain(self.all("dedicated_hosts"));
        let used: u64 = counted.filter_map(|it| it["vcpu"]["count"].as_u64()).sum();
        if used + cpus > VCPU_QUOTA {
            Err(refusal(400, "over_quota", "The quota of vCPUs is exceeded."))
        } else {
            Ok(())
        }
    }

    fn instance(&mut self, body: &Value, common: &Value) -> Answer {
        let (profile, wanted) = (body.text("/profile/name"), &body["primary_network_interface"]);
        let [cpus, memory, gpus] = catalog::size(profile);
        let is_offered = catalog::profile(profile, false)
            .is_some_and(|it| it.each("/zones").any(|zone| zone["name"] == body["zone"]["name"]));
        let subnet = self.referred(&wanted["subnet"])?.clone();
        if !is_offered || subnet["zone"] != common["zone"] {
            return Err(bad("The profile or the subnet is not in the zone."));
        }
        let host =
            body.get("placement_target").map(|target| self.referred(target).map(|host| self.view(host))).transpose()?;
        match &host {
            Some(host) if host["zone"] != common["zone"] || host["instance_placement_enabled"] != true => {
                return Err(bad("The host takes no instance here."));
            }
            Some(host) if !host.each("/supported_instance_profiles").any(|it| it["name"] == profile) => {
                return Err(bad("The host does not support the profile."));
            }
            Some(host) if host["available_vcpu"]["count"].as_u64() < Some(cpus) => {
                return Err(bad("The host is full."));
            }
            Some(_) => {}
            None => self.require_quota(cpus)?,
        }
        let address = free_address(subnet.text("/ipv4_cidr_block"), self.resources.values());
        let ip = self.part("ip", json!({"address": address, "resource_type": "subnet_reserved_ip"}));
        let interface =
            json!({"primary_ip": ip, "subnet": reference(&subnet, TYPED), "resource_type": "network_interface"});
        let interface = self.part(wanted["name"].as_str().unwrap_or("eth0"), interface);
        let attachment = &body["boot_volume_attachment"];
        let name = attachment["volume"]["name"].as_str().map_or(format!("random-words-{}", self.numbers), Into::into);
        let volume = self.add(
            "volumes",
            "/volumes",
            json!({"name": name, "zone": common["zone"], "resource_group": common["resource_group"]}),
        );
        let attachment = self.part(
            attachment["name"].as_str().unwrap_or("boot"),
            json!({"volume": reference(&self.resources[&volume], TYPED)}),
        );
        Ok(json!({
            "profile": {"name": profile}, "vcpu": {"count": cpus}, "memory": memory,
            "gpu": (gpus > 0).then(|| json!({"count": gpus, "manufacturer": "nvidia", "memory": 24, "model": "L4"})),
            "dedicated_host": host.map(|host| reference(&host, TYPED)),
            "network_interfaces": [interface], "primary_network_interface": interface, "boot_volume_attachment": attachment,
            "@groups": wanted["security_groups"], "@request": body,
        }))
    }

    fn delete(&mut self, id: &str) -> Answer<()> {
        let resource = self.resources.get(id).ok_or_else(missing)?;
        let kind = resource.text("/@kind").to_owned();
        let holds = |other: &&Value| {
            // A key is only copied, and what goes with a VPC does not hold it.
            let stands_on_it = kind != "keys" && other["@with"] != id && other["@holds"].texts().contains(&id);
            let goes_with_vpc = kind == "vpcs" && other["@kind"] == "security_groups";
            let names_it = other["id"] != id && other.each("/rules").any(|rule| rule["remote"]["id"] == id);
            stands_on_it && !goes_with_vpc
                || names_it
                || other["floating_ip"]["id"] == id
                || other["boot_volume_attachment"]["volume"]["id"] == id
        };
        if let Some(holder) = self.resources.values().find(holds) {
            return Err(refusal(409, "in_use", &format!("{} is in use by {}.", resource["name"], holder["name"])));
        }
        if resource["instance_placement_enabled"] == true || kind == "load_balancers" && !is_ready(resource) {
            return Err(refusal(409, "delete_conflict", "It cannot be deleted in this state."));
        }
        self.critical_path.removed(id, states(&kind).map_or(0, |_| 1));
        let id = id.to_owned();
        match states(&kind) {
            Some([field, .., going]) => {
                self.resources.entry(id.clone()).or_default()[field] = going.into();
                self.clock.later(move |cloud| cloud.remove(&id));
            }
            None => self.remove(&id),
        }
        Ok(())
    }

    fn remove(&mut self, id: &str) {
        let resource = self.resources.remove(id).unwrap_or_default();
        let deletes_volume =
            resource["@request"]["boot_volume_attachment"]["delete_volume_on_instance_delete"] != false;
        let own = [
            resource.text("/floating_ip/id"),
            if deletes_volume { resource.text("/boot_volume_attachment/volume/id") } else { "" },
        ];
        let goes_too = |it: &Value| it["@with"] == id || it["@kind"] == "security_groups" && it["vpc"]["id"] == id;
        self.resources.retain(|other, it| !own.contains(&other.as_str()) && !goes_too(it));
        let interface = resource.text("/primary_network_interface/id");
        for floating in
            self.resources.values_mut().filter(|it| it["target"]["id"] == interface).filter_map(Value::as_object_mut)
        {
            floating.remove("target");
        }
    }
}
