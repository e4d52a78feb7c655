//! The kinds that an API server serves, which charts ask for through `.Capabilities`.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

/// With this, `/api` and `/apis` list every kind in one answer.
pub const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// By API version and kind: the plural, and whether it lives in a namespace.
pub type Kinds = HashMap<(String, String), (String, bool)>;

pub fn kinds(groups: &[Value]) -> Kinds {
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let mut kinds = Kinds::new();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for (group, version) in groups.iter().flat_map(|group| list(&group["versions"]).map(move |it| (group, it))) {
        let parts: Vec<_> =
            [&group["metadata"]["name"], &version["version"]].into_iter().filter_map(Value::as_str).collect();
        for resource in list(&version["resources"]) {
            let kind = (parts.join("/"), text(&resource["responseKind"]["kind"]));
            kinds.insert(kind, (text(&resource["resource"]), resource["scope"] == "Namespaced"));
        }
    }
    kinds
}

pub fn api_versions(kinds: &Kinds) -> BTreeSet<String> {
    kinds.keys().flat_map(|(version, kind)| [version.clone(), format!("{version}/{kind}")]).collect()
}
