//! The machines, routes and load balancers that a cloud's resources amount to.

use std::net::Ipv4Addr;

#[derive(Default)]
pub struct Topology {
    pub(crate) machines: Vec<Machine>,
    pub(crate) routes: Vec<(String, Ipv4Addr)>,
    pub(crate) balancers: Vec<Balancer>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Machine {
    pub name: String,
    pub id: String,
    pub address: String,
    pub public_address: Option<String>,
    pub is_running: bool,
    pub forwards: bool,
    pub admitted: Vec<Rule>,
    pub user: String,
    pub keys: Vec<String>,
    pub host_key: String,
    pub script: String,
}

/// Packets that may come in. An empty `to` or `ports` means any.
#[derive(Clone, PartialEq)]
pub(crate) struct Rule {
    pub from: Vec<String>,
    pub to: Vec<String>,
    pub protocol: String,
    pub ports: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Balancer {
    pub frontend: Ipv4Addr,
    /// A proxy connects from this address. Without one, packets pass through, and each backend has the frontend address.
    pub source: Option<Ipv4Addr>,
    pub backends: Vec<Ipv4Addr>,
}
