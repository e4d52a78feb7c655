//! CoreDNS.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, ConfigMap, ConfigMapVolumeSource, Container, HTTPGetAction, PodAffinityTerm,
    PodAntiAffinity, PodSecurityContext, PodSpec, PodTemplateSpec, Probe, ResourceRequirements, SeccompProfile,
    SecurityContext, Service, ServiceAccount, ServicePort, ServiceSpec, Sysctl, Toleration, Volume, VolumeMount,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::api::rbac::v1::Subject;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use seatrial_base::Artifact;
use seatrial_config::model::TaintEffect;
use seatrial_spec::{Pool, Spec};
use serde_json::Value;

use crate::addon::{cluster_rights, mount, named_in, rule, strings, to_value};
use crate::key_order::{self, ordered};
use crate::node_object::control_plane_taint;

const NAME: &str = "coredns";
const NAMESPACE: &str = "kube-system";
const REPLICAS: usize = 2;

const COREFILE: &str = ".:53 {
    errors
    health {
        lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    prometheus :9153
    forward . /etc/resolv.conf
    cache 30
    loop
    reload
    loadbalance
}
";

pub(crate) fn objects(spec: &Spec) -> Vec<Value> {
    let account =
        ServiceAccount { metadata: metadata(NAME), automount_service_account_token: Some(true), ..Default::default() };
    let rules = vec![
        rule("", &["endpoints", "namespaces", "pods", "services"], &["list", "watch"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
    ];
    let subject = Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: NAME.into(),
        namespace: Some(NAMESPACE.into()),
    };
    let [role, binding] = cluster_rights("seatrial:coredns", rules, &subject);
    let data = Some([("Corefile".into(), COREFILE.into())].into());
    let objects = [
        to_value(account),
        role,
        binding,
        to_value(ConfigMap { metadata: metadata(NAME), data, ..Default::default() }),
        to_value(service(spec)),
        to_value(deployment(spec)),
        to_value(disruption_budget()),
    ];
    objects.map(|object| ordered(object, key_order::DNS)).into()
}

fn labels() -> Option<BTreeMap<String, String>> {
    Some([("k8s-app".into(), "kube-dns".into())].into())
}

fn selector() -> LabelSelector {
    LabelSelector { match_labels: labels(), match_expressions: None }
}

fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta { labels: labels(), ..named_in(NAMESPACE, name) }
}

fn service(spec: &Spec) -> Service {
    let port = |name: &str, port, protocol: &str| ServicePort {
        name: Some(name.into()),
        port,
        protocol: Some(protocol.into()),
        ..Default::default()
    };
    let service = ServiceSpec {
        cluster_ip: Some(spec.dns_address().to_string()),
        selector: labels(),
        ports: Some(vec![port("dns", 53, "UDP"), port("dns-tcp", 53, "TCP"), port("metrics", 9153, "TCP")]),
        ..Default::default()
    };
    Service { metadata: metadata("kube-dns"), spec: Some(service), status: None }
}

fn disruption_budget() -> PodDisruptionBudget {
    let budget = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        min_available: None,
        selector: Some(selector()),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
    };
    PodDisruptionBudget { metadata: metadata(NAME), spec: Some(budget), status: None }
}

fn deployment(spec: &Spec) -> Deployment {
    let nodes: usize = spec.pools.iter().map(|pool| pool.machines.len()).sum();
    let pod_metadata = ObjectMeta { labels: labels(), ..Default::default() };
    let deployment = DeploymentSpec {
        replicas: Some(nodes.min(REPLICAS) as i32),
        selector: selector(),
        template: PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(pod(spec)) },
        ..Default::default()
    };
    Deployment { metadata: metadata(NAME), spec: Some(deployment), status: None }
}

fn pod(spec: &Spec) -> PodSpec {
    // The anti-affinity applies only within one revision, so that a rollout finds room on one or two nodes.
    let apart = PodAffinityTerm {
        label_selector: Some(selector()),
        match_label_keys: strings(&["pod-template-hash"]),
        topology_key: "kubernetes.io/hostname".into(),
        ..Default::default()
    };
    let anti_affinity = PodAntiAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![apart]),
        ..Default::default()
    };
    let config = ConfigMapVolumeSource { name: NAME.into(), ..Default::default() };
    PodSpec {
        service_account_name: Some(NAME.into()),
        priority_class_name: Some("system-cluster-critical".into()),
        dns_policy: Some("Default".into()),
        tolerations: Some(tolerations(spec)),
        affinity: Some(Affinity { pod_anti_affinity: Some(anti_affinity), ..Default::default() }),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(65532),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            sysctls: Some(vec![Sysctl { name: "net.ipv4.ip_unprivileged_port_start".into(), value: "53".into() }]),
            ..Default::default()
        }),
        volumes: Some(vec![Volume { name: "config".into(), config_map: Some(config), ..Default::default() }]),
        containers: vec![container()],
        ..Default::default()
    }
}

fn tolerations(spec: &Spec) -> Vec<Toleration> {
    let control_plane = &spec.pools[0];
    let workers = &spec.pools[1..];
    // CoreDNS always tolerates the control planes, so it can run however the workers are tainted.
    let mut taints = vec![control_plane_taint()];
    taints.extend(control_plane.taints.iter().cloned());
    let repels = |pool: &Pool| pool.taints.iter().any(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    let open_workers: usize = workers.iter().filter(|pool| !repels(pool)).map(|pool| pool.machines.len()).sum();
    if control_plane.machines.len() + open_workers < REPLICAS {
        // The second replica can only run on a tainted worker.
        taints.extend(workers.iter().flat_map(|pool| pool.taints.iter().cloned()));
    }
    let tolerate = |key| Toleration { key: Some(key), operator: Some("Exists".into()), ..Default::default() };
    taints.into_iter().map(|taint| tolerate(taint.key)).collect()
}

fn container() -> Container {
    let quantity = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.into()));
    let http_probe = |path: &str, port| Probe {
        http_get: Some(HTTPGetAction { path: Some(path.into()), port: IntOrString::Int(port), ..Default::default() }),
        ..Default::default()
    };
    Container {
        name: NAME.into(),
        image: Artifact::CoreDnsImage.image_name(),
        image_pull_policy: Some("Never".into()),
        args: strings(&["-conf", "/etc/coredns/Corefile"]),
        volume_mounts: Some(vec![VolumeMount { read_only: Some(true), ..mount("config", "/etc/coredns") }]),
        resources: Some(ResourceRequirements {
            requests: Some([quantity("cpu", "100m"), quantity("memory", "70Mi")].into()),
            limits: Some([quantity("memory", "512Mi")].into()),
            ..Default::default()
        }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { add: None, drop: strings(&["ALL"]) }),
            ..Default::default()
        }),
        readiness_probe: Some(Probe {
            period_seconds: Some(1),
            failure_threshold: Some(10),
            ..http_probe("/ready", 8181)
        }),
        liveness_probe: Some(Probe {
            initial_delay_seconds: Some(60),
            timeout_seconds: Some(5),
            ..http_probe("/health", 8080)
        }),
        ..Default::default()
    }
}
