//! The default StorageClass and its driver.

use std::collections::BTreeMap;

use seatrial_config::model::{CloudProvider, ReclaimPolicy};

const FILE_SYSTEM: &str = "csi.storage.k8s.io/fstype";
const EBS_CHART: [&str; 3] = ["https://kubernetes-sigs.github.io/aws-ebs-csi-driver", "aws-ebs-csi-driver", "2.64.0"];
const CINDER_CHART: [&str; 3] =
    ["https://kubernetes.github.io/cloud-provider-openstack", "openstack-cinder-csi", "2.36.0"];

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
    pub credentials: Option<String>,
}

impl Driver {
    pub const ALL: [Self; 5] = [Self::Local, Self::AwsEbs, Self::GcePd, Self::Cinder, Self::IbmVpc];

    /// Its short name, and its CSI name.
    pub const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Local => ("local", "seatrial/local"),
            Self::AwsEbs => ("aws-ebs", "ebs.csi.aws.com"),
            Self::GcePd => ("gce-pd", "pd.csi.storage.gke.io"),
            Self::Cinder => ("cinder", "cinder.csi.openstack.org"),
            Self::IbmVpc => ("ibm-vpc-block", "vpc.block.csi.ibm.io"),
        }
    }

    pub const fn provisioner(self) -> &'static str {
        self.names().1
    }

    pub fn chart(self) -> Option<[&'static str; 3]> {
        match self {
            Self::AwsEbs => Some(EBS_CHART),
            Self::Cinder => Some(CINDER_CHART),
            _ => None,
        }
    }

    pub fn zone_key(self) -> Option<&'static str> {
        match self {
            Self::AwsEbs => Some("topology.ebs.csi.aws.com/zone"),
            Self::GcePd => Some("topology.gke.io/zone"),
            _ => None,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|it| it.names().0 == name.strip_prefix("kubernetes.io/").unwrap_or(name) || it.provisioner() == name)
    }

    pub fn of(cloud: CloudProvider) -> Self {
        match cloud {
            CloudProvider::Aws => Self::AwsEbs,
            CloudProvider::Gce => Self::GcePd,
            CloudProvider::OpenStack => Self::Cinder,
            CloudProvider::IbmCloud => Self::IbmVpc,
        }
    }

    /// The parameters that it acts on. GCE's and EBS's drivers read them in any case.
    pub fn parameters(self) -> impl Iterator<Item = &'static str> + Clone {
        let own = match self {
            Self::Local => "",
            Self::AwsEbs => {
                "type iops iopsPerGB throughput allowAutoIOPSPerGBIncrease allowAutoIOPSIncreaseOnModify encrypted kmsKeyId blockSize \
                 inodeSize bytesPerInode numberOfInodes ext4BigAlloc ext4ClusterSize ext4EncryptionSupport volumeInitializationRate \
                 blockAttachUntilInitialized zone zones"
            }
            Self::GcePd => {
                "type replication-type disk-encryption-kms-key labels resource-tags provisioned-iops-on-create availability-class \
                 provisioned-throughput-on-create access-mode enable-confidential-storage zone zones"
            }
            Self::Cinder => "type availability",
            Self::IbmVpc => "profile iops throughput zone region resourceGroup tags encrypted encryptionKey",
        };
        own.split_whitespace().chain((self != Self::Local).then_some(FILE_SYSTEM))
    }

    /// The values that a parameter may have, where they are few.
    pub fn choices(self, key: &str) -> &'static [&'static str] {
        match (self, key) {
            (Self::AwsEbs, "type") => &["gp3", "gp2", "io1", "io2", "sc1", "st1", "standard"],
            (Self::GcePd, "type") => &[
                "pd-balanced",
                "pd-ssd",
                "pd-standard",
                "pd-extreme",
                "hyperdisk-balanced",
                "hyperdisk-balanced-high-availability",
                "hyperdisk-extreme",
                "hyperdisk-ml",
                "hyperdisk-throughput",
            ],
            (Self::GcePd, "replication-type") => &["none", "regional-pd"],
            (Self::IbmVpc, "profile") => &["10iops-tier", "5iops-tier", "general-purpose", "custom", "sdp"],
            (_, "encrypted") => &["true", "false"],
            _ => &[],
        }
    }
}
