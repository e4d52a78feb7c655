//! Validates charts on the throw-away API server: their CRDs are installed, and every object is sent through a dry run.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request};
use kube::Client;
use seatrial_api::discovery::{self, ServedKind};
use seatrial_base::retry::Retry;
use seatrial_base::{Version, pattern};
use seatrial_config::{Code, Document, Finding, Path, Step};
use seatrial_helm::dead_values::{Search, likely_key};
use seatrial_helm::{Capabilities, Chart, Helm, HelmError, Manifest, manifests};
use seatrial_spec::{Release, gpu};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use crate::problem::{Cause, Problem};
use crate::setting::{Setting, suspicion};

/// Other objects are refused without these kinds.
/// So they are really created, which does no harm on a throw-away server.
const PREREQUISITES: [&str; 4] = ["Namespace", "ServiceAccount", "PriorityClass", "RuntimeClass"];
const MAX_SUSPECTS: usize = 60;
/// A CRD that serves no version never shows up, so the wait for it must end.
const CRD_WAIT: Retry = Retry::polling(Duration::from_secs(6));

/// The served kinds, by API version and kind.
type Kinds = HashMap<(String, String), ServedKind>;

/// The target cluster's restrictions beyond the API server's own validation.
#[derive(Default, Serialize)]
pub(crate) struct ClusterPolicy {
    pub refuses_network_policies: bool,
    pub refuses_load_balancers: bool,
    pub has_default_class: bool,
    /// An `existing` cluster may have kinds that the trial's API server lacks.
    pub may_have_other_kinds: bool,
    pub other_api_versions: BTreeSet<String>,
    pub kubernetes_is_known: bool,
}

pub(crate) struct ChartValidator<'a> {
    api: Client,
    helm: &'a Helm,
    policy: &'a ClusterPolicy,
    cluster: Capabilities,
    kinds: Kinds,
}

impl<'a> ChartValidator<'a> {
    pub async fn new(api: Client, helm: &'a Helm, kubernetes: Version, policy: &'a ClusterPolicy) -> Result<Self> {
        let mut validator = Self {
            api,
            helm,
            policy,
            cluster: Capabilities { kubernetes, api_versions: Vec::new() },
            kinds: Kinds::new(),
        };
        validator.set_kinds(served_kinds(&validator.api).await?);
        Ok(validator)
    }

    fn set_kinds(&mut self, kinds: Kinds) {
        let mut api_versions = self.policy.other_api_versions.clone();
        api_versions.extend(kinds.keys().flat_map(|(version, kind)| [version.clone(), format!("{version}/{kind}")]));
        self.cluster.api_versions = api_versions.into_iter().collect();
        self.kinds = kinds;
    }

    /// Installs the CRDs and prerequisites of a chart that has passed before, since later charts may need them.
    pub async fn install_for_later_charts(
        &mut self,
        release: &Release,
        chart: &Chart,
        document: &Document,
    ) -> Result<()> {
        let objects = self.render(release, chart, &values(release, document, &[])).await?;
        self.install_prerequisites(release, &objects).await.map(drop)
    }

    pub async fn validate(&mut self, release: &Release, chart: &Chart, document: &mut Document) -> Result<()> {
        // The file's own rules have already checked the `gpuOperator` section.
        if chart.name == gpu::NAME
            && !release.values_path.starts_with(&Path::of("gpuOperator"))
            && let Ok(version) = release.version.as_ref().unwrap_or(&chart.version).parse()
        {
            let kubernetes = self.policy.kubernetes_is_known.then_some(self.cluster.kubernetes);
            for finding in seatrial_check::gpu_operator_findings(release, version, kubernetes) {
                document.report(finding);
            }
        }
        let mut withheld = Vec::new();
        let mut unknown_kinds = BTreeSet::new();
        let mut problems =
            self.problems(release, chart, &values(release, document, &withheld), &mut unknown_kinds).await?;
        let mut untraced: Vec<Problem> = Vec::new();
        let mut findings = Vec::new();
        while let Some(problem) = problems.iter().find(|it| !untraced.iter().any(|known| known.is_same(it))).cloned() {
            let mut suspects = settings(release, &|path| document.is_out(path, &withheld));
            suspects.sort_by_cached_key(|setting| {
                std::cmp::Reverse((points_at(setting, &problem.message), suspicion(setting, &problem.message)))
            });
            let mut culprit = None;
            for suspect in suspects.into_iter().take(MAX_SUSPECTS) {
                let without = values(release, document, &[&withheld[..], std::slice::from_ref(&suspect.path)].concat());
                let now = self.problems(release, chart, &without, &mut BTreeSet::new()).await?;
                // Leaving out a value that the chart requires hides the problem behind another, and proves nothing.
                let is_hidden = now.iter().any(Problem::is_render_error) && !problem.is_render_error();
                let count = |all: &[Problem]| all.iter().filter(|it| it.is_same(&problem)).count();
                if !is_hidden && count(&now) < count(&problems) {
                    culprit = Some(suspect);
                    problems = now;
                    break;
                }
            }
            let help = problem.advice();
            let Some(setting) = culprit else {
                let help = format!("no value of yours causes this; {help}");
                findings.push(Finding::error(Code::Refused, &release.chart_path, &problem.message, help));
                untraced.push(problem);
                continue;
            };
            let intended_key = likely_key(chart, &setting.inner).filter(|_| problem.is_forbidden_key());
            let help = intended_key.map_or(help.into(), |key| format!("did you mean `{key}`?"));
            let finding = Finding::error(Code::Refused, &setting.path, &problem.message, help);
            let is_about_key = setting.values.is_empty() || problem.is_undeclared_field() || problem.is_forbidden_key();
            findings.push(if is_about_key { finding.at_key() } else { finding });
            withheld.push(setting.path);
        }
        for kind in unknown_kinds {
            let message = format!(
                "the chart makes a {kind}, a kind that neither Kubernetes {} nor a chart before it defines",
                self.cluster.kubernetes
            );
            findings.push(match self.policy.may_have_other_kinds {
                true => Finding::warning(
                    Code::Unjudged,
                    &release.chart_path,
                    message,
                    "its CRD must be in the cluster already",
                ),
                false => Finding::error(
                    Code::MissingKind,
                    &release.chart_path,
                    message,
                    "put the chart with its CRD first, or switch that part off",
                ),
            });
        }
        let search = Search { helm: self.helm, release, chart, cluster: &self.cluster };
        if !untraced.iter().any(Problem::is_render_error) {
            findings.extend(search.findings(&values(release, document, &withheld)).await);
        }
        document.report_all(findings);
        Ok(())
    }

    /// Returns why the chart does not render, or else each refusal of one of its objects.
    async fn problems(
        &mut self,
        release: &Release,
        chart: &Chart,
        values: &Value,
        unknown_kinds: &mut BTreeSet<String>,
    ) -> Result<Vec<Problem>> {
        let objects = match self.render(release, chart, values).await {
            Ok(objects) => objects,
            Err(error) => return Ok(Problem::of_render_error(&error.downcast::<HelmError>()?.reason)),
        };
        let mut problems = self.install_prerequisites(release, &objects).await?;
        let (known, unknown): (Vec<_>, Vec<_>) =
            objects.iter().filter(|it| !it.is_crd()).partition(|it| self.kinds.contains_key(&key(it)));
        unknown_kinds.extend(unknown.iter().map(|object| format!("{} of {}", object.kind, object.api_version)));
        let this = &*self;
        let refusals: Vec<_> =
            stream::iter(known).map(|object| this.refusals(object, release)).buffered(8).try_collect().await?;
        problems.extend(refusals.concat());
        Ok(problems)
    }

    async fn render(&self, release: &Release, chart: &Chart, values: &Value) -> Result<Vec<Manifest>> {
        let mut objects = manifests(&self.helm.render(release, chart, values, &self.cluster, true).await?);
        objects.retain(|object| !object.is_test);
        Ok(objects)
    }

    /// Creates the CRDs and the `PREREQUISITES` objects, and returns the refusals of the CRDs.
    async fn install_prerequisites(&mut self, release: &Release, objects: &[Manifest]) -> Result<Vec<Problem>> {
        let problems = self.install_crds(release, objects).await?;
        let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: '{}'}}}}", release.namespace);
        for object in manifests(&namespace).iter().chain(objects) {
            if PREREQUISITES.contains(&object.kind.as_str()) {
                self.send(object, release, false).await?;
            }
        }
        Ok(problems)
    }

    /// CRDs that an earlier rendering has installed are known by their kinds, and are not sent again.
    async fn install_crds(&mut self, release: &Release, objects: &[Manifest]) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        let mut awaited = Vec::new();
        for crd in objects.iter().filter(|object| object.is_crd() && !is_served(&self.kinds, object)) {
            match self.send(crd, release, false).await? {
                Some(refusal) => problems.push(Problem::of_api_server("CRD", &crd.name, refusal)),
                None => awaited.push(crd),
            }
        }
        if !awaited.is_empty() {
            let are_served = async || {
                let kinds = served_kinds(&self.api).await?;
                Ok(awaited.iter().all(|crd| is_served(&kinds, crd)).then_some(()))
            };
            CRD_WAIT.poll(are_served).await?;
            self.set_kinds(served_kinds(&self.api).await?);
        }
        Ok(problems)
    }

    async fn refusals(&self, object: &Manifest, release: &Release) -> Result<Vec<Problem>> {
        let Manifest { kind, name, .. } = object;
        if kind == "NetworkPolicy"
            && object.api_version.starts_with("networking.k8s.io/")
            && self.policy.refuses_network_policies
        {
            let message = format!("the cluster refuses the NetworkPolicy {name}, since `Routed` would not enforce it");
            return Ok(vec![Problem::of_policy(Cause::UnenforcedNetworkPolicy, message)]);
        }
        if object.wants_load_balancer && self.policy.refuses_load_balancers {
            let message = format!("the cluster refuses the Service {name}, since nothing would make its load balancer");
            return Ok(vec![Problem::of_policy(Cause::NoLoadBalancer, message)]);
        }
        if kind == "StorageClass" && object.is_default_class && self.policy.has_default_class {
            let message = format!("the StorageClass {name} would be a second default");
            return Ok(vec![Problem::of_policy(Cause::SecondDefaultClass, message)]);
        }
        let refusal = self.send(object, release, true).await?;
        Ok(refusal
            .iter()
            .flat_map(|text| split_api_errors(text))
            .filter(|reason| !is_empty_key(reason))
            .map(|reason| Problem::of_api_server(kind, name, reason))
            .collect())
    }

    /// Returns what is wrong with the object itself. It uses server-side apply, which names all
    /// undeclared fields at once.
    async fn send(&self, object: &Manifest, release: &Release, is_dry: bool) -> Result<Option<String>> {
        let Some(ServedKind { resource, is_namespaced }) = self.kinds.get(&key(object)) else { return Ok(None) };
        let root = if object.api_version.contains('/') { "apis" } else { "api" };
        let mut url = Url::parse(&format!("https://localhost/{root}/{}", object.api_version))?;
        let scope = ["namespaces", object.namespace.as_ref().unwrap_or(&release.namespace)]
            .into_iter()
            .filter(|_| *is_namespaced);
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(scope).push(&resource.plural).extend(Some(&object.name).filter(|name| !name.is_empty()));
        }
        url.set_query(Some(if is_dry {
            "fieldManager=helm&fieldValidation=Strict&dryRun=All"
        } else {
            "fieldManager=helm&fieldValidation=Strict"
        }));
        // The text is sent as Helm rendered it, since a typed object would lose the mistakes that the trial looks for.
        let (method, content_type) = if object.name.is_empty() {
            (Method::POST, "application/yaml")
        } else {
            (Method::PATCH, "application/apply-patch+yaml")
        };
        let request = Request::builder().method(method).uri(&url[url::Position::BeforePath..]);
        let request = request.header("content-type", content_type).body(object.text.clone().into_bytes())?;
        let status = match self.api.request_text(request).await {
            Ok(_) => return Ok(None),
            Err(kube::Error::Api(status)) => status,
            Err(error) => return Err(error.into()),
        };
        // Other refusals are about what this empty cluster lacks: a namespace, a webhook, a Service's range.
        let is_invalid = match status.code {
            400 | 422 => !status.message.contains("failed to allocate IP"),
            500.. => status.message.contains("typed patch object"),
            _ => false,
        };
        Ok(is_invalid.then_some(status.message))
    }
}

async fn served_kinds(api: &Client) -> Result<Kinds> {
    let (core, others) = tokio::try_join!(api.list_core_api_versions_aggregated(), api.list_api_groups_aggregated())?;
    let all = [core, others].into_iter().flat_map(discovery::served_kinds);
    Ok(all.map(|served| ((served.resource.api_version.clone(), served.resource.kind.clone()), served)).collect())
}

fn is_served(kinds: &Kinds, crd: &Manifest) -> bool {
    kinds.values().any(|served| crd.name == format!("{}.{}", served.resource.plural, served.resource.group))
}

fn key(object: &Manifest) -> (String, String) {
    (object.api_version.clone(), object.kind.clone())
}

fn values(release: &Release, document: &Document, withheld: &[Path]) -> Value {
    release.effective_values(&|path| document.is_out(path, withheld))
}

/// Returns each key and each scalar list item of the user's values that has not been left out.
fn settings(release: &Release, is_out: &dyn Fn(&Path) -> bool) -> Vec<Setting> {
    let mut all = Setting::inside(&release.values_path, &release.values);
    all.retain(|setting| !is_out(&setting.path));
    all
}

/// Counts how many of the last steps of a value's path are those of the field that a refusal names.
fn points_at(setting: &Setting, problem: &str) -> usize {
    let spelt = |from: usize| Path(setting.inner.0[from..].into());
    let is_named = |from: &usize| {
        let dotted = spelt(*from).to_string();
        let slashed = spelt(*from).key_names().collect::<Vec<_>>().join("/");
        let ends = [format!(".{dotted}:"), format!("{dotted}\""), format!("/{slashed}'")];
        matches!(setting.inner.0[*from], Step::Key(_)) && ends.iter().any(|end| problem.contains(end))
    };
    (0..setting.inner.0.len()).find(is_named).map_or(0, |from| setting.inner.0.len() - from)
}

/// Only a server-side apply refuses a key without a value, and the real install does not use one.
fn is_empty_key(reason: &str) -> bool {
    reason.split_once(": Invalid value: \"null\"").is_some_and(|(field, _)| !field.ends_with(']'))
}

fn split_api_errors(message: &str) -> Vec<String> {
    let reasons = pattern(r"(?s)^(?:failed to create typed patch object \(.*?\): (?:errors:)?|.*? is invalid: )(.*)")
        .captures(message);
    let reasons = reasons.and_then(|it| it.get(1)).map_or(message, |it| it.as_str()).trim();
    let list = reasons.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let parts = pattern(r", ((?:spec|metadata|data|rules|subjects|webhooks)[.\[:])")
        .replace_all(list.unwrap_or_default(), "\n$1");
    let value = pattern(r"&value\.valueUnstructured\{Value:(.*)\}");
    (if list.is_some() { &parts } else { reasons })
        .lines()
        .map(|line| value.replace(line.trim(), "$1").into())
        .collect()
}
