//! The `local` platform. Each machine is a systemd in its own namespaces, on a bridge in the cluster's own network
//! namespace. Only processes hold these namespaces, so the host gets no mount, link, route or firewall rule, and
//! killing the cluster's cgroup removes everything.

mod boot;
mod cgroups;
mod cluster;
mod gateway;
mod host;
mod image;
mod platform;
mod resources;

use std::path::PathBuf;

use anyhow::Result;
pub use cluster::{LocalCluster, MachineSettings, NetworkSettings};
pub use image::image;
pub use platform::{Local, api_port};

/// The processes that a local cluster consists of. Each takes its folder.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Hold the cluster's network, and forward the API's port into it
    Gateway { folder: PathBuf },
    /// Make a machine's namespaces and start it
    Launch { folder: PathBuf },
    /// Mount a machine's file systems and become its systemd
    Init { folder: PathBuf },
}

/// This must be called while the process has one thread, as each thread has its own namespaces.
pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Gateway { folder } => gateway::run(&folder),
        Command::Launch { folder } => boot::launch(&folder),
        Command::Init { folder } => boot::init(&folder),
    }
}
