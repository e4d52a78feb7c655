//! The desired state of each infrastructure resource, its dependencies, and the request that creates it.

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use seatrial_cloud::Json;
use seatrial_render::paths::API_PORT;

use crate::bodies::{BackendPool, ByName, Create, HealthMonitor, Listener, LoadBalancer, Settings};
use crate::inventory::Ibm;
use crate::kinds::Key;
use crate::security::Rule;

/// Other resources are named by their keys, since their ids are known only once they exist.
pub(crate) enum Wanted {
    Group,
    Vpc,
    Prefix { zone: String, range: Ipv4Net },
    Gateway { zone: String },
    Subnet { zone: String, range: Ipv4Net, gateway: Key, prefix: Key },
    SecurityGroup { rules: Vec<Rule> },
    Key { public_key: String },
    FloatingIp { zone: String },
    HostGroup { zone: String, host_profile: String },
    Host { profile: String, group: Key },
    LoadBalancer { subnets: Vec<Key>, security_group: Key },
}

impl Wanted {
    /// Only what is in a resource group can be tagged.
    pub fn is_in_resource_group(&self) -> bool {
        !matches!(self, Self::Group | Self::Prefix { .. })
    }

    pub fn rules(&self) -> Option<&[Rule]> {
        if let Self::SecurityGroup { rules } = self { Some(rules) } else { None }
    }

    /// Returns the resources that must exist first.
    pub fn needs(&self, ibm: &Ibm) -> Vec<Key> {
        let mut needs = match self {
            Self::Group | Self::Vpc | Self::Key { .. } | Self::FloatingIp { .. } | Self::HostGroup { .. } => Vec::new(),
            Self::Prefix { .. } | Self::Gateway { .. } => vec![ibm.vpc()],
            Self::Subnet { gateway, prefix, .. } => vec![ibm.vpc(), gateway.clone(), prefix.clone()],
            Self::SecurityGroup { rules } => {
                [ibm.vpc()].into_iter().chain(rules.iter().filter_map(Rule::remote_group).cloned()).collect()
            }
            Self::Host { group, .. } => vec![group.clone()],
            Self::LoadBalancer { subnets, security_group } => subnets.iter().chain([security_group]).cloned().collect(),
        };
        if self.is_in_resource_group() {
            needs.push(ibm.group());
        }
        needs
    }

    pub async fn body(&self, ibm: &Ibm, name: &str) -> Result<Create> {
        let vpc = || ibm.id_of(&ibm.vpc());
        let settings = match self {
            Self::Group => Settings::Group { account_id: ibm.api.account().await? },
            Self::Vpc => Settings::Vpc { address_prefix_management: "manual" },
            Self::Prefix { zone, range } => Settings::Prefix { zone: ByName::new(zone), cidr: *range },
            Self::Gateway { zone } => Settings::Gateway { zone: ByName::new(zone), vpc: vpc()? },
            Self::Subnet { zone, range, gateway, prefix: _ } => Settings::Subnet {
                zone: ByName::new(zone),
                vpc: vpc()?,
                ipv4_cidr_block: *range,
                public_gateway: ibm.id_of(gateway)?,
            },
            // A group's rules may name the group itself, so they are added afterwards.
            Self::SecurityGroup { rules: _ } => Settings::SecurityGroup { vpc: vpc()? },
            Self::Key { public_key } => Settings::Key { r#type: "ed25519", public_key: public_key.clone() },
            Self::FloatingIp { zone } => Settings::FloatingIp { zone: ByName::new(zone) },
            Self::HostGroup { zone, host_profile } => {
                let profile = ibm.host_profile(host_profile).await?.context("the host's profile is unknown")?;
                Settings::HostGroup {
                    zone: ByName::new(zone),
                    class: profile.text("/class").into(),
                    family: profile.text("/family").into(),
                }
            }
            Self::Host { profile, group } => Settings::Host { profile: ByName::new(profile), group: ibm.id_of(group)? },
            Self::LoadBalancer { subnets, security_group } => {
                Settings::LoadBalancer(load_balancer(ibm, subnets, security_group)?)
            }
        };
        let resource_group = self.is_in_resource_group().then(|| ibm.id_of(&ibm.group())).transpose()?;
        Ok(Create { name: name.into(), resource_group, settings })
    }
}

fn load_balancer(ibm: &Ibm, subnets: &[Key], security_group: &Key) -> Result<LoadBalancer> {
    // An HTTPS health check would fail on an API server that has anonymous requests turned off.
    let health_monitor = HealthMonitor { r#type: "tcp", delay: 2, timeout: 1, max_retries: 1 };
    // The default of 50 s would cut a quiet watch or `exec`.
    let idle_connection_timeout = 7200;
    Ok(LoadBalancer {
        is_public: ibm.cloud.is_public,
        subnets: subnets.iter().map(|key| ibm.id_of(key)).collect::<Result<_>>()?,
        security_groups: vec![ibm.id_of(security_group)?],
        pools: vec![BackendPool { name: "api", protocol: "tcp", algorithm: "round_robin", health_monitor }],
        listeners: vec![Listener {
            protocol: "tcp",
            port: API_PORT,
            default_pool: ByName::new("api"),
            idle_connection_timeout,
        }],
    })
}
