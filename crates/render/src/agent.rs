//! The node agent's unit and configuration, and the unit that authorizes the user's SSH keys.

use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use seatrial_base::Artifact;
use seatrial_base::Unit;
use seatrial_config::model::NetworkType;
use seatrial_spec::{Cloud, Component};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::keys::{Ca, Request, requests};
use crate::unit_file::UnitFile;
use crate::{Blueprint, File, HealthCheck, Node, NodeUnit, Process, Role, paths};

/// The agent reloads this configuration whenever it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentConfig {
    pub node: String,
    pub api: ApiEndpoints,
    /// The pod network's ranges if it is `Routed`. Otherwise the list is empty.
    pub routed: Vec<Ipv4Net>,
    /// Every node's name, address and pod subnet. A cloud routes between nodes, so there only this node is listed.
    pub nodes: Vec<(String, Ipv4Addr, Ipv4Net)>,
    /// The kubeconfig with which a control plane's agent approves kubelet serving certificates and provisions claims.
    pub approver: Option<String>,
    /// The kubeconfig with which the agent watches this node's volumes and requests certificates.
    pub volumes: String,
    /// The certificates that the agent renews, by their file stem under `/etc/kubernetes/pki`.
    pub certificates: Vec<(String, Request)>,
    /// The lifetime of a certificate, in seconds.
    pub certificate_validity: i64,
    pub is_in_cloud: bool,
    /// This is set only on the control planes of a cloud cluster.
    pub cloud: Option<Cloud>,
}

/// The API servers, in order of preference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiEndpoints {
    pub servers: Vec<SocketAddrV4>,
    /// The file that holds the cluster's CA certificate.
    pub authority: String,
}

impl Blueprint {
    /// Orders the API servers for a node. A control plane prefers its own, and workers spread evenly over all.
    pub fn balancer(&self, node: Option<&Node>, authority: &str) -> ApiEndpoints {
        let staying = self.layout.control_planes();
        let leaving = self.leaving.iter().filter(|node| node.role == Role::ControlPlane);
        let mut servers: Vec<_> = staying
            .chain(leaving)
            .filter_map(|node| Some(SocketAddrV4::new(node.address.assigned()?, paths::API_PORT)))
            .collect();
        servers.sort();
        if let Some(address) = node.and_then(|node| node.address.assigned()) {
            let own = servers.iter().position(|server| *server.ip() == address);
            let first = own.unwrap_or(address.to_bits() as usize % servers.len().max(1));
            servers.rotate_left(first);
        }
        ApiEndpoints { servers, authority: authority.into() }
    }
}

impl Context<'_> {
    pub(crate) fn agent(&self) -> NodeUnit {
        let Blueprint { layout, leaving, keys, .. } = self.blueprint;
        let (cloud, is_control_plane) = (self.spec.cloud(), self.node.role == Role::ControlPlane);
        let known = if cloud.is_some() { [std::slice::from_ref(self.node), &[]] } else { [&layout.0[..], leaving] };
        let mut nodes: Vec<_> = known
            .into_iter()
            .flatten()
            .filter_map(|node| Some((node.name.clone(), node.address.assigned()?, node.pod_subnet)))
            .collect();
        nodes.sort();
        let is_routed = self.spec.networking.network_type == NetworkType::Routed;
        let config = AgentConfig {
            node: self.node.name.clone(),
            api: self.blueprint.balancer(Some(self.node), paths::CA),
            routed: if is_routed { self.spec.pod_networks() } else { Vec::new() },
            nodes,
            certificates: requests(self.spec, self.node).into_iter().map(|(name, it)| (name.into(), it)).collect(),
            certificate_validity: self.spec.certificate_validity,
            is_in_cloud: cloud.is_some(),
            cloud: cloud.filter(|_| is_control_plane).cloned(),
            approver: is_control_plane.then(|| format!("{}/agent.conf", paths::CONFIG)),
            volumes: format!("{}/volumes.conf", paths::CONFIG),
        };
        let json = serde_json::to_string_pretty(&config).expect("it has only text keys") + "\n";
        let mut files = vec![
            File::certificate(paths::CA, &keys.authority(Ca::Cluster).certificate),
            File { live: true, ..File::public(paths::AGENT_CONFIG, json) },
        ];
        files.extend(self.kubeconfig(&config.volumes, "seatrial/volumes"));
        if let Some(path) = &config.approver {
            files.extend(self.kubeconfig(path, "seatrial/agent"));
            let key = |it: Ca| File::secret(&format!("{}.key", it.stem()), &keys.authority(it).key);
            files.extend([Ca::Etcd, Ca::FrontProxy].map(key));
        }
        // The agent calls the cloud's API, so it gets the controller manager's proxy and trust settings.
        let outside = config.cloud.iter().flat_map(|_| self.outside_access(Component::ControllerManager));
        let process =
            Process { env: outside.map(|(name, value)| (name.into(), value)).collect(), ..agent_process(&["run"]) };
        let service = NodeUnit {
            files,
            artifacts: vec![(Artifact::Agent, paths::program(Artifact::Agent))],
            probe: Some(HealthCheck::Port(paths::API_PROXY_PORT)),
            ..NodeUnit::new(Unit::Agent)
        };
        // The node reaches the API only through the agent, so systemd's watchdog restarts an agent that hangs.
        let lines = ["OOMScoreAdjust=-999", "WatchdogSec=20", "WatchdogSignal=SIGKILL"];
        let unit = UnitFile { description: "seatrial's node agent", lines: &lines, ..UnitFile::default() };
        service.running(process, &unit)
    }

    /// Returns a unit that authorizes the SSH keys on start and removes them on stop. The user's own lines are kept.
    pub(crate) fn ssh_keys(&self) -> Option<NodeUnit> {
        if self.spec.ssh_keys.is_empty() {
            return None;
        }
        let path = format!("{}/authorized_keys", paths::CONFIG);
        let text = format!("{}\n", self.spec.ssh_keys.join("\n"));
        let service = NodeUnit {
            files: vec![File::public(&path, text)],
            after: vec![Unit::Agent],
            ..NodeUnit::new(Unit::SshKeys)
        };
        let stop = format!("ExecStop={} agent authorize /dev/null", paths::program(Artifact::Agent));
        let lines = [&format!("User={}", self.facts.login_user.replace('%', "%%")), stop.as_str()];
        let unit = UnitFile { description: "The SSH keys of install-config.yaml", one_shot: true, lines: &lines };
        Some(service.running(agent_process(&["authorize", &path]), &unit))
    }
}

pub(crate) fn agent_process(args: &[&str]) -> Process {
    let args = ["agent"].iter().chain(args).map(ToString::to_string).collect();
    Process { program: paths::program(Artifact::Agent), args, ..Process::default() }
}
