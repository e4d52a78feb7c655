//! Holds each request against Google's own description of its APIs.

use std::path::Path;
use std::sync::OnceLock;

use regex::Regex;
use seatrial_cloud::Json;
use serde_json::Value;

use crate::Request;

pub(super) struct Method {
    /// Such as `compute.instances.insert`.
    pub id: String,
    segments: Vec<String>,
    description: Value,
    document: usize,
}

pub(super) struct Discovery {
    documents: Vec<Value>,
    methods: Vec<Method>,
}

impl Discovery {
    pub fn of(python: &Path) -> &'static Self {
        static LOADED: OnceLock<Discovery> = OnceLock::new();
        LOADED.get_or_init(|| {
            let read = |name: &str| {
                let path = python.join(format!("googleapiclient/discovery_cache/documents/{name}.json"));
                let bytes = std::fs::read(&path)
                    .unwrap_or_else(|_| panic!("{} is missing; `make test` installs it", path.display()));
                serde_json::from_slice::<Value>(&bytes).expect("it is JSON")
            };
            let (documents, mut methods) =
                (Vec::from(["compute.v1", "iam.v1", "cloudresourcemanager.v3"].map(read)), Vec::new());
            for (index, document) in documents.iter().enumerate() {
                let mut open = vec![document];
                while let Some(resource) = open.pop() {
                    open.extend(resource["resources"].as_object().into_iter().flat_map(|it| it.values()));
                    methods.extend(resource["methods"].as_object().into_iter().flat_map(|it| it.values()).map(
                        |method| {
                            let path = format!(
                                "/{}{}",
                                document.text("/servicePath"),
                                method["flatPath"].as_str().unwrap_or(method.text("/path"))
                            );
                            let segments = path.split(['/', ':']).map(Into::into).collect();
                            Method {
                                id: method.text("/id").into(),
                                segments,
                                description: method.clone(),
                                document: index,
                            }
                        },
                    ));
                }
            }
            Self { documents, methods }
        })
    }

    /// The method that is meant, or what is wrong with the request.
    pub fn validate(&self, request: &Request) -> Result<&Method, String> {
        let segments: Vec<_> = request.path.split(['/', ':']).collect();
        let fits = |method: &&Method| {
            method.segments.len() == segments.len()
                && method.segments.iter().zip(&segments).all(|(pattern, it)| pattern == it || pattern.starts_with('{'))
                && method.description["httpMethod"] == *request.method
        };
        let literal = |method: &&Method| method.segments.iter().filter(|it| !it.starts_with('{')).count();
        let method = self.methods.iter().filter(fits).max_by_key(literal).ok_or("no such method")?;
        let (document, parameters) = (&self.documents[method.document], &method.description["parameters"]);
        // `$apiVersion` is one of Google's system parameters, which the documents leave out.
        for (name, _) in request.query.iter().filter(|(name, _)| name != "$apiVersion") {
            if parameters[name]["location"] != "query" && document["parameters"][name.trim_start_matches('$')].is_null()
            {
                return Err(format!("{} has no parameter {name}", method.id));
            }
        }
        match method.description["request"].as_object() {
            Some(_) => check(document, &method.description["request"], &request.body, &method.id)?,
            None if !request.body.is_null() && request.body != serde_json::json!({}) => {
                return Err(format!("{} takes no body", method.id));
            }
            None => {}
        }
        Ok(method)
    }
}

fn check(document: &Value, schema: &Value, value: &Value, path: &str) -> Result<(), String> {
    if let Some(name) = schema["$ref"].as_str() {
        return check(document, &document["schemas"][name], value, path);
    }
    let fits = match (schema.text("/type"), value) {
        ("object", Value::Object(map)) => {
            return map.iter().try_for_each(|(key, inner)| {
                let known = schema["properties"].get(key).or(schema.get("additionalProperties"));
                check(document, known.ok_or(format!("{path} has no field {key}"))?, inner, &format!("{path}.{key}"))
            });
        }
        ("array", Value::Array(items)) => {
            return items.iter().try_for_each(|item| check(document, &schema["items"], item, path));
        }
        ("string", Value::String(text)) => {
            let pattern = schema["pattern"].as_str().and_then(matcher);
            (schema["enum"].is_null() || schema["enum"].texts().contains(&text.as_str()))
                && (!schema.text("/format").ends_with("int64") || text.parse::<i128>().is_ok())
                && pattern.is_none_or(|pattern| pattern.is_match(text))
        }
        ("integer", Value::Number(number)) => number.is_i64(),
        ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) | ("any", _) => true,
        _ => false,
    };
    if fits { Ok(()) } else { Err(format!("{path} cannot be {value}")) }
}

fn matcher(pattern: &str) -> Option<Regex> {
    static KNOWN: std::sync::Mutex<Vec<(String, Regex)>> = std::sync::Mutex::new(Vec::new());
    let mut known = seatrial_cloud::locked(&KNOWN);
    if known.iter().all(|(text, _)| text != pattern) {
        known.push((pattern.into(), Regex::new(&format!("^(?:{pattern})$")).ok()?));
    }
    known.iter().find(|(text, _)| text == pattern).map(|(_, regex)| regex.clone())
}
