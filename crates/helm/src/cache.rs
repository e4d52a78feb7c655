//! Gets a release's chart: from its path, or from the cache, pinned by the lock file.

use anyhow::{Context, Result, bail, ensure};
use seatrial_artifacts::{ChartPin, Entry, Store};
use seatrial_base::progress::Progress;
use seatrial_base::{digest, files};
use seatrial_spec::{ChartSource, Release, gpu};

use seatrial_config::Secrets;
use serde_json::{Value, json};

use crate::{Chart, Helm};

const ARCHIVE: &str = "chart.tgz";

pub async fn fetch(release: &Release, store: &Store, helm: &Helm, progress: &dyn Progress) -> Result<Chart> {
    let (chart, source) = match &release.source {
        ChartSource::Local(path) => (Chart::open(path).with_context(|| path.display().to_string())?, "local".into()),
        ChartSource::Remote { chart, repo } => {
            let wanted = [repo.as_deref(), Some(chart), release.version.as_deref()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ");
            // A mirror's address may hold a password, and does not change which chart is meant.
            let source =
                store.mirror().map_or(wanted.clone(), |mirror| wanted.replace(mirror.trim_end_matches('/'), "https:/"));
            let pull = Pull { chart, repo: repo.as_deref(), store, helm, progress };
            (pull.pinned(release, &source).await.with_context(|| format!("cannot fetch the chart {source}"))?, source)
        }
    };
    // A checkout of NVIDIA's chart does not carry its real version, so `version` only selects the rules for it.
    let is_stated = matches!(release.source, ChartSource::Local(_)) && chart.name != gpu::NAME;
    if let Some(version) = release
        .version
        .as_ref()
        .filter(|it| is_stated && it.trim_start_matches('v') != chart.version.trim_start_matches('v'))
    {
        bail!("the chart there has the version {}, not {version}", chart.version);
    }
    store.pin_chart(ChartPin {
        release: key(release),
        source,
        version: chart.version.clone(),
        sha256: chart.sha256.clone(),
    });
    Ok(chart)
}

fn key(release: &Release) -> String {
    format!("{}/{}", release.namespace, release.name)
}

struct Pull<'a> {
    chart: &'a str,
    repo: Option<&'a str>,
    store: &'a Store,
    helm: &'a Helm,
    progress: &'a dyn Progress,
}

impl Pull<'_> {
    async fn pinned(&self, release: &Release, source: &str) -> Result<Chart> {
        // An exact version that was fetched before needs no network, even for a folder that has no lock file yet.
        let record = self.store.cache.folder("charts")?.join(format!("{}.json", digest::of(source)));
        let recorded = files::read_json::<(String, String)>(&record)
            .ok()
            .flatten()
            .filter(|it| Some(&it.0) == release.version.as_ref());
        let locked = self.store.chart_pin(&key(release), source)?.map(|pin| (pin.version, pin.sha256));
        let scratch = tempfile::tempdir()?;
        let ((version, sha256), fresh) = match locked.or(recorded) {
            Some(known) => (known, None),
            None => {
                let chart = self.pull(release.version.as_deref(), scratch.path()).await?;
                ((chart.version.clone(), chart.sha256.clone()), Some(chart))
            }
        };
        let fill = async |mut entry: Entry| {
            let chart = match fresh {
                Some(chart) => chart,
                None => self.pull(Some(&version), scratch.path()).await?,
            };
            ensure!(
                chart.sha256 == sha256,
                "version {version} is not the file that seatrial.lock pins; remove its entry to take the new one"
            );
            entry.add(ARCHIVE, std::fs::File::open(&chart.path)?).map(|()| entry)
        };
        let stored = self.store.cache.file(&format!("charts/{sha256}"), ARCHIVE, true, fill).await?;
        files::write_json(&record, &(&version, &sha256), 0o644)?;
        Chart::open(&stored.path)
    }

    /// Returns the chart's reference and its flags. With `--repo`, Helm would use none of the user's logins.
    async fn in_repository(&self, url: &str, private: &std::path::Path) -> Result<(String, Vec<String>)> {
        let (name, flags) = if Secrets::looks_secret(url) {
            // A mirror's password must not appear on a command line.
            let file = private.join("repositories.yaml");
            files::write_json(&file, &json!({"repositories": [{"name": "mirror", "url": url}]}), 0o600)?;
            (
                "mirror".to_owned(),
                vec![
                    format!("--repository-config={}", file.display()),
                    format!("--repository-cache={}", private.display()),
                ],
            )
        } else {
            let added: Vec<Value> =
                serde_json::from_str(&self.helm.run(&["repo", "list", "--output=json"], &[]).await?)?;
            let is_it = |it: &&Value| {
                it["url"].as_str().is_some_and(|it| it.trim_end_matches('/') == url.trim_end_matches('/'))
            };
            match added.iter().find(is_it).and_then(|it| it["name"].as_str()) {
                Some(name) => (name.into(), Vec::new()),
                None => return Ok((self.chart.into(), vec![format!("--repo={url}")])),
            }
        };
        let update: Vec<_> = ["repo", "update", &name].into_iter().chain(flags.iter().map(String::as_str)).collect();
        self.helm.run(&update, &[]).await?;
        Ok((format!("{name}/{}", self.chart), flags))
    }

    async fn pull(&self, version: Option<&str>, folder: &std::path::Path) -> Result<Chart> {
        let task = self.progress.begin("download", &format!("chart {}", self.chart), None);
        let private = tempfile::tempdir()?;
        let (chart, mut flags) = match self.repo {
            Some(url) => self.in_repository(url, private.path()).await?,
            None => (self.chart.into(), Vec::new()),
        };
        let named = [("version", version), ("destination", folder.to_str())];
        flags.extend(named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))));
        // A registry on localhost is reached without TLS, as in Docker.
        let is_localhost = ["oci://localhost:", "oci://127.0.0.1:"].iter().any(|start| self.chart.starts_with(start));
        let args: Vec<_> = ["pull"]
            .into_iter()
            .chain(is_localhost.then_some("--plain-http"))
            .chain(flags.iter().map(String::as_str))
            .chain(["--", &chart])
            .collect();
        self.helm.run(&args, &[]).await?;
        task.finish();
        Chart::open(&std::fs::read_dir(folder)?.next().context("helm fetched no file")??.path())
    }
}
