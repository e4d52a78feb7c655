//! Merges a pool's settings with `defaultMachinePlatform` and the built-in defaults.

use seatrial_base::Arch;
use seatrial_config::PoolAt;
use seatrial_config::model::{GcpDisk, GcpPool, InstallConfig};
use seatrial_spec::{Hardware, Pool, list_or_default};

pub(crate) fn resolve_pool(config: &InstallConfig, at: &PoolAt<'_>) -> GcpPool {
    let own = at.pool.platform.gcp.clone().unwrap_or_default();
    let default = config.platform.gcp.as_ref().and_then(|gcp| gcp.default_machine_platform.clone()).unwrap_or_default();
    let default_type = match config.cloud_arch() {
        Arch::Amd64 => "n2-standard-4",
        Arch::Arm64 => "t2a-standard-4",
    };
    GcpPool {
        r#type: own.r#type.or(default.r#type).or(Some(default_type.into())),
        zones: list_or_default(own.zones, default.zones),
        gpus: list_or_default(own.gpus, default.gpus),
        on_host_maintenance: own.on_host_maintenance.or(default.on_host_maintenance),
        os_disk: GcpDisk {
            disk_type: own.os_disk.disk_type.or(default.os_disk.disk_type),
            disk_size_gb: own.os_disk.disk_size_gb.or(default.os_disk.disk_size_gb),
            encryption_key: own.os_disk.encryption_key.or(default.os_disk.encryption_key),
        },
        os_image: own.os_image.or(default.os_image),
        secure_boot: own.secure_boot.or(default.secure_boot),
        service_account: own.service_account.or(default.service_account),
        tags: list_or_default(own.tags, default.tags),
    }
}

pub(crate) fn pool_settings(pool: &Pool) -> GcpPool {
    if let Some(Hardware::Gcp(settings)) = &pool.hardware { (**settings).clone() } else { GcpPool::default() }
}
