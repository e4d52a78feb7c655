//! The parts that the add-ons of clouds and storage drivers are built from.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec, Validation,
};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, PodSpec, PodTemplateSpec, ServiceAccount, Toleration, VolumeMount,
};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Serialize;
use serde_json::Value;

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn to_value(object: impl Serialize) -> Value {
    serde_json::to_value(object).expect("a Kubernetes object has only text for keys")
}

pub fn strings(items: &[&str]) -> Option<Vec<String>> {
    Some(items.iter().map(ToString::to_string).collect())
}

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}

pub fn named_in(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), ..named(name) }
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: strings(&[group]),
        resources: strings(resources),
        verbs: strings(verbs).unwrap_or_default(),
        ..Default::default()
    }
}

pub fn subject(kind: &str, name: &str) -> Subject {
    Subject { api_group: Some(RBAC.into()), kind: kind.into(), name: name.into(), namespace: None }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: RBAC.into(), kind: kind.into(), name: name.into() }
}

pub fn cluster_binding(name: &str, role: &str, subject: &Subject) -> Value {
    to_value(ClusterRoleBinding {
        metadata: named(name),
        role_ref: role_ref("ClusterRole", role),
        subjects: Some(vec![subject.clone()]),
    })
}

pub fn cluster_rights(name: &str, rules: Vec<PolicyRule>, subject: &Subject) -> [Value; 2] {
    [
        to_value(ClusterRole { metadata: named(name), rules: Some(rules), ..Default::default() }),
        cluster_binding(name, name, subject),
    ]
}

pub fn namespaced_rights(namespace: &str, name: &str, rules: Vec<PolicyRule>, subject: &Subject) -> [Value; 2] {
    let metadata = named_in(namespace, name);
    [
        to_value(Role { metadata: metadata.clone(), rules: Some(rules) }),
        to_value(RoleBinding { metadata, role_ref: role_ref("Role", name), subjects: Some(vec![subject.clone()]) }),
    ]
}

pub fn namespace(name: &str) -> Value {
    to_value(Namespace { metadata: named(name), ..Default::default() })
}

pub fn config_map(namespace: &str, name: &str, entries: &[(&str, &str)]) -> Value {
    let data = entries.iter().map(|(key, text)| (key.to_string(), text.to_string())).collect();
    to_value(ConfigMap { metadata: named_in(namespace, name), data: Some(data), ..Default::default() })
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..Default::default() }
}

/// Returns a pod spec that runs only on control planes, because no worker should hold the cloud's credentials.
pub fn control_plane_pod() -> PodSpec {
    let toleration =
        Toleration { operator: Some("Exists".into()), effect: Some("NoSchedule".into()), ..Default::default() };
    PodSpec {
        priority_class_name: Some("system-cluster-critical".into()),
        node_selector: Some([("node-role.kubernetes.io/control-plane".into(), String::new())].into()),
        tolerations: Some(vec![toleration]),
        ..Default::default()
    }
}

/// Pods that run under a ServiceAccount with the same name as the workload.
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Workload<'_> {
    /// The ServiceAccount, with roles and bindings that are all called `role`.
    pub fn account(&self, role: &str, cluster_rules: Vec<PolicyRule>, namespace_rules: Vec<PolicyRule>) -> Vec<Value> {
        let account = ServiceAccount {
            metadata: self.metadata(),
            automount_service_account_token: Some(true),
            ..Default::default()
        };
        let subject = Subject {
            api_group: None,
            kind: "ServiceAccount".into(),
            name: self.name.into(),
            namespace: Some(self.namespace.into()),
        };
        let mut objects = vec![to_value(account)];
        objects.extend(cluster_rights(role, cluster_rules, &subject));
        if !namespace_rules.is_empty() {
            objects.extend(namespaced_rights(self.namespace, role, namespace_rules, &subject));
        }
        objects
    }

    pub fn deployment(&self, pod: PodSpec) -> Value {
        let spec = DeploymentSpec { selector: self.selector(), template: self.template(pod), ..Default::default() };
        to_value(Deployment { metadata: self.metadata(), spec: Some(spec), status: None })
    }

    pub fn daemon_set(&self, pod: PodSpec) -> Value {
        let spec = DaemonSetSpec { selector: self.selector(), template: self.template(pod), ..Default::default() };
        to_value(DaemonSet { metadata: self.metadata(), spec: Some(spec), status: None })
    }

    fn metadata(&self) -> ObjectMeta {
        named_in(self.namespace, self.name)
    }

    fn labels(&self) -> BTreeMap<String, String> {
        [("app.kubernetes.io/name".into(), self.name.into())].into()
    }

    fn selector(&self) -> LabelSelector {
        LabelSelector { match_labels: Some(self.labels()), ..Default::default() }
    }

    fn template(&self, pod: PodSpec) -> PodTemplateSpec {
        PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(self.labels()), ..Default::default() }),
            spec: Some(PodSpec { service_account_name: Some(self.name.into()), ..pod }),
        }
    }
}

/// A policy, and the binding that makes it deny requests.
pub(crate) fn admission_policy(name: &str, spec: ValidatingAdmissionPolicySpec) -> [Value; 2] {
    let binding = ValidatingAdmissionPolicyBindingSpec {
        policy_name: Some(name.into()),
        validation_actions: strings(&["Deny"]),
        ..Default::default()
    };
    [
        to_value(ValidatingAdmissionPolicy { metadata: named(name), spec: Some(spec), status: None }),
        to_value(ValidatingAdmissionPolicyBinding { metadata: named(name), spec: Some(binding) }),
    ]
}

/// Matches every create and update of one resource.
pub(crate) fn on_writes(group: &str, version: &str, resource: &str) -> MatchResources {
    on_operations(&["CREATE", "UPDATE"], group, version, resource)
}

pub(crate) fn on_operations(operations: &[&str], group: &str, version: &str, resource: &str) -> MatchResources {
    let rule = NamedRuleWithOperations {
        api_groups: strings(&[group]),
        api_versions: strings(&[version]),
        operations: strings(operations),
        resources: strings(&[resource]),
        ..Default::default()
    };
    MatchResources { resource_rules: Some(vec![rule]), ..Default::default() }
}

pub(crate) fn validation(expression: impl Into<String>, message: impl Into<String>) -> Validation {
    Validation { expression: expression.into(), message: Some(message.into()), ..Default::default() }
}
