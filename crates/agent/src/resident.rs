//! The agent's long-running tasks, which continue while the CLI is not running.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_api::Api;
use seatrial_render::{AgentConfig, paths};
use seatrial_spec::Cloud;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::reload::follow;
use crate::{approver, health, images, network, provisioner, proxy, renewal, servers, volumes};

/// The controllers that the agent also runs on a cloud's control plane.
#[async_trait(?Send)]
pub trait CloudControllers {
    /// Runs the Machine controller, and returns only on an error.
    async fn run(&self, cloud: &Cloud, api: &Arc<Api>) -> Result<()>;

    /// The address of the instance of this name, if it was made for this cluster.
    async fn address_of(&self, cloud: &Cloud, api: &Api, name: &str) -> Result<Option<Ipv4Addr>>;
}

pub(crate) async fn run(controllers: &dyn CloudControllers) -> Result<()> {
    tokio::try_join!(health::feed_watchdog(), serve(controllers)).map(drop)
}

async fn serve(controllers: &dyn CloudControllers) -> Result<()> {
    let config = follow::<AgentConfig>(Path::new(paths::AGENT_CONFIG))?;
    let first = config.borrow().clone();
    // The proxy port opens last, so the unit's health check fails if the network cannot be set up.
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

/// Restarts the API tasks when a certificate or the configuration changes, since a client never reloads either.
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
    let own = Api::from_file(&config.volumes).await?;
    let on_control_plane = async {
        let Some(kubeconfig) = &config.approver else { return Ok(()) };
        let api = Arc::new(Api::from_file(kubeconfig).await?);
        let address_of = async |name: &str| match &config.cloud {
            Some(cloud) if name != config.node => controllers.address_of(cloud, &api, name).await,
            _ => Ok(config.nodes.iter().find(|(known, ..)| known == name).map(|(_, address, _)| *address)),
        };
        let machines = async {
            let Some(cloud) = &config.cloud else { return Ok(()) };
            controllers.run(cloud, &api).await
        };
        let approver = approver::run(&api, config.certificate_validity, address_of);
        tokio::try_join!(approver, provisioner::run(&api), machines).map(drop)
    };
    let in_cloud = async {
        if !config.is_in_cloud {
            return Ok(());
        }
        tokio::try_join!(servers::learn(&own), volumes::report_folders(&config.node)).map(drop)
    };
    tokio::try_join!(volumes::keep_folders(&own, &config.node), in_cloud, on_control_plane).map(drop)
}
