//! The registry of clouds and storage drivers. No other crate names a cloud's crate.

mod cinder;
mod ebs;
mod node_folders;
mod registry;

pub use registry::{REGISTRY, connect, user_credentials};
