use serde_json::Value;

/// A cloud's JSON, where what is absent is empty.
pub trait Json {
    fn text(&self, pointer: &str) -> &str;

    fn each(&self, pointer: &str) -> impl Iterator<Item = &Value>;

    /// Every text inside it.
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
