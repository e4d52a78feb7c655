//! A new machine sets itself up, with the same renderer and the same resources as `apply` would use over SSH.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::try_join_all;
use ipnet::Ipv4Net;
use rcgen::KeyPair;
use seatrial_api::Api;
use seatrial_base::progress::Silent;
use seatrial_base::{Artifact, files, process};
use seatrial_engine::Resource;
use seatrial_node::{Host, Installation, NodeHost, Session, Shell, UnitResource};
use seatrial_render::NodeAddress;
use seatrial_render::keys::{Ca, Pair, expiry, worker_requests};
use seatrial_render::{Blueprint, Endpoint, Layout, Node, Role, paths, token_kubeconfig};
use serde::{Deserialize, Serialize};

use crate::artifact_server;
use crate::worker_config::WorkerConfig;

/// The settings in a new instance's startup script, and all that the cloud's metadata reveals. The bootstrap token
/// expires after half an hour, and is deleted once the node has joined.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JoinConfig {
    node: String,
    pod_subnet: Ipv4Net,
    token: String,
    authority: String,
    servers: Vec<Ipv4Addr>,
    #[serde(rename = "recipe")]
    user_data_secret: String,
    login_user: String,
}

pub(crate) struct JoinParameters<'a> {
    pub node: &'a str,
    pub pod_subnet: Ipv4Net,
    pub token: String,
    pub user_data_secret: &'a str,
    pub login_user: &'a str,
}

/// Returns a new instance's startup script.
pub(crate) fn script(parameters: JoinParameters<'_>, config: &WorkerConfig) -> Result<String> {
    let join_config = JoinConfig {
        node: parameters.node.into(),
        pod_subnet: parameters.pod_subnet,
        token: parameters.token,
        authority: config.keys.authority(Ca::Cluster).certificate.clone(),
        servers: config.control_planes.iter().filter_map(|node| node.address.assigned()).collect(),
        user_data_secret: parameters.user_data_secret.into(),
        login_user: parameters.login_user.into(),
    };
    let (_, agent) =
        config.artifacts.iter().find(|(it, _)| *it == Artifact::Agent).context("the user-data Secret has no agent")?;
    let settings = [
        ("join_config", serde_json::to_string(&join_config)?),
        ("agent", agent.sha256.clone()),
        ("port", paths::ARTIFACT_SERVER_PORT.to_string()),
        ("store", paths::STORE.into()),
        ("joined", format!("{}/joined", paths::STATE)),
        ("prepare", seatrial_cloud::PREPARE.into()),
    ];
    let lines: String =
        settings.iter().map(|(name, value)| format!("{name}={}\n", shell_words::quote(value))).collect();
    let servers = shell_words::join(join_config.servers.iter().map(ToString::to_string));
    Ok(format!("#!/bin/bash\n{lines}servers=({servers})\n{}", include_str!("join.sh")))
}

/// Runs commands on this machine. The field names the user whose `authorized_keys` get the configured `sshKey`.
struct Here(String);

#[async_trait]
impl Host for Here {
    async fn session(&self, words: &[&str], _: bool) -> Result<Session> {
        let mut command = process::command("env");
        command.env("SUDO_USER", &self.0).args(words);
        Ok(Session { command, permit: None })
    }
}

/// Joins this machine to the cluster, with the configuration from standard input. It can be rerun after any failure.
pub async fn join() -> Result<()> {
    let join_config: JoinConfig =
        serde_json::from_reader(std::io::stdin()).ok().context("the join configuration is damaged")?;
    let endpoint =
        |server: &Ipv4Addr| Endpoint { name: server.to_string(), address: format!("{server}:{}", paths::API_PORT) };
    let endpoints: Vec<_> = join_config.servers.iter().map(endpoint).collect();
    let api = Api::new(&token_kubeconfig(&join_config.authority, &join_config.token, &endpoints)).await?;
    let WorkerConfig { spec, mut keys, control_planes, artifacts } =
        WorkerConfig::read(&api, &join_config.user_data_secret).await?;
    let cloud = spec.cloud().context("the user-data Secret is for no cloud")?.clone();
    for (name, request) in worker_requests(&join_config.node) {
        let key = KeyPair::generate()?;
        let certificate = seatrial_agent::renewal::ask(&api, name, &key).await?;
        let expires = expiry(certificate.as_bytes()).context("the certificate cannot be read")?;
        keys.accept(&join_config.node, name, request, Pair { certificate, key: key.serialize_pem(), expires });
    }

    // Connecting a UDP socket sends no packet. It only makes the kernel pick this machine's source address.
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket
        .connect((*join_config.servers.first().context("the join configuration names no server")?, paths::API_PORT))?;
    let node = Node {
        name: join_config.node,
        pool: spec.pools[0].name.clone(),
        role: Role::Worker,
        arch: cloud.arch,
        address: NodeAddress::Assigned(socket.local_addr()?.ip().to_string().parse()?),
        pod_subnet: join_config.pod_subnet,
        login: None,
        placement: None,
    };
    let layout = Layout([control_planes, vec![node.clone()]].concat());
    let blueprint = Arc::new(Blueprint { spec, layout, leaving: Vec::new(), keys });
    let described =
        Arc::new(artifacts.iter().map(|(artifact, stored)| ((*artifact, cloud.arch), stored.clone())).collect());
    let shell = Shell(Arc::new(Here(join_config.login_user)));
    let machine = Arc::new(NodeHost::new(node, shell, blueprint, described, Arc::new(Silent)));
    Installation { machine: machine.clone(), cluster_id: cloud.cluster_id }.apply().await?;

    let is_needed =
        |artifact: &Artifact| machine.units().iter().flat_map(|it| &it.artifacts).any(|(it, _)| it == artifact);
    let needed = artifacts.iter().filter(|(artifact, _)| is_needed(artifact));
    try_join_all(needed.map(|(_, stored)| artifact_server::fetch(&join_config.servers, &stored.sha256))).await?;
    for (_, agent) in artifacts.iter().filter(|(artifact, _)| *artifact == Artifact::Agent) {
        files::remove(Path::new(paths::INSTALLER))?;
        std::os::unix::fs::symlink(Path::new(paths::STORE).join(&agent.sha256), paths::INSTALLER)?;
    }
    for service in 0..machine.units().len() {
        UnitResource { machine: machine.clone(), index: service, needs: Vec::new() }.apply().await?;
    }
    Ok(())
}
