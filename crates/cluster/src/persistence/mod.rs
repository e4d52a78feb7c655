//! The cluster's folder, the copy of its state on the control planes, and its backups.

pub(crate) mod archive;
pub(crate) mod backup_store;
pub(crate) mod folder;
pub(crate) mod immutable;
pub(crate) mod issuers;
pub(crate) mod remote_state;
pub(crate) mod state;
