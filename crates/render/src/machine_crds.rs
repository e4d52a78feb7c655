//! The CustomResourceDefinitions of Machine and MachineSet, made from the types that `check` reads.
//!
//! The schemas keep unknown fields. The API server would otherwise drop them before any policy could see them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition as Column, CustomResourceDefinition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceScale,
    CustomResourceSubresourceStatus, CustomResourceSubresources, CustomResourceValidation, JSON, JSONSchemaProps,
    JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use seatrial_config::shape::{Field, MachineKind, Shape};
use seatrial_spec::CloudKind;
use serde_json::{Map, Value};

use crate::addon::{named, strings, to_value};
use crate::machine_api::GROUP;

pub(crate) fn definition(kind: MachineKind, cloud: CloudKind) -> Value {
    let mut spec = kind.field(cloud).shape.field("spec").map(|spec| schema(&spec.shape)).unwrap_or_default();
    let mut subresources =
        CustomResourceSubresources { status: Some(CustomResourceSubresourceStatus(Map::new().into())), scale: None };
    if kind == MachineKind::Set {
        if let Some(replicas) = spec.properties.as_mut().and_then(|fields| fields.get_mut("replicas")) {
            replicas.default = Some(JSON(1.into()));
        }
        subresources.scale = Some(CustomResourceSubresourceScale {
            spec_replicas_path: ".spec.replicas".into(),
            status_replicas_path: ".status.replicas".into(),
            label_selector_path: Some(".status.labelSelector".into()),
        });
    }
    let root = JSONSchemaProps {
        required: strings(&["spec"]),
        properties: Some([("spec".into(), spec), ("status".into(), schema(&Shape::Free))].into()),
        ..of_type("object")
    };
    let version = CustomResourceDefinitionVersion {
        name: "v1beta1".into(),
        served: true,
        storage: true,
        additional_printer_columns: Some(columns(kind)),
        subresources: Some(subresources),
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(root) }),
        ..Default::default()
    };
    let mut definition = to_value(CustomResourceDefinition {
        metadata: named(&format!("{}.{GROUP}", kind.plural())),
        spec: CustomResourceDefinitionSpec {
            group: GROUP.into(),
            scope: "Namespaced".into(),
            names: CustomResourceDefinitionNames {
                kind: kind.name().into(),
                plural: kind.plural().into(),
                ..Default::default()
            },
            versions: vec![version],
            ..Default::default()
        },
        status: None,
    });
    floats_to_integers(&mut definition);
    definition
}

fn columns(kind: MachineKind) -> Vec<Column> {
    let column = |name: &str, kind: &str, path: &str| Column {
        name: name.into(),
        type_: kind.into(),
        json_path: path.into(),
        ..Default::default()
    };
    let label =
        |name: &str, key: &str| column(name, "string", &format!(r".metadata.labels['machine\.openshift\.io/{key}']"));
    let wide = |name: &str, path: &str| Column { priority: Some(1), ..column(name, "string", path) };
    let age = column("Age", "date", ".metadata.creationTimestamp");
    match kind {
        MachineKind::Single => vec![
            column("Phase", "string", ".status.phase"),
            label("Type", "instance-type"),
            label("Region", "region"),
            label("Zone", "zone"),
            age,
            wide("Node", ".status.nodeRef.name"),
            wide("ProviderID", ".spec.providerID"),
            wide("State", r".metadata.annotations['machine\.openshift\.io/instance-state']"),
        ],
        MachineKind::Set => vec![
            column("Desired", "integer", ".spec.replicas"),
            column("Current", "integer", ".status.replicas"),
            column("Ready", "integer", ".status.readyReplicas"),
            column("Available", "integer", ".status.availableReplicas"),
            age,
        ],
    }
}

fn of_type(name: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(name.into()), ..Default::default() }
}

fn schema(shape: &Shape) -> JSONSchemaProps {
    match shape {
        Shape::Record(fields) => record_schema(fields),
        Shape::Free => JSONSchemaProps { x_kubernetes_preserve_unknown_fields: Some(true), ..of_type("object") },
        Shape::Map(inner) => {
            let values = JSONSchemaPropsOrBool::Schema(Box::new(schema(inner)));
            JSONSchemaProps { additional_properties: Some(values), ..of_type("object") }
        }
        Shape::List(inner) => {
            let items = JSONSchemaPropsOrArray::Schema(Box::new(schema(inner)));
            JSONSchemaProps { items: Some(items), ..of_type("array") }
        }
        Shape::Choice(choices) => {
            // Generated objects write empty text for a field that is not set.
            let values = choices.iter().map(String::as_str).chain([""]).map(|choice| JSON(choice.into()));
            JSONSchemaProps { enum_: Some(values.collect()), ..of_type("string") }
        }
        Shape::Integer { min, max } => {
            JSONSchemaProps { minimum: Some(*min as f64), maximum: Some(*max as f64), ..of_type("integer") }
        }
        Shape::Boolean => of_type("boolean"),
        Shape::Text | Shape::Scalar | Shape::Flag | Shape::Cidr | Shape::Version => of_type("string"),
    }
}

fn record_schema(fields: &[Field]) -> JSONSchemaProps {
    let mut record = schema(&Shape::Free);
    for field in fields {
        let property = JSONSchemaProps { description: Some(field.description.clone()), ..schema(&field.shape) };
        record.properties.get_or_insert_default().insert(field.name.clone(), property);
        if field.required || matches!(field.name.as_str(), "template" | "spec" | "providerSpec" | "selector") {
            record.required.get_or_insert_default().push(field.name.clone());
        }
    }
    record
}

/// `k8s-openapi` holds schema bounds as floats, but the API server returns integers, which would look like drift.
fn floats_to_integers(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(floats_to_integers),
        Value::Array(items) => items.iter_mut().for_each(floats_to_integers),
        _ => {
            if let Some(number) = value.as_f64() {
                *value = (number as i64).into();
            }
        }
    }
}
