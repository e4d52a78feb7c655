//! Remembers which components and charts have passed, under a digest of all that each verdict depends on.
//!
//! Only a verdict without any finding is kept, so no finding ever has to be replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use seatrial_artifacts::{Cache, Store};
use seatrial_base::{Arch, Artifact, digest, files};
use seatrial_check::Checked;
use seatrial_config::Document;
use seatrial_helm::Chart;
use seatrial_render::{Blueprint, Facts, File};
use seatrial_spec::{ChartSource, Component, Release};
use serde::Serialize;

use crate::charts::ClusterPolicy;
use crate::named_paths::NamedPaths;
use crate::sample::distinct_pools;
use crate::{objects, setting};

/// containerd reads this folder although nothing names it.
const CNI_FOLDER: &str = "/etc/cni";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Key(String);

impl Key {
    fn of(inputs: &impl Serialize) -> Result<Self> {
        Ok(Self(digest::of(serde_json::to_vec(inputs)?)))
    }
}

/// A folder with an empty file for each key that has passed.
pub(crate) struct Verdicts(PathBuf);

impl Verdicts {
    pub fn open(cache: &Cache) -> Result<Self> {
        Ok(Self(cache.private_folder("verdicts")?))
    }

    pub fn has_passed(&self, key: &Key) -> bool {
        self.0.join(&key.0).exists()
    }

    pub fn record_pass(&self, key: &Key) -> Result<()> {
        files::write(&self.0.join(&key.0), "", 0o600)
    }
}

/// Returns the component that must be running for this one to be tried.
pub(crate) fn prerequisite(component: Component) -> Option<Component> {
    match component {
        Component::ApiServer => Some(Component::Etcd),
        Component::ControllerManager => Some(Component::ApiServer),
        Component::Etcd | Component::Scheduler | Component::Containerd | Component::Kubelet | Component::KubeProxy => {
            None
        }
    }
}

/// Returns the digest of each component's program, joined to seatrial's own, whose rules read the program's output.
pub(crate) async fn program_digests(components: &[Component], store: &Store) -> Result<BTreeMap<Component, String>> {
    let digests = components.iter().map(async |component| {
        let (program, seatrial) = tokio::try_join!(
            store.describe(component.program(), Arch::NATIVE),
            store.describe(Artifact::Agent, Arch::NATIVE)
        )?;
        anyhow::Ok((*component, program.sha256 + &seatrial.sha256))
    });
    Ok(try_join_all(digests).await?.into_iter().collect())
}

/// What one run of a component's program can see.
#[derive(Serialize)]
struct RunInputs {
    args: Vec<String>,
    env: Vec<(String, String)>,
    /// Each file's path, the digest of its content, and its identity if it is a certificate.
    files: Vec<(String, String, Option<String>)>,
    /// The user's settings count too, since even one that only repeats a default can get a finding.
    settings: Vec<setting::Setting>,
}

/// Returns a key for each component in `programs`.
pub(crate) fn component_keys(
    checked: &Checked,
    blueprint: &Blueprint,
    programs: &BTreeMap<Component, String>,
) -> Result<BTreeMap<Component, Key>> {
    // The trial's private keys are new in each run and do not affect the verdict, so placeholders replace them.
    let blueprint = &Blueprint { keys: blueprint.keys.with_placeholders(), ..blueprint.clone() };
    let spec = &blueprint.spec;
    let nodes: Vec<_> = blueprint.layout.0.iter().map(|node| blueprint.units(node, &Facts::default())).collect();
    // A program may read a user's file that nothing names, such as `/etc/hosts`, so every key covers all user files.
    let all_settings = spec.components.values().chain(spec.pools.iter().map(|pool| &pool.kubelet));
    let user_files: BTreeSet<_> =
        all_settings.flat_map(|settings| &settings.files).map(|file| (&file.path, digest::of(&file.content))).collect();

    let mut keys = BTreeMap::new();
    for (&component, program) in programs {
        let mut runs = Vec::new();
        for pool in distinct_pools(spec, component) {
            let unit = nodes[pool].iter().find(|unit| unit.name == component.unit()).context("no such unit")?;
            let process = unit.process.as_ref().context("it has no process")?;
            let mut named = NamedPaths::of(unit);
            if component == Component::Containerd {
                named.add(CNI_FOLDER);
            }
            // The sandbox holds all of the first node's files, and a component may name those of another.
            let in_sandbox = nodes[0].iter().flat_map(|unit| &unit.files);
            let readable = in_sandbox.filter(|file| named.may_refer_to(&file.path));
            let describe = |file: &File| (file.path.clone(), digest::of(&file.content), file.identity.clone());
            runs.push(RunInputs {
                args: process.args.clone(),
                env: process.env.clone().into_iter().collect(),
                files: unit.files.iter().chain(readable).map(describe).collect(),
                settings: setting::of_component(checked, spec, component, pool),
            });
        }
        let objects = if component == Component::ApiServer { objects::all(blueprint)? } else { Vec::new() };
        let prerequisite = prerequisite(component).map(|other| &keys[&other]);
        let key = Key::of(&(component, program, runs, &user_files, objects, prerequisite))?;
        keys.insert(component, key);
    }
    Ok(keys)
}

/// `previous` is the key of the chart before, whose CRDs this one may use, or else that of the control plane.
pub(crate) async fn chart_key(
    previous: &Key,
    release: &Release,
    chart: &Chart,
    document: &Document,
    policy: &ClusterPolicy,
    store: &Store,
) -> Result<Key> {
    let helm = store.describe(Artifact::Helm, Arch::NATIVE).await?;
    let values = release.effective_values(&|path| document.is_in_doubt(path));
    // The chart's digest stands for its source, so a copy of the folder has the same key.
    let release = Release { source: ChartSource::Local(PathBuf::new()), ..release.clone() };
    Key::of(&(previous, helm.sha256, &chart.sha256, release, values, policy))
}

#[cfg(test)]
mod tests {
    use Component::{ApiServer, Containerd, ControllerManager, Etcd, KubeProxy, Kubelet, Scheduler};
    use seatrial_check::Options;

    use super::*;
    use crate::sample::sample;

    fn programs() -> BTreeMap<Component, String> {
        Component::ALL.map(|component| (component, "program".into())).into()
    }

    fn keys(lines: &str, programs: &BTreeMap<Component, String>) -> BTreeMap<Component, Key> {
        let text = format!("apiVersion: v1\nmetadata: {{name: test}}\nplatform: {{local: {{}}}}\n{lines}");
        let checked =
            Checked::text("install-config.yaml", text.into(), Options::default(), seatrial_platforms::REGISTRY);
        let spec = checked.spec().unwrap_or_else(|| panic!("{:?}", checked.document.findings()));
        component_keys(&checked, &Blueprint::provisional(sample(spec)).unwrap(), programs).unwrap()
    }

    fn differing(before: &BTreeMap<Component, Key>, after: &BTreeMap<Component, Key>) -> Vec<Component> {
        Component::ALL.into_iter().filter(|component| before[component] != after[component]).collect()
    }

    fn changed(before: &str, after: &str) -> Vec<Component> {
        differing(&keys(before, &programs()), &keys(after, &programs()))
    }

    #[test]
    fn new_keys_and_more_machines_change_no_verdict() {
        assert_eq!(changed("compute: [{replicas: 1}]", "compute: [{replicas: 5}]"), []);
    }

    #[test]
    fn a_setting_changes_the_verdicts_of_its_component_and_of_those_that_run_on_it() {
        for (setting, expected) in [
            ("etcd: {env: {GOGC: 90}}", &[Etcd, ApiServer, ControllerManager][..]),
            ("apiServer: {args: {event-ttl: 2h}}", &[ApiServer, ControllerManager]),
            ("controllerManager: {args: {v: 2}}", &[ControllerManager]),
            ("scheduler: {args: {v: 2}}", &[Scheduler]),
            ("scheduler: {config: {parallelism: 4}}", &[Scheduler]),
            ("containerd: {config: {oom_score: 1}}", &[Containerd]),
            ("kubelet: {config: {maxPods: 50}}", &[Kubelet]),
            ("kubeProxy: {config: {mode: nftables}}", &[KubeProxy]),
            ("featureGates: {ImageVolume: true}", &[ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy]),
            ("kubelet: {files: [{path: /etc/mine, content: a}]}", &Component::ALL),
            // This repeats seatrial's default, but as the user's setting it can now get a finding.
            ("apiServer: {args: {profiling: false}}", &[ApiServer, ControllerManager]),
        ] {
            assert_eq!(changed("", &format!("kubernetes: {{{setting}}}")), expected, "{setting}");
        }
    }

    #[test]
    fn a_pools_settings_the_objects_and_the_certificates_names_count() {
        let pool = |settings: &str| format!("compute: [{{name: worker, {settings}}}]");
        assert_eq!(changed(&pool(""), &pool("kubelet: {config: {maxPods: 50}}")), [Kubelet]);
        assert_eq!(changed(&pool(""), &pool("labels: {a: b}")), [ApiServer, ControllerManager]);
        assert_eq!(changed("", "baseDomain: example.test"), [ApiServer, ControllerManager]);
    }

    #[test]
    fn another_program_changes_the_verdict() {
        let mut others = programs();
        others.insert(ApiServer, "other".into());
        assert_eq!(differing(&keys("", &programs()), &keys("", &others)), [ApiServer, ControllerManager]);
    }

    #[test]
    fn a_file_of_another_component_counts_once_it_is_named() {
        let reader = "containerd: {config: {imports: ['/etc/seatrial/*.yaml']}}";
        let before = format!("kubernetes: {{{reader}}}");
        let after = format!("kubernetes: {{{reader}, scheduler: {{config: {{parallelism: 4}}}}}}");
        assert_eq!(changed(&before, &after), [Scheduler, Containerd]);
    }
}
