//! A cluster as its folder remembers it, for commands that must work whatever has become of the file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_artifacts::{Cache, Lock, Settings, Store};
use seatrial_base::{Arch, Artifact, Failure, Stage, one_of};
use seatrial_check::spec;
use seatrial_node::Platform;
use seatrial_render::{Layout, paths};
use tokio::process::Command;

use crate::api::Api;
use crate::existing::{Contact, NoMachines};
use crate::saved::{ExistingMetadata, Metadata, State};
use crate::{Context, Folder, Review};

pub struct Installed {
    pub(crate) folder: Folder,
    pub(crate) metadata: Metadata,
    pub(crate) state: Option<State>,
    pub(crate) layout: Layout,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) context: Context,
    /// On the `existing` platform, the way to the cluster.
    pub(crate) borrowed: Option<ExistingMetadata>,
    mirror: Option<String>,
}

impl Installed {
    /// `None` if no cluster was made from this folder.
    pub fn find(folder: &Folder, context: &Context) -> Result<Option<Self>> {
        let Some(metadata) = Metadata::read(folder)? else { return Ok(None) };
        // Neither a damaged state nor a broken file may stand in the way of a destroy.
        let state =
            State::read(folder).inspect_err(|error| context.progress.note(&format!("{error:#}"))).ok().flatten();
        let spec = Review::of_file(&folder.config(), context).ok().and_then(|review| review.checked.spec());
        let mut layout = state.as_ref().map(|state| state.layout.clone()).unwrap_or_default();
        let borrowed = metadata.existing.clone().map(|mut saved| {
            match spec.as_ref().map(|spec| &spec.platform) {
                Some(spec::Platform::Existing(current)) => saved.access = current.clone(),
                _ => saved.access.file = folder.0.join(&saved.access.file),
            }
            saved
        });
        let platform: Arc<dyn Platform> = match metadata.ssh.clone() {
            _ if borrowed.is_some() => Arc::new(NoMachines),
            Some(mut saved) => {
                layout = layout.with_leaving(&saved.hosts);
                for path in
                    [&mut saved.settings.private_key_file, &mut saved.settings.known_hosts_file].into_iter().flatten()
                {
                    *path = std::path::absolute(folder.0.join(&path))?;
                }
                let current = spec.as_ref().and_then(|spec| {
                    if let spec::Platform::Ssh(it) = &spec.platform { Some(it.clone()) } else { None }
                });
                Arc::new(seatrial_ssh::Ssh::new(current.unwrap_or(saved.settings), context.prompt.clone()))
            }
            None => {
                let port = seatrial_local::api_port(&metadata.cluster_id, state.as_ref().map(|state| state.api_port))?;
                seatrial_local::Local::new(
                    &metadata.cluster_id,
                    port,
                    Cache::of_user()?,
                    None,
                    context.progress.clone(),
                )
            }
        };
        let mirror = spec.and_then(|spec| spec.artifacts.mirror);
        Ok(Some(Self {
            folder: folder.clone(),
            metadata,
            state,
            layout,
            platform,
            context: context.clone(),
            borrowed,
            mirror,
        }))
    }

    pub fn open(folder: &Folder, context: &Context) -> Result<Self> {
        let none = || {
            let failure = Failure::new(Stage::Other, format!("no cluster was made from {}", folder.0.display()));
            failure.help("run `seatrial create cluster`, or name the cluster's folder with --dir").into()
        };
        Self::find(folder, context)?.ok_or_else(none)
    }

    pub fn name(&self) -> &str {
        &self.metadata.cluster_name
    }

    pub fn is_ours(&self) -> bool {
        self.borrowed.is_none()
    }

    pub(crate) fn require_nodes(&self) -> Result<(), Failure> {
        let failure =
            || Failure::new(Stage::Usage, "this needs nodes that seatrial has set up, and the platform is `existing`");
        self.is_ours().then_some(()).ok_or_else(failure)
    }

    pub(crate) async fn api(&self) -> Result<Arc<Api>> {
        match &self.borrowed {
            Some(existing) => Ok(Contact::make(&existing.access, Some(&existing.uid)).await?.api),
            None => Ok(Arc::new(Api::new(&self.folder.read_kubeconfig()?).await?)),
        }
    }

    pub(crate) fn store(&self) -> Result<Arc<Store>> {
        let lock = Lock::read(&self.folder.lock_file())?
            .context("seatrial.lock is missing; `seatrial apply` writes it again")?;
        let settings =
            Settings { source: lock.source, kubernetes: lock.kubernetes, mirror: self.mirror.clone(), agent: None };
        Ok(Arc::new(Store::new(Cache::of_user()?, settings, Some(lock), self.context.progress.clone())))
    }

    /// The kubectl of the cluster's release, set to a server that answers.
    pub async fn kubectl(&self) -> Result<std::process::Command> {
        let (api, store) = (self.api().await?, self.store()?);
        let (program, chosen) = tokio::join!(store.verified(Artifact::Kubectl, Arch::NATIVE), api.choose());
        let mut command = std::process::Command::new(program?.path);
        let kubeconfig =
            self.borrowed.as_ref().map_or(self.folder.kubeconfig(), |existing| existing.access.file.clone());
        command.env("KUBECONFIG", std::path::absolute(kubeconfig)?);
        // With no server at all, kubectl says so itself, and some of its commands need none.
        if let Some((context, _)) = chosen.ok().filter(|(_, is_first)| !is_first || !self.is_ours()) {
            command.arg(format!("--context={context}"));
        }
        Ok(command)
    }

    /// Imports an image archive on every node, and returns how many those are.
    pub async fn load_image(&self, archive: &Path) -> Result<usize> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        let open = || {
            File::open(archive)
                .map_err(|error| Failure::new(Stage::Usage, format!("cannot read {}: {error}", archive.display())))
        };
        let import = async |node: &seatrial_render::Node| {
            let (file, task) = (open()?, self.context.progress.begin(&node.name, "import the image", None));
            let script = r#"exec "$1" -n k8s.io images import --local -"#;
            let said = self
                .platform
                .shell(node)
                .stream(script, &[&paths::program(Artifact::Ctr)], file)
                .await
                .with_context(|| node.name.clone())?;
            if said.trim().is_empty() {
                let failure = Failure::new(Stage::Usage, "the archive names no image, so no pod could ask for it");
                return Err(failure.help("save it by name and tag, as in `docker save app:1 -o app.tar`").into());
            }
            task.finish();
            anyhow::Ok(())
        };
        stream::iter(self.layout.0.iter().map(import)).buffer_unordered(8).try_collect::<()>().await?;
        Ok(self.layout.0.len())
    }

    /// A command that runs `words` as root on a node.
    pub async fn shell(&self, node: &str, words: &[&str], terminal: bool) -> Result<Command> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        let names = || one_of(self.layout.0.iter().map(|node| &node.name));
        let node = self.layout.node(node).ok_or_else(|| {
            Failure::new(Stage::Usage, format!("there is no node `{node}`")).help(format!("choose {}", names()))
        })?;
        let script = format!(r#"PATH="$PATH:{}"; exec "$@""#, paths::BIN);
        Ok(self
            .platform
            .shell(node)
            .0
            .session(&[&["sh", "-c", &script, "sh"], words].concat(), terminal)
            .await?
            .command)
    }
}
