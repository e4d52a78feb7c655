//! The `ssh` platform: hosts that the user brings, reached through the system's OpenSSH.

mod connection;
mod destination;
mod fitness;
mod host_keys;
mod report;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use seatrial_base::ExitCode;
use seatrial_base::Failure;
use seatrial_config::{Code, Finding, Path};
use seatrial_engine::ResourceId;
use seatrial_engine::Scope;
use seatrial_engine::{Found, Remover, Resource, ResourceMeta};
use seatrial_node::PlatformResources;
use seatrial_node::{Artifacts, Platform, Preflight, Prompt, Shell};
use seatrial_render::{Blueprint, Endpoint, Layout, Node, paths};
use seatrial_spec::{Login, Spec, SshSettings};
use tokio::net::TcpStream;

pub use crate::connection::Connection;
use crate::report::Report;

/// How many hosts preflight inspects at once.
const PARALLEL_HOSTS: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Ssh {
    settings: Arc<SshSettings>,
    prompt: Arc<dyn Prompt>,
    connections: Mutex<HashMap<Login, Arc<Connection>>>,
}

impl Ssh {
    pub fn new(settings: SshSettings, prompt: Arc<dyn Prompt>) -> Self {
        Self { settings: Arc::new(settings), prompt, connections: Mutex::default() }
    }

    /// A load balancer may refuse connections until the API is up, so a refusal passes. Any other failure is only a
    /// warning, since the cluster's own pods may be what will serve the address.
    async fn check_api_address(&self) -> Option<Finding> {
        let address = self.settings.api_address.as_ref()?;
        let reason = match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(_)) => return None,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return None,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "timed out".into(),
        };
        let message =
            format!("nothing answers at {address} ({reason}), so the kubeconfig's first context will not work");
        let help = "put a load balancer for the control planes' port 6443 at this address, or remove `apiAddress`";
        Some(Finding::warning(Code::HostUnreachable, &Path::of("platform.ssh.apiAddress"), message, help))
    }

    fn connection_to(&self, node: &Node) -> Arc<Connection> {
        self.connection(&node.login.clone().unwrap_or_else(|| Login {
            address: node.address.to_string(),
            port: None,
            user: None,
        }))
    }

    fn connection(&self, login: &Login) -> Arc<Connection> {
        let mut connections = self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Connection::new(login.clone(), self.settings.clone(), self.prompt.clone()));
        connections.entry(login.clone()).or_insert_with(new).clone()
    }
}

#[async_trait]
impl Platform for Ssh {
    async fn preflight(&self, spec: &Spec, cluster_id: Option<&str>) -> Result<Preflight> {
        let mut asked = Vec::new();
        for (position, pool) in spec.pools.iter().enumerate() {
            for (machine, login) in pool.machines.iter().filter_map(|machine| Some((machine, machine.login.as_ref()?)))
            {
                asked.push(async move {
                    let report = Report::ask(&Shell(self.connection(login)), spec, pool, position == 0).await;
                    let report = report.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure));
                    fitness::Asked { pool, machine, login, is_control_plane: position == 0, report }
                });
            }
        }
        let hosts: Vec<_> = stream::iter(asked).buffered(PARALLEL_HOSTS).collect().await;
        let mut found = fitness::judge(spec, cluster_id, &hosts);
        found.findings.extend(self.check_api_address().await);
        Ok(found)
    }

    async fn resources(&self, blueprint: &Blueprint, _: &Artifacts) -> Result<PlatformResources> {
        let nodes = &blueprint.layout.0;
        let host = |(node, meta)| Arc::new(BorrowedHost(meta, self.connection_to(node))) as _;
        let infrastructure = nodes.iter().zip(self.implied_resources(nodes)).map(host).collect();
        Ok(PlatformResources { infrastructure, ..PlatformResources::default() })
    }

    fn implied_resources(&self, nodes: &[Node]) -> Vec<ResourceMeta> {
        let meta = |node: &Node| {
            let address = node.login.as_ref().map(|login| login.address.as_str()).unwrap_or_default();
            ResourceMeta::new(
                ResourceId::Machine(node.name.clone()),
                Scope::Node(node.name.clone()),
                format!("host {address}"),
                ExitCode::Infrastructure,
            )
            .borrowed()
        };
        nodes.iter().map(meta).collect()
    }

    fn shell(&self, node: &Node) -> Shell {
        Shell(self.connection_to(node))
    }

    async fn endpoints(&self, cluster: &str, layout: &Layout) -> Result<Vec<Endpoint>> {
        let balancer = self.settings.api_address.clone().map(|address| Endpoint { name: cluster.into(), address });
        let direct = |node: &Node| Endpoint {
            name: format!("{cluster}-{}", node.name),
            address: format!("{}:{}", node.address, paths::API_PORT),
        };
        Ok(balancer.into_iter().chain(layout.control_planes().map(direct)).collect())
    }

    fn deletes_disks(&self) -> bool {
        false
    }
}

#[async_trait]
impl Remover for Ssh {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        anyhow::bail!("{} is not seatrial's to delete", meta.id)
    }
}

/// A host belongs to the user, so seatrial only checks that it is reachable.
struct BorrowedHost(ResourceMeta, Arc<Connection>);

#[async_trait]
impl Resource for BorrowedHost {
    fn meta(&self) -> ResourceMeta {
        self.0.clone()
    }

    async fn observe(&self) -> Result<Found> {
        Ok(if self.1.socket().await.is_ok() { Found::present_if(true) } else { Found::Unknown })
    }

    async fn apply(&self) -> Result<()> {
        self.1.socket().await.map(drop)
    }
}

#[cfg(test)]
mod tests;
