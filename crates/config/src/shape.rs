//! Describes the model's types as data, which the reader walks and `explain`, `schema` and the reference print.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::model::{CloudKind, InstallConfig, Machine, MachineSet};

pub static INSTALL_CONFIG: LazyLock<Field> = LazyLock::new(|| Field::of::<InstallConfig>("installconfig"));

#[derive(Clone, Copy, PartialEq)]
pub enum MachineKind {
    Set,
    Single,
}

impl MachineKind {
    pub const ALL: [Self; 2] = [Self::Set, Self::Single];

    pub fn name(self) -> &'static str {
        if self == Self::Set { "MachineSet" } else { "Machine" }
    }

    pub fn plural(self) -> &'static str {
        if self == Self::Set { "machinesets" } else { "machines" }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// Returns the path of the Machine `spec` in an object of this kind.
    pub fn spec_keys(self) -> &'static str {
        if self == Self::Set { "spec.template.spec" } else { "spec" }
    }

    /// The whole object, with one cloud's fields as its `providerSpec.value`.
    pub fn field(self, cloud: CloudKind) -> &'static Field {
        fn graft(field: &mut Field, value: &Field) {
            let Shape::Record(fields) = &mut field.shape else { return };
            if field.name == "providerSpec" {
                fields[0].shape = value.shape.clone();
                fields[0].inherit_change(&field.change);
            }
            fields.iter_mut().for_each(|field| graft(field, value));
        }
        fn for_each_cloud(plain: &Field) -> Vec<Field> {
            let with_provider_spec = |cloud: &CloudKind| {
                let mut field = plain.clone();
                graft(&mut field, &Field::of_provider_spec(*cloud));
                field
            };
            CloudKind::ALL.iter().map(with_provider_spec).collect()
        }
        static SETS: LazyLock<Vec<Field>> = LazyLock::new(|| for_each_cloud(&Field::of::<MachineSet>("MachineSet")));
        static SINGLES: LazyLock<Vec<Field>> = LazyLock::new(|| for_each_cloud(&Field::of::<Machine>("Machine")));
        match self {
            Self::Set => &SETS[cloud as usize],
            Self::Single => &SINGLES[cloud as usize],
        }
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    Record(Vec<Field>),
    Map(Box<Shape>),
    List(Box<Shape>),
    Text,
    /// Text that may be written as a number or a boolean, and is taken as written.
    Scalar,
    /// A [`Shape::Scalar`], or a list of them.
    Flag,
    Cidr,
    Version,
    Choice(Vec<String>),
    Integer {
        min: i64,
        max: i64,
    },
    Boolean,
    /// A mapping that another program defines.
    Free,
}

/// A field and its documentation, from the doc comment's text and its `Default:`, `Example:` and `Change:` lines.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub shape: Shape,
    pub required: bool,
    pub description: String,
    pub default: Option<String>,
    pub example: Option<String>,
    /// What changing the field does to a running cluster. A field inherits it from its section.
    pub change: String,
}

impl Shape {
    /// The fields of a record, or of the records in a list.
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Record(fields) => fields,
            Self::List(item) => item.fields(),
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    fn from_schema(schema: &Value, change: &str) -> Self {
        // The schema of an optional value is `anyOf: [value, null]`.
        if let Some(inner) = schema["anyOf"].get(0) {
            return Self::from_schema(inner, change);
        }
        if let Some(choices) = schema["enum"].as_array() {
            return Self::Choice(choices.iter().filter_map(Value::as_str).map(Into::into).collect());
        }
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        let inner = |key: &str| Box::new(Self::from_schema(&schema[key], change));
        match (kind, schema["format"].as_str()) {
            (_, Some("scalar")) => Self::Scalar,
            (_, Some("flag")) => Self::Flag,
            (_, Some("cidr")) => Self::Cidr,
            (_, Some("version")) => Self::Version,
            (Some("string"), _) => Self::Text,
            (Some("boolean"), _) => Self::Boolean,
            (Some("integer"), _) => Self::Integer {
                min: schema["minimum"].as_i64().unwrap_or(0),
                max: schema["maximum"].as_i64().unwrap_or(i32::MAX.into()),
            },
            (Some("array"), _) => Self::List(inner("items")),
            _ if schema["additionalProperties"].is_object() => Self::Map(inner("additionalProperties")),
            _ => match schema["properties"].as_object() {
                Some(fields) => Self::Record(fields.iter().map(|(name, it)| Field::new(name, it, change)).collect()),
                None => Self::Free,
            },
        }
    }
}

fn generator() -> schemars::SchemaGenerator {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator()
}

impl Field {
    pub fn of<T: JsonSchema>(name: &str) -> Self {
        Self::new(name, generator().into_root_schema_for::<T>().as_value(), "")
    }

    pub fn of_provider_spec(cloud: CloudKind) -> Self {
        Self::new("value", cloud.provider_spec_schema(generator()).as_value(), "")
    }

    fn inherit_change(&mut self, change: &str) {
        self.change = change.into();
        let shape = if let Shape::List(item) = &mut self.shape { &mut **item } else { &mut self.shape };
        if let Shape::Record(fields) = shape {
            fields.iter_mut().for_each(|field| field.inherit_change(change));
        }
    }

    fn new(name: &str, schema: &Value, inherited_change: &str) -> Self {
        let lines: Vec<_> = schema["description"].as_str().unwrap_or_default().lines().map(str::trim).collect();
        let tagged = |tag: &str| lines.iter().find_map(|line| line.strip_prefix(tag)).map(|rest| rest.replace('`', ""));
        let is_tag =
            |line: &&&str| ["Required.", "Default: ", "Example: ", "Change: "].iter().any(|t| line.starts_with(t));
        let prose: Vec<_> = lines.iter().filter(|line| !line.is_empty() && !is_tag(line)).copied().collect();
        let change = tagged("Change: ").unwrap_or_else(|| inherited_change.into());
        let shape = Shape::from_schema(schema, &change);
        let coded_default = match &schema["default"] {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            value @ (Value::Bool(_) | Value::Number(_)) => Some(value.to_string()),
            value @ Value::Array(list) if !list.is_empty() => Some(value.to_string()),
            _ => None,
        };
        let required = lines.contains(&"Required.");
        Self {
            name: name.into(),
            required,
            description: prose.join(" "),
            default: tagged("Default: ").or(coded_default).filter(|_| !required),
            example: tagged("Example: "),
            change,
            shape,
        }
    }
}
