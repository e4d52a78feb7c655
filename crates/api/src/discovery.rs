//! The kinds that the API server serves.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::discovery::v2::APIGroupDiscoveryList;
use kube::core::discovery::verbs;

use crate::client::Api;
use crate::error::Error;

#[derive(Clone, Debug)]
pub struct ServedKind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

impl Api {
    /// Every kind, in each of its versions.
    pub async fn kinds(&self) -> Result<Vec<ServedKind>, Error> {
        let core = self.call(async |client| client.list_core_api_versions_aggregated().await);
        let (core, groups) = tokio::try_join!(core, self.kinds_in_groups())?;
        Ok([served_kinds(core), groups].concat())
    }

    async fn kinds_in_groups(&self) -> Result<Vec<ServedKind>, Error> {
        Ok(served_kinds(self.call(async |client| client.list_api_groups_aggregated().await).await?))
    }

    /// Returns a chart's `.Capabilities.APIVersions`, without Kubernetes' core group.
    pub async fn api_versions(&self) -> Result<BTreeSet<String>, Error> {
        let mut versions = BTreeSet::new();
        for ServedKind { resource, .. } in self.kinds_in_groups().await? {
            versions.insert(format!("{}/{}", resource.api_version, resource.kind));
            versions.insert(resource.api_version);
        }
        Ok(versions)
    }

    /// Returns the kinds that are deleted with their namespace. It queries each API group, and fails if one is down.
    pub async fn namespaced_kinds(&self) -> Result<Vec<ApiResource>, Error> {
        let core = self.call(async |client| client.list_core_api_resources("v1").await).await?;
        let mut kinds = deletable_kinds("", "v1", core);
        for group in self.call(async |client| client.list_api_groups().await).await?.groups {
            let Some(preferred) = &group.preferred_version else { continue };
            match self.call_once(async |client| client.list_api_group_resources(&preferred.group_version).await).await {
                Ok(list) => kinds.extend(deletable_kinds(&group.name, &preferred.version, list)),
                // A group whose CRDs have just been deleted is still listed for a moment.
                Err(error) if error.is_not_found() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(kinds)
    }
}

pub fn served_kinds(list: APIGroupDiscoveryList) -> Vec<ServedKind> {
    let mut kinds = Vec::new();
    for group in list.items {
        let group_name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            let version_name = version.version.unwrap_or_default();
            for served in version.resources {
                let kind = served.response_kind.and_then(|response| response.kind).unwrap_or_default();
                let kind = GroupVersionKind::gvk(&group_name, &version_name, &kind);
                kinds.push(ServedKind {
                    resource: ApiResource::from_gvk_with_plural(&kind, &served.resource.unwrap_or_default()),
                    is_namespaced: served.scope.as_deref() == Some("Namespaced"),
                });
            }
        }
    }
    kinds
}

fn deletable_kinds(group: &str, version: &str, list: APIResourceList) -> Vec<ApiResource> {
    let mut kinds = Vec::new();
    for served in list.resources {
        let allows = |verb: &str| served.verbs.iter().any(|allowed| allowed == verb);
        if served.namespaced && allows(verbs::LIST) && allows(verbs::DELETE) {
            let kind = GroupVersionKind::gvk(group, version, &served.kind);
            kinds.push(ApiResource::from_gvk_with_plural(&kind, &served.name));
        }
    }
    kinds
}
