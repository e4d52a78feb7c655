use ipnet::Ipv4Net;

use super::formats::Cidr;

sections! {
    pub struct Networking {
        /// `Routed` is a bridge on each node and a route to every other. `None` leaves the pod network to you.
        ///
        /// Example: `None`
        pub network_type: NetworkType,
        /// The ranges that pod addresses come from. Each node gets one subnet.
        ///
        /// Example: `[{cidr: 10.128.0.0/14, hostPrefix: 23}]`
        pub cluster_network: Vec<ClusterNetwork>,
        /// The one range that Service addresses come from.
        ///
        /// Example: `[172.31.0.0/16]`
        #[schemars(with = "Vec<Cidr>")]
        pub service_network: Vec<Ipv4Net>,
        /// The ranges of the machines' addresses. On `ssh` it picks among the addresses that a host has.
        ///
        /// Default: 10.0.0.0/16; on ssh, the address that SSH connects to
        /// Example: `[{cidr: 192.168.50.0/24}]`
        pub machine_network: Vec<MachineNetwork>,
        /// The MTU of pods' interfaces, for `Routed`.
        ///
        /// Default: that of the node's own interface
        /// Example: `1400`
        #[serde(rename = "clusterNetworkMTU")]
        #[schemars(range(min = 1280, max = 9000))]
        pub cluster_network_mtu: Option<u32>,
        /// `Routed` enforces no NetworkPolicy, so the cluster refuses such objects unless this is `Allow`.
        ///
        /// Example: `Allow`
        /// Change: in place
        pub unenforced_policies: UnenforcedPolicies,
    }

    pub struct ClusterNetwork {
        /// The range.
        ///
        /// Required.
        /// Example: `10.128.0.0/14`
        #[schemars(with = "Cidr")]
        pub cidr: Ipv4Net,
        /// The prefix length of each node's subnet.
        ///
        /// Example: `24`
        #[schemars(range(min = 8, max = 28))]
        pub host_prefix: u8,
    }

    #[derive(Default)]
    pub struct MachineNetwork {
        /// The range.
        ///
        /// Required.
        /// Example: `10.0.0.0/16`
        #[schemars(with = "Cidr")]
        pub cidr: Ipv4Net,
    }
}

choices! {
    pub enum NetworkType { Routed = "Routed", Cilium = "Cilium", Calico = "Calico", None = "None" }
    pub enum UnenforcedPolicies { Refuse = "Refuse", Allow = "Allow" }
}

impl Default for Networking {
    fn default() -> Self {
        Self {
            network_type: NetworkType::default(),
            cluster_network: vec![ClusterNetwork::default()],
            service_network: vec![Ipv4Net::new_assert([172, 30, 0, 0].into(), 16)],
            machine_network: Vec::new(),
            cluster_network_mtu: None,
            unenforced_policies: UnenforcedPolicies::default(),
        }
    }
}

impl Default for ClusterNetwork {
    fn default() -> Self {
        Self { cidr: Ipv4Net::new_assert([10, 128, 0, 0].into(), 14), host_prefix: 23 }
    }
}
