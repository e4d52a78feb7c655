//! The Machine API's definitions, and the policy by which the API server refuses what would not reach an instance.
//!
//! The schemas keep unknown fields. The API server would otherwise drop them before any policy could see them.

use seatrial_config::model::{GcpMachine, IbmMachine, ProviderSpec};
use seatrial_config::shape::{MachineKind, Provider, Shape};
use seatrial_spec::{Cloud, Spec, Vendor};
use serde_json::{Map, Value, json};

use crate::objects::{APPROVER, admission_policy, binding, group, namespaced_rights, role, rule, user};

pub const GROUP: &str = "machine.openshift.io";
pub const API_VERSION: &str = "machine.openshift.io/v1beta1";
pub const NAMESPACE: &str = "openshift-machine-api";
pub const FINALIZER: &str = "machine.machine.openshift.io";
pub const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
/// A pool's MachineSet has its seal here, and each of its Machines the set's name.
pub const POOL_SET: &str = "seatrial/pool-set";
const JOINERS: &str = "system:bootstrappers";

/// Where the API lists `machines` or `machinesets`.
pub fn list_path(plural: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{NAMESPACE}/{plural}")
}

/// A digest, which no renaming of a user's copy of the set carries along.
pub fn seal(set: &str) -> String {
    seatrial_base::digest::of(set)[..16].into()
}

pub fn is_of_a_pool(set: &Value) -> bool {
    set["metadata"]["annotations"][POOL_SET] == seal(set["metadata"]["name"].as_str().unwrap_or_default())
}

/// What makes a Machine one of a live set's.
pub fn owner_reference(set: &Value) -> Value {
    let metadata = &set["metadata"];
    json!({"apiVersion": API_VERSION, "kind": "MachineSet", "name": metadata["name"], "uid": metadata["uid"], "controller": true})
}

pub fn recipe_name(pool: &str) -> String {
    format!("{pool}-user-data")
}

/// The names of the Secrets that say what to install, each with its pool, if it has one.
pub fn recipes(spec: &Spec) -> Vec<(String, Option<usize>)> {
    let mut recipes: Vec<_> =
        spec.pools.iter().enumerate().skip(1).map(|(at, it)| (recipe_name(&it.name), Some(at))).collect();
    if recipes.iter().all(|(name, _)| name != ProviderSpec::DEFAULT_USER_DATA_SECRET) {
        recipes.push((ProviderSpec::DEFAULT_USER_DATA_SECRET.into(), None));
    }
    recipes
}

pub(crate) fn objects(spec: &Spec, cloud: &Cloud) -> Vec<Value> {
    let provider = if matches!(cloud.vendor, Vendor::Gcp(_)) { Provider::Gcp } else { Provider::Ibm };
    let recipes: Vec<_> = recipes(spec).into_iter().map(|(name, _)| name).collect();
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})];
    for kind in MachineKind::ALL {
        objects.push(definition(kind, provider));
        objects.extend(policy(kind, provider, cloud, &recipes));
    }
    let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let controller = json!([
        rule(GROUP, &["machines", "machines/status", "machinesets", "machinesets/status"], &all),
        rule("", &["nodes"], &all),
        rule("", &["pods", "persistentvolumes"], &["list"]),
        rule("", &["pods/eviction"], &["create"]),
    ]);
    let name = "seatrial:machines";
    objects.extend([role(name, &controller), binding(name, name, &user(APPROVER))]);
    let own = json!([rule("", &["secrets"], &["get"]), rule("coordination.k8s.io", &["leases"], &all)]);
    objects.extend(namespaced_rights(NAMESPACE, name, &own, &user(APPROVER)));
    let tokens = json!([rule("", &["secrets"], &["create", "patch", "delete"])]);
    objects.extend(namespaced_rights("kube-system", name, &tokens, &user(APPROVER)));

    let name = "seatrial:joining-machines";
    let mut read = rule("", &["secrets"], &["get"]);
    read["resourceNames"] = recipes.into();
    objects.extend(namespaced_rights(NAMESPACE, name, &json!([read]), &group(JOINERS)));
    objects.push(binding(name, "system:node-bootstrapper", &group(JOINERS)));
    objects
}

fn definition(kind: MachineKind, provider: Provider) -> Value {
    let column = |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let label =
        |name: &str, key: &str| column(name, "string", &format!(r".metadata.labels['machine\.openshift\.io/{key}']"));
    let wide = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let mut spec = kind.field(provider).shape.field("spec").map(|spec| schema(&spec.shape)).unwrap_or_default();
    let mut subresources = json!({"status": {}});
    let columns = match kind {
        MachineKind::Single => json!([
            column("Phase", "string", ".status.phase"),
            label("Type", "instance-type"),
            label("Region", "region"),
            label("Zone", "zone"),
            age,
            wide("Node", ".status.nodeRef.name"),
            wide("ProviderID", ".spec.providerID"),
            wide("State", r".metadata.annotations['machine\.openshift\.io/instance-state']"),
        ]),
        MachineKind::Set => {
            spec["properties"]["replicas"]["default"] = 1.into();
            subresources["scale"] = json!({
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.labelSelector",
            });
            json!([
                column("Desired", "integer", ".spec.replicas"),
                column("Current", "integer", ".status.replicas"),
                column("Ready", "integer", ".status.readyReplicas"),
                column("Available", "integer", ".status.availableReplicas"),
                age,
            ])
        }
    };
    let plural = format!("{}s", kind.name().to_lowercase());
    let root =
        json!({"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": schema(&Shape::Free)}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind.name(), "plural": plural},
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "subresources": subresources,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

fn schema(shape: &Shape) -> Value {
    match shape {
        Shape::Record(fields) => {
            let mut record = schema(&Shape::Free);
            for field in fields {
                record["properties"][&field.name] = schema(&field.shape);
                record["properties"][&field.name]["description"] = field.description.as_str().into();
            }
            let is_needed = |name: &str| matches!(name, "template" | "spec" | "providerSpec" | "selector");
            let required: Vec<_> =
                fields.iter().filter(|it| it.required || is_needed(&it.name)).map(|it| &it.name).collect();
            if !required.is_empty() {
                record["required"] = json!(required);
            }
            record
        }
        Shape::Free => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        Shape::Map(inner) => json!({"type": "object", "additionalProperties": schema(inner)}),
        Shape::List(inner) => json!({"type": "array", "items": schema(inner)}),
        Shape::Choice(choices) => json!({"type": "string", "enum": ([&choices[..], &[String::new()]].concat())}),
        Shape::Integer { min, max } => json!({"type": "integer", "minimum": min, "maximum": max}),
        Shape::Boolean => json!({"type": "boolean"}),
        _ => json!({"type": "string"}),
    }
}

fn policy(kind: MachineKind, provider: Provider, cloud: &Cloud, recipes: &[String]) -> [Value; 2] {
    let (spec, mut validations) = (format!("object.{}", kind.spec_keys()), Vec::new());
    let mut add =
        |expression: &str, message: &str| validations.push(json!({"expression": expression, "message": message}));
    add(
        "!('guestAccelerators' in variables.value)",
        "providerSpec has no field guestAccelerators: write gpus: [{type: TYPE, count: 1}] and onHostMaintenance: Terminate",
    );
    let known = validations.len();
    kind.field(provider)
        .shape
        .field("spec")
        .inspect(|it| unknown_fields(&it.shape, "spec", "[object.spec]", &mut validations));

    let mut rules = unsupported(cloud);
    let is_among =
        |key: &str, names: Value| format!("!('{key}' in variables.value) || variables.value.{key}.name in {names}");
    let credentials = if provider == Provider::Gcp { GcpMachine::CREDENTIALS } else { IbmMachine::CREDENTIALS };
    rules.extend([
        (format!("request.namespace == '{NAMESPACE}'"), format!("Machines are made only in the namespace {NAMESPACE}")),
        (
            is_among("userDataSecret", json!(recipes)),
            format!("userDataSecret must name one of: {}", recipes.join(", ")),
        ),
        (is_among("credentialsSecret", json!([credentials])), format!("credentialsSecret must name {credentials}")),
        (
            format!("![object.spec, {spec}].exists(s, has(s.authoritativeAPI) && s.authoritativeAPI == 'ClusterAPI')"),
            "authoritativeAPI: ClusterAPI is not supported".into(),
        ),
    ]);
    let longest = if kind == MachineKind::Set { 52 } else { 58 };
    rules.push((
        format!("object.metadata.name.matches('^[a-z][-a-z0-9]{{0,{}}}$')", longest - 1),
        format!("the name goes into an instance's, so it has at most {longest} letters, digits and hyphens, and starts with a letter"),
    ));
    let own: &[_] = match kind {
        MachineKind::Single => &[(
            "oldObject == null || oldObject.spec.providerSpec == object.spec.providerSpec",
            "an instance cannot be changed: change the MachineSet's template, and delete this Machine",
        )],
        MachineKind::Set => &[
            (
                "!has(object.spec.selector.matchExpressions)",
                "selector.matchExpressions is not supported: use matchLabels",
            ),
            (
                "has(object.spec.selector.matchLabels) && size(object.spec.selector.matchLabels) > 0 && \
                 object.spec.selector.matchLabels.all(key, has(object.spec.template.metadata) && \
                 has(object.spec.template.metadata.labels) && key in object.spec.template.metadata.labels && \
                 object.spec.template.metadata.labels[key] == object.spec.selector.matchLabels[key])",
                "selector.matchLabels must match the template's labels",
            ),
            ("oldObject == null || oldObject.spec.selector == object.spec.selector", "the selector cannot change"),
        ],
    };
    rules.extend(own.iter().map(|(expression, message)| ((*expression).into(), (*message).into())));
    validations
        .extend(rules.into_iter().map(|(expression, message)| json!({"expression": expression, "message": message})));
    // The API server reports the first that fails, and another cloud's fields would all be unknown.
    let own_kind = if provider == Provider::Gcp { GcpMachine::KIND } else { IbmMachine::KIND };
    let expression = format!("!has(variables.value.kind) || variables.value.kind == '{own_kind}'");
    validations
        .insert(known, json!({"expression": expression, "message": format!("providerSpec must be a {own_kind}")}));

    let plural = format!("{}s", kind.name().to_lowercase());
    let resources =
        json!({"apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [plural]});
    admission_policy(
        &format!("seatrial-{plural}"),
        json!({
            "matchConstraints": {"resourceRules": [resources]},
            "matchConditions": [{"name": "spec-changes", "expression": "oldObject == null || oldObject.spec != object.spec"}],
            "variables": [{"name": "value", "expression": format!("{spec}.providerSpec.value")}],
            "validations": validations,
        }),
    )
}

/// A validation for each record. `records` is an expression for the list of all that stand at `path`.
fn unknown_fields(shape: &Shape, path: &str, records: &str, validations: &mut Vec<Value>) {
    let names: Value = shape.fields().iter().map(|field| field.name.as_str()).collect();
    let unknown = format!("{records}.map(r, r.filter(key, !(key in {names}))).filter(keys, size(keys) > 0)");
    validations.push(json!({
        "expression": format!("size({unknown}) == 0"),
        "messageExpression": format!("'unknown field {path}.' + string({unknown}[0][0]) + '; `seatrial check FILE` says more'"),
    }));
    for field in shape.fields().iter().filter(|field| !field.shape.fields().is_empty()) {
        let values = format!("{records}.filter(r, '{0}' in r).map(r, r['{0}'])", field.name);
        // No list of records lies inside another.
        let inner = if matches!(field.shape, Shape::List(_)) { format!("({values} + [dyn([])])[0]") } else { values };
        unknown_fields(&field.shape, &format!("{path}.{}", field.name), &inner, validations);
    }
}

/// Settings that are real but that this cluster cannot honour: what must hold, and the message if it does not.
fn unsupported(cloud: &Cloud) -> Vec<(String, String)> {
    let is = |key: &str, value: &Value| format!("!has(variables.value.{key}) || variables.value.{key} == {value}");
    let mut rules =
        vec![(is("region", &cloud.region().into()), format!("region must be the cluster's, {}", cloud.region()))];
    let Vendor::Gcp(gcp) = &cloud.vendor else { return rules };
    let reserved = json!(GcpMachine::OWN_METADATA);
    rules.extend([
        (is("projectID", &gcp.project_id.as_str().into()), format!("projectID must be the cluster's, {}", gcp.project_id)),
        (is("targetPools", &json!([])), "targetPools is not supported: use a Service of the type LoadBalancer".into()),
        (is("deletionProtection", &false.into()), "deletionProtection is not supported: add a preTerminate hook".into()),
        (
            format!("!has(variables.value.gcpMetadata) || !variables.value.gcpMetadata.exists(entry, entry.key in {reserved})"),
            format!("gcpMetadata cannot set {}, as the node is set up through them", GcpMachine::OWN_METADATA.join(", ")),
        ),
    ]);
    let forwarding = "canIPForward: false would cut the node's pods off, as this cluster is Routed: remove it";
    rules.extend(cloud.is_routed.then(|| (is("canIPForward", &true.into()), forwarding.into())));
    rules
}

/// A value without what says nothing: `null`, empty text, lists and mappings.
pub fn without_blanks(value: Value) -> Value {
    let is_blank = |it: &Value| it.is_null() || *it == "" || *it == json!([]) || *it == json!({});
    match value {
        Value::Object(map) => {
            let kept = map.into_iter().map(|(key, inner)| (key, without_blanks(inner))).filter(|(_, it)| !is_blank(it));
            kept.collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}
