//! What a storage driver's code tells the rest of seatrial.

use std::collections::BTreeMap;

use seatrial_config::model::{FreeMap, InstallConfig};
use seatrial_config::{Code, Finding, Path};
use serde_json::Value;

use crate::cloud::Cloud;
use crate::storage::Class;

pub type Parameters = BTreeMap<String, String>;

/// A driver's parameters and its installation. It is apart from its cloud's definition, since hosts on `ssh` and an
/// `existing` cluster can use it too.
pub trait StorageDriver: Sync {
    /// The parameters that it acts on, besides the file system.
    fn parameters(&self) -> &'static [&'static str];

    /// Whether it takes a parameter that is not in the list, such as one of a numbered series.
    fn takes_unlisted(&self, _key: &str) -> bool {
        false
    }

    /// Whether it replaced an in-tree plugin. Those read keys in any case, and took `zone` and `zones` for topology.
    fn takes_in_tree_parameters(&self) -> bool {
        false
    }

    /// The values that a parameter may have, where they are few.
    fn choices(&self, _key: &str) -> &'static [&'static str] {
        &[]
    }

    /// Fills in the defaults, and returns the conflicts between the parameters.
    fn complete(&self, _parameters: &mut Parameters, _config: &InstallConfig) -> Vec<Finding> {
        Vec::new()
    }

    /// On the user's own hosts, the error describes the credentials that it needs.
    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str>;

    /// The repository, name and version of the chart that installs it, if a chart does.
    fn chart(&self) -> Option<[&'static str; 3]> {
        None
    }

    fn chart_values(&self) -> FreeMap {
        FreeMap::new()
    }

    /// Its credentials, and the driver itself unless a chart installs it.
    fn objects(&self, class: &Class, cloud: Option<&Cloud>) -> Vec<Value>;
}

/// The finding for a parameter that conflicts with another, if the class sets it.
pub fn refuse_parameter(parameters: &Parameters, key: &str, why: &str) -> Option<Finding> {
    let path = Path::of("storage.defaultClass.parameters").key(key);
    let finding = Finding::error(Code::Conflict, &path, format!("`{key}` {why}"), "change one of the two");
    parameters.contains_key(key).then(|| finding.at_key())
}
