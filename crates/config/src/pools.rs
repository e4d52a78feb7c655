//! The file's pools, each with its path in the file.

use seatrial_base::Arch;

use crate::model::{CloudKind, Host, InstallConfig, Pool};
use crate::{Document, Path};

/// A pool and its path in the file.
pub struct PoolAt<'c> {
    pub pool: &'c Pool,
    pub path: Path,
    pub is_control_plane: bool,
}

impl<'c> PoolAt<'c> {
    pub fn name(&self) -> &str {
        self.pool.name.as_deref().unwrap_or(if self.is_control_plane { "master" } else { "worker" })
    }

    pub fn hosts(&self) -> impl Iterator<Item = (Path, &'c Host)> + use<'c> {
        let list = self.path.keys("platform.ssh.hosts");
        self.pool
            .platform
            .ssh
            .iter()
            .flat_map(|ssh| &ssh.hosts)
            .enumerate()
            .map(move |(at, host)| (list.index(at), host))
    }

    /// Returns a setting's path: under the pool, unless only `defaultMachinePlatform` sets it.
    pub fn place_of(&self, cloud: CloudKind, keys: &str, document: &Document) -> Path {
        let own = self.path.key("platform").key(cloud.name()).keys(keys);
        let default = Path::of("platform").key(cloud.name()).key("defaultMachinePlatform").keys(keys);
        if !document.has(&own) && document.has(&default) { default } else { own }
    }
}

impl InstallConfig {
    /// The control plane comes first.
    pub fn pools(&self) -> Vec<PoolAt<'_>> {
        let mut pools =
            vec![PoolAt { pool: &self.control_plane, path: Path::of("controlPlane"), is_control_plane: true }];
        for (index, pool) in self.compute.iter().enumerate() {
            pools.push(PoolAt { pool, path: Path::of("compute").index(index), is_control_plane: false });
        }
        pools
    }

    /// A cloud cluster has one architecture: the first that a pool names.
    pub fn cloud_arch(&self) -> Arch {
        self.pools().iter().find_map(|at| at.pool.architecture).map_or(Arch::Amd64, Into::into)
    }
}
