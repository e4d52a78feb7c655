//! One trial: it finds what has no verdict yet, runs that, and records what passes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use seatrial_artifacts::Store;
use seatrial_base::progress::Progress;
use seatrial_check::Checked;
use seatrial_config::model::{NetworkType, UnenforcedPolicies};
use seatrial_config::{Code, Document, Finding};
use seatrial_helm::{Chart, Helm};
use seatrial_platforms::REGISTRY;
use seatrial_render::Blueprint;
use seatrial_spec::{Component, Release, Spec};

use crate::charts::{ChartValidator, ClusterPolicy};
use crate::components::{self, Running};
use crate::harness::Harness;
use crate::sample::{SERVERS, sample};
use crate::verdicts::{self, Key, Verdicts, prerequisite};

/// Adds the binaries' findings to `checked`. Returns false if the file is too broken to be tried.
///
/// `served` has the API versions that an `existing` cluster serves.
pub async fn run(
    checked: &mut Checked,
    served: BTreeSet<String>,
    store: &Store,
    progress: &dyn Progress,
) -> Result<bool> {
    let Some(spec) = checked.valid_part(&[]) else { return Ok(false) };
    let charts = fetch_charts(&spec.releases, &mut checked.document, store, progress).await?;
    let components = if spec.platform.has_nodes() { &Component::ALL[..] } else { &SERVERS };
    let networking = &spec.networking;
    let is_unenforced =
        networking.network_type == NetworkType::Routed && networking.unenforced_policies == UnenforcedPolicies::Refuse;
    let policy = ClusterPolicy {
        refuses_network_policies: spec.platform.has_nodes() && is_unenforced,
        refuses_load_balancers: spec
            .cloud()
            .is_some_and(|cloud| REGISTRY.cloud(cloud.kind()).load_balancer_controller(cloud).is_none()),
        other_api_versions: served,
        has_default_class: spec.storage.is_some(),
        may_have_other_kinds: !spec.platform.has_nodes(),
        kubernetes_is_known: spec.platform.has_nodes()
            || checked.input.as_ref().is_some_and(|it| it.options.existing.is_some()),
    };
    let mut trial = Trial::new(checked, &spec, components, policy, store).await?;
    trial.add_charts(charts, &checked.document).await?;
    let pending = trial.pending();
    if pending.is_empty() {
        tracing::debug!("this configuration has passed the trial before");
        return Ok(true);
    }

    let task = progress.begin("trial", &format!("Kubernetes {} judges the configuration", spec.version), None);
    let harness = Harness::start(trial.blueprint.clone(), &pending, store).await?;
    let (findings, _running) = trial.check_components(&harness, checked, &pending).await?;
    for finding in findings {
        checked.document.report(finding);
    }
    trial.check_charts(&harness, &mut checked.document).await?;
    task.finish();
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
    let kubernetes_is_known = plain.input.as_ref().is_some_and(|input| input.config.kubernetes.version.is_some());
    let policy = ClusterPolicy { may_have_other_kinds: true, kubernetes_is_known, ..ClusterPolicy::default() };
    let mut trial = Trial::new(plain, &spec, &SERVERS, policy, store).await?;
    trial.add_charts(charts, document).await?;
    let pending = trial.pending();
    if pending.is_empty() {
        tracing::debug!("this chart has passed the trial before");
        return Ok(());
    }

    let task = progress.begin("trial", &format!("Kubernetes {} judges the chart", spec.version), None);
    let harness = Harness::start(trial.blueprint.clone(), &pending, store).await?;
    let _running = trial.check_components(&harness, plain, &pending).await?;
    trial.check_charts(&harness, document).await?;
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

struct Trial<'t> {
    store: &'t Store,
    verdicts: Verdicts,
    blueprint: Blueprint,
    policy: ClusterPolicy,
    components: BTreeMap<Component, Key>,
    /// The charts are in the order of their installation.
    charts: Vec<(&'t Release, Chart, Key)>,
    /// The components that had findings in this run, or whose prerequisite had.
    unclean: BTreeSet<Component>,
}

impl<'t> Trial<'t> {
    async fn new(
        checked: &Checked,
        spec: &Spec,
        components: &[Component],
        policy: ClusterPolicy,
        store: &'t Store,
    ) -> Result<Self> {
        let blueprint = Blueprint::provisional(sample(spec.clone()))?;
        let programs = verdicts::program_digests(components, store).await?;
        Ok(Self {
            store,
            verdicts: Verdicts::open(&store.cache)?,
            components: verdicts::component_keys(checked, &blueprint, &programs)?,
            blueprint,
            policy,
            charts: Vec::new(),
            unclean: BTreeSet::new(),
        })
    }

    async fn add_charts(&mut self, charts: Vec<(&'t Release, Chart)>, document: &Document) -> Result<()> {
        let mut previous = self.components[&self.chart_prerequisite()].clone();
        for (release, chart) in charts {
            let key = verdicts::chart_key(&previous, release, &chart, document, &self.policy, self.store).await?;
            previous = key.clone();
            self.charts.push((release, chart, key));
        }
        Ok(())
    }

    /// The controller manager makes the default ServiceAccounts, without which a Pod is refused before it is validated.
    fn chart_prerequisite(&self) -> Component {
        if self.components.contains_key(&Component::ControllerManager) {
            Component::ControllerManager
        } else {
            Component::ApiServer
        }
    }

    fn has_pending_chart(&self) -> bool {
        self.charts.iter().any(|(.., key)| !self.verdicts.has_passed(key))
    }

    /// Returns the components without a verdict, plus the prerequisites of those and of charts without a verdict.
    fn pending(&self) -> BTreeSet<Component> {
        let without_verdict = self.components.iter().filter(|(_, key)| !self.verdicts.has_passed(key));
        let mut needed: Vec<_> = without_verdict.map(|(component, _)| *component).collect();
        if self.has_pending_chart() {
            needed.push(self.chart_prerequisite());
        }
        needed.into_iter().flat_map(|first| std::iter::successors(Some(first), |last| prerequisite(*last))).collect()
    }

    async fn check_components(
        &mut self,
        harness: &Harness,
        checked: &Checked,
        pending: &BTreeSet<Component>,
    ) -> Result<(Vec<Finding>, Running)> {
        let outcome = components::check(harness, checked, &self.blueprint.spec, pending).await;
        let (findings, running) = outcome.context("the trial could not be held")?;
        for component in pending {
            // A prerequisite with findings ran without its refused settings, so the run does not
            // match the verdict's key.
            let has_unclean_prerequisite = prerequisite(*component).is_some_and(|other| self.unclean.contains(&other));
            if has_unclean_prerequisite || !findings[component].is_empty() {
                self.unclean.insert(*component);
            } else {
                self.verdicts.record_pass(&self.components[component])?;
            }
        }
        Ok((findings.into_values().flatten().collect(), running))
    }

    async fn check_charts(&self, harness: &Harness, document: &mut Document) -> Result<()> {
        if !self.has_pending_chart() {
            return Ok(());
        }
        let helm = Helm::new(self.store).await?;
        let version = self.blueprint.spec.version;
        let mut validator = ChartValidator::new(harness.api()?, &helm, version, &self.policy).await?;
        let mut is_clean = !self.unclean.contains(&self.chart_prerequisite());
        for (release, chart, key) in &self.charts {
            let failure = || format!("the trial of {} could not be held", release.name);
            if self.verdicts.has_passed(key) {
                validator.install_for_later_charts(release, chart, document).await.with_context(failure)?;
                continue;
            }
            let offered = document.offered;
            validator.validate(release, chart, document).await.with_context(failure)?;
            is_clean &= document.offered == offered;
            if is_clean {
                self.verdicts.record_pass(key)?;
            }
        }
        Ok(())
    }
}
