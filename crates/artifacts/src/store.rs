use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use futures::future::{BoxFuture, try_join_all};
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, Artifact, ExitCode, Failure, Version};
use seatrial_config::model::ArtifactSource;
use tokio::sync::OnceCell;

use crate::cache::ASSEMBLED;
use crate::catalog::{self, Origin, Package};
use crate::download::Downloader;
use crate::index::Indexes;
use crate::lock::Pin;
use crate::offer::Offer;
use crate::{Cache, ChartPin, Lock, Stored, images, unpack};

pub struct Settings {
    pub source: ArtifactSource,
    pub kubernetes: Version,
    pub mirror: Option<String>,
    /// The agent for hosts of another architecture.
    pub agent: Option<PathBuf>,
}

type Request = (Artifact, Arch, bool);

/// One cluster's artifacts. It asks the network only for what the cache lacks.
pub struct Store {
    pub cache: Cache,
    settings: Settings,
    lock: Mutex<Lock>,
    /// The chart pins from the previous lock file. The new lock file keeps only those that are pinned again.
    charts: Vec<ChartPin>,
    downloader: Downloader,
    indexes: Indexes,
    answers: Mutex<HashMap<Request, Arc<OnceCell<Stored>>>>,
}

impl Store {
    pub fn new(cache: Cache, settings: Settings, lock: Option<Lock>, progress: Arc<dyn Progress>) -> Self {
        let mut fresh = Lock::new(settings.kubernetes, settings.source);
        let charts = lock.as_ref().map(|lock| lock.charts.clone()).unwrap_or_default();
        fresh.artifacts =
            lock.filter(|lock| lock.source == settings.source).map(|lock| lock.artifacts).unwrap_or_default();
        let downloader = Downloader::new(settings.mirror.as_deref(), progress);
        Self {
            cache,
            settings,
            lock: Mutex::new(fresh),
            charts,
            downloader,
            indexes: Indexes::default(),
            answers: Mutex::default(),
        }
    }

    /// Returns the lock file's content, with every pin that has been resolved so far.
    pub fn lockfile(&self) -> Lock {
        locked(&self.lock).clone()
    }

    pub fn chart_pin(&self, release: &str, source: &str) -> Result<Option<ChartPin>> {
        let lock = locked(&self.lock);
        let bundle = self.cache.bundle.as_ref();
        let mut pins = lock.charts.iter().chain(&self.charts).chain(bundle.iter().flat_map(|it| &it.manifest.charts));
        match (pins.find(|pin| pin.release == release && pin.source == source), bundle) {
            (None, Some(bundle)) => Err(bundle.lacks("it").into()),
            (pin, _) => Ok(pin.cloned()),
        }
    }

    pub fn pin_chart(&self, pin: ChartPin) {
        let charts = &mut locked(&self.lock).charts;
        charts.retain(|old| old.release != pin.release);
        charts.push(pin);
    }

    pub fn mirror(&self) -> Option<&str> {
        self.settings.mirror.as_deref()
    }

    /// Whether the source provides `artifact`. Upstream has no BusyBox, and its static runc needs no libseccomp.
    pub fn provides(&self, artifact: Artifact) -> bool {
        artifact == Artifact::Agent
            || self.package(images::program_of(artifact).unwrap_or(artifact), Arch::NATIVE).is_ok()
    }

    /// Returns the file with its recorded digest, downloading it if needed. Use [`Self::verified`] before reading it.
    pub async fn describe(&self, artifact: Artifact, arch: Arch) -> Result<Stored> {
        self.answer((artifact, arch, artifact == Artifact::Agent)).await
    }

    pub async fn describe_all(
        &self,
        wanted: impl IntoIterator<Item = (Artifact, Arch)>,
    ) -> Result<HashMap<(Artifact, Arch), Stored>> {
        let provided = wanted.into_iter().filter(|(artifact, _)| self.provides(*artifact));
        let described = provided.map(async |it| anyhow::Ok((it, self.describe(it.0, it.1).await?)));
        Ok(try_join_all(described).await?.into_iter().collect())
    }

    /// Returns the file once its digest was checked in this run. A corrupt one is downloaded again.
    pub async fn verified(&self, artifact: Artifact, arch: Arch) -> Result<Stored> {
        self.answer((artifact, arch, true)).await
    }

    fn answer(&self, request @ (artifact, arch, verify): Request) -> BoxFuture<'_, Result<Stored>> {
        let cell = locked(&self.answers).entry(request).or_default().clone();
        Box::pin(async move {
            let find = || async {
                match images::program_of(artifact) {
                    _ if artifact == Artifact::Agent => self.agent(arch).await,
                    Some(program) => self.image(artifact, program, arch, verify).await,
                    None => self.program(artifact, arch, verify).await,
                }
            };
            let found = cell.get_or_try_init(find).await;
            Ok(found.map_err(|error| Failure::from_error(error, ExitCode::Infrastructure))?.clone())
        })
    }

    async fn agent(&self, arch: Arch) -> Result<Stored> {
        if arch == Arch::NATIVE {
            return Stored::own_binary().await;
        }
        Stored::of(self.settings.agent.clone().with_context(|| format!("there is no agent for {arch}"))?).await
    }

    async fn image(&self, image: Artifact, program: Artifact, arch: Arch, verify: bool) -> Result<Stored> {
        let key = format!("{ASSEMBLED}{}-{}", images::LAYOUT_VERSION, self.describe(program, arch).await?.sha256);
        let assemble = |mut entry| async move {
            let program = self.verified(program, arch).await?;
            tokio::task::spawn_blocking(move || images::assemble(image, &program, arch, &mut entry).map(|()| entry))
                .await?
        };
        self.cache.file(&key, image.file_name(), verify, assemble).await
    }

    async fn program(&self, artifact: Artifact, arch: Arch, verify: bool) -> Result<Stored> {
        let package = &self.package(artifact, arch)?;
        let pin = &self.pin(package, arch).await?;
        let download = |mut entry| async move {
            let url = self.address(package, pin).await?;
            let title = format!("{} {}", pin.name, pin.version);
            let file = self.downloader.fetch(&url, Some(&pin.sha256), &title, &self.cache.folder("packages")?).await?;
            let mut package = package.clone();
            // etcd's archive names its folder after the version.
            package.folder = package.folder.replace(package.version.as_deref().unwrap_or(&pin.version), &pin.version);
            tokio::task::spawn_blocking(move || unpack::unpack(file, &url, &package, &mut entry).map(|()| entry))
                .await?
        };
        let stored = self.cache.file(&entry_key(&pin.sha256), artifact.file_name(), verify, download).await;
        stored.with_context(|| format!("{} {}", pin.name, pin.version))
    }

    fn package(&self, artifact: Artifact, arch: Arch) -> Result<Package> {
        let packages = catalog::packages(self.settings.source, self.settings.kubernetes, arch);
        packages
            .into_iter()
            .find(|it| it.holds.contains(&artifact))
            .ok_or_else(|| anyhow!("no package holds {}", artifact.file_name()))
    }

    /// Chooses the file to use for a package. The order of preference is the lock file's pin, the bundle's pin, the
    /// last known offer if its file is cached, and the source's current offer.
    async fn pin(&self, package: &Package, arch: Arch) -> Result<Pin> {
        let is_it = |pin: &Pin| pin.name == package.name && pin.arch == arch;
        let is_version = |version: &String| package.version.as_ref().is_none_or(|wanted| wanted == version);
        if let Some(pin) = self
            .lockfile()
            .artifacts
            .into_iter()
            .find(|pin| is_it(pin) && (!package.follows_kubernetes || is_version(&pin.version)))
        {
            return Ok(pin);
        }
        let pin = match &self.cache.bundle {
            Some(bundle) => {
                let found = bundle.manifest.artifacts.iter().rfind(|pin| is_it(pin) && is_version(&pin.version));
                let version = package.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
                found.cloned().ok_or_else(|| bundle.lacks(&format!("{}{version} for {arch}", package.name)))?
            }
            None => self.offered(package, arch).await?,
        };
        let mut lock = locked(&self.lock);
        lock.artifacts.retain(|old| !is_it(old));
        lock.artifacts.push(pin.clone());
        Ok(pin)
    }

    async fn offered(&self, package: &Package, arch: Arch) -> Result<Pin> {
        let is_version = |version: &String| package.version.as_ref().is_none_or(|wanted| wanted == version);
        let best =
            |offers: &[Offer]| offers.iter().rfind(|it| it.name == package.name && is_version(&it.version)).cloned();
        let is_cached =
            |offer: &Offer| self.cache.find(&entry_key(&offer.sha256), package.holds[0].file_name()).is_some();
        let offer = match best(&Indexes::cached(package, arch, &self.cache)?).filter(is_cached) {
            Some(offer) => offer,
            None => {
                let offers = self.indexes.current(package, arch, &self.cache, &self.downloader).await?;
                best(&offers).ok_or_else(|| self.not_offered(package, arch, &offers))?
            }
        };
        let url = matches!(package.origin, Origin::Release { .. }).then_some(offer.url);
        Ok(Pin { name: offer.name, version: offer.version, arch, sha256: offer.sha256, url })
    }

    fn not_offered(&self, package: &Package, arch: Arch, offers: &[Offer]) -> Failure {
        let version = package.version.as_deref().unwrap_or("at all");
        let message = format!("the `{}` source has no {} {version} for {arch}", self.settings.source, package.name);
        let is_near = |it: &Version| it.minor.abs_diff(self.settings.kubernetes.minor) <= 1 && it.minor >= 31;
        let versions = offers.iter().filter(|it| it.name == package.name).filter_map(|it| it.version.parse().ok());
        let mut near: Vec<Version> = versions.filter(is_near).collect();
        near.dedup();
        let help = if near.is_empty() {
            "use `artifacts.source: upstream`".into()
        } else {
            format!("choose {}", seatrial_base::one_of(near))
        };
        Failure::new(ExitCode::Configuration, message).help(help)
    }

    async fn address(&self, package: &Package, pin: &Pin) -> Result<String> {
        let find =
            |offers: Vec<Offer>| offers.into_iter().find(|offer| offer.sha256 == pin.sha256).map(|offer| offer.url);
        if let Some(url) = pin.url.clone().or(find(Indexes::cached(package, pin.arch, &self.cache)?)) {
            return Ok(url);
        }
        let gone = || {
            let failure = Failure::new(
                ExitCode::Infrastructure,
                "the source has no file with the SHA-256 that seatrial.lock pins",
            );
            failure
                .help(format!("remove the entry for {} from seatrial.lock to take the source's current one", pin.name))
        };
        Ok(find(self.indexes.current(package, pin.arch, &self.cache, &self.downloader).await?).ok_or_else(gone)?)
    }
}

fn entry_key(sha256: &str) -> String {
    format!("packages/{sha256}")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
