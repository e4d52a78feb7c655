//! The project as machines, firewall rules, routes and balancers.

use seatrial_cloud::Json;
use serde_json::Value;

use super::{Gcp, relative};
use crate::topology::{Balancer, Machine, Rule, Topology};

const ADDRESS: &str = "/networkInterfaces/0/networkIP";

fn owned(texts: &Value) -> Vec<String> {
    texts.texts().into_iter().map(Into::into).collect()
}

fn has_any(instance: &Value, tags: &Value) -> bool {
    instance["tags"]["items"].texts().iter().any(|tag| tags.texts().contains(tag))
}

pub(super) fn metadata<'i>(instance: &'i Value, key: &str) -> &'i str {
    instance.each("/metadata/items").find(|item| item["key"] == key).map_or("", |item| item.text("/value"))
}

impl Gcp {
    pub(super) fn describe(&self) -> Topology {
        let address_of = |link: &str| self.resources.get(relative(link))?.text(ADDRESS).parse().ok();
        let route =
            |route: &Value| Some((route.text("/destRange").into(), address_of(route.text("/nextHopInstance"))?));
        let balancer = |rule: &Value| {
            let groups = self.resources.get(relative(rule.text("/backendService")))?.each("/backends");
            let members = groups.filter_map(|backend| self.members.get(relative(backend.text("/group")))).flatten();
            Some(Balancer {
                frontend: rule.text("/IPAddress").parse().ok()?,
                source: None,
                backends: members.filter_map(|it| address_of(it)).collect(),
            })
        };
        Topology {
            machines: self.all("instances").map(|instance| self.machine(instance)).collect(),
            routes: self.all("routes").filter_map(route).collect(),
            balancers: self.all("forwardingRules").filter_map(balancer).collect(),
        }
    }

    fn machine(&self, instance: &Value) -> Machine {
        let applies = |firewall: &&Value| {
            firewall["network"] == instance["networkInterfaces"][0]["network"]
                && (firewall["targetTags"].is_null() || has_any(instance, &firewall["targetTags"]))
        };
        let mut admitted = Vec::new();
        for firewall in self.all("firewalls").filter(applies) {
            let tagged = self
                .all("instances")
                .filter(|other| has_any(other, &firewall["sourceTags"]))
                .map(|it| it.text(ADDRESS).into());
            // Ranges may overlap, which one set must not.
            let sources =
                owned(&firewall["sourceRanges"]).into_iter().map(|range| vec![range]).chain([tagged.collect()]);
            for from in sources {
                admitted.extend(firewall.each("/allowed").map(|allowed| Rule {
                    from: from.clone(),
                    to: owned(&firewall["destinationRanges"]),
                    protocol: allowed.text("/IPProtocol").into(),
                    ports: owned(&allowed["ports"]),
                }));
            }
        }
        let logins: Vec<_> = metadata(instance, "ssh-keys").lines().filter_map(|line| line.split_once(':')).collect();
        Machine {
            name: instance.text("/name").into(),
            id: instance.text("/id").into(),
            address: instance.text(ADDRESS).into(),
            public_address: instance["networkInterfaces"][0]["accessConfigs"][0]["natIP"].as_str().map(Into::into),
            is_running: instance["status"] == "RUNNING",
            forwards: instance["canIpForward"] == true,
            admitted,
            user: logins.first().map_or("nobody-else", |(user, _)| user).into(),
            keys: logins.iter().map(|(_, key)| (*key).into()).collect(),
            host_key: String::new(),
            script: metadata(instance, "startup-script").into(),
        }
    }
}
