//! Validates a file before a change: its rules, the hosts' preflight checks, the stored state, and the trial.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{Depth, Purpose};
use anyhow::{Context as _, Result};
use seatrial_api::until;
use seatrial_artifacts::{Cache, Lock, Settings, Store};
use seatrial_base::Observed;
use seatrial_base::{ExitCode, Failure, Version};
use seatrial_check::{Checked, Options};
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_engine::Ledger;
use seatrial_engine::ResourceId;
use seatrial_helm::{Helm, ValueFlags, release_from_flags};
use seatrial_node::{Identities, lay_out_hosts};
use seatrial_spec::{self as spec, Spec};

use crate::commands::manifests;
use crate::existing::Contact;
use crate::persistence::state::{Metadata, State};
use crate::platforms::{Setting, platform};
use crate::resources::addons::preflight;
use crate::{Cluster, Context, Folder};

pub struct Validation {
    pub checked: Checked,
    /// The cluster, if validation ran at [`Depth::Live`] and found no error.
    pub cluster: Option<Cluster>,
    pub(crate) context: Context,
    file: PathBuf,
    options: Options,
    pub(crate) folder: Option<Folder>,
    pub(crate) lock: Option<Lock>,
    store: Option<Arc<Store>>,
}

impl Validation {
    pub fn of_file(file: &FilePath, context: &Context) -> Result<Self> {
        Self::with(file, Options::default(), context)
    }

    /// Reads the file for `seatrial bundle`, ignoring the bundle that the file names.
    pub fn for_bundle(file: &FilePath, context: &Context) -> Result<Self> {
        Self::with(file, Options { makes_bundle: true, ..Options::default() }, context)
    }

    /// The file as it would be with another `kubernetes.version`.
    pub(crate) fn of_version(file: &FilePath, release: Version, context: &Context) -> Result<Self> {
        Self::with(file, Options { release: Some(release), ..Options::default() }, context)
    }

    fn with(file: &FilePath, options: Options, context: &Context) -> Result<Self> {
        let folder = Folder::of_file(file);
        let lock = folder.as_ref().map(|folder| Lock::read(&folder.lock_file())).transpose()?.flatten();
        let options =
            Options { source: context.source, locked_version: lock.as_ref().map(|lock| lock.kubernetes), ..options };
        let checked = Checked::file(file, options, seatrial_platforms::REGISTRY);
        context.secrets.add(&checked.document.secrets);
        Ok(Self {
            checked,
            cluster: None,
            context: context.clone(),
            file: file.into(),
            options,
            folder,
            lock,
            store: None,
        })
    }

    /// Loads the cluster for a restore without checking the spec, which was validated when it was applied.
    pub(crate) async fn take_as_read(&mut self, spec: Spec, config: &str) -> Result<()> {
        self.checked = Checked::unread(&self.checked.document.sources[0].name, config);
        self.cluster =
            self.load_cluster(spec, None, Purpose::Restore).await?.filter(|_| !self.checked.document.has_errors());
        Ok(())
    }

    /// Runs the trial on a chart that belongs to no install-config.
    pub async fn of_chart(flags: &ValueFlags, kubernetes: Option<Version>, context: &Context) -> Result<Document> {
        let version = kubernetes.map(|version| format!("kubernetes: {{version: {version}}}")).unwrap_or_default();
        let text = format!("apiVersion: v1\nmetadata: {{name: trial}}\nplatform: {{local: {{}}}}\n{version}");
        let plain = Checked::text(
            "trial",
            text.into(),
            Options { source: context.source, ..Options::default() },
            seatrial_platforms::REGISTRY,
        );
        let unsupported = || {
            Failure::new(ExitCode::Usage, "the source lacks this release of Kubernetes")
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

    /// On the `existing` platform, connects and checks the file again, since its meaning depends on the cluster's
    /// version and cloud.
    async fn contact(&mut self) -> Result<Option<Contact>> {
        let Some(spec::Platform::Existing(access)) = self.spec_with_valid_platform().map(|spec| spec.platform) else {
            return Ok(None);
        };
        let saved = self.folder.as_ref().map(Metadata::read).transpose()?.flatten().and_then(|saved| saved.existing);
        let contact = Contact::make(&access, saved.as_ref().map(|saved| saved.uid.as_str())).await?;
        self.checked = Checked::file(
            &self.file,
            Options { locked_version: None, existing: Some(contact.facts), ..self.options },
            seatrial_platforms::REGISTRY,
        );
        let (theirs, ours) = (contact.facts.version, self.checked.input.as_ref().map(|input| input.version()));
        if let Some(ours) = ours.filter(|ours| ours.minor != theirs.minor) {
            self.context
                .progress
                .note(&format!("the cluster runs Kubernetes {theirs}; the nearest that the trial has is {ours}"));
        }
        Ok(Some(contact))
    }

    fn spec_with_valid_platform(&self) -> Option<Spec> {
        self.checked.valid_part(&[]).filter(|_| !self.checked.document.has_doubts(&Path::of("platform")))
    }

    pub async fn validate(&mut self, depth: Depth, purpose: Purpose) -> Result<()> {
        let contact = if depth == Depth::Live { self.contact().await? } else { None };
        let served = match &contact {
            Some(contact) => contact.api.api_versions().await?,
            None => Default::default(),
        };
        let is_file_valid = !self.checked.document.has_errors();
        let (mut asked, mut tried, mut upgrade_findings) = (false, false, Vec::new());
        if depth == Depth::Live
            && let Some(spec) = self.spec_with_valid_platform()
        {
            self.cluster = self.load_cluster(spec, contact, purpose).await?;
            let has_api = |it: &&mut Cluster| {
                purpose != Purpose::Restore && (!it.is_ours() || it.ledger.was_applied(&ResourceId::Api))
            };
            if let Some(cluster) = self.cluster.as_mut().filter(has_api) {
                let addons = cluster.addons().await?;
                // The only API server may be restarting, so an upgrade retries briefly before it gives up.
                let is_upgrade =
                    cluster.state.immutable.target_version().is_some_and(|version| version != cluster.spec.version);
                let timeout = Duration::from_secs(if is_upgrade && purpose.changes() { 10 } else { 0 });
                let answer = until(timeout, || addons.api.find_ready_server()).await.map(drop);
                cluster.api_reachable = Observed::from_result(answer, ExitCode::NotStable);
                if let Observed::Known(()) = cluster.api_reachable {
                    cluster.state.require_uid(&addons.api.cluster_uid().await?)?;
                    cluster.makes_class = preflight(&addons, &cluster.spec, &mut self.checked.document).await?;
                    upgrade_findings = cluster.upgrade_findings(&addons.api).await?;
                } else {
                    let message =
                        "the API does not answer, so the file is not checked against what runs in the cluster";
                    let help = "`seatrial apply` fixes the API first, and then makes those checks";
                    let path = Path::of("platform").key(cluster.spec.platform.name());
                    self.checked.document.report(Finding::warning(Code::Unjudged, &path, message, help).at_key());
                }
            }
            asked = true;
        }
        if depth > Depth::File
            && !matches!(purpose, Purpose::Inspect | Purpose::Stage)
            && let Some(spec) = self.checked.valid_part(&[])
        {
            let store = self.store(&spec)?;
            tried = seatrial_trial::run(&mut self.checked, served, &store, &*self.context.progress).await?;
            if purpose != Purpose::Restore {
                self.try_intermediate_versions().await?;
            }
        }
        // These findings are reported after the trial, which omits each setting that has an error and would otherwise
        // test the old version.
        self.checked.document.report_all(upgrade_findings);
        // An error can hide the finding that an `allow` entry is for, so no entry counts as unused while there is one.
        let is_whole = !self.checked.document.has_errors();
        self.checked.report_unused_allowances(|code| match code {
            Code::HostUnfit | Code::CloudPermission => is_whole && asked,
            // These findings arise only before something is created or upgraded, so their entries never count as
            // unused.
            Code::OverQuota | Code::RemovedApi => false,
            Code::NoEffect | Code::Deprecated | Code::Unjudged | Code::Inactive => is_whole && tried,
            Code::MissingKind | Code::UnsupportedPairing => is_whole && tried && asked,
            _ => is_whole,
        });
        if self.checked.document.has_errors() && !(purpose == Purpose::Inspect && is_file_valid) {
            self.cluster = None;
        }
        Ok(())
    }

    /// Runs the trial on each intermediate version of an upgrade.
    async fn try_intermediate_versions(&mut self) -> Result<()> {
        let Some(cluster) = &mut self.cluster else { return Ok(()) };
        for release in cluster.intermediate_version_numbers() {
            let mut step = Self::of_version(&self.file, release, &self.context)?;
            if let Some(spec) = step.checked.valid_part(&[]) {
                let store = step.store(&spec)?;
                seatrial_trial::run(&mut step.checked, Default::default(), &store, &*self.context.progress).await?;
                cluster.intermediate_versions.push((spec, store));
            }
            let errors = step
                .checked
                .document
                .findings()
                .into_iter()
                .filter(|it| it.severity == seatrial_config::Severity::Error);
            for mut finding in errors.cloned() {
                finding.message += &format!(" (the upgrade passes through {release})");
                self.checked.document.report(finding);
            }
        }
        Ok(())
    }

    /// Writes `manifests/`, and returns how many files it has.
    pub fn write_manifests(&mut self) -> Result<usize> {
        let (spec, folder) = self.checked.spec().zip(self.folder.clone()).context("the file has errors")?;
        let known = State::read(&folder)?.map(|state| state.layout).unwrap_or_default();
        let (cache, ledger) = (self.store(&spec)?.cache.clone(), Ledger::new(&folder.state()));
        let metadata = Metadata::read(&folder)?.unwrap_or_else(|| Metadata::new(&spec.name, spec.platform.kind()));
        let setting = Setting {
            cluster_id: &metadata.cluster_id,
            api_port: None,
            keys: None,
            ledger: &ledger,
            cache,
            mirror: None,
        };
        let platform = platform(&spec.platform, setting, &self.context)?;
        let layout = lay_out_hosts(&spec, &known, &Identities::new())?;
        manifests::write(&folder, spec, layout, |node| platform.shell(node).0.likely_facts())
    }

    pub(crate) fn store(&mut self, spec: &Spec) -> Result<Arc<Store>> {
        match &self.store {
            Some(store) => Ok(store.clone()),
            None => Ok(self.store.insert(Arc::new(new_store(spec, self.lock.clone(), &self.context)?)).clone()),
        }
    }
}

pub(crate) fn new_store(spec: &Spec, lock: Option<Lock>, context: &Context) -> Result<Store> {
    Ok(store_in(Cache::open(spec.artifacts.bundle.as_deref())?, spec, lock, context))
}

pub(crate) fn store_in(cache: Cache, spec: &Spec, lock: Option<Lock>, context: &Context) -> Store {
    let spec::ArtifactSettings { source, mirror, agent, .. } = spec.artifacts.clone();
    Store::new(cache, Settings { source, kubernetes: spec.version, mirror, agent }, lock, context.progress.clone())
}
