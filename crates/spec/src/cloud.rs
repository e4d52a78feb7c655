//! A cloud cluster's settings.

use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_config::model::{CloudKind, Vendor};
use serde::{Deserialize, Serialize};

/// The settings needed to find a cluster in its cloud. They are stored in `metadata.json` and on the control planes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cloud {
    pub vendor: Vendor,
    pub is_public: bool,
    pub is_routed: bool,
    pub arch: Arch,
    pub machine_network: Ipv4Net,
    pub pod_networks: Vec<Ipv4Net>,
    /// The user's service accounts that pools run as.
    pub lent_accounts: Vec<String>,
    /// The default class keeps its volumes on the nodes' own disks.
    pub has_node_volumes: bool,
    /// This is [`Self::EXAMPLE_ID`] until the cluster's folder is opened.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
}

impl Cloud {
    /// The label or tag that holds the cluster's id.
    pub const TAG: &str = "seatrial-cluster";
    /// The trial and `create manifests` render with this id before a cluster has its own. Stored digests cover it.
    pub const EXAMPLE_ID: &str = "cluster-00000000";

    pub fn kind(&self) -> CloudKind {
        self.vendor.kind()
    }

    pub fn region(&self) -> &str {
        self.vendor.region()
    }

    /// Returns the CIDRs from which SSH is allowed.
    pub fn ssh_sources(&self) -> Vec<String> {
        let allowed = self.vendor.allowed_cidrs();
        if allowed.is_empty() { self.api_sources() } else { allowed.iter().map(ToString::to_string).collect() }
    }

    pub fn api_sources(&self) -> Vec<String> {
        let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"];
        if self.is_public { vec!["0.0.0.0/0".into()] } else { private.map(Into::into).into() }
    }

    /// The URL that `serviceEndpoints` gives for a service.
    pub fn endpoint(&self, service: &str) -> Option<&str> {
        let endpoint =
            self.vendor.service_endpoints().iter().find(|endpoint| endpoint.name.eq_ignore_ascii_case(service))?;
        Some(endpoint.url.trim_end_matches('/'))
    }

    /// Returns `ID-what`, which is how most of the cluster's cloud resources are named.
    pub fn name(&self, what: &str) -> String {
        format!("{}-{what}", self.cluster_id)
    }
}
