//! The network, its firewall rules and NAT, and the API's load balancer.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_base::Stage;
use seatrial_cloud::{Json, LANE, Lent, in_the_way, instance_outline, locked};
use seatrial_engine::{Field, Fields, Found, Id, Outline, Resource};
use seatrial_render::paths::{API_PORT, DEPOT_PORT};
use serde_json::{Value, json};

use crate::api::{Api, Call, Key, Kind};
use crate::{Gcp, last};

const PROBES: [&str; 4] = ["35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"];

pub(crate) fn outline(key: &Key) -> Outline {
    Outline::new(key.id(), LANE, key.title(), Stage::Infrastructure)
}

pub(crate) fn resources(gcp: &Arc<Gcp>, control_planes: &[(String, String)]) -> Vec<Arc<dyn Resource>> {
    let parts = gcp.parts();
    let lent = gcp.lent();
    let known: Vec<_> =
        parts.iter().map(|(key, _)| key).chain(&lent).map(|key| (gcp.api.link(key), key.id())).collect();
    let part = |(key, body): (Key, Value)| {
        let texts = body.texts();
        let needs = known.iter().filter(|(link, _)| texts.contains(&link.as_str())).map(|(_, id)| id.clone()).collect();
        Arc::new(Part { gcp: gcp.clone(), key, body, needs }) as _
    };
    let member = |(name, zone): &(String, String)| {
        Arc::new(Member { gcp: gcp.clone(), instance: Key::new(Kind::Instance, zone, name) }) as _
    };
    let lent = lent.iter().map(|key| Arc::new(Lent(outline(key))) as _);
    lent.chain(parts.into_iter().map(part)).chain(control_planes.iter().map(member)).collect()
}

impl Gcp {
    /// A global or regional resource of the cluster's.
    pub(crate) fn key(&self, kind: Kind, what: &str) -> Key {
        Key::new(kind, "", &self.cloud.name(what))
    }

    pub(crate) fn network(&self) -> Key {
        self.settings
            .network
            .as_ref()
            .map_or(self.key(Kind::Network, "network"), |name| Key::new(Kind::Network, "", name))
    }

    pub(crate) fn subnet(&self, for_control_planes: bool) -> Key {
        let (lent, own) = match for_control_planes {
            true => (&self.settings.control_plane_subnet, "master-subnet"),
            false => (&self.settings.compute_subnet, "worker-subnet"),
        };
        lent.as_ref().map_or(self.key(Kind::Subnet, own), |name| Key::new(Kind::Subnet, "", name))
    }

    fn subnets(&self) -> Vec<Key> {
        let mut subnets = vec![self.subnet(true), self.subnet(false)];
        subnets.dedup();
        subnets
    }

    pub(crate) fn lent(&self) -> Vec<Key> {
        [vec![self.network()], self.subnets()]
            .concat()
            .into_iter()
            .filter(|_| self.settings.network.is_some())
            .collect()
    }

    fn group(&self, zone: &str) -> Key {
        Key::new(Kind::Group, zone, &self.cloud.name(&format!("api-{}", zone.rsplit('-').next().unwrap_or(zone))))
    }

    /// Each resource with its request. What one needs follows from the links in that.
    pub(crate) fn parts(&self) -> Vec<(Key, Value)> {
        let mut parts = Vec::new();
        if self.settings.network.is_none() {
            parts.push((self.network(), json!({"autoCreateSubnetworks": false})));
            let range = self.cloud.machine_network;
            let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
            let subnet = |half| json!({"network": self.api.link(&self.network()), "ipCidrRange": half, "privateIpGoogleAccess": true});
            parts.extend(self.subnets().into_iter().zip(halves.map(subnet)));
        }
        parts.extend(self.router());
        parts.extend(self.firewalls());
        parts.extend(self.balancer());
        parts
    }

    /// A subnet can have one NAT only, and a borrowed one may have the user's.
    fn router(&self) -> Option<(Key, Value)> {
        let (key, network, mut subnets) = (self.key(Kind::Router, "router"), self.network(), self.subnets());
        let seen = locked(&self.seen);
        let others = seen.things.iter().filter(|(other, it)| {
            other.kind == Kind::Router && **other != key && last(it.text("/network")) == network.name
        });
        for nat in others.flat_map(|(_, router)| router.each("/nats")) {
            let is_listed = |subnet: &Key| nat.each("/subnetworks").any(|it| last(it.text("/name")) == subnet.name);
            subnets
                .retain(|subnet| nat["sourceSubnetworkIpRangesToNat"] == "LIST_OF_SUBNETWORKS" && !is_listed(subnet));
        }
        let listed: Vec<_> = subnets
            .iter()
            .map(|it| json!({"name": self.api.link(it), "sourceIpRangesToNat": ["ALL_IP_RANGES"]}))
            .collect();
        let nat = json!({
            "name": key.name,
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
            "subnetworks": listed,
            // The fixed default of 64 ports does not carry a node's pods.
            "enableDynamicPortAllocation": true,
            "enableEndpointIndependentMapping": false,
        });
        (!subnets.is_empty()).then(|| (key, json!({"network": self.api.link(&network), "nats": [nat]})))
    }

    fn firewalls(&self) -> Vec<(Key, Value)> {
        let [node, control, bastion] = ["node", "control-plane", "bastion"].map(|tag| [self.cloud.name(tag)]);
        let ports = |protocol: &str, ports: &[&str]| json!({"IPProtocol": protocol, "ports": ports});
        let (api, depot, ssh) = (API_PORT.to_string(), DEPOT_PORT.to_string(), [ports("tcp", &["22"])]);
        let mut among_nodes = vec![
            ports("tcp", &["10250", "30000-32767"]),
            ports("udp", &["30000-32767"]),
            json!({"IPProtocol": "icmp"}),
        ];
        if !self.cloud.is_routed {
            // The tunnels, BGP and health checks of Cilium, Calico and their kind.
            among_nodes.extend([
                ports("tcp", &["179", "4240", "5473"]),
                ports("udp", &["4789", "6081", "8472", "51871"]),
                json!({"IPProtocol": "ipip"}),
            ]);
        }
        let (pods, clients) =
            (&self.cloud.pod_networks, [self.cloud.api_sources(), PROBES.map(Into::into).into()].concat());
        let mut rules = vec![
            ("api", json!({"sourceRanges": clients, "targetTags": control, "allowed": [ports("tcp", &[&api])]})),
            ("etcd", json!({"sourceTags": control, "targetTags": control, "allowed": [ports("tcp", &["2379-2380"])]})),
            (
                "control-plane",
                json!({"sourceTags": node, "targetTags": control, "allowed": [ports("tcp", &[&api, &depot])]}),
            ),
            ("nodes", json!({"sourceTags": node, "targetTags": node, "allowed": among_nodes})),
            (
                "pods",
                json!({"sourceRanges": pods, "sourceTags": node, "destinationRanges": pods, "targetTags": node, "allowed": [{"IPProtocol": "all"}]}),
            ),
        ];
        let entrance = if self.cloud.is_public { &bastion } else { &node };
        rules.push(("ssh", json!({"sourceRanges": self.cloud.ssh_sources(), "targetTags": entrance, "allowed": ssh})));
        rules.extend(
            self.cloud
                .is_public
                .then(|| ("bastion", json!({"sourceTags": bastion, "targetTags": node, "allowed": ssh}))),
        );
        let in_network = |(name, mut rule): (&str, Value)| {
            rule["network"] = self.api.link(&self.network()).into();
            (self.key(Kind::Firewall, name), rule)
        };
        rules.into_iter().map(in_network).collect()
    }

    /// It passes packets through, so a control plane that calls it reaches only itself. No node does: each has its agent.
    fn balancer(&self) -> Vec<(Key, Value)> {
        let [address, check, backend, rule] =
            [Kind::Address, Kind::Check, Kind::Backend, Kind::Rule].map(|it| self.key(it, "api"));
        let (link, scheme) =
            (|key: &Key| self.api.link(key), if self.cloud.is_public { "EXTERNAL" } else { "INTERNAL" });
        let groups: Vec<_> = self.zones().iter().map(|zone| self.group(zone)).collect();
        let backends: Value =
            groups.iter().map(|group| json!({"group": link(group), "balancingMode": "CONNECTION"})).collect();
        let probe = json!({
            "type": "HTTPS",
            "httpsHealthCheck": {"port": API_PORT, "requestPath": "/readyz"},
            "checkIntervalSec": 1,
            "timeoutSec": 1,
            "healthyThreshold": 2,
            "unhealthyThreshold": 2,
        });
        let mut reserved = json!({"addressType": scheme});
        let mut front = json!({
            "loadBalancingScheme": scheme,
            "IPAddress": link(&address),
            "IPProtocol": "TCP",
            "ports": [API_PORT.to_string()],
            "backendService": link(&backend),
        });
        if !self.cloud.is_public {
            reserved["subnetwork"] = link(&self.subnet(true)).into();
            (front["subnetwork"], front["allowGlobalAccess"]) = (reserved["subnetwork"].clone(), true.into());
        }
        let service = json!({"loadBalancingScheme": scheme, "protocol": "TCP", "healthChecks": [link(&check)], "backends": backends});
        let groups = groups.into_iter().map(|group| (group, json!({"network": link(&self.network())})));
        groups.chain([(address, reserved), (check, probe), (backend, service), (rule, front)]).collect()
    }

    /// Makes a resource unless it is there, and returns it as it is.
    pub(crate) async fn ensure(&self, key: &Key, body: &Value) -> Result<Value> {
        let mut body = body.clone();
        body["name"] = key.name.as_str().into();
        body["description"] = format!("{}{}", self.mark(&key.name), body.text("/description")).into();
        self.api.insert(key, &body).await?;
        let thing = self.api.get(key).await?.context("it vanished as soon as it was made")?;
        if !self.owns(&thing) {
            return Err(in_the_way(&format!("the {}", key.title())));
        }
        locked(&self.seen).things.insert(key.clone(), thing.clone());
        Ok(thing)
    }
}

struct Part {
    gcp: Arc<Gcp>,
    key: Key,
    body: Value,
    needs: Vec<Id>,
}

impl Part {
    /// The settings that can change, and the call that changes them.
    fn changeable(&self) -> Option<(&'static [&'static str], Call)> {
        match self.key.kind {
            Kind::Firewall => Some((
                &["sourceRanges", "sourceTags", "destinationRanges", "targetTags", "allowed"],
                Api::update_firewall,
            )),
            Kind::Backend => Some((&["backends"], Api::update_backend)),
            _ => None,
        }
    }

    /// These take labels only once they exist.
    fn labelling(&self) -> Option<Call> {
        let call: Option<Call> = match self.key.kind {
            Kind::Address => Some(Api::label_address),
            Kind::Rule => Some(Api::label_rule),
            _ => None,
        };
        call.filter(|_| !self.gcp.settings.user_labels.is_empty())
    }

    fn fields(&self, thing: &Value, labels: &Value) -> Fields {
        let line = |item: &Value| match item.as_str() {
            Some(text) => format!("{text}\n"),
            None => format!(
                "{}{} {}\n",
                last(item.text("/group")),
                item.text("/IPProtocol"),
                item["ports"].texts().join(",")
            ),
        };
        let field = |name: &&str| {
            let mut lines: Vec<_> = thing[*name].as_array().into_iter().flatten().map(line).collect();
            lines.sort();
            ((*name).to_owned(), Field::text(lines.concat()))
        };
        let mut fields: Fields = self.changeable().iter().flat_map(|(names, _)| *names).map(field).collect();
        let lines: String = self.gcp.labels().keys().map(|key| format!("{key}={}\n", labels[key])).collect();
        fields.extend(self.labelling().map(|_| ("labels".into(), Field::text(lines))));
        fields
    }
}

#[async_trait]
impl Resource for Part {
    fn outline(&self) -> Outline {
        outline(&self.key).needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        self.fields(&self.body, &json!(self.gcp.labels()))
    }

    async fn observe(&self) -> Result<Found> {
        match self.gcp.thing(&self.key) {
            None => Ok(Found::Absent),
            Some(thing) if self.gcp.owns(&thing) => Ok(Found::Present(self.fields(&thing, &thing["labels"]))),
            Some(_) => Err(in_the_way(&format!("the {}", self.key.title()))),
        }
    }

    async fn apply(&self) -> Result<()> {
        let (gcp, key) = (&self.gcp, &self.key);
        let mut thing = match gcp.thing(key) {
            Some(thing) => thing,
            None => gcp.ensure(key, &self.body).await?,
        };
        if self.fields(&thing, &thing["labels"]) == self.wanted() {
            return Ok(());
        }
        if let Some(call) = self.labelling() {
            gcp.labels().into_iter().for_each(|(key, value)| thing["labels"][key] = value.into());
            let body = json!({"labels": thing["labels"], "labelFingerprint": thing["labelFingerprint"]});
            gcp.api.change(call, key, json!({"resource": key.name, "body": body})).await?;
        }
        if let Some((names, call)) = self.changeable() {
            names.iter().for_each(|name| thing[*name] = self.body[*name].clone());
            gcp.api.change(call, key, json!({"body": thing})).await?;
        }
        let now = gcp.api.get(key).await?;
        locked(&gcp.seen).things.extend(now.map(|thing| (key.clone(), thing)));
        Ok(())
    }
}

/// A control plane's place behind the load balancer.
struct Member {
    gcp: Arc<Gcp>,
    instance: Key,
}

#[async_trait]
impl Resource for Member {
    fn outline(&self) -> Outline {
        let Key { name, zone, .. } = &self.instance;
        let outline =
            Outline::new(Id::new("gcp-member", name), name, "place behind the load balancer", Stage::Infrastructure);
        outline.within(instance_outline(name).id).needs([self.gcp.group(zone).id()])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(locked(&self.gcp.seen).members.contains(&self.instance.name)))
    }

    async fn apply(&self) -> Result<()> {
        let (api, group) = (&self.gcp.api, self.gcp.group(&self.instance.zone));
        let added = api
            .change(Api::add_members, &group, json!({"body": {"instances": [{"instance": api.link(&self.instance)}]}}))
            .await;
        // An earlier run's request may have arrived meanwhile.
        if added.is_err() && !api.members(&group).await?.contains(&self.instance.name) {
            return added;
        }
        locked(&self.gcp.seen).members.push(self.instance.name.clone());
        Ok(())
    }
}
