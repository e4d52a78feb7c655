//! A cloud cluster's settings, with each pool's laid over the platform's defaults.

use ipnet::Ipv4Net;
use seatrial_base::Arch;
use seatrial_config::Path;
use seatrial_config::model::{Gcp, GcpDisk, GcpPool, IbmCloud, IbmPool, NetworkType, Publish};
use serde::{Deserialize, Serialize};

use crate::resolve::PoolAt;
use crate::{Input, gce};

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

fn or_list<T: Clone>(own: &[T], usual: &[T]) -> Vec<T> {
    if own.is_empty() { usual } else { own }.to_vec()
}

impl Input {
    pub(crate) fn cloud_arch(&self) -> Arch {
        self.pools().iter().find_map(|at| at.pool.architecture).map_or(Arch::Amd64, Into::into)
    }

    pub(crate) fn cloud(&self, has_node_volumes: bool) -> Option<Cloud> {
        let platform = &self.config.platform;
        let vendor = match (platform.gcp.clone(), platform.ibmcloud.clone()) {
            (Some(gcp), _) => Vendor::Gcp(Box::new(Gcp { default_machine_platform: None, ..gcp })),
            (_, ibm) => Vendor::IbmCloud(Box::new(IbmCloud { default_machine_platform: None, ..ibm? })),
        };
        let account =
            |at: &PoolAt<'_>| if let Hardware::Gcp(it) = self.hardware(at)? { it.service_account } else { None };
        let lent: std::collections::BTreeSet<_> = self.pools().iter().filter_map(account).collect();
        Some(Cloud {
            vendor,
            is_public: self.config.publish == Publish::External,
            is_routed: self.config.networking.network_type == NetworkType::Routed,
            arch: self.cloud_arch(),
            machine_network: self.machine_networks()[0],
            pod_networks: self.config.networking.cluster_network.iter().map(|network| network.cidr).collect(),
            lent_accounts: lent.into_iter().collect(),
            has_node_volumes,
            cluster_id: "cluster-00000000".into(),
        })
    }

    pub(crate) fn hardware(&self, at: &PoolAt<'_>) -> Option<Hardware> {
        let platform = &self.config.platform;
        if let Some(gcp) = &platform.gcp {
            let own = at.pool.platform.gcp.clone().unwrap_or_default();
            let usual = gcp.default_machine_platform.clone().unwrap_or_default();
            let plain = if self.cloud_arch() == Arch::Arm64 { "t2a-standard-4" } else { "n2-standard-4" };
            return Some(Hardware::Gcp(Box::new(GcpPool {
                r#type: own.r#type.or(usual.r#type).or(Some(plain.into())),
                zones: or_list(&own.zones, &usual.zones),
                gpus: or_list(&own.gpus, &usual.gpus),
                on_host_maintenance: own.on_host_maintenance.or(usual.on_host_maintenance),
                os_disk: GcpDisk {
                    disk_type: own.os_disk.disk_type.or(usual.os_disk.disk_type),
                    disk_size_gb: own.os_disk.disk_size_gb.or(usual.os_disk.disk_size_gb),
                    encryption_key: own.os_disk.encryption_key.or(usual.os_disk.encryption_key),
                },
                os_image: own.os_image.or(usual.os_image),
                secure_boot: own.secure_boot.or(usual.secure_boot),
                service_account: own.service_account.or(usual.service_account),
                tags: or_list(&own.tags, &usual.tags),
            })));
        }
        let usual = platform.ibmcloud.as_ref()?.default_machine_platform.clone().unwrap_or_default();
        let own = at.pool.platform.ibmcloud.clone().unwrap_or_default();
        Some(Hardware::Ibm(IbmPool {
            r#type: own.r#type.or(usual.r#type).or(Some("bx2-4x16".into())),
            zones: or_list(&own.zones, &usual.zones),
            boot_volume: own.boot_volume.or(usual.boot_volume),
            dedicated_hosts: or_list(&own.dedicated_hosts, &usual.dedicated_hosts),
        }))
    }
}

/// Where a pool's setting stands: with the pool, unless only the platform's defaults have it.
pub fn place_of(pool: &Path, platform: &str, keys: &str, is_written: impl Fn(&Path) -> bool) -> Path {
    let own = pool.key("platform").key(platform).keys(keys);
    let usual = Path::of("platform").key(platform).key("defaultMachinePlatform").keys(keys);
    if !is_written(&own) && is_written(&usual) { usual } else { own }
}
