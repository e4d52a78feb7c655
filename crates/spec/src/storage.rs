//! The default StorageClass and its driver.

use std::collections::BTreeMap;

use seatrial_config::SecretText;
use seatrial_config::model::{CloudProvider, ReclaimPolicy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Driver {
    /// Folders on the nodes, served by the agent.
    Local,
    AwsEbs,
    GcePd,
    Cinder,
    IbmVpc,
}

/// The class, in the CSI driver's own terms.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Class {
    pub name: String,
    pub driver: Driver,
    pub parameters: BTreeMap<String, String>,
    pub zones: Vec<String>,
    pub reclaim_policy: ReclaimPolicy,
    pub mount_options: Vec<String>,
    pub credentials: Option<SecretText>,
}

impl Class {
    pub fn credentials(&self) -> Option<&str> {
        self.credentials.as_ref().map(SecretText::expose)
    }
}

impl Driver {
    pub const ALL: [Self; 5] = [Self::Local, Self::AwsEbs, Self::GcePd, Self::Cinder, Self::IbmVpc];

    /// Returns the driver's short name and its CSI provisioner name.
    const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Local => ("local", "seatrial/local"),
            Self::AwsEbs => ("aws-ebs", "ebs.csi.aws.com"),
            Self::GcePd => ("gce-pd", "pd.csi.storage.gke.io"),
            Self::Cinder => ("cinder", "cinder.csi.openstack.org"),
            Self::IbmVpc => ("ibm-vpc-block", "vpc.block.csi.ibm.io"),
        }
    }

    pub const fn short_name(self) -> &'static str {
        self.names().0
    }

    pub const fn provisioner(self) -> &'static str {
        self.names().1
    }

    pub fn zone_key(self) -> Option<&'static str> {
        match self {
            Self::AwsEbs => Some("topology.ebs.csi.aws.com/zone"),
            Self::GcePd => Some("topology.gke.io/zone"),
            Self::Local | Self::Cinder | Self::IbmVpc => None,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let short_name = name.strip_prefix("kubernetes.io/").unwrap_or(name);
        Self::ALL.into_iter().find(|driver| driver.short_name() == short_name || driver.provisioner() == name)
    }

    pub fn of(cloud: CloudProvider) -> Self {
        match cloud {
            CloudProvider::Aws => Self::AwsEbs,
            CloudProvider::Gce => Self::GcePd,
            CloudProvider::OpenStack => Self::Cinder,
            CloudProvider::IbmCloud => Self::IbmVpc,
        }
    }
}
