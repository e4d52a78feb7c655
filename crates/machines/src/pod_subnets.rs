//! Gives each new Machine a pod subnet that no node, instance or other launch has.

use std::collections::HashMap;
use std::sync::Mutex;

use ipnet::Ipv4Net;
use seatrial_api::NodeExt;
use seatrial_cloud::locked;
use seatrial_render::Layout;
use seatrial_spec::Spec;

use crate::snapshot::Snapshot;

/// The pod subnet reserved for each launch, by Machine name. A snapshot may be too old to show the new instance.
#[derive(Default)]
pub(crate) struct Reservations(Mutex<HashMap<String, Ipv4Net>>);

impl Reservations {
    /// Returns the same subnet for each attempt at a launch, or `None` if all are in use.
    pub fn reserve(&self, name: &str, snapshot: &Snapshot, spec: &Spec) -> Option<Ipv4Net> {
        let mut reserved = locked(&self.0);
        let of_instance = snapshot.instances.get(name).map(|instance| instance.tags.pod_subnet);
        let subnet = match of_instance.or(reserved.get(name).copied()) {
            Some(subnet) => subnet,
            None => {
                let of_nodes = snapshot.nodes.values().filter_map(|node| node.pod_cidr()?.parse().ok());
                let of_instances = snapshot.instances.values().map(|instance| instance.tags.pod_subnet);
                let used = of_nodes.chain(of_instances).chain(reserved.values().copied()).collect();
                // `apply` takes subnets from the bottom of the range, so the controller takes them from the top.
                Layout::free_subnets(spec, used).next_back()?
            }
        };
        reserved.insert(name.into(), subnet);
        Some(subnet)
    }

    pub fn release(&self, name: &str) {
        locked(&self.0).remove(name);
    }

    /// Whether `subnet` now belongs to an instance or a launch other than the Machine `name`.
    pub fn is_anothers(&self, subnet: Ipv4Net, name: &str, snapshot: &Snapshot) -> bool {
        snapshot.instances.values().any(|instance| instance.tags.pod_subnet == subnet && instance.name != name)
            || locked(&self.0).iter().any(|(holder, reserved)| *reserved == subnet && holder != name)
    }
}
