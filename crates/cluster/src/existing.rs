//! The `existing` platform: a cluster that someone else built. It has no machines of ours, only an API.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use seatrial_base::{ExitCode, Failure, Version};
use seatrial_check::ExistingCluster;
use seatrial_config::model::CloudProvider;
use seatrial_engine::{Remover, ResourceMeta};
use seatrial_node::{Artifacts, Platform, Preflight, Shell};
use seatrial_node::{Host, PlatformResources, Session};
use seatrial_render::{Blueprint, Endpoint, Layout, Node};
use seatrial_spec::{KubeconfigContext, Spec};

use seatrial_api::{Api, ListParams, NodeExt};

const PROVIDER_IDS: [(&str, CloudProvider); 4] = [
    ("aws:", CloudProvider::Aws),
    ("gce:", CloudProvider::Gce),
    ("openstack:", CloudProvider::OpenStack),
    ("ibm", CloudProvider::IbmCloud),
];

/// The cluster behind a kubeconfig.
pub(crate) struct Contact {
    pub api: Arc<Api>,
    /// The UID of `kube-system`, which identifies the cluster for its whole life.
    pub uid: String,
    pub facts: ExistingCluster,
}

impl Contact {
    /// Connects to the cluster. `known` is the UID of the cluster that the folder was applied to.
    pub async fn make(access: &KubeconfigContext, known: Option<&str>) -> Result<Self> {
        let api = Api::of_user(access).await?;
        api.find_ready_server().await.map_err(|error| {
            Failure::from_error(error, ExitCode::Infrastructure).help("check that kubectl reaches it with this context")
        })?;
        let uid = api.cluster_uid().await?;
        if known.is_some_and(|known| known != uid) {
            let failure = Failure::new(
                ExitCode::Configuration,
                "the kubeconfig leads to another cluster than the one this folder was applied to",
            );
            return Err(failure.help("point it back, or use a new folder for the new cluster").into());
        }
        let reported = api.version().await?;
        let release = reported.git_version.split(['-', '+']).next().unwrap_or_default();
        let version: Version = release.parse().map_err(anyhow::Error::msg)?;
        let nodes = api.all::<k8s_openapi::api::core::v1::Node>().list_with(&ListParams::default().limit(50)).await?;
        let cloud_of = |id: &str| PROVIDER_IDS.iter().find(|(start, _)| id.starts_with(start)).map(|(_, cloud)| *cloud);
        let cloud = nodes.iter().filter_map(|node| node.provider_id()).find_map(cloud_of);
        Ok(Self { api: Arc::new(api), uid, facts: ExistingCluster { version, cloud } })
    }
}

pub(crate) struct NoMachines;

#[async_trait]
impl Platform for NoMachines {
    async fn preflight(&self, _: &Spec, _: Option<&str>) -> Result<Preflight> {
        Ok(Preflight::default())
    }

    async fn resources(&self, _: &Blueprint, _: &Artifacts) -> Result<PlatformResources> {
        Ok(PlatformResources::default())
    }

    fn implied_resources(&self, _: &[Node]) -> Vec<ResourceMeta> {
        Vec::new()
    }

    fn shell(&self, _: &Node) -> Shell {
        Shell(Arc::new(Self))
    }

    async fn endpoints(&self, _: &str, _: &Layout) -> Result<Vec<Endpoint>> {
        Ok(Vec::new())
    }

    fn deletes_disks(&self) -> bool {
        false
    }
}

#[async_trait]
impl Remover for NoMachines {
    async fn delete(&self, meta: &ResourceMeta) -> Result<()> {
        bail!("{} is not seatrial's to delete", meta.id)
    }
}

#[async_trait]
impl Host for NoMachines {
    async fn session(&self, _: &[&str], _: bool) -> Result<Session> {
        bail!("seatrial has no access to the nodes of an existing cluster")
    }
}
