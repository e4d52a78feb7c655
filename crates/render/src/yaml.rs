//! The one YAML writer, so that equal values always give equal bytes and digests.

pub fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).expect("any JSON value can be written as YAML")
}
