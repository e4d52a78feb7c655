//! Runs a plan's phases, with the checks and probes around them.

pub(crate) mod bootstrap;
pub(crate) mod checks;
pub(crate) mod guard;
pub(crate) mod phases;
pub(crate) mod probe;
pub(crate) mod ready;
pub(crate) mod restore_etcd;
pub(crate) mod upgrade;
