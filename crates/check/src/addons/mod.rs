//! Add-ons: the default StorageClass with its driver, and everything that is installed as a Helm release.

pub mod gpu;
mod network;
mod rules;
pub mod storage;
mod toolkit;

use std::path::PathBuf;

use seatrial_config::model::FreeMap;
use seatrial_config::{Path, resolve_path};
use serde_json::Value;

pub(crate) use self::rules::check;
use crate::{Input, Spec};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum ChartSource {
    /// A folder or an archive.
    Local(PathBuf),
    /// A URL, or a name in `repo`.
    Remote { chart: String, repo: Option<String> },
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub source: ChartSource,
    pub version: Option<String>,
    pub wait: bool,
    /// Its pods need a namespace without pod security limits.
    pub privileged: bool,
    /// The values that seatrial gives.
    pub preset: FreeMap,
    /// The user's, as written. Those that were reported are left out by [`Self::effective_values`].
    pub values: Value,
    /// Numbers that came from `--set`, which Helm holds as integers where a file gives it floats.
    pub integers: Vec<Path>,
    /// Where the file names the chart, and where it has the values.
    pub chart_path: Path,
    pub values_path: Path,
}

impl ChartSource {
    /// What is not a URL and has no repository is a path.
    pub fn of(chart: &str, repo: Option<&str>, folder: &std::path::Path) -> Self {
        if repo.is_some() || chart.contains("://") {
            return Self::Remote { chart: chart.into(), repo: repo.map(Into::into) };
        }
        let path = resolve_path(folder, chart);
        Self::Local(std::path::absolute(&path).unwrap_or(path))
    }
}

impl Release {
    pub fn new(name: &str, namespace: &str, source: ChartSource, section: &Path) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
            source,
            version: None,
            wait: true,
            privileged: false,
            preset: FreeMap::new(),
            values: FreeMap::new().into(),
            integers: Vec::new(),
            chart_path: section.key("chart"),
            values_path: section.key("values"),
        }
    }

    /// A chart that seatrial itself asks for. Through a mirror, its repository is where the artifacts are.
    fn built_in(name: &str, namespace: &str, [repo, chart, version]: [&str; 3], spec: &Spec, cause: &str) -> Self {
        let mirrored = spec.artifacts.mirror.as_ref().zip(repo.split_once("://"));
        let repo =
            mirrored.map_or(repo.into(), |(mirror, (_, rest))| format!("{}/{rest}", mirror.trim_end_matches('/')));
        let release =
            Self::new(name, namespace, ChartSource::Remote { chart: chart.into(), repo: Some(repo) }, &Path::of(cause));
        Self { version: Some(version.into()), chart_path: Path::of(cause), ..release }
    }

    /// The user's values over the preset. `is_out` names those to leave out, by their path in the file.
    pub fn effective_values(&self, is_out: &dyn Fn(&Path) -> bool) -> Value {
        let mut values =
            crate::resolve::pruned(&self.values_path, &self.values, is_out).unwrap_or_else(|| FreeMap::new().into());
        underlay(&mut values, &self.preset.clone().into());
        values
    }
}

/// The preset fills in what the user has not set. Its list items come after the user's, but for those of the same name.
fn underlay(values: &mut Value, preset: &Value) {
    match (values, preset) {
        (Value::Object(values), Value::Object(preset)) => {
            for (key, ours) in preset {
                values.entry(key).and_modify(|theirs| underlay(theirs, ours)).or_insert_with(|| ours.clone());
            }
        }
        (Value::Array(items), Value::Array(preset)) => {
            let is_there = |ours: &&Value| {
                items.iter().any(|it| it == *ours || (it["name"].is_string() && it["name"] == ours["name"]))
            };
            let missing: Vec<_> = preset.iter().filter(|ours| !is_there(ours)).cloned().collect();
            items.extend(missing);
        }
        _ => {}
    }
}

fn map(value: Value) -> FreeMap {
    if let Value::Object(map) = value { map } else { FreeMap::new() }
}

/// The names of the releases that seatrial asks for itself. A `charts` entry of such a name adjusts that release.
pub(crate) fn built_in_names(input: &Input) -> Vec<&'static str> {
    network::name(input.config.networking.network_type).into_iter().chain(storage::chart_name(input)).collect()
}

/// In the order of their installation.
pub(crate) fn releases(input: &Input, spec: &Spec, is_sound: &dyn Fn(&Path) -> bool) -> Vec<Release> {
    let mut releases: Vec<_> = network::release(spec).into_iter().chain(storage::release(spec)).collect();
    let built_in = releases.len();
    let has_sound_source = |section: &Path| {
        ["name", "namespace", "chart", "repo", "version"].iter().all(|key| is_sound(&section.key(key)))
    };
    releases.extend(gpu::release(input, spec).filter(|_| has_sound_source(&Path::of("gpuOperator"))));
    for (index, chart) in input.config.charts.iter().enumerate() {
        let section = Path::of("charts").index(index);
        let source = chart.chart.as_ref().map(|name| ChartSource::of(name, chart.repo.as_deref(), &input.folder));
        let known = releases[..built_in].iter().position(|release| release.name == chart.name);
        let mut release = match (known, source) {
            _ if !has_sound_source(&section) => continue,
            (Some(at), Some(source)) => {
                Release { source, version: None, chart_path: section.key("chart"), ..releases[at].clone() }
            }
            (Some(at), None) => releases[at].clone(),
            (None, Some(source)) => Release::new(&chart.name, &chart.name, source, &section),
            (None, None) => continue,
        };
        release.namespace = chart.namespace.clone().unwrap_or(release.namespace);
        release.version = chart.version.clone().or(release.version);
        (release.values, release.values_path, release.wait) =
            (chart.values.clone().into(), section.key("values"), chart.wait);
        match known {
            Some(at) => releases[at] = release,
            None => releases.push(release),
        }
    }
    releases
}
