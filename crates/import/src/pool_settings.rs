//! The settings that a host's pool must have.

use indexmap::IndexMap;
use seatrial_config::Path;
use serde_json::Value;

use crate::draft::Setting;

/// The settings of a node that belong to its pool, by their paths in the pool.
pub(crate) type PoolSettings = IndexMap<Path, (Value, Setting)>;

pub(crate) fn label(key: &str, value: &str, origin: &Setting, pool_settings: &mut PoolSettings) {
    // Kubernetes calls that role control-plane now, and seatrial sets it.
    if key != "node-role.kubernetes.io/master" {
        pool_settings.insert(Path::of("labels").key(key), (value.into(), origin.clone()));
    }
}
