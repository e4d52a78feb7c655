//! An instance as every cloud describes it, and the requests to make one.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use seatrial_config::model::ProviderSpec;
use seatrial_render::{Node, Placement, Role};
use seatrial_spec::{Cloud, Pool};

use crate::{InstanceTags, Purpose};

/// Installs iptables, which some stock images lack.
pub const PREPARE: &str = "command -v iptables >/dev/null || { apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install iptables; }";

/// One of the cluster's instances.
#[derive(Clone, Debug)]
pub struct Instance {
    pub name: String,
    pub zone: String,
    pub instance_type: String,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    pub public_address: Option<Ipv4Addr>,
    pub tags: InstanceTags,
    pub provider_id: String,
    /// The node labels that the cloud's CSI driver needs.
    pub driver_labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    Stopped,
    /// The instance is being deleted, or has never run and never will.
    Gone,
}

/// An instance to make.
pub struct LaunchRequest {
    pub name: String,
    pub spec: ProviderSpec,
    pub tags: InstanceTags,
    /// Public keys that may log in besides seatrial's own.
    pub guest_keys: Vec<String>,
    /// The script that the instance runs as root on its first boot.
    pub script: Option<String>,
}

/// An instance that `apply` would add.
pub struct QuotaRequest<'a> {
    /// `None` for the bastion.
    pub pool: Option<&'a Pool>,
    pub spec: ProviderSpec,
    /// A replaced instance that is deleted before the last one is added, which frees its quota.
    pub frees: Option<&'a Instance>,
}

/// The cloud has rejected an instance, and a retry would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub String);

impl Instance {
    /// The node's `pool` is left empty, because the tags do not name it.
    pub(crate) fn node(&self, cloud: &Cloud) -> Node {
        Node {
            name: self.name.clone(),
            pool: String::new(),
            role: if self.tags.purpose == Purpose::ControlPlane { Role::ControlPlane } else { Role::Worker },
            arch: cloud.arch,
            address: self.address.into(),
            pod_subnet: self.tags.pod_subnet,
            login: None,
            placement: Some(self.placement(cloud)),
        }
    }

    pub fn placement(&self, cloud: &Cloud) -> Placement {
        let mut placement = placement(cloud, &self.zone, &self.instance_type);
        placement.labels.extend(self.driver_labels.clone());
        Placement { provider_id: Some(self.provider_id.clone()), ..placement }
    }
}

pub(crate) fn placement(cloud: &Cloud, zone: &str, instance_type: &str) -> Placement {
    let labels = [
        ("topology.kubernetes.io/region", cloud.region()),
        ("topology.kubernetes.io/zone", zone),
        ("node.kubernetes.io/instance-type", instance_type),
    ];
    Placement { zone: zone.into(), provider_id: None, labels: labels.map(|(key, it)| (key.into(), it.into())).into() }
}
