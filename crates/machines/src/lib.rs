//! The Machine API's controller, which runs in the agent of a cloud's control planes, and how a new machine joins.

mod artifact_server;
mod bootstrap_token;
mod cloud_client;
mod controller;
mod controllers;
mod join;
mod lease;
mod machine;
mod pod_subnets;
mod secret;
mod set;
mod snapshot;
mod worker_config;

pub use controllers::Controllers;
pub use join::join;
pub use worker_config::user_data_secrets;
