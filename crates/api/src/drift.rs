//! Finds and undoes edits of a live object.
//!
//! The wanted values are put back into a copy of the object, and a dry run tells whether storing that would change
//! anything. So the server's defaults, its spelling of quantities and what its webhooks inject are never drift.

use http::StatusCode;
use serde_json::Value;

use crate::collection::Collection;
use crate::error::Error;
use crate::object::name_of;

/// A field manager whose name contains one of these words is assumed to be a controller.
const CONTROLLER_WORDS: [&str; 8] =
    ["controller", "operator", "manager", "autoscaler", "injector", "reloader", "webhook", "certgen"];
const MAX_CONFLICTS: usize = 10;

/// The program that installed the object, which is also its field manager.
#[derive(Clone, Copy, PartialEq)]
pub enum Installer {
    /// Only an autoscaler may own a part of the object.
    Seatrial,
    /// Controllers may own parts of the object.
    Helm,
}

impl Installer {
    pub fn manager(self) -> &'static str {
        match self {
            Self::Seatrial => "seatrial",
            Self::Helm => "helm",
        }
    }
}

/// Returns the paths of the fields in which `live` has drifted from `wanted`.
pub async fn find(
    objects: Collection<'_, Value>,
    wanted: &Value,
    live: Value,
    by: Installer,
) -> Result<Vec<String>, Error> {
    // The dry run is not retried, since `plan` must work while a webhook is down.
    correct(&objects, &objects.clone().dry_run().once(), wanted, live, by).await
}

pub async fn undo(objects: Collection<'_, Value>, wanted: &Value, live: Value, by: Installer) -> Result<(), Error> {
    correct(&objects, &objects, wanted, live, by).await.map(drop)
}

/// Whether a server-side apply of `wanted` would leave `live` unchanged. It is false if the server refuses the dry run.
pub async fn is_applied(objects: Collection<'_, Value>, wanted: &Value, live: &Value) -> Result<bool, Error> {
    match objects.dry_run().once().apply(name_of(wanted), wanted).await {
        Ok(result) => Ok(differing_fields(live, &result).is_empty()),
        Err(Error::Refused(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

async fn correct(
    reader: &Collection<'_, Value>,
    writer: &Collection<'_, Value>,
    wanted: &Value,
    mut live: Value,
    by: Installer,
) -> Result<Vec<String>, Error> {
    let name = name_of(wanted);
    let writer = writer.clone().managed_by(by.manager());
    let mut conflicts = 0;
    loop {
        let corrected = corrected(&live, wanted, by);
        if corrected == live {
            return Ok(Vec::new());
        }
        match writer.replace(name, &corrected).await {
            Ok(stored) => return Ok(differing_fields(&live, &stored)),
            Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
            // A 400 means that the server cannot parse our copy, which shows no drift. Its message may quote a secret.
            Err(error) if error.status() == Some(StatusCode::BAD_REQUEST) && by == Installer::Helm => {
                tracing::warn!("{} cannot be compared with what was installed", reader.path_of(name));
                return Ok(Vec::new());
            }
            Err(Error::Refused(_)) if writer.is_dry_run() => return Ok(differing_fields(&live, &corrected)),
            Err(error) => return Err(error),
        }
        let Some(newer) = reader.get(name).await? else { return Ok(Vec::new()) };
        live = newer;
    }
}

/// The subtrees of `managedFields` that cover one path in an object, grouped by the kind of manager.
#[derive(Default)]
struct Owners<'a> {
    controllers: Vec<&'a Value>,
    /// The managers that are neither a controller nor the installer.
    editors: Vec<&'a Value>,
    /// The editors that used kubectl, and so are certainly people.
    kubectl: Vec<&'a Value>,
}

impl<'a> Owners<'a> {
    fn of(live: &'a Value, by: Installer) -> Self {
        let mut owners = Self::default();
        for entry in live["metadata"]["managedFields"].as_array().into_iter().flatten() {
            let (name, fields) = (entry["manager"].as_str().unwrap_or_default().to_lowercase(), &entry["fieldsV1"]);
            let is_controller = by == Installer::Helm && CONTROLLER_WORDS.iter().any(|word| name.contains(word));
            if name.starts_with("kubectl") {
                owners.kubectl.push(fields);
                owners.editors.push(fields);
            } else if is_controller || !entry["subresource"].is_null() {
                owners.controllers.push(fields);
            } else if name != by.manager() {
                owners.editors.push(fields);
            }
        }
        owners
    }

    fn narrow(&self, pick: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        // A manager that owns a leaf owns everything beneath it.
        let narrow = |trees: &[&'a Value]| {
            trees.iter().filter_map(|tree| if is_empty(tree) { Some(*tree) } else { pick(tree) }).collect()
        };
        Self { controllers: narrow(&self.controllers), editors: narrow(&self.editors), kubectl: narrow(&self.kubectl) }
    }

    fn field(&self, key: &str) -> Self {
        self.narrow(|tree| tree.get(format!("f:{key}")))
    }

    /// `managedFields` names a list item by its keys, as `k:{"name":"web"}`, or by its value, as `v:"web"`.
    fn item(&self, item: &Value) -> Self {
        let names_it =
            |name: &str| match (name.get(..2), serde_json::from_str::<Value>(name.get(2..).unwrap_or_default())) {
                (Some("k:"), Ok(Value::Object(keys))) => keys.iter().all(|(key, value)| item[key] == *value),
                (Some("v:"), Ok(value)) => value == *item,
                _ => false,
            };
        self.narrow(|tree| tree.as_object()?.iter().find(|(name, _)| names_it(name)).map(|(_, inner)| inner))
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

fn corrected(live: &Value, wanted: &Value, by: Installer) -> Value {
    let (mut result, owners) = (live.clone(), Owners::of(live, by));
    let mut wanted = wanted.clone();
    wanted["status"] = Value::Null;
    wanted["metadata"]["namespace"] = Value::Null;
    put_back(&mut result, &wanted, &owners, by, true);
    result
}

/// Restores the wanted values in `live`. `drops_additions` is false where others are expected to add entries.
fn put_back(live: &mut Value, wanted: &Value, owners: &Owners<'_>, by: Installer, drops_additions: bool) {
    if owners.controllers.iter().any(|tree| is_empty(tree)) {
        return;
    }
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            let is_open = |key: &str| matches!(key, "metadata" | "status" | "data" | "binaryData" | "replicas");
            let is_set = |key: &str| wanted.get(key).is_some_and(|value| !is_empty(value));
            live.retain(|key, _| {
                let owners = owners.field(key);
                let adders = if by == Installer::Seatrial { owners.editors } else { owners.kubectl };
                is_set(key) || is_open(key) || !drops_additions || adders.is_empty()
            });
            // A chart has only a placeholder for the CA bundle, which something else fills in.
            for (key, value) in wanted.iter().filter(|(key, _)| is_set(key) && *key != "caBundle") {
                let inner = live.entry(key).or_insert(Value::Null);
                put_back(inner, value, &owners.field(key), by, drops_additions && !is_open(key));
            }
        }
        (Value::Array(live), Value::Array(wanted)) if !owners.editors.iter().any(|tree| is_empty(tree)) => {
            put_back_items(live, wanted, owners, by);
        }
        (live, wanted) => *live = wanted.clone(),
    }
}

/// Corrects a list that no editor has replaced whole. The order is kept, and so are the items that webhooks and
/// controllers added to a chart's object.
fn put_back_items(live: &mut Vec<Value>, wanted: &[Value], owners: &Owners<'_>, by: Installer) {
    let corrected = |item: &Value, wanted: &Value| {
        let mut corrected = item.clone();
        put_back(&mut corrected, wanted, &owners.item(item), by, true);
        corrected
    };
    let mut matches: Vec<Option<&Value>> = vec![None; live.len()];
    let mut unmatched: Vec<_> = wanted.iter().enumerate().collect();
    // A wanted item is matched to a live one that is unedited, then by name, and last by position.
    for round in 0..3 {
        unmatched.retain(|(place, wanted)| {
            let is_match = |at: usize| match round {
                0 => corrected(&live[at], wanted) == live[at],
                1 => live[at]["name"] == wanted["name"] && !wanted["name"].is_null(),
                _ => live[at]["name"] == wanted["name"] && at == *place,
            };
            let found = (0..live.len()).find(|at| matches[*at].is_none() && is_match(*at));
            found.inspect(|at| matches[*at] = Some(wanted)).is_none()
        });
    }
    let mut result = Vec::new();
    for (item, wanted) in live.iter().zip(matches) {
        match wanted {
            Some(wanted) => result.push(corrected(item, wanted)),
            None if by == Installer::Helm && owners.item(item).editors.is_empty() => result.push(item.clone()),
            None => {}
        }
    }
    for (place, wanted) in unmatched {
        result.insert(place.min(result.len()), wanted.clone());
    }
    *live = result;
}

/// Returns the paths of the fields that differ, down to the first list. Values are left out, as they may be secret.
fn differing_fields(before: &Value, after: &Value) -> Vec<String> {
    fn walk(before: &Value, after: &Value, path: &str, found: &mut Vec<String>) {
        let is_bookkeeping =
            matches!(path, "status" | "metadata.managedFields" | "metadata.generation" | "metadata.resourceVersion");
        if before == after || is_bookkeeping {
            return;
        }
        let (Value::Object(a), Value::Object(b)) = (before, after) else { return found.push(path.into()) };
        for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
            walk(&before[key], &after[key], format!("{path}.{key}").trim_start_matches('.'), found);
        }
    }
    let mut found = Vec::new();
    walk(before, after, "", &mut found);
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edits(manager: &str, subresource: Option<&str>, fields: Value, spec: Value) -> Vec<String> {
        let wanted =
            json!({"metadata": {"name": "a"}, "spec": {"replicas": 1, "containers": [{"name": "web", "image": "a"}]}});
        let entry = json!({"manager": manager, "subresource": subresource, "fieldsV1": {"f:spec": fields}});
        let mut live = wanted.clone();
        live["metadata"]["managedFields"] = json!([entry]);
        live["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        differing_fields(&live, &corrected(&live, &wanted, Installer::Helm))
    }

    #[test]
    fn replicas_are_drift_unless_an_autoscaler_owns_them() {
        let scaled = |manager| edits(manager, Some("scale"), json!({"f:replicas": {}}), json!({"replicas": 3}));
        assert_eq!(scaled("kubectl"), ["spec.replicas"]);
        assert_eq!(scaled("kube-controller-manager"), [""; 0]);
    }

    #[test]
    fn an_added_item_is_drift_unless_a_webhook_or_a_controller_added_it() {
        let both = json!({"containers": [{"name": "sidecar"}, {"name": "web", "image": "a", "defaulted": true}]});
        let sidecar = json!({"f:containers": {r#"k:{"name":"sidecar"}"#: {".": {}, "f:name": {}}}});
        assert_eq!(edits("curl", None, sidecar.clone(), both.clone()), ["spec.containers"]);
        assert_eq!(edits("mesh-controller", None, sidecar, both.clone()), [""; 0]);
        assert_eq!(edits("helm", None, json!({"f:replicas": {}}), both), [""; 0]);
    }

    #[test]
    fn an_added_field_is_drift_if_a_person_added_it() {
        let added =
            |manager| edits(manager, None, json!({"f:tolerations": {}}), json!({"tolerations": [{"key": "a"}]}));
        assert_eq!(added("kubectl-edit"), ["spec.tolerations"]);
        assert_eq!(added("some-app"), [""; 0]);
    }
}
