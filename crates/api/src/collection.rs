//! Typed requests for the objects of one kind, such as `api.namespaced::<Pod>("default").get("web")`.

use std::marker::PhantomData;

use anyhow::Context;
use http::StatusCode;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Resource;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, EvictParams, GetParams, GroupVersionKind, ListParams, LogParams, Patch,
    PatchParams, PostParams, Preconditions,
};
use kube::core::{ObjectList, PartialObjectMeta, Request, request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::Api;
use crate::error::Error;
use crate::object::{ObjectExt, name_of};

type Result<T> = std::result::Result<T, Error>;
type HttpRequest = http::Request<Vec<u8>>;

const FIELD_MANAGER: &str = "seatrial";

/// The objects of one kind, in one namespace or in all. Requests retry and fail over, except after [`Self::once`].
///
/// `K` is [`Value`] where the kind is known only at run time, as for a chart's objects.
pub struct Collection<'a, K> {
    api: &'a Api,
    requests: Request,
    is_retried: bool,
    write_params: PostParams,
    kind: PhantomData<fn() -> K>,
}

impl Api {
    /// The objects of a cluster-wide kind, or of a namespaced kind across all namespaces.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Collection<'_, K> {
        Collection::new(self, K::url_path(&(), None))
    }

    pub fn namespaced<K>(&self, namespace: &str) -> Collection<'_, K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Collection::new(self, K::url_path(&(), Some(namespace)))
    }

    pub fn dynamic(&self, resource: &ApiResource, namespace: Option<&str>) -> Collection<'_, Value> {
        Collection::new(self, DynamicObject::url_path(resource, namespace))
    }

    /// The collection that holds one of seatrial's own manifests.
    pub fn collection_of(&self, manifest: &Value) -> Collection<'_, Value> {
        Collection::new(self, collection_path(manifest))
    }

    /// Deletes the object at a path from [`path_of`], which is how the ledger names it.
    pub async fn delete_path(&self, path: &str) -> Result<()> {
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        Collection::<Value>::new(self, collection.into()).delete(name).await
    }

    /// The UID of the namespace `kube-system`, which lasts as long as etcd's data does.
    pub async fn cluster_uid(&self) -> anyhow::Result<String> {
        let system = self.all::<Namespace>().get("kube-system").await?;
        system.and_then(|namespace| namespace.metadata.uid).context("the cluster has no kube-system")
    }
}

/// The URL path of one of seatrial's own manifests. Ledger ids are made from it, so it is a stored format.
pub fn path_of(manifest: &Value) -> String {
    format!("{}/{}", collection_path(manifest), name_of(manifest))
}

/// The plural is guessed from the kind. That works for seatrial's own manifests, but not for every chart's.
fn collection_path(manifest: &Value) -> String {
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = GroupVersionKind::gvk(group, version, manifest["kind"].as_str().unwrap_or_default());
    DynamicObject::url_path(&ApiResource::from_gvk(&kind), manifest["metadata"]["namespace"].as_str())
}

impl<K> Clone for Collection<'_, K> {
    fn clone(&self) -> Self {
        Self { requests: self.requests.clone(), write_params: self.write_params.clone(), ..*self }
    }
}

impl<'a, K> Collection<'a, K> {
    fn new(api: &'a Api, path: String) -> Self {
        Self {
            api,
            requests: Request::new(path),
            is_retried: true,
            write_params: PostParams::default(),
            kind: PhantomData,
        }
    }

    /// Sends each request once, to the current server, for a caller that has its own retry loop.
    #[must_use]
    pub fn once(self) -> Self {
        Self { is_retried: false, ..self }
    }

    /// Makes [`Self::create`], [`Self::replace`] and [`Self::apply`] store nothing.
    #[must_use]
    pub(crate) fn dry_run(mut self) -> Self {
        self.write_params.dry_run = true;
        self
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.write_params.dry_run
    }

    /// Names the field manager of [`Self::create`] and [`Self::replace`].
    #[must_use]
    pub fn managed_by(mut self, manager: &str) -> Self {
        self.write_params.field_manager = Some(manager.into());
        self
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.requests.url_path)
    }

    async fn text(&self, request: HttpRequest) -> Result<String> {
        let send = |client: kube::Client| {
            let request = request.clone();
            async move { client.request_text(request).await }
        };
        if self.is_retried { self.api.call(send).await } else { self.api.call_once(send).await }
    }

    /// kube's own decoding is not used, since it logs the whole answer when it fails, and that may be a Secret.
    async fn send<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T> {
        serde_json::from_str(&self.text(request).await?).map_err(Error::Decode)
    }

    /// Succeeds if the object is gone already.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, &DeleteParams::default()).await
    }

    /// Fails with a conflict if the object of that name has another UID.
    pub async fn delete_exactly(&self, name: &str, uid: Option<String>) -> Result<()> {
        let preconditions = Preconditions { uid, resource_version: None };
        self.delete_with(name, &DeleteParams::default().preconditions(preconditions)).await
    }

    async fn delete_with(&self, name: &str, params: &DeleteParams) -> Result<()> {
        unless_missing(self.text(self.requests.delete(name, params)?).await).map(drop)
    }

    pub async fn delete_all(&self, params: &ListParams) -> Result<()> {
        unless_missing(self.text(self.requests.delete_collection(&DeleteParams::default(), params)?).await).map(drop)
    }

    /// Lists without the objects' content, which may be large or secret.
    pub async fn list_metadata(&self, params: &ListParams) -> Result<Vec<PartialObjectMeta>> {
        let list: ObjectList<_> = self.send(self.requests.list_metadata(params)?).await?;
        Ok(list.items)
    }

    /// Reads a subresource that is not JSON, such as `proxy/healthz`.
    pub async fn get_subresource(&self, name: &str, subresource: &str) -> Result<String> {
        self.text(self.requests.get_subresource(subresource, name)?).await
    }

    pub async fn create_subresource<T>(&self, name: &str, subresource: &str, body: &T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.send(self.requests.create_subresource(subresource, name, &self.write_params, encode(body)?)?).await
    }
}

impl<K: Clone + Serialize + DeserializeOwned> Collection<'_, K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        unless_missing(self.send(self.requests.get(name, &GetParams::default())?).await)
    }

    pub async fn list(&self) -> Result<Vec<K>> {
        self.list_with(&ListParams::default()).await
    }

    pub async fn list_with(&self, params: &ListParams) -> Result<Vec<K>> {
        let list: ObjectList<K> = self.send(self.requests.list(params)?).await?;
        Ok(list.items)
    }

    pub async fn create(&self, object: &K) -> Result<K> {
        self.send(self.requests.create(&self.write_params, encode(object)?)?).await
    }

    /// Returns `None` if an object of that name exists.
    pub async fn create_if_absent(&self, object: &K) -> Result<Option<K>> {
        match self.create(object).await {
            Err(error) if error.is_conflict() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Fails with a conflict if the object has changed since it was read. Any field that `K` lacks is lost.
    pub async fn replace(&self, name: &str, object: &K) -> Result<K> {
        self.send(self.requests.replace(name, &self.write_params, encode(object)?)?).await
    }

    /// A server-side apply, which also removes the fields that an earlier one set and this one does not.
    pub async fn apply(&self, name: &str, object: &K) -> Result<K> {
        let mut params = PatchParams::apply(FIELD_MANAGER).force().validation_strict();
        params.dry_run = self.is_dry_run();
        self.send(self.requests.patch(name, &params, &Patch::Apply(object))?).await
    }

    /// A JSON merge patch, in which `null` removes a field. Returns `None` if the object is gone.
    pub async fn patch(&self, name: &str, patch: &impl Serialize) -> Result<Option<K>> {
        unless_missing(self.send(self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))?).await)
    }

    pub async fn patch_subresource(&self, name: &str, subresource: &str, patch: &impl Serialize) -> Result<Option<K>> {
        let request = self.requests.patch_subresource(subresource, name, &PatchParams::default(), &Patch::Merge(patch));
        unless_missing(self.send(request?).await)
    }
}

impl Collection<'_, Pod> {
    pub async fn logs(&self, pod: &Pod) -> Result<String> {
        self.text(self.requests.logs(pod.name(), &LogParams::default())?).await
    }

    /// Returns false if a disruption budget forbids the eviction for now.
    pub async fn evict(&self, pod: &Pod) -> Result<bool> {
        // A disruption budget refuses with 429, which would otherwise be retried as overload.
        match self.clone().once().text(self.requests.evict(pod.name(), &EvictParams::default())?).await {
            Err(error) if error.status() == Some(StatusCode::TOO_MANY_REQUESTS) => Ok(false),
            outcome => unless_missing(outcome).map(|_| true),
        }
    }
}

fn encode(body: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(body).map_err(request::Error::SerializeBody)?)
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_paths_that_ledgers_hold_stay_the_same() {
        let path = |api_version: &str, kind: &str, namespace: Option<&str>| {
            let metadata = json!({"name": "seatrial:a", "namespace": namespace});
            path_of(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
        };
        assert_eq!(path("v1", "Secret", Some("kube-system")), "/api/v1/namespaces/kube-system/secrets/seatrial:a");
        assert_eq!(
            path("a.io/v1", "ValidatingAdmissionPolicy", None),
            "/apis/a.io/v1/validatingadmissionpolicies/seatrial:a"
        );
        assert_eq!(path("a.io/v1", "StorageClass", None), "/apis/a.io/v1/storageclasses/seatrial:a");
        assert_eq!(path("a.io/v1", "CSIDriver", None), "/apis/a.io/v1/csidrivers/seatrial:a");
    }
}
