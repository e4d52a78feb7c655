//! Merges a pool's settings with `defaultMachinePlatform` and the built-in defaults.

use seatrial_config::PoolAt;
use seatrial_config::model::{IbmPool, InstallConfig};
use seatrial_spec::{Hardware, Pool, list_or_default};

const DEFAULT_PROFILE: &str = "bx2-4x16";

pub(crate) fn resolve_pool(config: &InstallConfig, at: &PoolAt<'_>) -> IbmPool {
    let own = at.pool.platform.ibmcloud.clone().unwrap_or_default();
    let section = config.platform.ibmcloud.as_ref();
    let default = section.and_then(|ibm| ibm.default_machine_platform.clone()).unwrap_or_default();
    IbmPool {
        r#type: own.r#type.or(default.r#type).or(Some(DEFAULT_PROFILE.into())),
        zones: list_or_default(own.zones, default.zones),
        boot_volume: own.boot_volume.or(default.boot_volume),
        dedicated_hosts: list_or_default(own.dedicated_hosts, default.dedicated_hosts),
    }
}

/// A `gx` profile ends in the number and the model of its GPUs. seatrial has an operator only for NVIDIA's.
pub(crate) fn has_nvidia_gpus(profile: &str) -> bool {
    profile.starts_with("gx") && !profile.contains("gaudi") && !profile.contains("mi300")
}

pub(crate) fn pool_settings(pool: &Pool) -> IbmPool {
    if let Some(Hardware::Ibm(settings)) = &pool.hardware { settings.clone() } else { IbmPool::default() }
}
