//! The `ibmcloud` platform.
//!
//! IBM's API has no request ids and no descriptions, and tags appear with a delay. So a resource is the cluster's if
//! the ledger has its id, if the ledger recorded the intent to create it while its name was free, or if it has the
//! cluster's tag. The Machine controller creates instances and routes without the ledger, so each of those carries a
//! name that is a digest of the cluster id.

mod api;
mod bodies;
mod defaults;
mod definition;
mod instances;
mod inventory;
mod kinds;
mod network;
mod owned;
mod preflight;
mod provider;
mod routes;
mod rules;
mod security;
mod service;
mod storage;
mod wanted;

pub use crate::definition::Definition;
pub use crate::inventory::Ibm;
pub use crate::provider::connect;
pub use crate::storage::VpcBlock;
