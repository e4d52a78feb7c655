//! The cluster's health, as its API reports it.

use anyhow::Result;
use serde_json::Value;

use crate::Installed;
use crate::ready::describe_pod;
use seatrial_api::{is_ready, name_of};

pub struct Health {
    pub nodes: Vec<NodeHealth>,
    /// Empty if all is well.
    pub problems: Vec<String>,
}

pub struct NodeHealth {
    pub name: String,
    pub role: &'static str,
    pub address: String,
    pub state: &'static str,
    pub version: String,
}

impl Installed {
    pub async fn health(&self) -> Result<Health> {
        let api = self.api().await?;
        if !self.is_ours() {
            return Ok(Health { nodes: Vec::new(), problems: Vec::new() });
        }
        let mut problems = Vec::new();
        let live = match api.choose().await {
            Ok(_) => {
                let pods = api.list("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns").await?;
                if !pods.iter().any(is_ready) {
                    problems.push(format!(
                        "no DNS pod is ready [{}]",
                        pods.iter().map(describe_pod).collect::<Vec<_>>().join("; ")
                    ));
                }
                Some(api.list("/api/v1/nodes").await?)
            }
            Err(error) => {
                problems.push(format!("{error:#}"));
                None
            }
        };
        let health = |node: &seatrial_render::Node| {
            let object = live.iter().flatten().find(|object| name_of(object) == node.name);
            let state = match object {
                None if live.is_none() => "Unknown",
                None => "Missing",
                Some(object) if !is_ready(object) => "NotReady",
                Some(object) if object["spec"]["unschedulable"] == true => "Cordoned",
                Some(_) => "Ready",
            };
            let version = object.and_then(|it| it.pointer("/status/nodeInfo/kubeletVersion")).and_then(Value::as_str);
            NodeHealth {
                name: node.name.clone(),
                role: node.role.name(),
                address: node.address.to_string(),
                state,
                version: version.unwrap_or("-").into(),
            }
        };
        let nodes: Vec<_> = self.machines().0.iter().map(health).collect();
        let unwell = nodes.iter().filter(|node| matches!(node.state, "Missing" | "NotReady"));
        problems.extend(unwell.map(|node| format!("the node {} is {}", node.name, node.state)));
        Ok(Health { nodes, problems })
    }
}
