//! Cilium and Calico, as charts that are given the file's networks.

use seatrial_config::model::{ClusterNetwork, NetworkType};
use seatrial_spec::{Release, Spec, into_map};
use serde_json::{Value, json};

const CILIUM: [&str; 3] = ["https://helm.cilium.io", "cilium", "1.18.2"];
const CALICO: [&str; 3] = ["https://docs.tigera.io/calico/charts", "tigera-operator", "v3.30.3"];

pub(super) fn name(network: NetworkType) -> Option<&'static str> {
    match network {
        NetworkType::Cilium => Some("cilium"),
        NetworkType::Calico => Some("calico"),
        NetworkType::Routed | NetworkType::None => None,
    }
}

pub(super) fn release(spec: &Spec) -> Option<Release> {
    let nodes: usize = spec.pools.iter().map(|pool| pool.machines.len()).sum();
    let name = name(spec.networking.network_type)?;
    let (namespace, chart, preset) = if spec.networking.network_type == NetworkType::Cilium {
        // Each Node already has its subnet of the cluster network.
        ("kube-system", CILIUM, json!({"ipam": {"mode": "kubernetes"}, "operator": {"replicas": nodes.min(2)}}))
    } else {
        let pool = |network: &ClusterNetwork| {
            let block_size = network.host_prefix.max(20);
            json!({"cidr": network.cidr, "blockSize": block_size, "encapsulation": "VXLAN", "natOutgoing": "Enabled"})
        };
        let network =
            json!({"bgp": "Disabled", "ipPools": spec.networking.cluster_network.iter().map(pool).collect::<Value>()});
        ("tigera-operator", CALICO, json!({"installation": {"calicoNetwork": network}}))
    };
    Some(Release {
        preset: into_map(preset),
        privileged: true,
        ..Release::built_in(name, namespace, chart, spec.artifacts.mirror.as_deref(), "networking.networkType")
    })
}
