//! One enum over the SDK's resource types, which share no trait.

use google_cloud_compute_v1::model;

/// A Compute Engine resource, as Google returns it or as it is sent. There is a variant for each `Kind`.
#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a project has few resources, and boxes would get in the way of patterns"
)]
pub(crate) enum Object {
    Network(model::Network),
    Subnet(model::Subnetwork),
    Firewall(model::Firewall),
    Router(model::Router),
    Address(model::Address),
    Check(model::HealthCheck),
    GlobalCheck(model::HealthCheck),
    HttpCheck(model::HttpHealthCheck),
    Disk(model::Disk),
    Instance(model::Instance),
    Group(model::InstanceGroup),
    Backend(model::BackendService),
    TargetPool(model::TargetPool),
    Rule(model::ForwardingRule),
    Route(model::Route),
}

/// The SDK makes every field optional, and an absent string means the same as an empty one.
pub(crate) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// Returns the last segment of a link, which is the name of its target.
pub(crate) fn name_in(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

/// Returns the name of the resource that a field links to.
pub(crate) fn linked_name(field: &Option<String>) -> &str {
    name_in(text(field))
}

impl Object {
    pub fn name(&self) -> &str {
        text(self.name_and_description().0)
    }

    pub fn description(&self) -> &str {
        text(self.name_and_description().1)
    }

    fn name_and_description(&self) -> (&Option<String>, &Option<String>) {
        match self {
            Self::Network(it) => (&it.name, &it.description),
            Self::Subnet(it) => (&it.name, &it.description),
            Self::Firewall(it) => (&it.name, &it.description),
            Self::Router(it) => (&it.name, &it.description),
            Self::Address(it) => (&it.name, &it.description),
            Self::Check(it) | Self::GlobalCheck(it) => (&it.name, &it.description),
            Self::HttpCheck(it) => (&it.name, &it.description),
            Self::Disk(it) => (&it.name, &it.description),
            Self::Instance(it) => (&it.name, &it.description),
            Self::Group(it) => (&it.name, &it.description),
            Self::Backend(it) => (&it.name, &it.description),
            Self::TargetPool(it) => (&it.name, &it.description),
            Self::Rule(it) => (&it.name, &it.description),
            Self::Route(it) => (&it.name, &it.description),
        }
    }

    /// Returns the links and IP addresses by which this refers to resources that must outlive it.
    pub fn references(&self) -> Vec<&str> {
        let mut references = Vec::new();
        match self {
            Self::Network(_) | Self::Check(_) | Self::GlobalCheck(_) | Self::HttpCheck(_) | Self::Disk(_) => {}
            Self::Subnet(subnet) => references.extend(&subnet.network),
            Self::Firewall(firewall) => references.extend(&firewall.network),
            Self::Router(router) => {
                references.extend(&router.network);
                for nat in &router.nats {
                    references.extend(nat.subnetworks.iter().flat_map(|subnet| &subnet.name));
                }
            }
            Self::Address(address) => references.extend(address.network.iter().chain(&address.subnetwork)),
            Self::Instance(instance) => {
                references.extend(instance.disks.iter().flat_map(|disk| &disk.source));
                for interface in &instance.network_interfaces {
                    references.extend(&interface.network);
                    references.extend(&interface.subnetwork);
                    references.extend(&interface.network_ip);
                    references.extend(interface.access_configs.iter().flat_map(|access| &access.nat_ip));
                }
            }
            Self::Group(group) => references.extend(group.network.iter().chain(&group.subnetwork)),
            Self::Backend(service) => {
                references.extend(&service.network);
                references.extend(&service.health_checks);
                references.extend(service.backends.iter().flat_map(|backend| &backend.group));
            }
            Self::TargetPool(pool) => references.extend(&pool.health_checks),
            Self::Rule(rule) => {
                references.extend(&rule.network);
                references.extend(&rule.subnetwork);
                references.extend(&rule.ip_address);
                references.extend(&rule.backend_service);
                references.extend(&rule.target);
            }
            Self::Route(route) => references.extend(route.network.iter().chain(&route.next_hop_ilb)),
        }
        references.into_iter().map(String::as_str).collect()
    }
}
