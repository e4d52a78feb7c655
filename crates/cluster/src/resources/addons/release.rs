//! An ordinary Helm release, which `helm list` shows, with a label that says which folder owns it.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use seatrial_api::{ObjectExt, SHORT, until};
use seatrial_base::{ExitCode, Version, digest};
use seatrial_engine::{Change, Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_helm::{Capabilities, Chart, Manifest, manifests};
use seatrial_render::yaml;
use seatrial_spec::{Release, Spec, gpu};
use serde_json::{Map, Value};

use super::context::{Addons, OWNER};
use super::edits::{self, Edit};
use super::history::{self, history, was_deployed};
use super::leftovers::{self, RELEASES};
use super::{losses, shown};

/// These release labels hold a prefix of the chart's digest, the version in the file, and the chart's own version.
const CONTENT: &str = "seatrial-chart";
const VERSION: &str = "seatrial-version";
const CHART_VERSION: &str = "seatrial-chart-version";
pub(super) const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
const CDI: &str = "CDI";
/// The field that lists the objects which were edited or deleted.
const LIVE: &str = "live objects";
const AS_INSTALLED: &str = "as installed\n";
/// Many charts leave a key empty in a custom resource. Server-side apply refuses such a key, while other requests drop
/// it.
const CLIENT_SIDE: &str = "--server-side=false";
const TIMEOUT: &str = "--timeout=10m";
/// Helm's default waiter uses a watch, which misses deletions and gives up early (helm/helm#31766). The legacy waiter
/// polls.
const UNTIL_GONE: [&str; 3] = ["--wait=legacy", "--cascade=foreground", TIMEOUT];

pub(crate) struct ReleaseResource {
    addons: Arc<Addons>,
    release: Release,
    chart: Chart,
    values: Value,
    needs: Vec<ResourceId>,
    kubernetes: Version,
    /// Whether `--delete-volumes` was given.
    pub may_lose_data: bool,
    /// The values and the objects as the diff shows them, without secrets.
    shown_values: Option<String>,
    shown_objects: Option<String>,
}

/// Normalises values as Helm stores them: it keeps no key order, and holds every number as a float.
fn as_stored(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            let sorted: std::collections::BTreeMap<_, _> = map.iter().collect();
            sorted.into_iter().map(|(key, inner)| (key.clone(), as_stored(inner))).collect()
        }
        Value::Array(items) => items.iter().map(as_stored).collect(),
        Value::Number(number) => number.as_f64().into(),
        other => other.clone(),
    }
}

/// Runs helm on the cluster.
async fn helm(addons: &Addons, args: &[&str]) -> Result<String> {
    let access = addons.api.for_helm().await?;
    addons.helm().await?.run(&[args, &access.flags()].concat(), &[]).await
}

pub(super) async fn uninstall(addons: &Addons, namespace: &str, name: &str) -> Result<()> {
    if history(&addons.api, namespace, name).await?.last().is_some_and(|record| addons.owns(record)) {
        helm(addons, &[&["uninstall", name, "--namespace", namespace][..], &UNTIL_GONE].concat()).await?;
    }
    leftovers::remove(addons, namespace, name).await
}

impl ReleaseResource {
    pub async fn new(addons: Arc<Addons>, spec: &Spec, release: Release, needs: Vec<ResourceId>) -> Result<Self> {
        let helm = addons.helm().await?;
        let chart = seatrial_helm::fetch(&release, &addons.store, &helm, &*addons.progress).await?;
        let mut values = release.effective_values(&|_| false);
        values.sort_all_objects();
        // This rendering is only for the diff. A chart that does not render without its cluster, or with its secrets
        // masked, shows less detail there.
        let cluster = Capabilities { kubernetes: spec.version, api_versions: Vec::new() };
        let render = async |values: &Value| {
            helm.render(&release, &chart, values, &cluster, false).await.ok().map(|it| manifests(&it))
        };
        let mut masked = spec.masked_values(&values);
        let mut shown_values = None;
        let mut shown_objects = None;
        if let Some(objects) = render(&values).await {
            shown::hide_secret_content(&mut masked, &objects);
            let objects = if masked == values { Some(objects) } else { render(&masked).await };
            shown_values = Some(yaml(&masked));
            shown_objects = objects.map(shown::objects);
        }
        Ok(Self {
            shown_values,
            shown_objects,
            kubernetes: spec.version,
            may_lose_data: false,
            addons,
            release,
            chart,
            values,
            needs,
        })
    }

    pub fn meta_of(namespace: &str, name: &str) -> ResourceMeta {
        let id = ResourceId::Release { namespace: namespace.into(), name: name.into() };
        ResourceMeta::new(id, Scope::Cluster, format!("release {namespace}/{name}"), ExitCode::Install)
            .parent(ResourceId::Api)
            .requires_approval()
    }

    /// The version for a label, with `+` replaced because a label value cannot hold it.
    fn version(&self) -> String {
        let stated =
            self.release.version.as_ref().filter(|it| self.chart.name == gpu::NAME && it.parse::<Version>().is_ok());
        stated.unwrap_or(&self.chart.version).replace('+', "_")
    }

    fn fields(&self, version: &str, content: &str, values: &Value, status: &str) -> Fields {
        let stored = as_stored(values);
        let mut fields = Fields::from([
            ("version".into(), Field::text(version)),
            ("values".into(), Field::opaque(digest::of(stored.to_string()))),
            ("objects".into(), Field::opaque(digest::of(format!("{content} {stored}")))),
            ("status".into(), Field::text(status)),
            (LIVE.into(), Field::text(AS_INSTALLED)),
        ]);
        if self.chart.name == gpu::NAME
            && let Ok(version) = version.parse::<Version>()
        {
            fields.insert(CDI.into(), Field::text(if gpu::uses_cdi(version, values) { "on" } else { "off" }));
        }
        fields
    }

    async fn make_namespace(&self) -> Result<()> {
        let namespaces = self.addons.api.all::<Namespace>();
        let name = &self.release.namespace;
        if namespaces.get(name).await?.is_none_or(|live| self.release.privileged && self.addons.owns(&live)) {
            let mut namespace = Namespace::default();
            namespace.metadata.name = Some(name.clone());
            namespace.labels_mut().insert(OWNER.into(), self.addons.cluster_id.clone());
            if self.release.privileged {
                namespace.labels_mut().insert(POD_SECURITY.into(), "privileged".into());
            }
            namespaces.apply(name, &namespace).await?;
        }
        Ok(())
    }

    /// Renders the release's objects with the cluster's capabilities. `crds` adds the chart's `crds/` folders.
    async fn objects(&self, crds: bool) -> Result<Vec<Manifest>> {
        let cluster = Capabilities {
            kubernetes: self.kubernetes,
            api_versions: Vec::from_iter(self.addons.api.api_versions().await?),
        };
        Ok(manifests(
            &self.addons.helm().await?.render(&self.release, &self.chart, &self.values, &cluster, crds).await?,
        ))
    }

    /// Applies the chart's `crds/`, since Helm never upgrades them. A CRD that somebody else installed is left as it
    /// is.
    async fn apply_crds(&self, templated: &[Manifest]) -> Result<()> {
        if !self.chart.has_crds() {
            return Ok(());
        }
        for crd in self.objects(true).await? {
            let is_templated = templated.iter().any(|other| other.is_crd() && other.name == crd.name);
            if crd.is_crd() && !is_templated {
                self.apply_crd(&crd).await?;
            }
        }
        Ok(())
    }

    async fn apply_crd(&self, crd: &Manifest) -> Result<()> {
        let crds = self.addons.api.all::<CustomResourceDefinition>();
        let live = crds.get(&crd.name).await?;
        if live.as_ref().is_some_and(|live| !self.addons.owns(live)) {
            self.addons.progress.note(&format!("the CRD {} is not seatrial's, and is left as it is", crd.name));
            return Ok(());
        }
        let mut releases = live.as_ref().map(leftovers::releases_of).unwrap_or_default();
        releases.insert(format!("{}/{}", self.release.namespace, self.release.name));
        // The chart's text is sent untyped, so that no field of a newer Kubernetes is dropped.
        let mut body: Value = serde_saphyr::from_str(&crd.text).with_context(|| crd.name.clone())?;
        body["metadata"]["labels"][OWNER] = self.addons.cluster_id.as_str().into();
        body["metadata"]["annotations"][RELEASES] = leftovers::listing(releases).into();
        self.addons.api.collection_of(&body).apply(&crd.name, &body).await?;
        let is_established = async || {
            let conditions = crds.get(&crd.name).await?.and_then(|live| live.status?.conditions).unwrap_or_default();
            let is_met =
                conditions.iter().any(|condition| condition.type_ == "Established" && condition.status == "True");
            ensure!(is_met, "{} is not served", crd.name);
            Ok(())
        };
        until(SHORT, is_established).await
    }

    /// The release's fields according to Helm's records, or `None` if there is no such release.
    async fn recorded(&self) -> Result<Option<Fields>> {
        let Release { name, namespace, .. } = &self.release;
        let Some(record) = history(&self.addons.api, namespace, name).await?.pop() else { return Ok(None) };
        ensure!(self.addons.owns(&record), "it exists, and seatrial did not make it");
        let ask = async |what| {
            anyhow::Ok(serde_json::from_str::<Value>(
                &helm(&self.addons, &["get", what, name, "--namespace", namespace, "--output=json"]).await?,
            )?)
        };
        let (mut values, about) = tokio::try_join!(ask("values"), ask("metadata"))?;
        if values.is_null() {
            values = Map::new().into();
        }
        // A manual upgrade keeps our labels, so they are trusted only while they describe the installed chart version.
        let installed = about["version"].as_str().unwrap_or_default().replace('+', "_");
        let label = |key| record.label(key).unwrap_or_default();
        let version = if label(CHART_VERSION) == installed { label(VERSION) } else { &installed };
        Ok(Some(self.fields(version, label(CONTENT), &values, label("status"))))
    }

    async fn edits(&self) -> Result<Vec<Edit>> {
        let Release { name, namespace, .. } = &self.release;
        let stored = helm(&self.addons, &["get", "manifest", name, "--namespace", namespace]).await?;
        edits::find(&self.addons.api, namespace, manifests(&stored)).await
    }

    async fn upgrade(&self) -> Result<()> {
        let Self { addons, release, chart, values, .. } = self;
        let records = history(&addons.api, &release.namespace, &release.name).await?;
        ensure!(records.last().is_none_or(|record| addons.owns(record)), "it exists, and seatrial did not make it");
        let objects = self.objects(false).await?;
        if !records.is_empty() && !self.may_lose_data {
            // An interrupted first install is uninstalled completely, though its pods may have written data since.
            let staying = if records.iter().any(was_deployed) { &objects[..] } else { &[] };
            losses::forbid(addons, &release.namespace, &release.name, staying).await?;
        }
        self.undo().await?;
        self.make_namespace().await?;
        self.apply_crds(&objects).await?;
        let labels = format!(
            "--labels={OWNER}={},{CONTENT}={},{VERSION}={},{CHART_VERSION}={}",
            addons.cluster_id,
            &chart.sha256[..32],
            self.version(),
            chart.version.replace('+', "_")
        );
        let wait = if release.wait { "--wait=watcher" } else { "--wait=hookOnly" };
        let access = addons.api.for_helm().await?;
        let flags =
            [&["--install", "--skip-crds", "--reset-values", CLIENT_SIDE, &labels, wait, TIMEOUT][..], &access.flags()]
                .concat();
        let Err(error) = addons.helm().await?.with_values("upgrade", release, chart, values, &flags).await else {
            return Ok(());
        };
        Err(match self.undo().await {
            Ok(outcome) => anyhow!("{error}\n{outcome}"),
            Err(second) => anyhow!("{error}\nand undoing that failed too: {second:#}"),
        })
    }

    /// Rolls a failed or interrupted release back to its last good revision, or uninstalls it if there is none.
    async fn undo(&self) -> Result<&'static str> {
        let Release { name, namespace, .. } = &self.release;
        let revisions = history(&self.addons.api, namespace, name).await?;
        if revisions.last().is_none_or(was_deployed) {
            return Ok("the release is as it was");
        }
        if let Some(good) = revisions.iter().rfind(|revision| was_deployed(revision)) {
            let number = history::number(good).to_string();
            let args = ["rollback", name, &number, "--namespace", namespace, CLIENT_SIDE, "--cleanup-on-fail", TIMEOUT];
            helm(&self.addons, &args).await?;
            return Ok("the release was rolled back");
        }
        let args = ["uninstall", name, "--namespace", namespace, "--no-hooks"];
        helm(&self.addons, &[&args[..], &UNTIL_GONE].concat()).await?;
        Ok("the release was removed again")
    }
}

#[async_trait]
impl Resource for ReleaseResource {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of(&self.release.namespace, &self.release.name).needs(self.needs.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        let mut fields = self.fields(&self.version(), &self.chart.sha256[..32], &self.values, "deployed");
        fields.entry("values".into()).and_modify(|field| field.text = self.shown_values.clone());
        fields.entry("objects".into()).and_modify(|field| field.text = self.shown_objects.clone());
        fields
    }

    async fn observe(&self) -> Result<Found> {
        let Some(mut fields) = self.recorded().await? else { return Ok(Found::Absent) };
        // The objects of a failed revision may never have been installed, so they are not compared.
        let edits = if fields["status"] == self.wanted()["status"] { self.edits().await? } else { Vec::new() };
        if !edits.is_empty() {
            fields.insert(LIVE.into(), Field::text(edits.iter().map(Edit::line).collect::<String>()));
        }
        Ok(Found::Present(fields))
    }

    /// Edits are undone object by object, since an upgrade would run the hooks again and generate new random values.
    async fn apply(&self) -> Result<()> {
        let Some(recorded) = self.recorded().await? else { return self.upgrade().await };
        let is_current =
            self.wanted().iter().all(|(name, it)| recorded.get(name).is_some_and(|now| now.digest == it.digest));
        if !is_current || !self.edits().await?.iter().all(Edit::is_kind_served) {
            self.upgrade().await?;
        }
        for edit in self.edits().await? {
            edit.undo(&self.addons, &self.release.namespace, &self.release.name).await?;
        }
        Ok(())
    }

    fn disruption(&self, update: &Change) -> Option<String> {
        if update.differences.iter().all(|difference| difference.name == LIVE) {
            return Some("restores the release's objects".into());
        }
        let flipped = update.differences.iter().find(|difference| difference.name == CDI);
        Some(
            flipped.map_or("upgrades the release", |it| gpu::cdi_consequence(it.after.as_deref() == Some("on"))).into(),
        )
    }
}
