//! Facts about NVIDIA's GPU operator that are needed after the check too.

use seatrial_base::Version;
use serde_json::Value;

use crate::release::ChartSource;
use crate::spec::Spec;

pub const NAME: &str = "gpu-operator";
/// The first operator version that turns CDI on by default.
pub const WITH_CDI: Version = Version::new(25, 10, 0);
/// The first operator version that has an NRI plugin.
pub const WITH_NRI: Version = Version::new(26, 3, 0);

/// Whether the file installs the operator, under `gpuOperator` or as one of `charts`.
pub fn is_installed(spec: &Spec) -> bool {
    let is_its_chart = |source: &ChartSource| match source {
        ChartSource::Local(path) => path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(NAME)),
        ChartSource::Remote { chart, .. } => chart.ends_with(NAME),
    };
    spec.releases.iter().any(|release| release.name == NAME || is_its_chart(&release.source))
}

/// Whether CDI is on, according to `values` or else the default of this operator version.
pub fn uses_cdi(version: Version, values: &Value) -> bool {
    values["cdi"]["enabled"].as_bool().unwrap_or(version >= WITH_CDI)
}

/// Describes what turning CDI on or off does to running pods.
pub fn cdi_consequence(is_on: bool) -> &'static str {
    if is_on {
        "turns CDI on, so `nvidia` stops being containerd's default runtime: pods that request nvidia.com/gpu go on, but \
         those that rely on NVIDIA_VISIBLE_DEVICES alone lose their GPUs until they set `runtimeClassName: nvidia`; \
         `cdi.enabled: false` keeps things as they are"
    } else {
        "turns CDI off, so `nvidia` becomes containerd's default runtime again; the toolkit and device plugin restart"
    }
}
