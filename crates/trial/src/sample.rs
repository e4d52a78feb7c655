//! The part of a cluster that the trial runs.

use seatrial_spec::{Component, Spec};

/// Add-ons can be checked with only these running.
pub(crate) const SERVERS: [Component; 2] = [Component::Etcd, Component::ApiServer];

/// Returns the cluster with one machine in each pool, since a pool's machines differ only in their names and addresses.
pub(crate) fn sample(mut spec: Spec) -> Spec {
    for (at, pool) in spec.pools.iter_mut().enumerate() {
        let name = Some(format!("node-{at}"));
        pool.machines = vec![seatrial_spec::Machine { name, login: None, path: pool.path.clone() }];
    }
    // Empty pools have a machine now, for which the real networks may have no room.
    spec.networking.machine_network.clear();
    for network in &mut spec.networking.cluster_network {
        network.host_prefix = 30;
    }
    spec
}

/// Returns the pools on whose machine a component is run. Only the kubelet's settings differ between pools.
pub(crate) fn distinct_pools(spec: &Spec, component: Component) -> Vec<usize> {
    if component != Component::Kubelet {
        return vec![0];
    }
    let is_first = |at: &usize| spec.pools[..*at].iter().all(|earlier| earlier.kubelet != spec.pools[*at].kubelet);
    (0..spec.pools.len()).filter(is_first).collect()
}
