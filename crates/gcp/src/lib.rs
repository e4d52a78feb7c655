//! The `gcp` platform, built on Google's Rust SDK.
//!
//! Most resources accept no labels on insert, but all accept a description, so the owner tag is stored there.

mod accounts;
mod api;
mod calls;
mod clients;
mod config_rules;
mod defaults;
mod definition;
mod error;
mod hardware_rules;
mod instances;
mod inventory;
mod kinds;
mod load_balancers;
mod machine_types;
mod network;
mod object;
mod owned;
mod preflight;
mod provider;
mod provider_spec;
mod storage;

pub use crate::definition::Definition;
pub use crate::inventory::Gcp;
pub use crate::load_balancers::balancer_uid;
pub use crate::provider::connect;
pub use crate::storage::PersistentDisk;
