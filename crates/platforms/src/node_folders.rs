//! Folders on the nodes. The agent serves them, so there is nothing to install.

use seatrial_spec::{Class, Cloud, StorageDriver};
use serde_json::Value;

pub(crate) struct NodeFolders;

impl StorageDriver for NodeFolders {
    fn parameters(&self) -> &'static [&'static str] {
        &[]
    }

    fn check_credentials(&self, _: Option<&str>) -> Result<(), &'static str> {
        Ok(())
    }

    fn objects(&self, _: &Class, _: Option<&Cloud>) -> Vec<Value> {
        Vec::new()
    }
}
