//! The Helm releases that a file asks for, with those that seatrial adds.

use seatrial_config::Path;
use seatrial_spec::{ChartSource, Release, Spec};

use super::{gpu, network, storage};
use crate::Input;

/// Returns the names of the releases that seatrial adds. A `charts` entry with such a name adjusts that release.
pub(crate) fn built_in_names(input: &Input) -> Vec<&'static str> {
    network::name(input.config.networking.network_type).into_iter().chain(storage::chart_name(input)).collect()
}

/// Returns all releases in installation order.
pub(crate) fn releases(input: &Input, spec: &Spec, is_sound: &dyn Fn(&Path) -> bool) -> Vec<Release> {
    let mut releases: Vec<_> = network::release(spec).into_iter().chain(storage::release(input, spec)).collect();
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
