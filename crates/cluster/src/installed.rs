//! A cluster as its folder records it, for commands that must work even if the file is missing or invalid.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use crate::platforms::api_port;
use anyhow::{Context as _, Result};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use seatrial_api::Api;
use seatrial_artifacts::{Cache, Lock, Settings, Store};
use seatrial_base::{Arch, Artifact, ExitCode, Failure, one_of};
use seatrial_check::Checked;
use seatrial_engine::Ledger;
use seatrial_node::{Platform, Presence};
use seatrial_render::keys::{expiry, is_due};
use seatrial_render::{Layout, kubeconfig, paths};
use seatrial_spec::{self as spec, PlatformKind, Spec};
use tokio::process::Command;

use crate::existing::Contact;
use crate::persistence::remote_state::ControlPlaneStatus;
use crate::persistence::state::{Applied, ExistingMetadata, Metadata, SshMetadata, State};
use crate::platforms::{Setting, platform};
use crate::{Context, Folder, Validation};

pub struct Installed {
    pub(crate) folder: Folder,
    pub(crate) metadata: Metadata,
    pub(crate) state: Option<State>,
    pub(crate) layout: Layout,
    /// The nodes of Machines that users have made, once the cloud has been asked.
    user_managed: Layout,
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) context: Context,
    /// On the `existing` platform, the kubeconfig context and the UID of the cluster.
    pub(crate) existing: Option<ExistingMetadata>,
    pub(crate) ledger: Ledger,
    /// The error from reading the ledger, if it is damaged and no control plane has supplied a copy.
    pub(crate) ledger_damage: Option<String>,
    /// The cluster name in the file, if the name can be read.
    pub(crate) name_in_file: Option<String>,
    /// The hosts are known only from the file, which may not give their node names.
    are_names_guessed: bool,
    /// The current file, if it is valid.
    pub(crate) current: Option<Applied>,
    /// The file's text, with the secrets redacted.
    pub(crate) shown_config: String,
}

/// Reads the cluster's name, even if the rest of the file has errors.
fn name_in(checked: &Checked) -> Option<String> {
    if let Some(spec) = checked.valid_part(&[]) {
        return Some(spec.name);
    }
    let mut lines = checked.document.sources.first()?.text.lines().skip_while(|line| !line.starts_with("metadata:"));
    let first = lines.next();
    let section: Vec<_> =
        first.into_iter().chain(lines.take_while(|line| !line.starts_with(char::is_alphabetic))).collect();
    Some(serde_saphyr::from_str::<serde_json::Value>(&section.join("\n")).ok()?["metadata"]["name"].as_str()?.into())
}

/// `metadata.json` omits the access settings if they hold a secret. If `state/` is lost too, they come from the file.
fn fill_in_access(metadata: &mut Metadata, spec: Option<&Spec>, state: Option<&State>) -> Result<()> {
    let has_access = metadata.ssh.is_some() || metadata.cloud.is_some() || metadata.existing.is_some();
    if has_access || metadata.platform == PlatformKind::Local {
        return Ok(());
    }
    match spec.filter(|spec| spec.platform.kind() == metadata.platform).map(|spec| (spec, &spec.platform)) {
        Some((spec, spec::Platform::Ssh(settings))) => {
            let hosts = state.map_or_else(|| Layout::provisional(spec), |state| Ok(state.layout.clone()))?;
            metadata.ssh = Some(SshMetadata { settings: settings.clone(), hosts });
        }
        Some((_, spec::Platform::Cloud(cloud))) => metadata.cloud = Some(cloud.clone()),
        _ => {
            let message =
                "the way to the machines holds secrets, so only install-config.yaml has it, and that has errors";
            let help = "set the variables and files that it names; `seatrial check --depth file` shows what is missing";
            return Err(Failure::new(ExitCode::Configuration, message).help(help).into());
        }
    }
    Ok(())
}

impl Installed {
    /// `None` if no cluster was made from this folder.
    pub fn find(folder: &Folder, context: &Context) -> Result<Option<Self>> {
        let Some(mut metadata) = Metadata::read(folder)? else { return Ok(None) };
        // Neither a damaged state nor an invalid file may block a destroy.
        let state =
            State::read(folder).inspect_err(|error| context.progress.note(&format!("{error:#}"))).ok().flatten();
        let (ledger, ledger_damage) = folder.open_ledger();
        let checked = Validation::of_file(&folder.config(), context).ok().map(|validation| validation.checked);
        let spec = checked.as_ref().and_then(|checked| checked.spec());
        let name_in_file = checked.as_ref().and_then(name_in);
        let are_names_guessed = metadata.platform == PlatformKind::Ssh && metadata.ssh.is_none() && state.is_none();
        fill_in_access(
            &mut metadata,
            spec.as_ref().or(state.as_ref().and_then(|it| Some(&it.last.as_ref()?.spec))),
            state.as_ref(),
        )?;
        let mut layout = state.as_ref().map(|state| state.layout.clone()).unwrap_or_default();
        let existing = metadata.existing.clone().map(|mut saved| {
            match spec.as_ref().map(|spec| &spec.platform) {
                Some(spec::Platform::Existing(current)) => saved.access = current.clone(),
                _ => saved.access.file = folder.0.join(&saved.access.file),
            }
            saved
        });
        let settings = match (&existing, metadata.ssh.clone(), metadata.cloud.clone()) {
            (Some(existing), ..) => spec::Platform::Existing(existing.access.clone()),
            // Only the service endpoints come from the file, so that no edit changes which resources are borrowed.
            (_, _, Some(mut saved)) => {
                if let Some(now) = spec.as_ref().and_then(Spec::cloud).filter(|now| now.kind() == saved.kind()) {
                    saved.vendor.set_service_endpoints(now.vendor.service_endpoints());
                }
                spec::Platform::Cloud(saved)
            }
            (_, Some(mut saved), _) => {
                layout = layout.with_leaving(&saved.hosts);
                for path in
                    [&mut saved.settings.private_key_file, &mut saved.settings.known_hosts_file].into_iter().flatten()
                {
                    *path = std::path::absolute(folder.0.join(&path))?;
                }
                let current = spec.as_ref().and_then(|spec| {
                    if let spec::Platform::Ssh(it) = &spec.platform { Some(it.clone()) } else { None }
                });
                spec::Platform::Ssh(current.unwrap_or(saved.settings))
            }
            _ => spec::Platform::Local { egress: false },
        };
        let api_port = api_port(&settings, &metadata.cluster_id, state.as_ref())?;
        let setting = Setting {
            cluster_id: &metadata.cluster_id,
            api_port,
            keys: state.as_ref().map(|state| &state.keys),
            ledger: &ledger,
            cache: Cache::of_user()?,
            mirror: None,
        };
        let platform = platform(&settings, setting, context)?;
        let shown_config = checked.as_ref().map(|checked| checked.document.quotable_text()).unwrap_or_default();
        let current = spec.zip(checked).map(|(spec, it)| Applied { spec, config: it.document.sources[0].text.clone() });
        let (folder, context) = (folder.clone(), context.clone());
        Ok(Some(Self {
            folder,
            metadata,
            state,
            layout,
            user_managed: Layout::default(),
            platform,
            context,
            existing,
            ledger,
            ledger_damage,
            name_in_file,
            are_names_guessed,
            current,
            shown_config,
        }))
    }

    /// Asks a cloud which machines there are now.
    pub(crate) async fn refresh(&mut self) -> Result<()> {
        if self.metadata.cloud.is_some() {
            let inventory = self.platform.inventory().await?;
            self.layout = inventory.nodes;
            self.user_managed = inventory.user_managed;
        }
        Ok(())
    }

    /// Like [`Self::refresh`], and also takes the control planes' state, since another copy of the folder may have
    /// changed the cluster. Their locks are held until the result is dropped.
    pub(crate) async fn catch_up(&mut self, lock: bool) -> Result<ControlPlaneStatus> {
        self.refresh().await?;
        self.layout = self.layout.with_leaving(&self.platform.inventory().await?.nodes);
        if self.are_names_guessed {
            self.learn_names().await;
        }
        let (control_planes, mut control_plane_status): (Vec<_>, _) =
            (self.layout.control_planes().cloned().collect(), ControlPlaneStatus::default());
        control_plane_status.ask(&*self.platform, &control_planes, &self.metadata.cluster_id, lock).await?;
        let Some(copy) = control_plane_status.newest.take() else { return Ok(control_plane_status) };
        let is_newer = self.state.as_ref().is_none_or(|own| own.rank() < copy.state.rank());
        if let Some(damage) = self.ledger_damage.take() {
            self.context.progress.note(&format!("{damage}; a control plane's copy is used"));
        }
        if is_newer || self.ledger.entries().is_empty() {
            copy.ledger.into_values().for_each(|entry| self.ledger.supplement(entry));
        }
        if is_newer {
            self.layout = match self.are_names_guessed {
                true => copy.state.layout.with_leaving(&self.layout),
                false => self.layout.with_leaving(&copy.state.layout),
            };
            self.state = Some(copy.state);
        }
        Ok(control_plane_status)
    }

    /// Asks each host for its node name. An unreachable host keeps the name guessed from the file, and fails later
    /// under that name.
    async fn learn_names(&mut self) {
        let asked =
            join_all(self.layout.0.iter().map(async |node| Presence::ask(&self.platform.shell(node)).await)).await;
        for (node, presence) in self.layout.0.iter_mut().zip(asked) {
            if let Some(owner) =
                presence.ok().and_then(|it| it.owner).filter(|it| it.cluster_id == self.metadata.cluster_id)
            {
                node.name = owner.node;
            }
        }
    }

    /// The file's nodes, and those of users' MachineSets.
    pub(crate) fn machines(&self) -> Layout {
        self.layout.with_leaving(&self.user_managed)
    }

    pub fn open(folder: &Folder, context: &Context) -> Result<Self> {
        let none = || {
            let failure = Failure::new(ExitCode::Other, format!("no cluster was made from {folder}"));
            failure.help("run `seatrial create cluster`, or name the cluster's folder with --dir").into()
        };
        Self::find(folder, context)?.ok_or_else(none)
    }

    /// Like [`Self::open`], and also asks a cloud which machines there are now.
    pub async fn with_current_machines(folder: &Folder, context: &Context) -> Result<Self> {
        let mut installed = Self::open(folder, context)?;
        installed.refresh().await?;
        Ok(installed)
    }

    pub fn name(&self) -> &str {
        &self.metadata.cluster_name
    }

    pub fn is_ours(&self) -> bool {
        self.existing.is_none()
    }

    pub(crate) fn require_nodes(&self) -> Result<(), Failure> {
        let failure = || {
            Failure::new(ExitCode::Usage, "this needs nodes that seatrial has set up, and the platform is `existing`")
        };
        self.is_ours().then_some(()).ok_or_else(failure)
    }

    pub(crate) async fn api(&self) -> Result<Arc<Api>> {
        match &self.existing {
            Some(existing) => Ok(Contact::make(&existing.access, Some(&existing.uid)).await?.api),
            None => Ok(Arc::new(Api::new(&self.kubeconfig()?).await?)),
        }
    }

    /// The user's kubeconfig. Its certificate is renewed first if it expires soon.
    pub(crate) fn kubeconfig(&self) -> Result<String> {
        let text = self.folder.read_kubeconfig()?;
        let Some((state, (certificate, endpoints))) = self.state.as_ref().zip(seatrial_render::read_kubeconfig(&text))
        else {
            return Ok(text);
        };
        if !expiry(&certificate).is_some_and(|ends| is_due(ends, Spec::DEFAULT_VALIDITY)) {
            return Ok(text);
        }
        let renewed = kubeconfig(&state.keys, &state.keys.clone().admin()?, &endpoints);
        self.folder.write_kubeconfig(&renewed).map(|()| renewed)
    }

    pub(crate) fn store(&self) -> Result<Arc<Store>> {
        let lock = Lock::read(&self.folder.lock_file())?
            .context("seatrial.lock is missing; `seatrial apply` writes it again")?;
        let artifacts = self.current.as_ref().map(|current| &current.spec.artifacts);
        let (mirror, bundle) =
            (artifacts.and_then(|it| it.mirror.clone()), artifacts.and_then(|it| it.bundle.as_deref()));
        let settings = Settings { source: lock.source, kubernetes: lock.kubernetes, mirror, agent: None };
        Ok(Arc::new(Store::new(Cache::open(bundle)?, settings, Some(lock), self.context.progress.clone())))
    }

    /// A kubectl command of the cluster's Kubernetes version, pointed at a server that answers.
    pub async fn kubectl(&self) -> Result<std::process::Command> {
        let (api, store) = (self.api().await?, self.store()?);
        let (program, chosen) = tokio::join!(store.verified(Artifact::Kubectl, Arch::NATIVE), api.find_ready_server());
        let mut command = std::process::Command::new(program?.path);
        let kubeconfig =
            self.existing.as_ref().map_or(self.folder.kubeconfig(), |existing| existing.access.file.clone());
        command.env("KUBECONFIG", std::path::absolute(kubeconfig)?);
        // If no server answers, kubectl reports that itself, and some of its commands need no server.
        if let Some((context, _)) = chosen.ok().filter(|(_, is_first)| !is_first || !self.is_ours()) {
            command.arg(format!("--context={context}"));
        }
        Ok(command)
    }

    /// Calls `passed` after each step.
    pub async fn verify(&self, passed: impl Fn(&str)) -> Result<()> {
        self.require_nodes()?;
        crate::commands::verify::verify(&*self.api().await?, passed).await
    }

    /// Writes the archive, and returns what could not be collected. The archive lists those gaps too.
    pub async fn gather(&mut self, path: &Path) -> Result<Vec<String>> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        seatrial_base::files::require_replaceable(path, "empty file", || false)?;
        let mut archive = crate::commands::gather::Archive::new();
        if let Err(error) = self.catch_up(false).await {
            archive.gaps.push(format!("{error:#}"));
        }
        let mut secrets = self.context.secrets.all();
        if let Some(state) = &self.state {
            for key in state.keys.secrets() {
                secrets.add_pieces(key);
            }
            secrets.extend(&state.secrets_used());
        }
        if let Some(current) = &self.current {
            secrets.extend(&crate::commands::gather::secrets_of(&current.spec));
        }
        archive.add_file(&self.folder.metadata())?;
        archive.add_file(&self.folder.lock_file())?;
        archive.add(crate::persistence::folder::CONFIG, &self.shown_config);
        let (api, has_machine_api) = (self.api().await, self.metadata.cloud.is_some());
        archive.add_cluster(&self.machines().0, &*self.platform, api, has_machine_api, &*self.context.progress).await;
        archive.write(path, &self.metadata.cluster_id, &secrets)
    }

    /// Imports an image archive on every node, and returns the number of nodes.
    pub async fn load_image(&self, archive: &Path) -> Result<usize> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        let open = || {
            File::open(archive)
                .map_err(|error| Failure::new(ExitCode::Usage, format!("cannot read {}: {error}", archive.display())))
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
                let failure = Failure::new(ExitCode::Usage, "the archive names no image, so no pod could ask for it");
                return Err(failure.help("save it by name and tag, as in `docker save app:1 -o app.tar`").into());
            }
            task.finish();
            anyhow::Ok(())
        };
        let Layout(nodes) = self.machines();
        stream::iter(nodes.iter().map(import)).buffer_unordered(8).try_collect::<()>().await?;
        Ok(nodes.len())
    }

    /// A command that runs `words` as root on a node.
    pub async fn shell(&self, node: &str, words: &[&str], terminal: bool) -> Result<Command> {
        self.require_nodes()?;
        self.platform.require_access(true)?;
        let machines = self.machines();
        let names = || one_of(machines.0.iter().map(|node| &node.name));
        let node = machines.node(node).ok_or_else(|| {
            Failure::new(ExitCode::Usage, format!("there is no node `{node}`")).help(format!("choose {}", names()))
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
