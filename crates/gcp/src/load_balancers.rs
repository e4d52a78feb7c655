//! Google's cloud controller manager, which serves Services of the type `LoadBalancer`.

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, PodSpec, ResourceRequirements, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use seatrial_base::digest;
use seatrial_config::model::Gcp;
use seatrial_render::addon::{Workload, config_map, control_plane_pod, mount, rule};
use seatrial_spec::Cloud;
use serde_json::Value;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "cloud-controller-manager";
/// The controller reads only Services and Nodes, so one version works with every Kubernetes minor.
const IMAGE: &str = "registry.k8s.io/cloud-provider-gcp/cloud-controller-manager:v33.1.1";

/// The controller puts this uid into the names of the resources that its load balancers share.
pub fn balancer_uid(cloud: &Cloud) -> String {
    digest::of(&cloud.cluster_id)[..16].into()
}

pub(crate) fn controller(cloud: &Cloud, gcp: &Gcp) -> Vec<Value> {
    let cluster_rules = vec![
        rule("", &["nodes"], &["get", "list", "watch"]),
        rule("", &["services", "services/status"], &["get", "list", "watch", "patch", "update"]),
        rule("", &["events"], &["create", "patch", "update"]),
    ];
    let namespace_rules = vec![
        rule("", &["configmaps"], &["get", "list", "watch", "create", "update"]),
        rule("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
    ];
    let uid = balancer_uid(cloud);
    let workload = Workload { namespace: NAMESPACE, name: NAME };
    let mut objects = workload.account(&format!("seatrial:{NAME}"), cluster_rules, namespace_rules);
    objects.push(config_map(NAMESPACE, "ingress-uid", &[("uid", &uid), ("provider-uid", &uid)]));
    objects.push(config_map(NAMESPACE, NAME, &[("gce.conf", &cloud_config(cloud, gcp))]));
    objects.push(workload.deployment(pod(cloud)));
    objects
}

fn cloud_config(cloud: &Cloud, gcp: &Gcp) -> String {
    let mut settings = vec![
        ("project-id", gcp.project_id.clone()),
        ("network-name", gcp.network.clone().unwrap_or(cloud.name("network"))),
        ("subnetwork-name", gcp.compute_subnet.clone().unwrap_or(cloud.name("worker-subnet"))),
        ("node-tags", cloud.name("node")),
        ("multizone", "true".into()),
    ];
    if let Some(url) = cloud.endpoint("compute") {
        settings.push(("api-endpoint", format!("{url}/compute/v1/")));
    }
    let mut text = String::from("[global]\n");
    for (key, value) in settings {
        text += &format!("{key} = {}\n", Value::from(value));
    }
    text
}

fn pod(cloud: &Cloud) -> PodSpec {
    let requests = [("cpu".into(), Quantity("50m".into())), ("memory".into(), Quantity("64Mi".into()))];
    let container = Container {
        name: NAME.into(),
        image: Some(IMAGE.into()),
        command: Some(vec![
            format!("/{NAME}"),
            "--cloud-provider=gce".into(),
            "--cloud-config=/etc/gce/gce.conf".into(),
            format!("--cluster-name={}", cloud.cluster_id),
            "--controllers=service".into(),
            "--allocate-node-cidrs=false".into(),
            "--configure-cloud-routes=false".into(),
            "--secure-port=0".into(),
        ]),
        resources: Some(ResourceRequirements { requests: Some(requests.into()), ..Default::default() }),
        volume_mounts: Some(vec![VolumeMount { read_only: Some(true), ..mount("settings", "/etc/gce") }]),
        ..Default::default()
    };
    let source = ConfigMapVolumeSource { name: NAME.into(), ..Default::default() };
    PodSpec {
        // The controller can reach the metadata service only from the host network.
        host_network: Some(true),
        containers: vec![container],
        volumes: Some(vec![Volume { name: "settings".into(), config_map: Some(source), ..Default::default() }]),
        ..control_plane_pod()
    }
}
