//! GCP and IBM Cloud for the tests: HTTP servers that keep state, fail on demand, and boot a machine per instance.
//!
//! A simulator listens on [`ADDRESS`] in the calling thread's network namespace, which must be the test's own. Its
//! rules and tables are its own, written from the providers' documents, so that it can disagree with the product.

mod cloud;
mod critical_path;
pub mod gcp;
pub mod ibm;
mod lists;
mod machines;
mod server;
mod simulator;
mod topology;

pub use cloud::{ADDRESS, COMPUTER, Clock, Cloud, Fault, Hook, Reply, Request};
pub use critical_path::CriticalPath;
pub use simulator::{Options, Simulator};
