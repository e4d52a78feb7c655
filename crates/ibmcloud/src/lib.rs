//! The `ibmcloud` platform.
//!
//! IBM has no request ids and no descriptions, and tags arrive late. So a resource is the cluster's if the ledger has
//! its id, or noted the intent to make it while its name was still free, or if it has the cluster's tag. An instance
//! or a route, which the controller makes too, says so itself: a name in it is a digest that holds the cluster's id.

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
