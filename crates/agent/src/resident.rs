//! What must go on while seatrial is not running.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_render::{AgentConfig, paths};
use seatrial_spec::Cloud;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::{api, approver, follow, health, images, network, proxy, renewal, servers, volumes};

/// The controllers that the agent also runs on a cloud's control plane. `kubeconfig` is the file with its rights.
#[async_trait(?Send)]
pub trait CloudControllers {
    /// Runs the Machine controller, for ever.
    async fn run(&self, cloud: &Cloud, kubeconfig: &str) -> Result<()>;

    /// The address of the instance of this name, if it was made for this cluster.
    async fn address_of(&self, cloud: &Cloud, kubeconfig: &str, name: &str) -> Result<Option<Ipv4Addr>>;
}

pub(crate) async fn run(controllers: &dyn CloudControllers) -> Result<()> {
    tokio::try_join!(health::feed_watchdog(), serve(controllers)).map(drop)
}

async fn serve(controllers: &dyn CloudControllers) -> Result<()> {
    let config = follow::<AgentConfig>(Path::new(paths::AGENT_CONFIG))?;
    let first = config.borrow().clone();
    // The port opens last, so whoever waits for it learns of a network that cannot be set up.
    network::set_up(&first).await?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, paths::API_PROXY_PORT));
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tokio::try_join!(
        proxy::serve(listener, || servers::with_learnt(config.borrow().api.clone())),
        network::keep_up(config.clone()),
        images::keep_imported(),
        renewal::keep_valid(config.clone()),
        serve_api(config.clone(), controllers),
    )?;
    Ok(())
}

/// A client keeps the certificate that it began with, so all of this starts over with a new one, or a new configuration.
async fn serve_api(mut config: watch::Receiver<AgentConfig>, controllers: &dyn CloudControllers) -> Result<()> {
    let certificates =
        || ["volumes", "agent"].map(|name| std::fs::read(paths::pki(&format!("seatrial/{name}.crt"))).ok());
    loop {
        let (current, before) = (config.borrow_and_update().clone(), certificates());
        let renewed = async {
            while certificates() == before {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::select! {
            _ = config.changed() => {}
            () = renewed => {}
            Err(error) = follow_api(&current, controllers) => {
                tracing::warn!("{error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn follow_api(config: &AgentConfig, controllers: &dyn CloudControllers) -> Result<()> {
    let own = api::client(&config.volumes).await?;
    let on_control_plane = async {
        let Some(kubeconfig) = &config.approver else { return Ok(()) };
        let address_of = async |name: &str| match &config.cloud {
            Some(cloud) if name != config.node => controllers.address_of(cloud, kubeconfig, name).await,
            _ => Ok(config.nodes.iter().find(|(known, ..)| known == name).map(|(_, address, _)| *address)),
        };
        let machines = async {
            let Some(cloud) = &config.cloud else { return Ok(()) };
            controllers.run(cloud, kubeconfig).await
        };
        let client = api::client(kubeconfig).await?;
        let approver = approver::run(client.clone(), config.certificate_validity, address_of);
        tokio::try_join!(approver, volumes::provision(client), machines).map(drop)
    };
    let in_cloud = async {
        if !config.is_in_cloud {
            return Ok(());
        }
        tokio::try_join!(servers::learn(own.clone()), volumes::report_folders(&config.node)).map(drop)
    };
    tokio::try_join!(volumes::keep_folders(own.clone(), &config.node), in_cloud, on_control_plane).map(drop)
}
