//! The file's JSON Schema, in draft 7, which editors read best.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Path;
use crate::model::PlatformKind;
use crate::openshift::{self, Verdict};
use crate::shape::{Field, Shape};

/// Writes a field's documentation.
type Describe<'a> = &'a dyn Fn(&Field) -> String;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Schema {
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    dialect: Option<&'static str>,
    #[serde(rename = "$ref", skip_serializing_if = "Option::is_none")]
    reference: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'static str>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    types: Option<Value>,
    #[serde(rename = "enum", skip_serializing_if = "Option::is_none")]
    choices: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pattern: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    minimum: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maximum: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<Schema>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<IndexMap<String, Schema>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    additional_properties: Option<OtherKeys>,
    #[serde(skip_serializing_if = "Option::is_none")]
    any_of: Option<Vec<Schema>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    one_of: Option<Vec<Schema>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    definitions: Option<IndexMap<&'static str, Schema>>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum OtherKeys {
    Allowed(bool),
    Like(Box<Schema>),
}

impl Schema {
    fn of_type(types: impl Into<Value>) -> Self {
        Self { types: Some(types.into()), ..Self::default() }
    }

    fn any_of(first: Self, second: Self) -> Self {
        Self { any_of: Some(vec![first, second]), ..Self::default() }
    }

    fn matching(pattern: &'static str) -> Self {
        Self { pattern: Some(pattern), ..Self::of_type("string") }
    }

    /// Any text may instead be `{fromFile: PATH}` or `{fromEnv: NAME}`.
    fn or_reference(self) -> Self {
        Self::any_of(self, Self { reference: Some("#/definitions/secret"), ..Self::default() })
    }
}

pub(crate) fn of_file(top: &Field, describe: Describe<'_>) -> Schema {
    let source = |key: &str| Schema {
        properties: Some([(key.into(), Schema::of_type("string"))].into()),
        required: Some(vec![key.into()]),
        additional_properties: Some(OtherKeys::Allowed(false)),
        ..Schema::of_type("object")
    };
    let secret = Schema { one_of: Some(vec![source("fromFile"), source("fromEnv")]), ..Schema::default() };
    Schema {
        dialect: Some("http://json-schema.org/draft-07/schema#"),
        title: Some("install-config.yaml"),
        definitions: Some([("secret", secret)].into()),
        ..of_field(top, &Path::default(), describe)
    }
}

fn of_field(field: &Field, path: &Path, describe: Describe<'_>) -> Schema {
    Schema { description: Some(describe(field)), ..of_shape(&field.shape, path, describe) }
}

fn of_shape(shape: &Shape, path: &Path, describe: Describe<'_>) -> Schema {
    let inner = |shape: &Shape| Box::new(of_shape(shape, path, describe));
    match shape {
        Shape::Record(fields) => of_record(fields, path, describe),
        Shape::Map(values) => Schema {
            additional_properties: Some(OtherKeys::Like(inner(values))),
            ..Schema::of_type(["object", "null"])
        },
        Shape::List(items) => Schema { items: Some(inner(items)), ..Schema::of_type(["array", "null"]) },
        Shape::Free => Schema::of_type(["object", "null"]),
        Shape::Flag => {
            let list = Schema { items: Some(inner(&Shape::Scalar)), ..Schema::of_type("array") };
            Schema::any_of(*inner(&Shape::Scalar), list)
        }
        Shape::Text | Shape::Scalar => Schema::of_type(["string", "number", "boolean"]).or_reference(),
        Shape::Cidr => Schema::matching(r"^([0-9]+\.){3}[0-9]+/[0-9]+$").or_reference(),
        Shape::Version => Schema::matching(r"^v?[0-9]+\.[0-9]+\.[0-9]+$").or_reference(),
        Shape::Choice(choices) => {
            let choices = choices.iter().cloned().map(Value::String).collect();
            Schema { choices: Some(choices), ..Schema::default() }.or_reference()
        }
        Shape::Integer { min, max } => {
            Schema { minimum: Some(*min), maximum: Some(*max), ..Schema::of_type("integer") }
        }
        Shape::Boolean => Schema::of_type("boolean"),
    }
}

fn of_record(fields: &[Field], path: &Path, describe: Describe<'_>) -> Schema {
    let mut properties = IndexMap::new();
    for field in fields {
        properties.insert(field.name.clone(), of_field(field, &path.key(&field.name), describe));
    }
    let is_pool = fields.iter().any(|field| matches!(field.name.as_str(), "replicas" | "osDisk" | "diskSizeGB"));
    if is_pool || path.0.len() < 2 || PlatformKind::named(path.last_key()).is_some() {
        add_openshift_fields(path, &mut properties);
    }
    Schema {
        properties: Some(properties),
        required: Some(fields.iter().filter(|field| field.required).map(|field| field.name.clone()).collect()),
        additional_properties: Some(OtherKeys::Allowed(false)),
        ..Schema::of_type(["object", "null"])
    }
}

/// The reader accepts OpenShift's fields if their values match what seatrial does, so an editor must not flag them.
fn add_openshift_fields(path: &Path, properties: &mut IndexMap<String, Schema>) {
    for name in openshift::FIELDS.iter().filter_map(|foreign| foreign.suffix.rsplit('.').next()) {
        match openshift::field(&path.key(name)) {
            Some(Verdict::Unsupported { accepted, help }) => {
                let accepted = accepted.iter().map(|text| text.parse::<bool>().map_or((*text).into(), Value::Bool));
                let unset = [Value::Null, "".into(), Value::Array(Vec::new()), Map::new().into()];
                properties.entry(name.into()).or_insert(Schema {
                    choices: Some(accepted.chain(unset).collect()),
                    description: Some(format!("OpenShift's. For any other value, {help}.")),
                    ..Schema::default()
                });
            }
            Some(Verdict::Alias(real)) => {
                properties.insert(name.into(), properties[*real].clone());
            }
            _ => {}
        }
    }
}
