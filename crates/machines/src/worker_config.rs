//! What a new worker installs. `apply` stores it in a user-data Secret per pool, which only joining machines may read.

use anyhow::Result;
use seatrial_api::Api;
use seatrial_artifacts::Stored;
use seatrial_base::Artifact;
use seatrial_node::Artifacts;
use seatrial_render::machine_api::{self, NAMESPACE};
use seatrial_render::{Blueprint, Keyring, Node};
use seatrial_spec::{Component, Pool, Spec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const KEY: &str = "userData";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkerConfig {
    /// The spec is reduced to one pool, and holds nothing that only a control plane may know.
    pub spec: Spec,
    pub keys: Keyring,
    pub control_planes: Vec<Node>,
    pub artifacts: Vec<(Artifact, Stored)>,
}

impl WorkerConfig {
    pub async fn read(api: &Api, name: &str) -> Result<Self> {
        // The parser's error is dropped, because it could quote a secret.
        serde_json::from_slice(&crate::secret::read(api, name, KEY).await?)
            .map_err(|_| anyhow::anyhow!("the Secret {name} is damaged"))
    }
}

/// Returns one Secret for each pool, and the default one for MachineSets that name none.
pub fn user_data_secrets(blueprint: &Blueprint, artifacts: &Artifacts) -> Result<Vec<Value>> {
    let Some(cloud) = blueprint.spec.cloud() else { return Ok(Vec::new()) };
    let mut spec = Spec { storage: None, releases: Vec::new(), secrets: Default::default(), ..blueprint.spec.clone() };
    spec.components.retain(|component, _| matches!(component, Component::Containerd | Component::KubeProxy));
    spec.artifacts.mirror = None;
    spec.artifacts.agent = None;
    spec.artifacts.bundle = None;
    let of_nodes =
        artifacts.iter().filter(|((artifact, arch), _)| *arch == cloud.arch && *artifact != Artifact::Kubectl);
    let mut artifacts: Vec<_> = of_nodes.map(|((artifact, _), stored)| (*artifact, stored.clone())).collect();
    artifacts.sort_by_key(|(artifact, _)| *artifact);
    let secret = |(name, pool): (String, Option<usize>)| {
        let pools = &blueprint.spec.pools;
        let kubelet =
            pool.map_or(&blueprint.spec.components[&Component::Kubelet], |index| &pools[index].kubelet).clone();
        let pool = Pool {
            name: name.clone(),
            path: Default::default(),
            arch: None,
            machines: Default::default(),
            labels: Default::default(),
            taints: Vec::new(),
            kubelet,
            max_unavailable: 1,
            hardware: None,
        };
        let config = WorkerConfig {
            spec: Spec { pools: vec![pool], ..spec.clone() },
            keys: blueprint.keys.public(),
            control_planes: blueprint.layout.control_planes().cloned().collect(),
            artifacts: artifacts.clone(),
        };
        Ok(seatrial_render::secret(NAMESPACE, &name, &[(KEY, &serde_json::to_string(&config)?)]))
    };
    machine_api::user_data_secret_names(&blueprint.spec).into_iter().map(secret).collect()
}
