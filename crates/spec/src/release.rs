//! A Helm release, and its values.

use std::path::PathBuf;

use seatrial_config::model::FreeMap;
use seatrial_config::{Path, resolve_path};
use serde_json::Value;

use crate::values::pruned;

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
    /// The user's values as written. [`Self::effective_values`] leaves out those that were reported.
    pub values: Value,
    /// The paths of numbers from `--set`. Helm reads those as integers, but reads a values file's numbers as floats.
    pub integers: Vec<Path>,
    /// Where the file names the chart, and where it has the values.
    pub chart_path: Path,
    pub values_path: Path,
}

impl ChartSource {
    /// A chart that is not a URL and has no repository is a local path.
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

    /// Returns a release that seatrial adds itself. If there is an artifact mirror, the chart is fetched through it.
    pub fn built_in(
        name: &str,
        namespace: &str,
        [repo, chart, version]: [&str; 3],
        mirror: Option<&str>,
        cause: &str,
    ) -> Self {
        let mirrored = mirror.zip(repo.split_once("://"));
        let repo =
            mirrored.map_or(repo.into(), |(mirror, (_, rest))| format!("{}/{rest}", mirror.trim_end_matches('/')));
        let release =
            Self::new(name, namespace, ChartSource::Remote { chart: chart.into(), repo: Some(repo) }, &Path::of(cause));
        Self { version: Some(version.into()), chart_path: Path::of(cause), ..release }
    }

    /// Merges the user's values over the preset. `is_out` selects values to leave out, by their path in the file.
    pub fn effective_values(&self, is_out: &dyn Fn(&Path) -> bool) -> Value {
        let mut values = pruned(&self.values_path, &self.values, is_out).unwrap_or_else(|| FreeMap::new().into());
        underlay(&mut values, &self.preset.clone().into());
        values
    }
}

/// Fills in what the user has not set from the preset. Preset list items are appended, unless the user's list has an
/// equal item or one with the same name.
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
