//! What a storage driver's code tells the rest of seatrial.

use std::collections::BTreeMap;

use seatrial_config::model::{FreeMap, InstallConfig};
use seatrial_config::{Code, Finding, Path};
use serde_json::Value;

use crate::cloud::Cloud;
use crate::storage::Class;

pub type Parameters = BTreeMap<String, String>;

/// A driver's parameters and its installation. This is separate from the cloud's definition, since hosts on `ssh` and
/// an `existing` cluster can use the driver too.
pub trait StorageDriver: Sync {
    /// Returns the parameters that the driver reads, besides the file system type.
    fn parameters(&self) -> &'static [&'static str];

    /// Whether it takes a parameter that is not in the list, such as one of a numbered series.
    fn takes_unlisted(&self, _key: &str) -> bool {
        false
    }

    /// Whether the driver replaced an in-tree plugin. Those ignored the case of keys, and took `zone` and `zones`.
    fn takes_in_tree_parameters(&self) -> bool {
        false
    }

    /// Returns a parameter's allowed values, or an empty list if they are not a fixed set.
    fn choices(&self, _key: &str) -> &'static [&'static str] {
        &[]
    }

    /// Fills in the defaults, and returns the conflicts between the parameters.
    fn complete(&self, _parameters: &mut Parameters, _config: &InstallConfig) -> Vec<Finding> {
        Vec::new()
    }

    /// Checks the credentials for use on the user's own hosts. The error describes what the driver needs.
    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str>;

    /// The repository, name and version of the chart that installs it, if a chart does.
    fn chart(&self) -> Option<[&'static str; 3]> {
        None
    }

    fn chart_values(&self) -> FreeMap {
        FreeMap::new()
    }

    /// Returns the objects for the driver's credentials, and for the driver itself unless a chart installs it.
    fn objects(&self, class: &Class, cloud: Option<&Cloud>) -> Vec<Value>;
}

/// The finding for a parameter that conflicts with another, if the class sets it.
pub fn refuse_parameter(parameters: &Parameters, key: &str, why: &str) -> Option<Finding> {
    let path = Path::of("storage.defaultClass.parameters").key(key);
    let finding = Finding::error(Code::Conflict, &path, format!("`{key}` {why}"), "change one of the two");
    parameters.contains_key(key).then(|| finding.at_key())
}
