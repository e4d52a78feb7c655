//! The API, and the objects that seatrial keeps in it, as resources.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::networking::v1::IPAddress;
use seatrial_api::drift::{self, Installer};
use seatrial_api::{Api, ObjectExt, cluster_ip, name_of, path_of};
use seatrial_base::ExitCode;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};
use seatrial_render::yaml;
use serde::Deserialize;
use serde_json::Value;

/// This annotation holds the digest of the object as applied, to distinguish a changed manifest from a manual edit.
const DIGEST: &str = "seatrial/digest";
const FIELD: &str = "object";

/// The API as a resource, which is present once the API is reachable from this computer.
pub(crate) struct ApiGate {
    pub api: Arc<Api>,
    pub servers: Vec<ResourceId>,
    pub is_bootstrapped: bool,
    /// The cluster is someone else's.
    pub is_borrowed: bool,
}

#[async_trait]
impl Resource for ApiGate {
    fn meta(&self) -> ResourceMeta {
        let meta = ResourceMeta::new(ResourceId::Api, Scope::Cluster, "API", ExitCode::Bootstrap)
            .needs(self.servers.iter().cloned());
        if self.is_borrowed { meta.borrowed() } else { meta }
    }

    async fn observe(&self) -> Result<Found> {
        if !self.is_bootstrapped {
            return Ok(Found::Absent);
        }
        Ok(if self.api.find_ready_server().await.is_ok() { Found::present_if(true) } else { Found::Stopped })
    }

    async fn apply(&self) -> Result<()> {
        // Objects can be created only once the API server has created `kube-system`.
        let has_namespace = async || {
            self.api.find_ready_server().await?;
            self.api.all::<Namespace>().once().get("kube-system").await?.map(drop).context("kube-system is missing")
        };
        seatrial_api::until(seatrial_api::SHORT, has_namespace).await
    }
}

pub(crate) struct Object {
    api: Arc<Api>,
    body: Value,
}

impl Object {
    pub fn new(api: Arc<Api>, body: Value) -> Self {
        Self { api, body }
    }

    pub fn id(body: &Value) -> ResourceId {
        ResourceId::Object(path_of(body)[1..].into())
    }

    /// An interrupted request can leave a Service's cluster IP allocated, and the API server's own repair takes
    /// minutes.
    async fn free_leaked_address(&self) -> Result<()> {
        // Decoding fails for any other kind.
        let Ok(service) = Service::deserialize(&self.body) else { return Ok(()) };
        let Some(address) = cluster_ip(&service) else { return Ok(()) };
        let addresses = self.api.all::<IPAddress>();
        let holder = addresses.get(address).await?.and_then(|taken| taken.spec).map(|spec| spec.parent_ref);
        let is_for_it = holder
            .is_some_and(|holder| holder.name == service.name() && holder.namespace == service.metadata.namespace);
        if is_for_it && self.live().await?.is_none() {
            addresses.delete(address).await?;
        }
        Ok(())
    }

    async fn live(&self) -> Result<Option<Value>> {
        Ok(self.api.collection_of(&self.body).get(name_of(&self.body)).await?)
    }

    fn with_digest(&self, digest: &str) -> Value {
        let mut body = self.body.clone();
        body["metadata"]["annotations"][DIGEST] = digest.into();
        body
    }

    fn field(&self, object: &Value) -> Field {
        let field = Field::text(yaml(object));
        if self.body["kind"] == "Secret" { Field::opaque(field.digest) } else { field }
    }
}

#[async_trait]
impl Resource for Object {
    fn meta(&self) -> ResourceMeta {
        let title = format!("{} {}", self.body["kind"].as_str().unwrap_or_default(), name_of(&self.body));
        let namespace = self.body["metadata"]["namespace"].as_str().filter(|name| *name != "kube-system");
        let namespace = namespace.map(|name| ResourceId::Object(format!("api/v1/namespaces/{name}")));
        ResourceMeta::new(Self::id(&self.body), Scope::Cluster, title, ExitCode::Install)
            .parent(ResourceId::Api)
            .needs(namespace)
    }

    fn wanted(&self) -> Fields {
        [(FIELD.into(), self.field(&self.body))].into()
    }

    async fn observe(&self) -> Result<Found> {
        let Some(live) = self.live().await? else { return Ok(Found::Absent) };
        let objects = self.api.collection_of(&self.body);
        // Another version of seatrial may have written the same object with its keys in another order, and that changes
        // the digest. So a digest that differs counts only if applying the manifest would change the object.
        if let Some(applied) = live["metadata"]["annotations"][DIGEST].as_str()
            && applied != self.wanted()[FIELD].digest
            && !drift::is_applied(objects.clone(), &self.with_digest(applied), &live).await?
        {
            return Ok(Found::Present([(FIELD.into(), Field::opaque(applied))].into()));
        }
        let mut shown = project(&live, &self.body);
        let edits = drift::find(objects, &self.body, live, Installer::Seatrial).await?;
        if edits.is_empty() {
            return Ok(Found::Present(self.wanted()));
        }
        shown["edited"] = edits.into();
        Ok(Found::Present([(FIELD.into(), self.field(&shown))].into()))
    }

    async fn apply(&self) -> Result<()> {
        self.free_leaked_address().await?;
        let body = self.with_digest(&self.wanted()[FIELD].digest);
        let objects = self.api.collection_of(&body);
        let live = objects.apply(name_of(&body), &body).await?;
        // Server-side apply keeps the fields that others have added, so those edits are undone separately.
        Ok(drift::undo(objects, &body, live, Installer::Seatrial).await?)
    }
}

/// Reduces a live object to the fields in `shape` and any added list items, so that the diff shows no defaults.
fn project(live: &Value, shape: &Value) -> Value {
    match (live, shape) {
        (Value::Object(live), Value::Object(shape)) => {
            shape.iter().filter_map(|(key, inner)| Some((key.clone(), project(live.get(key)?, inner)))).collect()
        }
        (Value::Array(live), Value::Array(shape)) => live
            .iter()
            .enumerate()
            .map(|(index, item)| project(item, shape.get(index).unwrap_or(&Value::Null)))
            .collect(),
        _ => live.clone(),
    }
}
