//! A cluster that a command is about to plan for or to change, and how its state is saved.

use std::sync::Arc;

use anyhow::Result;
use seatrial_api::Api;
use seatrial_artifacts::Store;
use seatrial_base::{Observed, Version};
use seatrial_engine::{Ledger, ResourceId};
use seatrial_node::Platform;
use seatrial_render::{Layout, Node, kubeconfig};
use seatrial_spec::{self as spec, Spec};

use crate::commands::gather::secrets_of;
use crate::persistence::immutable::ImmutableFields;
use crate::persistence::issuers;
use crate::persistence::remote_state::{self, ControlPlaneStatus, RemoteState};
use crate::persistence::state::{Applied, Metadata, SshMetadata, State};
use crate::resources::addons::Addons;
use crate::{Context, Folder};

/// A file that has passed validation, and all that is known of its cluster.
pub struct Cluster {
    pub(crate) spec: Spec,
    /// The file's text.
    pub(crate) config: String,
    /// The nodes that the cluster should have. `state.layout` lists the nodes that it has now.
    pub(crate) layout: Layout,
    /// The nodes of Machines that users have made.
    pub(crate) user_managed: Layout,
    pub(crate) folder: Folder,
    pub(crate) metadata: Metadata,
    pub(crate) state: State,
    pub(crate) ledger: Ledger,
    pub(crate) control_plane_status: ControlPlaneStatus,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) store: Arc<Store>,
    /// The spec and the artifact store for each intermediate version of an upgrade. All have passed the trial.
    pub(crate) intermediate_versions: Vec<(Spec, Arc<Store>)>,
    pub(crate) context: Context,
    /// On the `existing` platform, the API that the user's kubeconfig reaches.
    pub(crate) existing_api: Option<Arc<Api>>,
    /// Whether seatrial creates the default StorageClass. It does not if the cluster has its own.
    pub(crate) makes_class: bool,
    /// `Known` if the API answered during validation, which means that the checks which need it have run.
    pub(crate) api_reachable: Observed<()>,
}

impl Cluster {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether seatrial built the cluster, and has written a kubeconfig for it.
    pub fn is_ours(&self) -> bool {
        self.existing_api.is_none()
    }

    /// Whether seatrial built the cluster, and its API has answered once.
    pub(crate) fn is_bootstrapped(&self) -> bool {
        self.is_ours() && self.ledger.was_applied(&ResourceId::Api)
    }

    /// The Kubernetes version that every node has run, if the cluster has come up.
    pub(crate) fn current_version(&self) -> Option<Version> {
        self.state.current_version.filter(|_| self.is_bootstrapped())
    }

    pub(crate) async fn api(&self) -> Result<Arc<Api>> {
        match &self.existing_api {
            Some(api) => Ok(api.clone()),
            None => self.state.api(&*self.platform, &self.spec.name, &self.all_nodes()).await,
        }
    }

    pub(crate) async fn addons(&self) -> Result<Arc<Addons>> {
        Ok(Addons::new(self.api().await?, self.store.clone(), &self.metadata.cluster_id, self.context.progress.clone()))
    }

    /// The file's nodes, followed by the nodes that are being removed.
    pub(crate) fn all_nodes(&self) -> Layout {
        self.layout.with_leaving(&self.state.layout)
    }

    /// The nodes that the file no longer has.
    pub(crate) fn leaving_nodes(&self) -> Vec<Node> {
        self.all_nodes().0.split_off(self.layout.0.len())
    }

    /// Waits for machines that have just started, learns their addresses, and locks the control planes among them.
    pub(crate) async fn connect_to_machines(&mut self) -> Result<()> {
        self.platform.wait_for_boot(&self.layout).await?;
        if self.spec.cloud().is_some() {
            let found = self.platform.inventory().await?.nodes;
            for node in self.layout.0.iter_mut().chain(&mut self.state.layout.0) {
                if let Some(instance) = found.node(&node.name).filter(|instance| instance.address.assigned().is_some())
                {
                    *node = Node { pool: node.pool.clone(), ..instance.clone() };
                }
            }
        }
        let control_planes: Vec<_> = self.all_nodes().control_planes().cloned().collect();
        self.control_plane_status.ask(&*self.platform, &control_planes, &self.metadata.cluster_id, true).await
    }

    /// Records the change before it starts. The control planes get the record first, so that no other copy of the
    /// folder can miss it.
    pub(crate) async fn record_intent(&mut self, has_changes: bool) -> Result<()> {
        let admin = self.state.keys.admin()?;
        self.state.layout = self.all_nodes();
        self.state.current_version = self.current_version().or(Some(self.spec.version));
        self.state.secrets = self.state.secrets_used();
        self.state.secrets.extend(&secrets_of(&self.spec));
        if has_changes {
            self.state.generation += 1;
            self.state.applying = true;
            self.state.needs_probe = true;
            self.state.applied = self.spec.digest();
            self.state.immutable = ImmutableFields::of(&self.spec);
            remote_state::publish(&*self.platform, &self.control_plane_status.reachable, &self.remote_state()).await?;
        }
        self.metadata.generation = self.state.generation;
        self.save().await?;
        self.store.lockfile().write(&self.folder.lock_file())?;
        if !self.is_ours() {
            return Ok(());
        }
        let endpoints = self.platform.endpoints(&self.spec.name, &self.layout).await?;
        self.folder.write_kubeconfig(&kubeconfig(&self.state.keys, &admin, &endpoints))
    }

    pub(crate) fn record_success(&mut self) {
        self.state.needs_probe = false;
        self.state.issuers = issuers::used(&self.state);
        self.state.current_version = Some(self.spec.version);
        self.state.last = Some(Applied { spec: self.spec.clone(), config: self.config.clone() });
    }

    /// Records that the change has ended, whether it succeeded or not.
    pub(crate) async fn record_end(&mut self) -> Result<()> {
        self.state.applying = false;
        if self.state.uid.is_none() && self.is_bootstrapped() && !self.state.restoring {
            let api = self.api().await?;
            // After a failure the API may be down, and then the next apply learns the UID.
            if api.find_ready_server().await.is_ok() {
                self.state.uid = api.cluster_uid().await.ok();
            }
        }
        self.save().await?;
        let control_planes: Vec<_> = self.layout.control_planes().cloned().collect();
        remote_state::publish(&*self.platform, &control_planes, &self.remote_state()).await
    }

    pub(crate) fn remote_state(&self) -> RemoteState {
        RemoteState { state: self.state.clone(), ledger: self.ledger.entries() }
    }

    /// Writes the folder. `metadata.json` comes first, as it is all that `destroy` needs.
    pub(crate) async fn save(&mut self) -> Result<()> {
        let here = std::path::absolute(&self.folder.0)?;
        if let Some(path) = self.metadata.existing.as_mut().map(|existing| &mut existing.access.file) {
            *path = path.strip_prefix(&here).unwrap_or(path).into();
        }
        if let spec::Platform::Ssh(settings) = &self.spec.platform {
            let mut settings = settings.clone();
            for path in [&mut settings.private_key_file, &mut settings.known_hosts_file].into_iter().flatten() {
                *path = path.strip_prefix(&here).unwrap_or(path).into();
            }
            self.metadata.ssh = Some(SshMetadata { settings, hosts: self.state.layout.clone() });
        }
        if self.spec.cloud().is_some() {
            self.metadata.cloud = self.platform.complete_spec(&self.spec).await?.cloud().cloned();
            self.state.immutable.settle_cloud(&self.spec);
        }
        self.folder.prepare()?;
        let mut secrets = self.state.secrets_used();
        secrets.extend(&self.spec.secrets);
        self.metadata.write(&self.folder, &secrets)?;
        // A ledger adopted from a control plane must be saved before the state, which says that the folder is up to
        // date.
        self.ledger.compact()?;
        self.state.write(&self.folder)
    }
}
