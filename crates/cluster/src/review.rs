//! All that comes before a change: the file's rules, the hosts' answers, the cluster's past, and the trial.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use seatrial_artifacts::{Cache, Lock, Settings, Store};
use seatrial_base::{Failure, Stage, Version};
use seatrial_check::spec::{self, Machine, Pool};
use seatrial_check::{Checked, Options, Spec, unimplemented};
use seatrial_config::{Code, Document, Path};
use seatrial_engine::Ledger;
use seatrial_helm::{Helm, ValueFlags, release_from_flags};
use seatrial_node::{Platform, api_id};
use seatrial_render::{Identity, Layout};

use crate::addons::preflight;
use crate::existing::{Contact, NoMachines};
use crate::fixed::{cannot_change, layout_violations};
use crate::saved::{ExistingMetadata, Metadata, State};
use crate::{Cluster, Context, Folder, manifests, replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    File,
    Trial,
    Live,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Judge the file. It needs no rights, and takes fields that cannot be applied yet.
    Check,
    /// Look at the cluster as it is, even where a host does not answer.
    Inspect,
    Plan,
    /// Copy artifacts. That needs no trial.
    Stage,
    Change,
}

pub struct Review {
    pub checked: Checked,
    /// The cluster, if the review went as deep as that and found no error.
    pub cluster: Option<Cluster>,
    context: Context,
    file: PathBuf,
    folder: Option<Folder>,
    lock: Option<Lock>,
    store: Option<Arc<Store>>,
}

impl Review {
    pub fn of_file(file: &FilePath, context: &Context) -> Result<Self> {
        let folder = Folder::of_file(file);
        let lock = folder.as_ref().map(|folder| Lock::read(&folder.lock_file())).transpose()?.flatten();
        let checked = Checked::file(
            file,
            Options {
                source: context.source,
                locked_version: lock.as_ref().map(|lock| lock.kubernetes),
                existing: None,
            },
        );
        context.secrets.add(&checked.document.secrets);
        Ok(Self { checked, cluster: None, context: context.clone(), file: file.into(), folder, lock, store: None })
    }

    /// The trial of a chart that belongs to no install-config.
    pub async fn of_chart(flags: &ValueFlags, kubernetes: Option<Version>, context: &Context) -> Result<Document> {
        let version = kubernetes.map(|version| format!("kubernetes: {{version: {version}}}")).unwrap_or_default();
        let text = format!("apiVersion: v1\nmetadata: {{name: trial}}\nplatform: {{local: {{}}}}\n{version}");
        let plain = Checked::text("trial", text.into(), Options { source: context.source, ..Options::default() });
        let unsupported = || {
            Failure::new(Stage::Usage, "the source lacks this release of Kubernetes")
                .help("choose 1.31 or later; for the newest, pass `--artifacts upstream`")
        };
        let store = new_store(&plain.spec().ok_or_else(unsupported)?, None, context)?;
        let mut document = Document::default();
        document.is_read_only = true;
        let release = release_from_flags(flags, &Helm::new(&store).await?, &mut document).await?;
        context.secrets.add(&document.secrets);
        if let Some(release) = release {
            seatrial_trial::run_chart(&release, &mut document, &plain, &store, &*context.progress).await?;
        }
        Ok(document)
    }

    /// Someone else's cluster has a say in what the file means: its release, and its cloud.
    async fn contact(&mut self) -> Result<Option<Contact>> {
        let Some(spec::Platform::Existing(access)) = self.sound_platform().map(|spec| spec.platform) else {
            return Ok(None);
        };
        let saved = self.folder.as_ref().map(Metadata::read).transpose()?.flatten().and_then(|saved| saved.existing);
        let contact = Contact::make(&access, saved.as_ref().map(|saved| saved.uid.as_str())).await?;
        self.checked = Checked::file(
            &self.file,
            Options { source: self.context.source, locked_version: None, existing: Some(contact.facts) },
        );
        let (theirs, ours) = (contact.facts.version, self.checked.input.as_ref().map(|input| input.version()));
        if let Some(ours) = ours.filter(|ours| ours.minor != theirs.minor) {
            self.context
                .progress
                .note(&format!("the cluster runs Kubernetes {theirs}; the nearest that the trial has is {ours}"));
        }
        Ok(Some(contact))
    }

    fn sound_platform(&self) -> Option<Spec> {
        self.checked.sound_part(&[]).filter(|_| !self.checked.document.has_doubts(&Path::of("platform")))
    }

    pub async fn deepen(&mut self, depth: Depth, purpose: Purpose) -> Result<()> {
        let contact = if depth == Depth::Live { self.contact().await? } else { None };
        let served = match &contact {
            Some(contact) => contact.api.api_versions().await?,
            None => Default::default(),
        };
        if purpose != Purpose::Check {
            unimplemented::refuse(&mut self.checked);
        }
        let unjudged: Vec<_> = unimplemented::used(&self.checked).iter().map(|path| format!("`{path}`")).collect();
        if purpose == Purpose::Check && !unjudged.is_empty() {
            self.context
                .progress
                .note(&format!("this release checks the form of {}, but cannot apply it", unjudged.join(", ")));
        }
        let is_file_sound = !self.checked.document.has_errors();
        let (mut asked, mut tried) = (false, false);
        if depth == Depth::Live
            && let Some(spec) = self.sound_platform()
        {
            self.cluster = self.open(spec, contact, purpose).await?;
            if let Some(cluster) = self.cluster.as_mut().filter(|it| !it.is_ours() || it.ledger.was_applied(&api_id()))
            {
                let addons = cluster.addons().await?;
                if addons.api.choose().await.is_ok() {
                    cluster.makes_class = preflight(&addons, &cluster.spec, &mut self.checked.document).await?;
                }
            }
            asked = true;
        }
        if depth > Depth::File
            && !matches!(purpose, Purpose::Inspect | Purpose::Stage)
            && let Some(spec) = self.checked.sound_part(&[])
        {
            let store = self.store(&spec)?;
            tried = seatrial_trial::run(&mut self.checked, served, &store, &*self.context.progress).await?;
        }
        // A finding that an error has kept from coming up may still be what an `allow` entry is for.
        let is_whole = !self.checked.document.has_errors();
        self.checked.report_unused_allowances(|code| match code {
            Code::HostUnfit => is_whole && asked,
            Code::NoEffect | Code::Deprecated | Code::Unjudged | Code::Inactive => is_whole && tried,
            Code::MissingKind | Code::UnsupportedPairing => is_whole && tried && asked,
            _ => is_whole,
        });
        if self.checked.document.has_errors() && !(purpose == Purpose::Inspect && is_file_sound) {
            self.cluster = None;
        }
        Ok(())
    }

    /// Writes `manifests/`, and returns how many files it has.
    pub fn write_manifests(&self) -> Result<usize> {
        let (spec, folder) = self.checked.spec().zip(self.folder.clone()).context("the file has errors")?;
        let known = State::read(&folder)?.map(|state| state.layout).unwrap_or_default();
        let facts = self.platform(&spec, "", 0)?.map(|platform| platform.likely_facts()).unwrap_or_default();
        let layout = Layout::plan(&spec, &known, |pool, machine| remembered(&known, pool, machine))?;
        manifests::write(&folder, spec, layout, &facts)
    }

    fn store(&mut self, spec: &Spec) -> Result<Arc<Store>> {
        let store = new_store(spec, self.lock.clone(), &self.context)?;
        Ok(self.store.get_or_insert(Arc::new(store)).clone())
    }

    fn platform(&self, spec: &Spec, cluster_id: &str, api_port: u16) -> Result<Option<Arc<dyn Platform>>> {
        let Context { progress, prompt, .. } = self.context.clone();
        Ok(match &spec.platform {
            spec::Platform::Local { .. } => Some(seatrial_local::Local::new(
                cluster_id,
                api_port,
                Cache::of_user()?,
                spec.artifacts.mirror.clone(),
                progress,
            )),
            spec::Platform::Ssh(settings) => Some(Arc::new(seatrial_ssh::Ssh::new(settings.clone(), prompt))),
            spec::Platform::Existing(_) => Some(Arc::new(NoMachines)),
            spec::Platform::Gcp | spec::Platform::IbmCloud => None,
        })
    }

    /// Asks the hosts, and brings together what the folder and the control planes remember.
    async fn open(&mut self, spec: Spec, contact: Option<Contact>, purpose: Purpose) -> Result<Option<Cluster>> {
        let saved = self.folder.as_ref().map(Metadata::read).transpose()?.flatten();
        let saved_state = self.folder.as_ref().map(State::read).transpose()?.flatten();
        if let Some(saved) = &saved
            && !self.is_same_cluster(&spec, saved)
        {
            return Ok(None);
        }
        let mut metadata = saved.clone().unwrap_or_else(|| Metadata::new(&spec.name, spec.platform.name()));
        if let (spec::Platform::Existing(access), Some(contact)) = (&spec.platform, &contact) {
            metadata.existing = Some(ExistingMetadata { access: access.clone(), uid: contact.uid.clone() });
        }
        let api_port =
            seatrial_local::api_port(&metadata.cluster_id, saved_state.as_ref().map(|state| state.api_port))?;
        let Some(platform) = self.platform(&spec, &metadata.cluster_id, api_port)? else { return Ok(None) };
        let found = platform.reconnoitre(&spec, saved.as_ref().map(|saved| saved.cluster_id.as_str())).await?;
        self.checked.document.report_all(found.findings);
        let has_errors = self.checked.document.has_errors();
        if let Err(error) = platform.require_access(purpose == Purpose::Change) {
            let changes = saved_state.iter().flat_map(|state| state.fixed.violations(&spec));
            changes.for_each(|finding| self.checked.document.report(finding));
            return if purpose == Purpose::Check || has_errors { Ok(None) } else { Err(error) };
        }
        if let Some(owner) = found.owner {
            metadata.cluster_id = owner.cluster_id;
        }

        let lay_out = |known: &Layout| {
            let identify = |pool: &Pool, machine: &Machine| {
                let asked = machine.login.as_ref().and_then(|login| found.identities.get(login)).cloned();
                asked.unwrap_or_else(|| remembered(known, pool, machine))
            };
            Layout::plan(&spec, known, identify).map_err(|error| Failure::from_error(&error, Stage::Configuration))
        };
        let known = saved_state.as_ref().map(|state| state.layout.clone()).unwrap_or_default();
        let control_planes: Vec<_> = lay_out(&known)?.with_leaving(&known).control_planes().cloned().collect();
        let mut visit = replica::visit(
            &*platform,
            &control_planes,
            &metadata.cluster_id,
            matches!(purpose, Purpose::Change | Purpose::Stage),
        )
        .await?;

        let ledger =
            self.folder.as_ref().map_or(Ok(Ledger::new("".as_ref())), |folder| Ledger::open(&folder.state()))?;
        let is_newer = |replica: &replica::Replica| {
            saved_state.as_ref().is_none_or(|own| own.generation < replica.state.generation)
        };
        let state = match (visit.newest.take().filter(is_newer), saved_state) {
            (Some(replica), _) => {
                self.context.progress.note(
                    "a control plane has a newer copy of the cluster's state than this folder, so that one is used",
                );
                ledger.adopt(replica.ledger);
                replica.state
            }
            (None, Some(state)) if saved.is_some() || !state.layout.0.is_empty() && !visit.holders.is_empty() => state,
            (None, Some(_)) => {
                return Err(lost("metadata.json is missing, though `state` is there", "restore it from git").into());
            }
            (None, None)
                if visit.is_alive || visit.newcomers.len() < control_planes.len() && saved.is_some() && !has_errors =>
            {
                let help = "restore `state` from a copy, or start a control plane; failing that, destroy the cluster and create it again";
                return Err(lost("the cluster's keys are lost, and no control plane has a copy to give", help).into());
            }
            (None, None) => State::new(api_port)?,
        };
        if state.destroying && purpose != Purpose::Check {
            return Err(
                lost("this cluster is half destroyed", "run `seatrial destroy cluster` to finish that first").into()
            );
        }

        let layout = lay_out(&state.layout)?;
        let mut violations = state.fixed.violations(&spec);
        if !has_errors && state.generation > 0 {
            violations.extend(layout_violations(&spec, &state.layout, &layout, ledger.was_applied(&api_id())));
        }
        violations.into_iter().for_each(|finding| self.checked.document.report(finding));
        let Some(folder) = self.folder.clone() else { return Ok(None) };
        let (store, context, state) = (self.store(&spec)?, self.context.clone(), State { api_port, ..state });
        Ok(Some(Cluster {
            spec,
            layout,
            folder,
            metadata,
            state,
            ledger,
            visit,
            platform,
            store,
            context,
            borrowed: contact.map(|it| it.api),
            makes_class: true,
            may_lose_data: false,
        }))
    }

    fn is_same_cluster(&mut self, spec: &Spec, saved: &Metadata) -> bool {
        let checks = [
            ("metadata.name", &saved.cluster_name, spec.name.as_str()),
            ("platform", &saved.platform, spec.platform.name()),
        ];
        let changed: Vec<_> = checks.into_iter().filter(|(_, was, is)| was != is).collect();
        changed.iter().for_each(|(path, was, _)| {
            self.checked.document.report(cannot_change(&Path::of(path), &format!("`{was}`")))
        });
        changed.is_empty()
    }
}

fn new_store(spec: &Spec, lock: Option<Lock>, context: &Context) -> Result<Store> {
    let spec::ArtifactSettings { source, mirror, agent } = spec.artifacts.clone();
    let settings = Settings { source, kubernetes: spec.version, mirror, agent };
    Ok(Store::new(Cache::of_user()?, settings, lock, context.progress.clone()))
}

/// A host that was not asked, or did not answer, is taken to be what it was.
fn remembered(known: &Layout, pool: &Pool, machine: &Machine) -> Identity {
    let same_host = |node: &&seatrial_render::Node| {
        node.login
            .as_ref()
            .zip(machine.login.as_ref())
            .is_some_and(|(a, b)| (&a.address, a.port) == (&b.address, b.port))
    };
    match known.0.iter().find(same_host) {
        Some(node) => Identity { name: node.name.clone(), address: Some(node.address), arch: node.arch },
        None => Identity::from_file(pool, machine),
    }
}

fn lost(message: &str, help: &str) -> Failure {
    Failure::new(Stage::Other, message).help(help)
}
