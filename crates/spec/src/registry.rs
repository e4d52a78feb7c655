//! Gives access to the clouds and storage drivers without a dependency on their crates.

use seatrial_config::model::CloudKind;

use crate::definition::CloudDefinition;
use crate::storage::Driver;
use crate::storage_driver::StorageDriver;

/// `seatrial_platforms::REGISTRY` implements this. `check` and `render` are handed it, and so name no cloud.
pub trait Registry: Sync {
    fn cloud(&self, kind: CloudKind) -> &'static dyn CloudDefinition;

    fn storage_driver(&self, driver: Driver) -> &'static dyn StorageDriver;
}
