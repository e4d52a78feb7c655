//! The names that the Machine API's objects share.

use seatrial_config::model::ProviderSpec;
use seatrial_spec::Spec;
use serde_json::{Map, Value};

pub const GROUP: &str = "machine.openshift.io";
pub const API_VERSION: &str = "machine.openshift.io/v1beta1";
pub const NAMESPACE: &str = "openshift-machine-api";
pub const FINALIZER: &str = "machine.machine.openshift.io";
pub const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
/// On a pool's MachineSet this annotation holds [`name_digest`]. On its Machines it holds the set's name.
pub const POOL_SET: &str = "seatrial/pool-set";

/// Returns the annotation value for a pool's MachineSet. A user's copy has another name, so the
/// value no longer matches.
pub fn name_digest(set: &str) -> String {
    seatrial_base::digest::of(set)[..16].into()
}

pub fn user_data_secret_name(pool: &str) -> String {
    format!("{pool}-user-data")
}

/// Returns the name of each user-data Secret, with the index of its pool if it has one.
pub fn user_data_secret_names(spec: &Spec) -> Vec<(String, Option<usize>)> {
    let mut user_data_secret_names: Vec<_> =
        spec.pools.iter().enumerate().skip(1).map(|(at, it)| (user_data_secret_name(&it.name), Some(at))).collect();
    if user_data_secret_names.iter().all(|(name, _)| name != ProviderSpec::DEFAULT_USER_DATA_SECRET) {
        user_data_secret_names.push((ProviderSpec::DEFAULT_USER_DATA_SECRET.into(), None));
    }
    user_data_secret_names
}

/// Removes every mapping entry whose value is `null`, or an empty string, list or mapping.
pub fn without_blanks(value: Value) -> Value {
    let is_blank = |value: &Value| match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    };
    match value {
        Value::Object(map) => {
            let kept = map.into_iter().map(|(key, inner)| (key, without_blanks(inner))).filter(|(_, it)| !is_blank(it));
            kept.collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}
