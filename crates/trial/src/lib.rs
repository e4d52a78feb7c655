//! The trial: the real binaries check what `apply` would ship, in a sandbox that has no network and no disk.
//!
//! A binary stops at its first complaint. So the trial finds the setting that caused it, by leaving out suspects
//! until the complaint changes, and runs the binary again without that setting.

mod bisect;
mod charts;
mod complaint;
mod containerd;
mod harness;
mod ignored;
mod known_names;
mod objects;
mod problem;
mod proof;
pub mod sandbox;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
pub use proof::{Proof, prove};
use seatrial_artifacts::Store;
use seatrial_base::progress::Progress;
use seatrial_base::{Arch, Artifact, digest, files};
use seatrial_check::Checked;
use seatrial_config::model::{NetworkType, UnenforcedPolicies};
use seatrial_config::{Code, Document, Finding};
use seatrial_helm::{Chart, Helm};
use seatrial_render::{Blueprint, paths};
use seatrial_spec::{Component, Release, Spec};
use tokio::process::Child;

use crate::bisect::Bisector;
use crate::charts::{ChartValidator, ClusterPolicy};
use crate::harness::{Harness, Mode};
use crate::sandbox::Sandbox;

/// Add-ons can be checked with only these running.
const SERVERS: [Component; 2] = [Component::Etcd, Component::ApiServer];

/// The servers that passed. They run until this is dropped.
type Running = [Option<Child>; 2];

/// Adds the binaries' findings to `checked`. Returns false if the file is too broken to be tried.
///
/// `served` has the API versions of someone else's cluster.
pub async fn run(
    checked: &mut Checked,
    served: BTreeSet<String>,
    store: &Store,
    progress: &dyn Progress,
) -> Result<bool> {
    let Some(spec) = checked.sound_part(&[]) else { return Ok(false) };
    let offered = checked.document.offered;
    let charts = fetch_charts(&spec.releases, &mut checked.document, store, progress).await?;
    let components = if spec.platform.has_nodes() { &Component::ALL[..] } else { &SERVERS };
    let programs = components.iter().map(|it| it.program()).chain([Artifact::Agent]);
    let described = try_join_all(programs.map(|it| store.describe(it, Arch::NATIVE))).await?;
    // The agent is seatrial itself, so a new release of ours runs the trial again.
    let digests = described.iter().map(|stored| &stored.sha256).chain(charts.iter().map(|(_, chart)| &chart.sha256));
    let inputs: String = digests.chain(&served).cloned().chain([spec.digest()]).collect();
    let passed_marker = store.cache.private_folder("verdicts")?.join(digest::of(inputs));
    if passed_marker.exists() {
        tracing::debug!("this configuration has passed the trial before");
        return Ok(true);
    }

    let task = progress.begin("trial", &format!("Kubernetes {} judges the configuration", spec.version), None);
    let harness = start_harness(Blueprint::provisional(sample(spec.clone()))?, components, store).await?;
    let (findings, _running) = if spec.platform.has_nodes() {
        check_components(&harness, checked, &spec).await?
    } else {
        check_servers(&harness, checked).await?
    };
    for finding in findings {
        checked.document.report(finding);
    }
    let networking = &spec.networking;
    let is_unenforced =
        networking.network_type == NetworkType::Routed && networking.unenforced_policies == UnenforcedPolicies::Refuse;
    let policy = ClusterPolicy {
        refuses_network_policies: spec.platform.has_nodes() && is_unenforced,
        refuses_load_balancers: spec.cloud().is_some_and(|cloud| {
            seatrial_platforms::REGISTRY.cloud(cloud.kind()).load_balancer_controller(cloud).is_none()
        }),
        other_api_versions: served,
        has_default_class: spec.storage.is_some(),
        may_have_other_kinds: !spec.platform.has_nodes(),
        kubernetes_is_known: spec.platform.has_nodes()
            || checked.input.as_ref().is_some_and(|it| it.options.existing.is_some()),
    };
    check_charts(&harness, &spec, &charts, policy, &mut checked.document, store).await?;
    task.finish();
    if checked.document.offered == offered && !checked.document.has_errors() {
        files::write(&passed_marker, "", 0o600)?;
    }
    Ok(true)
}

/// Checks a release that belongs to no install-config, on the API server that `plain` describes.
pub async fn run_chart(
    release: &Release,
    document: &mut Document,
    plain: &Checked,
    store: &Store,
    progress: &dyn Progress,
) -> Result<()> {
    let spec = plain.spec().context("this release of Kubernetes is not supported; choose from 1.31 on")?;
    let charts = fetch_charts(std::slice::from_ref(release), document, store, progress).await?;
    if charts.is_empty() {
        return Ok(());
    }
    let task = progress.begin("trial", &format!("Kubernetes {} judges the chart", spec.version), None);
    let harness = start_harness(Blueprint::provisional(sample(spec.clone()))?, &SERVERS, store).await?;
    let _running = check_servers(&harness, plain).await?;
    let kubernetes_is_known = plain.input.as_ref().is_some_and(|input| input.config.kubernetes.version.is_some());
    let policy = ClusterPolicy { may_have_other_kinds: true, kubernetes_is_known, ..ClusterPolicy::default() };
    check_charts(&harness, &spec, &charts, policy, document, store).await?;
    task.finish();
    Ok(())
}

/// A chart that cannot be fetched is reported at its line, and left out.
async fn fetch_charts<'r>(
    releases: &'r [Release],
    document: &mut Document,
    store: &Store,
    progress: &dyn Progress,
) -> Result<Vec<(&'r Release, Chart)>> {
    let mut charts = Vec::new();
    for release in releases {
        match seatrial_helm::fetch(release, store, &Helm::new(store).await?, progress).await {
            Ok(chart) => charts.push((release, chart)),
            Err(error) => {
                let help = "check the chart's name and version; without a network, name a copy under `chart`";
                document.report(Finding::error(Code::Unreadable, &release.chart_path, format!("{error:#}"), help));
            }
        }
    }
    Ok(charts)
}

async fn check_charts(
    harness: &Harness,
    spec: &Spec,
    charts: &[(&Release, Chart)],
    policy: ClusterPolicy,
    document: &mut Document,
    store: &Store,
) -> Result<()> {
    if charts.is_empty() {
        return Ok(());
    }
    let api = harness.client(paths::API_PORT)?;
    let helm = Helm::new(store).await?;
    let mut validator = ChartValidator::new(&api, &helm, spec.version, policy).await?;
    for (release, chart) in charts {
        validator
            .validate(release, chart, document)
            .await
            .with_context(|| format!("the trial of {} could not be held", release.name))?;
    }
    Ok(())
}

async fn start_harness(blueprint: Blueprint, components: &[Component], store: &Store) -> Result<Harness> {
    let verified =
        components.iter().map(async |it| anyhow::Ok((*it, store.verified(it.program(), Arch::NATIVE).await?.path)));
    let programs = try_join_all(verified).await?;
    let sandbox = Sandbox::start(&programs).await?;
    Ok(Harness::new(sandbox, programs.into_iter().collect(), blueprint))
}

async fn check_servers(harness: &Harness, checked: &Checked) -> Result<(Vec<Finding>, Running)> {
    let [mut etcd, mut api] = SERVERS.map(|component| Bisector::new(harness, checked, component, 0));
    let running = [etcd.run_until_accepted(Mode::Live).await?, api.run_until_accepted(Mode::Live).await?];
    Ok(([etcd.findings(), api.findings()].concat(), running))
}

async fn check_components(harness: &Harness, checked: &Checked, spec: &Spec) -> Result<(Vec<Finding>, Running)> {
    let bisector = |component, pool| Bisector::new(harness, checked, component, pool);
    let control_plane = async {
        let mut controllers = bisector(Component::ControllerManager, 0);
        let mut scheduler = bisector(Component::Scheduler, 0);
        let ((findings, running), ..) = tokio::try_join!(
            check_servers(harness, checked),
            controllers.run_until_accepted(Mode::ParseOnly),
            scheduler.run_until_accepted(Mode::ParseOnly)
        )?;
        // The parse-only run checks all but the scheduler's serving flags, so only flags call for a live run.
        let has_flags = !spec.components[&Component::Scheduler].args.is_empty();
        let scheduling = async { if has_flags { scheduler.run_until_accepted(Mode::Live).await } else { Ok(None) } };
        tokio::try_join!(controllers.run_until_accepted(Mode::Live), scheduling)?;
        anyhow::Ok(([findings, controllers.findings(), scheduler.findings()].concat(), running))
    };
    let node_components = async {
        let kubelets = spec
            .pools
            .iter()
            .enumerate()
            .filter(|(at, pool)| spec.pools[..*at].iter().all(|it| it.kubelet != pool.kubelet));
        let kubelets = kubelets.map(|(at, _)| (Component::Kubelet, at));
        let mut findings = Vec::new();
        for (component, pool) in kubelets.chain([(Component::KubeProxy, 0), (Component::Containerd, 0)]) {
            let mut bisector = bisector(component, pool);
            bisector.run_until_accepted(Mode::ParseOnly).await?;
            if component == Component::Containerd {
                bisector.run_until_accepted(Mode::Live).await?;
            }
            findings.extend(bisector.findings());
        }
        anyhow::Ok(findings)
    };
    let ((first, running), second) =
        tokio::try_join!(control_plane, node_components).context("the trial could not be held")?;
    Ok(([first, second].concat(), running))
}

/// Returns the cluster with one machine in each pool, since a pool's machines differ only in their names and addresses.
fn sample(mut spec: Spec) -> Spec {
    for (at, pool) in spec.pools.iter_mut().enumerate() {
        let name = Some(format!("node-{at}"));
        pool.machines = vec![seatrial_spec::Machine { name, login: None, path: pool.path.clone() }];
    }
    // Empty pools have a machine now, for which the real networks may have no room.
    spec.networking.machine_network.clear();
    for network in &mut spec.networking.cluster_network {
        network.host_prefix = 30;
    }
    spec
}
