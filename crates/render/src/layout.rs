//! Which nodes there are, and the address and pod subnet that each keeps for life.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_spec::{Login, Machine, Pool, Spec};
use serde::{Deserialize, Serialize};

use crate::NodeAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub pool: String,
    pub role: Role,
    pub arch: Arch,
    pub address: NodeAddress,
    pub pod_subnet: Ipv4Net,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
}

/// Where a node is in its cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub zone: String,
    /// `None` until the instance exists.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The region, zone and instance type labels, and the labels that the cloud's storage driver needs.
    pub labels: BTreeMap<String, String>,
}

/// What a platform knows of one of the file's machines.
#[derive(Clone, Debug)]
pub struct Identity {
    pub name: String,
    /// `None` lets seatrial choose one from the machine network.
    pub address: Option<Ipv4Addr>,
    pub arch: Arch,
    /// The host is reachable and has none of the cluster's files, so it may be a new host with a known name.
    pub is_bare: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout(pub Vec<Node>);

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        }
    }
}

impl Identity {
    /// Builds an identity from the file alone. A host without a name is named after its address.
    pub fn from_file(pool: &Pool, machine: &Machine) -> Self {
        let address = machine.login.as_ref().map(|login| login.address.as_str()).unwrap_or_default();
        let mut from_address = address.to_lowercase().replace(['.', '_'], "-");
        from_address.truncate(50);
        let port =
            machine.login.as_ref().and_then(|login| login.port).map(|port| format!("-{port}")).unwrap_or_default();
        Self {
            name: machine.name.clone().unwrap_or_else(|| format!("host-{}{port}", from_address.trim_end_matches('-'))),
            address: address.parse().ok().filter(|it: &Ipv4Addr| !it.is_loopback() && !it.is_link_local()),
            arch: pool.arch.unwrap_or(Arch::NATIVE),
            is_bare: false,
        }
    }
}

impl Layout {
    /// Lays out the file's machines. Nodes in `previous` keep their address and pod subnet, which no new node gets.
    pub fn plan(spec: &Spec, previous: &Self, identify: impl Fn(&Pool, &Machine) -> Identity) -> Result<Self> {
        // Hosts that have not been contacted get placeholder addresses from the range that is reserved for benchmarks.
        let stand_in = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
        let network = spec.networking.machine_network.first().map_or(stand_in, |network| network.cidr);
        let known: HashMap<_, _> = previous.0.iter().map(|node| (node.name.as_str(), node)).collect();
        let used_addresses: HashSet<_> = previous.0.iter().filter_map(|node| node.address.assigned()).collect();
        let used_subnets = previous.0.iter().map(|node| node.pod_subnet).collect();
        // The first address is the gateway's.
        let mut addresses = network.hosts().skip(1).filter(|address| !used_addresses.contains(address));
        let mut subnets = Self::free_subnets(spec, used_subnets);

        let mut nodes = Vec::new();
        for (position, pool) in spec.pools.iter().enumerate() {
            for machine in &pool.machines {
                let Identity { name, address, arch, is_bare } = identify(pool, machine);
                let old = known.get(name.as_str());
                let full = |what| format!("no {what} is free for {name}; remove the old nodes first, then add the new");
                nodes.push(Node {
                    pool: pool.name.clone(),
                    role: if position == 0 { Role::ControlPlane } else { Role::Worker },
                    address: old
                        .filter(|_| !is_bare)
                        .and_then(|old| old.address.assigned())
                        .or(address)
                        .or_else(|| addresses.next())
                        .map(NodeAddress::Assigned)
                        .with_context(|| full("address"))?,
                    pod_subnet: old
                        .map(|old| old.pod_subnet)
                        .or_else(|| subnets.next())
                        .with_context(|| full("pod subnet"))?,
                    login: machine.login.clone(),
                    placement: None,
                    name,
                    arch,
                });
            }
        }
        Ok(Self(nodes))
    }

    pub fn free_subnets(spec: &Spec, used: HashSet<Ipv4Net>) -> impl DoubleEndedIterator<Item = Ipv4Net> {
        let ranges = spec.networking.cluster_network.iter().flat_map(|range| {
            let (first, bits) = (range.cidr.network().to_bits(), 32 - range.host_prefix);
            let count = range.host_prefix.checked_sub(range.cidr.prefix_len()).map_or(0, |more| 1 << more);
            (0..count)
                .map(move |at: u32| Ipv4Net::new_assert(Ipv4Addr::from_bits(first + (at << bits)), range.host_prefix))
        });
        ranges.filter(move |subnet| !used.contains(subnet))
    }

    pub fn provisional(spec: &Spec) -> Result<Self> {
        Self::plan(spec, &Self::default(), Identity::from_file)
    }

    /// Returns these nodes, followed by the nodes that only `other` has.
    #[must_use]
    pub fn with_leaving(&self, other: &Self) -> Self {
        let names: HashSet<_> = self.0.iter().map(|node| &node.name).collect();
        Self(self.0.iter().chain(other.0.iter().filter(|node| !names.contains(&node.name))).cloned().collect())
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.0.iter().filter(|node| node.role == Role::ControlPlane)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.0.iter().find(|node| node.name == name)
    }
}

impl Node {
    pub fn etcd_peer_url(&self) -> String {
        format!("https://{}:2380", self.address)
    }

    pub fn pool_in<'s>(&self, spec: &'s Spec) -> &'s Pool {
        spec.pools.iter().find(|pool| pool.name == self.pool).expect("a layout is planned from its spec")
    }
}
