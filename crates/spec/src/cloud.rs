//! A cloud cluster's settings.

use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_config::model::{Gcp, GcpPool, IbmCloud, IbmPool};
use serde::{Deserialize, Serialize};

use crate::gce;

/// All that it takes to find a cluster in its cloud. `metadata.json` keeps it, and the control planes have it.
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
    /// A stand-in until the cluster's folder is opened.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Gcp(Box<Gcp>),
    IbmCloud(Box<IbmCloud>),
}

/// A pool's instances. Its type is always set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hardware {
    Gcp(Box<GcpPool>),
    Ibm(IbmPool),
}

impl Cloud {
    /// The label or tag that holds the cluster's id.
    pub const MARK: &str = "seatrial-cluster";
    pub fn region(&self) -> &str {
        match &self.vendor {
            Vendor::Gcp(it) => &it.region,
            Vendor::IbmCloud(it) => &it.region,
        }
    }

    /// Where SSH may come from.
    pub fn ssh_sources(&self) -> Vec<String> {
        let allowed = match &self.vendor {
            Vendor::Gcp(it) => &it.allowed_cidrs,
            Vendor::IbmCloud(it) => &it.allowed_cidrs,
        };
        if allowed.is_empty() { self.api_sources() } else { allowed.iter().map(ToString::to_string).collect() }
    }

    pub fn api_sources(&self) -> Vec<String> {
        let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"];
        if self.is_public { vec!["0.0.0.0/0".into()] } else { private.map(Into::into).into() }
    }

    /// The URL that `serviceEndpoints` gives for a service.
    pub fn endpoint(&self, service: &str) -> Option<&str> {
        let endpoints = match &self.vendor {
            Vendor::Gcp(it) => &it.service_endpoints,
            Vendor::IbmCloud(it) => &it.service_endpoints,
        };
        endpoints.iter().find(|it| it.name.eq_ignore_ascii_case(service)).map(|it| it.url.trim_end_matches('/'))
    }

    /// `ID-what`, the name of most of what is made for the cluster.
    pub fn name(&self, what: &str) -> String {
        format!("{}-{what}", self.cluster_id)
    }
}

impl Hardware {
    pub fn instance_type(&self) -> &str {
        match self {
            Self::Gcp(it) => it.r#type.as_deref(),
            Self::Ibm(it) => it.r#type.as_deref(),
        }
        .unwrap_or_default()
    }

    /// Empty leaves the choice to seatrial.
    pub fn zones(&self) -> &[String] {
        match self {
            Self::Gcp(it) => &it.zones,
            Self::Ibm(it) => &it.zones,
        }
    }

    pub fn has_gpus(&self) -> bool {
        match self {
            Self::Gcp(it) => !it.gpus.is_empty() || gce::built_in_gpu(self.instance_type()).is_some(),
            // These profiles end in the number and the model of their GPUs. Only NVIDIA's have an operator here.
            Self::Ibm(_) => {
                let profile = self.instance_type();
                profile.starts_with("gx") && !profile.contains("gaudi") && !profile.contains("mi300")
            }
        }
    }
}
