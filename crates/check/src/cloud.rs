//! A cloud cluster's settings, with each pool's laid over the platform's defaults.

use seatrial_base::Arch;
use seatrial_config::Path;
use seatrial_config::model::{Gcp, GcpDisk, GcpPool, IbmCloud, IbmPool, NetworkType, Publish};
use seatrial_spec::{Cloud, Hardware, Vendor};

use crate::Input;
use crate::resolve::PoolAt;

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
