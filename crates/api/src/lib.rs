//! The one Kubernetes client of the command line, the agent and the Machine controller.

mod client;
mod collection;
pub mod discovery;
pub mod drain;
pub mod drift;
mod error;
mod object;
pub mod volumes;
mod wait;
mod watch;

pub use client::{Api, HelmAccess};
pub use collection::{Collection, path_of};
pub use error::Error;
pub use kube::api::ListParams;
pub use object::{NodeExt, ObjectExt, PodExt, cluster_ip, name_of};
pub use wait::{LONG, SHORT, until};
pub use watch::follow;
