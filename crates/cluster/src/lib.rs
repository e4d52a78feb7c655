//! A cluster's folder, its graph of resources, and what each command does with them.

mod approval;
mod cluster;
mod commands;
mod context;
mod executor;
mod existing;
mod installed;
mod observe;
mod parallel;
mod persistence;
mod platforms;
mod resources;
mod timestamp;
mod validation;
mod volumes;

pub use approval::Approvals;
pub use cluster::Cluster;
pub use commands::bundle::Bundled;
pub use commands::certificates::{Certificate, Certificates};
pub use commands::destroy::Destruction;
pub use commands::restore::Restoration;
pub use commands::status::{EtcdHealth, Health, NodeHealth};
pub use context::{Context, SharedSecrets};
pub use installed::Installed;
pub use persistence::folder::Folder;
pub use seatrial_helm::ValueFlags;
pub use timestamp::format_time;
pub use validation::purpose::{Depth, Purpose};
pub use validation::validate::Validation;

#[cfg(test)]
mod plan_tests;
