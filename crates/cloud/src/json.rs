use serde_json::Value;

/// Reads a cloud's JSON, and treats a missing value as an empty one.
pub trait Json {
    fn text(&self, pointer: &str) -> &str;

    fn each(&self, pointer: &str) -> impl Iterator<Item = &Value>;

    /// Returns every string value, at any depth.
    fn texts(&self) -> Vec<&str>;
}

impl Json for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn each(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }

    fn texts(&self) -> Vec<&str> {
        match self {
            Self::String(text) => vec![text],
            Self::Array(items) => items.iter().flat_map(Json::texts).collect(),
            Self::Object(map) => map.values().flat_map(Json::texts).collect(),
            _ => Vec::new(),
        }
    }
}
