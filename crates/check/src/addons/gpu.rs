//! Builds the release of NVIDIA's GPU operator from a preset, and reports values that its versions are known to ignore.

use seatrial_base::Version;
use seatrial_config::model::{ContainerdPreset, GpuOperator, PlatformKind};
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::gpu::{NAME, WITH_CDI, WITH_NRI};
use seatrial_spec::{ChartSource, Release, Spec, into_map};
use serde_json::{Value, json};

use super::toolkit;
use crate::Input;

const REPOSITORY: &str = "https://helm.ngc.nvidia.com/nvidia";
const DEFAULT_VERSION: &str = "v26.3.2";

/// Each operator version (major, minor) that these rules know, with its oldest and newest supported Kubernetes minor.
const LINES: [((u32, u32), u32, u32); 5] =
    [((24, 9), 24, 31), ((25, 3), 29, 33), ((25, 10), 30, 35), ((26, 3), 32, 36), ((26, 7), 33, 36)];

const SANDBOX_PARTS: [&str; 6] =
    ["vfioManager", "vgpuManager", "vgpuDeviceManager", "sandboxDevicePlugin", "kataManager", "ccManager"];

fn version_of(operator: &GpuOperator) -> &str {
    operator.version.as_deref().unwrap_or(DEFAULT_VERSION)
}

fn preset(containerd: ContainerdPreset, version: Version) -> Value {
    let (config, socket) = match containerd {
        ContainerdPreset::Standard => return json!({}),
        ContainerdPreset::Tkgi => {
            (Some("/var/vcap/jobs/containerd/config/config.toml"), "/var/vcap/sys/run/containerd/containerd.sock")
        }
        // K3s and RKE2 regenerate containerd's configuration at each start, and detect the NVIDIA runtime themselves.
        ContainerdPreset::K3s | ContainerdPreset::Rke2 => (None, "/run/k3s/containerd/containerd.sock"),
        ContainerdPreset::MicroK8s => (
            Some("/var/snap/microk8s/current/args/containerd-template.toml"),
            "/var/snap/microk8s/common/run/containerd.sock",
        ),
        ContainerdPreset::K0s => (Some("/etc/k0s/containerd.d/nvidia.toml"), "/run/k0s/containerd.sock"),
    };
    let source = (containerd == ContainerdPreset::MicroK8s && version >= WITH_CDI)
        .then_some("file=/var/snap/microk8s/current/args/containerd.toml");
    let variables =
        [("CONTAINERD_CONFIG", config), ("CONTAINERD_SOCKET", Some(socket)), ("RUNTIME_CONFIG_SOURCE", source)];
    let env: Value =
        variables.iter().filter_map(|(name, value)| Some(json!({"name": name, "value": (*value)?}))).collect();
    let mut values = json!({"toolkit": {"env": env}});
    if containerd == ContainerdPreset::Tkgi {
        values["cdi"] = json!({"enabled": false});
    }
    values
}

pub(super) fn release(input: &Input, spec: &Spec) -> Option<Release> {
    let has_gpus = input.pools().iter().filter_map(|at| input.cloud_pool(at)).any(|pool| pool.has_gpus);
    let is_among_charts = input.config.charts.iter().any(|chart| chart.name == NAME);
    let implied = (has_gpus && !is_among_charts).then(GpuOperator::default);
    let operator = input.config.gpu_operator.as_ref().or(implied.as_ref()).filter(|operator| operator.enabled)?;
    let version: Version = version_of(operator).parse().ok()?;
    let mut release = Release::built_in(
        NAME,
        NAME,
        [REPOSITORY, NAME, &format!("v{version}")],
        spec.artifacts.mirror.as_deref(),
        "gpuOperator",
    );
    if let Some(chart) = &operator.chart {
        (release.source, release.chart_path) =
            (ChartSource::of(chart, None, &input.folder), Path::of("gpuOperator.chart"));
    }
    let mut preset = preset(operator.containerd, version);
    // seatrial applies the CRDs before an upgrade, so the chart's own CRD Job would only delay the upgrade.
    preset["operator"] = json!({"upgradeCRD": false});
    // Any pool may have GPUs, so every pool's taints are tolerated. The operator's pods still run only on GPU nodes. A
    // list replaces the chart's default list, so the chart's own tolerations are repeated here.
    let taints = spec.pools[1..].iter().flat_map(|pool| &pool.taints).map(|taint| taint.key.as_str());
    let keys: indexmap::IndexSet<_> = ["nvidia.com/gpu"].into_iter().chain(taints).collect();
    let tolerate = |key: &&str| json!({"key": key, "operator": "Exists"});
    if keys.len() > 1 {
        preset["daemonsets"] = json!({"tolerations": keys.iter().map(tolerate).collect::<Value>()});
        let everywhere: Value = keys.iter().chain([&"node-role.kubernetes.io/control-plane"]).map(tolerate).collect();
        preset["node-feature-discovery"] = json!({"worker": {"tolerations": everywhere}});
    }
    Some(Release {
        preset: into_map(preset),
        values: operator.values.clone().into(),
        wait: operator.wait,
        privileged: true,
        ..release
    })
}

pub(super) fn check_section(operator: &GpuOperator, input: &Input, document: &mut Document) {
    let section = Path::of("gpuOperator");
    if !operator.enabled {
        for path in ["version", "containerd", "chart", "values", "wait"].map(|key| section.key(key)) {
            if document.has(&path) {
                document.report(
                    Finding::warning(
                        Code::NoEffect,
                        &path,
                        "the operator is not installed",
                        "remove `enabled: false`, or this",
                    )
                    .at_key(),
                );
            }
        }
        return;
    }
    let Ok(version) = version_of(operator).parse::<Version>() else {
        let message = format!("`{}` is not a release of the operator", version_of(operator));
        return document.report(Finding::error(
            Code::InvalidValue,
            &section.key("version"),
            message,
            format!("write it as in {DEFAULT_VERSION}"),
        ));
    };
    if operator.containerd != ContainerdPreset::Standard && !input.is_on(PlatformKind::Existing) {
        let message = "the nodes that seatrial sets up have containerd at its standard paths";
        document.report(Finding::error(
            Code::BreaksCluster,
            &section.key("containerd"),
            message,
            "remove it: the other presets are for `existing`",
        ));
    }
    let mut release = Release::new(NAME, NAME, ChartSource::Local("".into()), &section);
    (release.preset, release.values) = (into_map(preset(operator.containerd, version)), operator.values.clone().into());
    let own = (!input.is_on(PlatformKind::Existing)).then(|| input.version());
    let kubernetes = input.options.existing.map(|cluster| cluster.version).or(own);
    findings(&release, version, kubernetes).into_iter().for_each(|finding| document.report(finding));
}

/// Reports values that the chart passes on, but that the operator or its toolkit then ignores.
pub fn findings(release: &Release, version: Version, kubernetes: Option<Version>) -> Vec<Finding> {
    let (line, place) = ((version.major, version.minor), release.values_path.parent().key("version"));
    if line < LINES[0].0 {
        let message =
            format!("seatrial's rules for the GPU operator begin with v24.9, so v{version} gets only the trial");
        return vec![Finding::warning(
            Code::Unjudged,
            &place,
            message,
            "for a chart's folder, give the release as its version",
        )];
    }
    let mut findings = Vec::new();
    match (LINES.iter().find(|row| row.0 == line), kubernetes) {
        (None, _) => {
            let message = format!(
                "seatrial's own rules for the GPU operator are older than v{version}; the trial still judges it"
            );
            return vec![Finding::warning(
                Code::Unjudged,
                &place,
                message,
                "check `toolkit.env` against NVIDIA's notes for this release",
            )];
        }
        (Some((_, oldest, newest)), Some(kubernetes)) if !(*oldest..=*newest).contains(&kubernetes.minor) => {
            let message =
                format!("NVIDIA supports v{version} on Kubernetes 1.{oldest} to 1.{newest}, not on {kubernetes}");
            findings.push(Finding::warning(
                Code::UnsupportedPairing,
                &place,
                message,
                "choose another release of either",
            ));
        }
        _ => {}
    }
    let values = release.effective_values(&|_| false);
    findings.extend(toolkit::findings(release, version, &values));

    let ignored = [
        ("cdi.default", version >= WITH_CDI, "remove it"),
        ("operator.initContainer", version >= WITH_NRI, "remove it"),
        (
            "operator.defaultRuntime",
            version >= Version::new(25, 3, 4),
            "remove it: the runtime is detected from the nodes",
        ),
        ("driver.useOpenKernelModules", version >= Version::new(25, 3, 4), "set `driver.kernelModuleType`"),
    ];
    // NVIDIA's own values.yaml has some of these, and users copy it whole.
    for (keys, _, help) in
        ignored.into_iter().filter(|(keys, is_so, _)| *is_so && Path::of(keys).find(&release.values).is_some())
    {
        findings.push(
            Finding::warning(
                Code::NoEffect,
                &release.values_path.keys(keys),
                format!("v{version} ignores `{keys}`"),
                help,
            )
            .at_key(),
        );
    }
    if values["cdi"]["nriPluginEnabled"] == true && values["toolkit"]["enabled"] == false && version >= WITH_NRI {
        let message = "the NRI plugin is part of the toolkit, which is off, so pods would get no GPU";
        findings.push(Finding::error(
            Code::NoEffect,
            &release.values_path.keys("cdi.nriPluginEnabled"),
            message,
            "switch one of the two",
        ));
    }
    let is_sandboxed = values["sandboxWorkloads"]["enabled"] == true;
    for part in SANDBOX_PARTS.iter().filter(|part| {
        !is_sandboxed && release.values[**part]["enabled"] == true && release.values["sandboxWorkloads"].is_null()
    }) {
        let message = format!("`{part}` is deployed only with `sandboxWorkloads.enabled: true`");
        findings.push(Finding::warning(
            Code::Inactive,
            &release.values_path.key(part).key("enabled"),
            message,
            "set that, or remove this",
        ));
    }
    findings
}
