//! What the seatrial binary does on a node: the resident agent, and the one-off jobs that the CLI asks of it.

mod approver;
mod certificate_reload;
mod cri;
mod firewall_cleanup;
mod health;
mod images;
mod install;
mod network;
mod probes;
pub mod protocol;
mod provisioner;
pub mod proxy;
mod reload;
pub mod renewal;
mod resident;
mod servers;
mod ssh_keys;
mod volumes;
mod wipe;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
pub use reload::follow;
pub use resident::CloudControllers;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Keep the API proxy, the pod routes, the certificates, the node's volumes and the Machines going
    Run,
    /// Install the service described on standard input, and roll it back if it does not come up
    Install,
    /// Make a held change of a service final
    Commit { service: String },
    /// Undo a held change of the service described on standard input
    RollBack,
    /// Remove all that seatrial put on this host and the volumes named on standard input, and list what stays
    Wipe,
    /// Run a pod sandbox through containerd, and remove it again
    RunSandbox {
        #[arg(long)]
        pod_network: bool,
    },
    /// Fail unless this node's API server accepts the bearer token on standard input
    CheckToken,
    /// Fail, with its log, if one of the units has died since it was installed
    Watch { units: Vec<String> },
    /// Import and pin the bundled images
    ImportImages,
    /// Unpack the images described on standard input, on a host that has no containerd yet
    PreloadImages,
    /// Make the keys in a file the ones that seatrial has added to this user's authorized_keys
    Authorize { keys: PathBuf },
    /// Wait until a DNS server resolves a name to an address
    Resolve { server: Ipv4Addr, name: String, address: Ipv4Addr },
    /// Answer every connection with this machine's name
    #[command(name = "greet")]
    ServeHostname { port: u16 },
    /// Connect to a server, and print its answer
    #[command(name = "listen")]
    Connect { address: String },
    /// Print the metrics of this node's API server
    Metrics,
    /// Write a line to a file
    #[command(name = "scribble")]
    WriteFile { file: PathBuf },
}

pub async fn run(command: Command, controllers: &dyn CloudControllers) -> Result<()> {
    match command {
        Command::Run => resident::run(controllers).await,
        Command::Metrics => probes::api_metrics().await,
        Command::Install => {
            let request = serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;
            println!("{}", serde_json::to_string(&install::install(request).await?)?);
            Ok(())
        }
        Command::Commit { service } => install::commit(&service),
        Command::RollBack => {
            print!("{}", install::roll_back(&serde_json::from_reader(std::io::stdin())?).await?);
            Ok(())
        }
        Command::Wipe => wipe::wipe(&serde_json::from_reader(std::io::stdin())?).await,
        Command::RunSandbox { pod_network } => cri::Runtime::connect().await?.run_sandbox(pod_network).await,
        Command::CheckToken => probes::check_token(&std::io::read_to_string(std::io::stdin())?).await,
        Command::WriteFile { file } => Ok(std::fs::write(file, "seatrial\n")?),
        Command::Watch { units } => health::none_is_failing(&units).await,
        Command::ImportImages => images::import().await,
        Command::PreloadImages => images::preload(serde_json::from_reader(std::io::stdin())?).await,
        Command::Authorize { keys } => ssh_keys::authorize(&keys),
        Command::Resolve { server, name, address } => probes::resolve(server, &name, address).await,
        Command::ServeHostname { port } => probes::serve_hostname(port).await,
        Command::Connect { address } => probes::connect(&address).await,
    }
}
