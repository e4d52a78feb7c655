//! Merging and pruning of free-form settings.

use seatrial_config::Path;
use seatrial_config::model::FreeMap;
use serde_json::Value;

/// Merges `over` into `base`. Mappings merge, and any other value replaces the old one.
pub fn merge(base: &mut FreeMap, over: &FreeMap) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// Returns the mapping at `path` without the parts for which `is_out` is true.
pub fn pruned_map(path: &Path, map: &FreeMap, is_out: &dyn Fn(&Path) -> bool) -> FreeMap {
    map.iter().filter_map(|(key, value)| Some((key.clone(), pruned(&path.key(key), value, is_out)?))).collect()
}

/// Returns the value at `path` without the parts for which `is_out` is true.
pub(crate) fn pruned(path: &Path, value: &Value, is_out: &dyn Fn(&Path) -> bool) -> Option<Value> {
    match value {
        _ if is_out(path) => None,
        Value::Object(map) => Some(pruned_map(path, map, is_out).into()),
        // An item without its `name` or `key` would be refused, so the whole item is dropped.
        Value::Array(items) => {
            let is_whole = |item: &Path| ["name", "key"].iter().all(|key| !is_out(&item.key(key)));
            let items = items.iter().enumerate().filter(|(index, _)| is_whole(&path.index(*index)));
            Some(items.filter_map(|(index, item)| pruned(&path.index(index), item, is_out)).collect())
        }
        scalar => Some(scalar.clone()),
    }
}

/// Anything but a mapping gives an empty one.
pub fn into_map(value: Value) -> FreeMap {
    if let Value::Object(map) = value { map } else { FreeMap::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mappings_merge_and_lists_replace() {
        let mut base = into_map(json!({"a": {"b": 1, "c": [1]}}));
        merge(&mut base, &into_map(json!({"a": {"c": [2]}})));
        assert_eq!(Value::from(base), json!({"a": {"b": 1, "c": [2]}}));
    }

    #[test]
    fn an_item_that_loses_its_name_goes_whole() {
        let list = Path::of("env");
        let value = json!([{"name": "a", "value": 1}, {"name": "b", "value": 2}]);
        let kept = pruned(&list, &value, &|path| *path == list.index(0).key("name"));
        assert_eq!(kept, Some(json!([{"name": "b", "value": 2}])));
    }
}
