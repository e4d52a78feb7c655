//! The account as machines, firewall rules, routes and balancers.

use seatrial_cloud::Json;
use serde_json::Value;

use super::Ibm;
use crate::topology::{Balancer, Machine, Rule, Topology};

fn address(target: &Value) -> &str {
    target["private_ips"][0]["address"].as_str().unwrap_or(target.text("/primary_network_interface/primary_ip/address"))
}

impl Ibm {
    pub(super) fn describe(&self) -> Topology {
        // One router stands for all zones, so a route counts only once each zone with an instance has it.
        let is_everywhere = |route: &&Value| {
            let has_it = |zone: &Value| {
                self.all("routes").any(|it| it["zone"] == *zone && it["destination"] == route["destination"])
            };
            self.all("instances").all(|instance| has_it(&instance["zone"]))
        };
        let route =
            |route: &Value| Some((route.text("/destination").into(), route.text("/next_hop/address").parse().ok()?));
        let mut routes: Vec<_> = self.all("routes").filter(is_everywhere).filter_map(route).collect();
        routes.sort();
        routes.dedup();
        let balancer = |it: &Value| {
            let backends =
                it.each("/@members").filter_map(|member| member.text("/target/address").parse().ok()).collect();
            Some(Balancer { frontend: it.text("/hostname").parse().ok()?, source: address(it).parse().ok(), backends })
        };
        // A stranger's instance, which has no key, is never booted.
        let machines = self.all("instances").filter(|it| !it["@request"]["keys"].is_null()).map(|it| self.machine(it));
        Topology {
            machines: machines.collect(),
            routes,
            balancers: self.all("load_balancers").filter_map(balancer).collect(),
        }
    }

    fn machine(&self, instance: &Value) -> Machine {
        let groups = instance.each("/@groups").filter_map(|group| self.resources.get(group.text("/id")));
        let rule = |rule: &Value| {
            let targets = self
                .resources
                .values()
                .filter(|it| it.each("/@groups").any(|group| group["id"] == rule["remote"]["id"]));
            Rule {
                from: targets.map(address).chain(rule["remote"]["cidr_block"].as_str()).map(Into::into).collect(),
                to: vec![rule.text("/local/cidr_block").into()],
                protocol: rule.text("/protocol").into(),
                ports: Vec::from_iter(rule["port_min"].as_u64().map(|first| format!("{first}-{}", rule["port_max"]))),
            }
        };
        let request = &instance["@request"];
        let settings = request.text("/user_data").strip_prefix("#cloud-config\n");
        let settings: Value = settings.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let registered = request
            .each("/keys")
            .filter_map(|key| self.resources.get(key.text("/id")))
            .map(|key| key.text("/public_key"));
        let floating =
            self.all("floating_ips").find(|it| it["target"]["id"] == instance["primary_network_interface"]["id"]);
        let is_run = |file: &&Value| settings["runcmd"].texts().contains(&file.text("/path"));
        Machine {
            name: instance.text("/name").into(),
            id: instance.text("/id").into(),
            address: address(instance).into(),
            public_address: floating.map(|it| it.text("/address").into()),
            is_running: instance["status"] == "running",
            forwards: request["primary_network_interface"]["allow_ip_spoofing"] == true,
            admitted: groups
                .flat_map(|group| group.each("/rules"))
                .filter(|it| it["direction"] == "inbound")
                .map(rule)
                .collect(),
            user: if request.text("/image/id").contains("ubuntu") { "ubuntu" } else { "vpcuser" }.into(),
            keys: registered.chain(settings["ssh_authorized_keys"].texts()).map(Into::into).collect(),
            host_key: settings.text("/ssh_keys/ed25519_private").into(),
            script: settings.each("/write_files").filter(is_run).map(|file| file.text("/content")).collect(),
        }
    }
}
