//! The network, its firewall rules and NAT, and the API's load balancer.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use google_cloud_compute_v1::model::firewall::Allowed;
use google_cloud_compute_v1::model::router_nat::{NatIpAllocateOption, SourceSubnetworkIpRangesToNat};
use google_cloud_compute_v1::model::router_nat_subnetwork_to_nat::SourceIpRangesToNat;
use google_cloud_compute_v1::model::{
    Address, Backend, BackendService, Firewall, ForwardingRule, HTTPSHealthCheck, HealthCheck, InstanceGroup, Network,
    RegionSetLabelsRequest, Router, RouterNat, RouterNatSubnetworkToNat, Subnetwork, address, backend, backend_service,
    forwarding_rule, health_check,
};
use seatrial_base::ExitCode;
use seatrial_cloud::{ExternalResource, in_the_way, instance_meta, locked};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::paths::{API_PORT, ARTIFACT_SERVER_PORT};

use crate::inventory::Gcp;
use crate::kinds::{Key, Kind};
use crate::object::{Object, linked_name, text};

/// Google's health checks come from these ranges.
const HEALTH_CHECK_RANGES: [&str; 4] = ["35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"];

pub(crate) fn meta(key: &Key) -> ResourceMeta {
    ResourceMeta::new(key.id(), Scope::Cloud, key.title(), ExitCode::Infrastructure)
}

pub(crate) fn resources(gcp: &Arc<Gcp>, control_planes: &[(String, String)]) -> Vec<Arc<dyn Resource>> {
    let wanted = gcp.network_objects();
    let borrowed = gcp.borrowed();
    let keys: Vec<Key> = wanted.iter().map(|(key, _)| key).chain(&borrowed).cloned().collect();
    let mut resources: Vec<Arc<dyn Resource>> = Vec::new();
    for key in &borrowed {
        resources.push(Arc::new(ExternalResource(meta(key))));
    }
    for (key, body) in wanted {
        let references = body.references();
        let needs = keys.iter().filter(|other| references.contains(&&*gcp.api.link(other))).map(Key::id).collect();
        resources.push(Arc::new(NetworkResource { gcp: gcp.clone(), key, body, needs }));
    }
    for (name, zone) in control_planes {
        resources.push(Arc::new(GroupMember { gcp: gcp.clone(), instance: Key::new(Kind::Instance, zone, name) }));
    }
    resources
}

impl Gcp {
    /// Returns the key of one of the cluster's global or regional resources.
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
        let (borrowed, own) = match for_control_planes {
            true => (&self.settings.control_plane_subnet, "master-subnet"),
            false => (&self.settings.compute_subnet, "worker-subnet"),
        };
        borrowed.as_ref().map_or(self.key(Kind::Subnet, own), |name| Key::new(Kind::Subnet, "", name))
    }

    fn subnets(&self) -> Vec<Key> {
        let mut subnets = vec![self.subnet(true), self.subnet(false)];
        subnets.dedup();
        subnets
    }

    pub(crate) fn borrowed(&self) -> Vec<Key> {
        if self.settings.network.is_none() {
            return Vec::new();
        }
        [vec![self.network()], self.subnets()].concat()
    }

    fn group(&self, zone: &str) -> Key {
        Key::new(Kind::Group, zone, &self.cloud.name(&format!("api-{}", zone.rsplit('-').next().unwrap_or(zone))))
    }

    /// Returns each resource with the body of its insert. The references in a body say what the resource needs.
    pub(crate) fn network_objects(&self) -> Vec<(Key, Object)> {
        let mut objects = Vec::new();
        if self.settings.network.is_none() {
            let key = self.network();
            let network = Network::new()
                .set_name(&key.name)
                .set_description(self.owner_tag(&key.name))
                .set_auto_create_subnetworks(false);
            objects.push((key, Object::Network(network)));
            let range = self.cloud.machine_network;
            let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
            for (key, half) in self.subnets().into_iter().zip(halves) {
                let subnet = Subnetwork::new()
                    .set_name(&key.name)
                    .set_description(self.owner_tag(&key.name))
                    .set_network(self.api.link(&self.network()))
                    .set_ip_cidr_range(half.to_string())
                    .set_private_ip_google_access(true);
                objects.push((key, Object::Subnet(subnet)));
            }
        }
        objects.extend(self.router());
        objects.extend(self.firewalls());
        objects.extend(self.load_balancer());
        objects
    }

    /// A subnet can have only one NAT, and a borrowed subnet may already have the user's.
    fn router(&self) -> Option<(Key, Object)> {
        let key = self.key(Kind::Router, "router");
        let network = self.network();
        let mut subnets = self.subnets();
        for (other, object) in &locked(&self.inventory).objects {
            let Object::Router(router) = object else { continue };
            if *other != key && linked_name(&router.network) == network.name {
                subnets.retain(|subnet| !router.nats.iter().any(|nat| covers(nat, subnet)));
            }
        }
        if subnets.is_empty() {
            return None;
        }
        let whole_subnet = |subnet: &Key| {
            RouterNatSubnetworkToNat::new()
                .set_name(self.api.link(subnet))
                .set_source_ip_ranges_to_nat([SourceIpRangesToNat::AllIpRanges])
        };
        let nat = RouterNat::new()
            .set_name(&key.name)
            .set_nat_ip_allocate_option(NatIpAllocateOption::AutoOnly)
            .set_source_subnetwork_ip_ranges_to_nat(SourceSubnetworkIpRangesToNat::ListOfSubnetworks)
            .set_subnetworks(subnets.iter().map(whole_subnet))
            // The fixed default of 64 ports is too few for a node's pods.
            .set_enable_dynamic_port_allocation(true)
            .set_enable_endpoint_independent_mapping(false);
        let router = Router::new()
            .set_name(&key.name)
            .set_description(self.owner_tag(&key.name))
            .set_network(self.api.link(&network))
            .set_nats([nat]);
        Some((key, Object::Router(router)))
    }

    fn firewalls(&self) -> Vec<(Key, Object)> {
        let nodes = self.cloud.name("node");
        let control_planes = self.cloud.name("control-plane");
        let bastion = self.cloud.name("bastion");
        let api_port = API_PORT.to_string();
        let pods: Vec<_> = self.cloud.pod_networks.iter().map(ToString::to_string).collect();
        let mut api_clients = self.cloud.api_sources();
        api_clients.extend(HEALTH_CHECK_RANGES.map(String::from));
        let mut among_nodes =
            vec![allow("tcp", &["10250", "30000-32767"]), allow("udp", &["30000-32767"]), allow("icmp", &[])];
        if !self.cloud.is_routed {
            // Network plugins such as Cilium and Calico use these ports for tunnels, BGP and health checks.
            among_nodes.extend([
                allow("tcp", &["179", "4240", "5473"]),
                allow("udp", &["4789", "6081", "8472", "51871"]),
                allow("ipip", &[]),
            ]);
        }
        let ssh_target = if self.cloud.is_public { &bastion } else { &nodes };

        let rule = |name: &str, target: &str, allowed: Vec<Allowed>| {
            let name = self.cloud.name(name);
            Firewall::new()
                .set_description(self.owner_tag(&name))
                .set_name(name)
                .set_network(self.api.link(&self.network()))
                .set_target_tags([target])
                .set_allowed(allowed)
        };
        let mut rules = vec![
            rule("api", &control_planes, vec![allow("tcp", &[&api_port])]).set_source_ranges(api_clients),
            rule("etcd", &control_planes, vec![allow("tcp", &["2379-2380"])]).set_source_tags([&control_planes]),
            rule("control-plane", &control_planes, vec![allow("tcp", &[&api_port, &ARTIFACT_SERVER_PORT.to_string()])])
                .set_source_tags([&nodes]),
            rule("nodes", &nodes, among_nodes).set_source_tags([&nodes]),
            rule("pods", &nodes, vec![allow("all", &[])])
                .set_source_ranges(&pods)
                .set_source_tags([&nodes])
                .set_destination_ranges(&pods),
            rule("ssh", ssh_target, vec![allow("tcp", &["22"])]).set_source_ranges(self.cloud.ssh_sources()),
        ];
        if self.cloud.is_public {
            rules.push(rule("bastion", &nodes, vec![allow("tcp", &["22"])]).set_source_tags([&bastion]));
        }
        rules.into_iter().map(|rule| (Key::new(Kind::Firewall, "", text(&rule.name)), Object::Firewall(rule))).collect()
    }

    /// The load balancer passes packets through, so a control plane that calls it reaches only itself.
    /// That does no harm, since nodes reach the API through their agents.
    fn load_balancer(&self) -> Vec<(Key, Object)> {
        let name = self.cloud.name("api");
        let description = self.owner_tag(&name);
        let link = |kind| self.api.link(&self.key(kind, "api"));
        let mut objects = Vec::new();

        let mut backends = Vec::new();
        for zone in self.zones() {
            let key = self.group(&zone);
            let group = InstanceGroup::new()
                .set_name(&key.name)
                .set_description(self.owner_tag(&key.name))
                .set_network(self.api.link(&self.network()));
            backends.push(
                Backend::new().set_group(self.api.link(&key)).set_balancing_mode(backend::BalancingMode::Connection),
            );
            objects.push((key, Object::Group(group)));
        }
        let check = HealthCheck::new()
            .set_name(&name)
            .set_description(&description)
            .set_type(health_check::Type::Https)
            .set_https_health_check(HTTPSHealthCheck::new().set_port(API_PORT).set_request_path("/readyz"))
            .set_check_interval_sec(1)
            .set_timeout_sec(1)
            .set_healthy_threshold(2)
            .set_unhealthy_threshold(2);
        let mut reserved = Address::new().set_name(&name).set_description(&description);
        let mut service = BackendService::new()
            .set_name(&name)
            .set_description(&description)
            .set_protocol(backend_service::Protocol::Tcp)
            .set_health_checks([link(Kind::Check)])
            .set_backends(backends);
        let mut rule = ForwardingRule::new()
            .set_name(&name)
            .set_description(&description)
            .set_ip_address(link(Kind::Address))
            .set_ip_protocol(forwarding_rule::IPProtocol::Tcp)
            .set_ports([API_PORT.to_string()])
            .set_backend_service(link(Kind::Backend));
        if self.cloud.is_public {
            reserved.address_type = Some(address::AddressType::External);
            service.load_balancing_scheme = Some(backend_service::LoadBalancingScheme::External);
            rule.load_balancing_scheme = Some(forwarding_rule::LoadBalancingScheme::External);
        } else {
            reserved.address_type = Some(address::AddressType::Internal);
            reserved.subnetwork = Some(self.api.link(&self.subnet(true)));
            service.load_balancing_scheme = Some(backend_service::LoadBalancingScheme::Internal);
            rule.load_balancing_scheme = Some(forwarding_rule::LoadBalancingScheme::Internal);
            rule.subnetwork = reserved.subnetwork.clone();
            rule.allow_global_access = Some(true);
        }
        objects.extend([
            (self.key(Kind::Address, "api"), Object::Address(reserved)),
            (self.key(Kind::Check, "api"), Object::Check(check)),
            (self.key(Kind::Backend, "api"), Object::Backend(service)),
            (self.key(Kind::Rule, "api"), Object::Rule(rule)),
        ]);
        objects
    }

    /// Creates a resource unless it exists, and returns it as it is now. `body` must have the name and the owner tag.
    pub(crate) async fn ensure(&self, key: &Key, body: &Object) -> Result<Object> {
        self.api.insert(key, body).await?;
        let object = self.api.get(key).await?.context("it vanished as soon as it was made")?;
        if !self.owns(&object) {
            return Err(in_the_way(&format!("the {}", key.title())));
        }
        locked(&self.inventory).objects.insert(key.clone(), object.clone());
        Ok(object)
    }
}

fn allow(protocol: &str, ports: &[&str]) -> Allowed {
    Allowed::new().set_ip_protocol(protocol).set_ports(ports.iter().copied())
}

fn covers(nat: &RouterNat, subnet: &Key) -> bool {
    nat.source_subnetwork_ip_ranges_to_nat != Some(SourceSubnetworkIpRangesToNat::ListOfSubnetworks)
        || nat.subnetworks.iter().any(|listed| linked_name(&listed.name) == subnet.name)
}

/// Returns the settings that can change in place. Ledgers store these names and texts, so they must stay as they are.
fn mutable_fields(object: &Object) -> Fields {
    let mut fields = Fields::new();
    let mut add = |name: &str, items: &[String]| {
        let mut lines: Vec<_> = items.iter().map(|item| format!("{item}\n")).collect();
        lines.sort();
        fields.insert(name.into(), Field::text(lines.concat()));
    };
    match object {
        Object::Firewall(rule) => {
            let line = |allowed: &Allowed| format!("{} {}", text(&allowed.ip_protocol), allowed.ports.join(","));
            add("sourceRanges", &rule.source_ranges);
            add("sourceTags", &rule.source_tags);
            add("destinationRanges", &rule.destination_ranges);
            add("targetTags", &rule.target_tags);
            add("allowed", &Vec::from_iter(rule.allowed.iter().map(line)));
        }
        Object::Backend(service) => {
            let line = |backend: &Backend| format!("{} ", linked_name(&backend.group));
            add("backends", &Vec::from_iter(service.backends.iter().map(line)));
        }
        _ => {}
    }
    fields
}

/// A part of the network or of the load balancer.
struct NetworkResource {
    gcp: Arc<Gcp>,
    key: Key,
    body: Object,
    needs: Vec<ResourceId>,
}

impl NetworkResource {
    /// Returns the current labels of an address or a forwarding rule, if `userLabels` are set. These two kinds can be
    /// labelled only after they exist.
    fn labels_of(&self, object: &Object) -> Option<RegionSetLabelsRequest> {
        if self.gcp.settings.user_labels.is_empty() {
            return None;
        }
        let (labels, fingerprint) = match object {
            Object::Address(address) => (&address.labels, &address.label_fingerprint),
            Object::Rule(rule) => (&rule.labels, &rule.label_fingerprint),
            _ => return None,
        };
        Some(
            RegionSetLabelsRequest::new()
                .set_labels(labels.clone())
                .set_or_clear_label_fingerprint(fingerprint.clone()),
        )
    }

    /// Only the cluster's own labels are compared. Ledgers store each value as JSON, with `null` for a missing one.
    fn labels_field(&self, labels: &HashMap<String, String>) -> Field {
        let line = |key: &String| format!("{key}={}\n", serde_json::Value::from(labels.get(key).cloned()));
        Field::text(self.gcp.labels().keys().map(line).collect::<String>())
    }

    fn found(&self, object: &Object) -> Fields {
        let mut fields = mutable_fields(object);
        if let Some(current) = self.labels_of(object) {
            fields.insert("labels".into(), self.labels_field(&current.labels));
        }
        fields
    }
}

#[async_trait]
impl Resource for NetworkResource {
    fn meta(&self) -> ResourceMeta {
        meta(&self.key).needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        let mut fields = mutable_fields(&self.body);
        if self.labels_of(&self.body).is_some() {
            fields.insert("labels".into(), self.labels_field(&HashMap::from_iter(self.gcp.labels())));
        }
        fields
    }

    async fn observe(&self) -> Result<Found> {
        match self.gcp.cached(&self.key) {
            None => Ok(Found::Absent),
            Some(object) if self.gcp.owns(&object) => Ok(Found::Present(self.found(&object))),
            Some(_) => Err(in_the_way(&format!("the {}", self.key.title()))),
        }
    }

    async fn apply(&self) -> Result<()> {
        let Self { gcp, key, body, .. } = self;
        let object = match gcp.cached(key) {
            Some(object) => object,
            None => gcp.ensure(key, body).await?,
        };
        if self.found(&object) == self.wanted() {
            return Ok(());
        }
        if let Some(mut request) = self.labels_of(&object) {
            request.labels.extend(gcp.labels());
            gcp.api.set_labels(key, &request).await?;
        }
        // An update replaces the whole resource, so it starts from the live object.
        match (object, body.clone()) {
            (Object::Firewall(mut rule), Object::Firewall(wanted)) => {
                rule.source_ranges = wanted.source_ranges;
                rule.source_tags = wanted.source_tags;
                rule.destination_ranges = wanted.destination_ranges;
                rule.target_tags = wanted.target_tags;
                rule.allowed = wanted.allowed;
                gcp.api.update_firewall(&rule).await?;
            }
            (Object::Backend(mut service), Object::Backend(wanted)) => {
                service.backends = wanted.backends;
                gcp.api.update_backend_service(&service).await?;
            }
            _ => {}
        }
        if let Some(updated) = gcp.api.get(key).await? {
            locked(&gcp.inventory).objects.insert(key.clone(), updated);
        }
        Ok(())
    }
}

/// A control plane's membership in the instance group behind the load balancer.
struct GroupMember {
    gcp: Arc<Gcp>,
    instance: Key,
}

#[async_trait]
impl Resource for GroupMember {
    fn meta(&self) -> ResourceMeta {
        let Key { name, zone, .. } = &self.instance;
        let meta = ResourceMeta::new(
            ResourceId::platform("gcp-member", name),
            Scope::Node(name.into()),
            "load balancer backend",
            ExitCode::Infrastructure,
        );
        meta.parent(instance_meta(name).id).needs([self.gcp.group(zone).id()])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(Found::present_if(locked(&self.gcp.inventory).members.contains(&self.instance.name)))
    }

    async fn apply(&self) -> Result<()> {
        let api = &self.gcp.api;
        let group = self.gcp.group(&self.instance.zone);
        let added = api.add_member(&group, &self.instance).await;
        // An earlier run's request may have arrived meanwhile.
        if added.is_err() && !api.members(&group).await?.contains(&self.instance.name) {
            return added;
        }
        locked(&self.gcp.inventory).members.push(self.instance.name.clone());
        Ok(())
    }
}
