//! One file for each command.

pub(crate) mod apply;
pub(crate) mod backup;
pub(crate) mod bundle;
pub(crate) mod certificates;
pub(crate) mod destroy;
pub(crate) mod gather;
pub(crate) mod infrastructure;
pub(crate) mod manifests;
pub(crate) mod restore;
pub(crate) mod stage;
pub(crate) mod status;
pub(crate) mod verify;
