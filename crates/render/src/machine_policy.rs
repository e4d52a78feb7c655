//! The policy by which the API server refuses a Machine or MachineSet whose settings would not reach an instance.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, ValidatingAdmissionPolicySpec, Validation, Variable,
};
use seatrial_config::shape::{MachineKind, Shape};
use seatrial_spec::{AdmissionRule, Cloud, CloudDefinition};
use serde_json::Value;

use crate::addon::{admission_policy, on_writes, validation};
use crate::machine_api::{GROUP, NAMESPACE};

/// `user_data` has the names of the Secrets that a Machine may be installed from.
pub(crate) fn objects(
    kind: MachineKind,
    cloud: &Cloud,
    definition: &dyn CloudDefinition,
    user_data: &[String],
) -> [Value; 2] {
    // The API server reports only the first failed validation, so these come before the rules on unknown fields.
    let own_kind = cloud.kind().provider_spec_kind();
    let mut validations = vec![
        validation(
            "!('guestAccelerators' in variables.value)",
            "providerSpec has no field guestAccelerators: write gpus: [{type: TYPE, count: 1}] and \
             onHostMaintenance: Terminate",
        ),
        validation(
            format!("!has(variables.value.kind) || variables.value.kind == '{own_kind}'"),
            format!("providerSpec must be a {own_kind}"),
        ),
    ];
    if let Some(spec) = kind.field(cloud.kind()).shape.field("spec") {
        unknown_fields(&spec.shape, "spec", "[object.spec]", &mut validations);
    }
    let region = cloud.region();
    let in_region = AdmissionRule::field_is("region", region, format!("region must be the cluster's, {region}"));
    for rule in [in_region].into_iter().chain(definition.admission_rules(cloud)) {
        validations.push(validation(rule.expression, rule.message));
    }
    validations.extend(common_rules(kind, definition.profile().credentials_secret, user_data));
    validations.extend(rules_of_kind(kind));

    let spec_changes = MatchCondition {
        name: "spec-changes".into(),
        expression: "oldObject == null || oldObject.spec != object.spec".into(),
    };
    let value =
        Variable { name: "value".into(), expression: format!("object.{}.providerSpec.value", kind.spec_keys()) };
    let policy = ValidatingAdmissionPolicySpec {
        match_constraints: Some(on_writes(GROUP, "*", kind.plural())),
        match_conditions: Some(vec![spec_changes]),
        variables: Some(vec![value]),
        validations: Some(validations),
        ..Default::default()
    };
    admission_policy(&format!("seatrial-{}", kind.plural()), policy)
}

fn common_rules(kind: MachineKind, credentials: &str, user_data: &[String]) -> Vec<Validation> {
    let is_among =
        |key: &str, names: Value| format!("!('{key}' in variables.value) || variables.value.{key}.name in {names}");
    let spec = format!("object.{}", kind.spec_keys());
    let longest = if kind == MachineKind::Set { 52 } else { 58 };
    vec![
        validation(
            format!("request.namespace == '{NAMESPACE}'"),
            format!("Machines are made only in the namespace {NAMESPACE}"),
        ),
        validation(
            is_among("userDataSecret", user_data.into()),
            format!("userDataSecret must name one of: {}", user_data.join(", ")),
        ),
        validation(
            is_among("credentialsSecret", [credentials].into()),
            format!("credentialsSecret must name {credentials}"),
        ),
        validation(
            format!("![object.spec, {spec}].exists(s, has(s.authoritativeAPI) && s.authoritativeAPI == 'ClusterAPI')"),
            "authoritativeAPI: ClusterAPI is not supported",
        ),
        validation(
            format!("object.metadata.name.matches('^[a-z][-a-z0-9]{{0,{}}}$')", longest - 1),
            format!(
                "the name goes into an instance's, so it has at most {longest} letters, digits and hyphens, and \
                 starts with a letter"
            ),
        ),
    ]
}

fn rules_of_kind(kind: MachineKind) -> Vec<Validation> {
    match kind {
        MachineKind::Single => vec![validation(
            "oldObject == null || oldObject.spec.providerSpec == object.spec.providerSpec",
            "an instance cannot be changed: change the MachineSet's template, and delete this Machine",
        )],
        MachineKind::Set => vec![
            validation(
                "!has(object.spec.selector.matchExpressions)",
                "selector.matchExpressions is not supported: use matchLabels",
            ),
            validation(
                "has(object.spec.selector.matchLabels) && size(object.spec.selector.matchLabels) > 0 && \
                 object.spec.selector.matchLabels.all(key, has(object.spec.template.metadata) && \
                 has(object.spec.template.metadata.labels) && key in object.spec.template.metadata.labels && \
                 object.spec.template.metadata.labels[key] == object.spec.selector.matchLabels[key])",
                "selector.matchLabels must match the template's labels",
            ),
            validation(
                "oldObject == null || oldObject.spec.selector == object.spec.selector",
                "the selector cannot change",
            ),
        ],
    }
}

/// Adds a validation for each record type. `records` is a CEL expression that lists all records at `path`.
fn unknown_fields(shape: &Shape, path: &str, records: &str, validations: &mut Vec<Validation>) {
    let names: Value = shape.fields().iter().map(|field| field.name.as_str()).collect();
    let unknown = format!("{records}.map(r, r.filter(key, !(key in {names}))).filter(keys, size(keys) > 0)");
    let message = format!("'unknown field {path}.' + string({unknown}[0][0]) + '; `seatrial check FILE` says more'");
    validations.push(Validation {
        expression: format!("size({unknown}) == 0"),
        message_expression: Some(message),
        ..Default::default()
    });
    for field in shape.fields().iter().filter(|field| !field.shape.fields().is_empty()) {
        let values = format!("{records}.filter(r, '{0}' in r).map(r, r['{0}'])", field.name);
        // Taking the first list is enough, because no list of records is nested inside another.
        let inner = if matches!(field.shape, Shape::List(_)) { format!("({values} + [dyn([])])[0]") } else { values };
        unknown_fields(&field.shape, &format!("{path}.{}", field.name), &inner, validations);
    }
}
