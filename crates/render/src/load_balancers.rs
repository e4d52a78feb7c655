//! Services of the type `LoadBalancer`: Google's controller serves them on GCP, and on IBM Cloud they are refused.

use seatrial_base::digest;
use seatrial_config::model::Gcp;
use seatrial_spec::{Cloud, Vendor};
use serde_json::{Value, json};

use crate::objects::{admission_policy, binding, control_plane_taint, namespaced_rights, role, rule};

const NAME: &str = "cloud-controller-manager";
/// It reads only Services and Nodes, so one release serves every minor of Kubernetes.
const IMAGE: &str = "registry.k8s.io/cloud-provider-gcp/cloud-controller-manager:v33.1.1";

/// Google's controller puts this into the names of what its load balancers share.
pub fn balancer_uid(cloud: &Cloud) -> String {
    digest::of(&cloud.cluster_id)[..16].into()
}

pub(crate) fn objects(cloud: &Cloud) -> Vec<Value> {
    if let Vendor::Gcp(gcp) = &cloud.vendor {
        return controller(cloud, gcp);
    }
    let message = "nothing on this cluster makes load balancers, so the Service would stay pending; use a NodePort \
        behind a load balancer of your own, or set spec.loadBalancerClass for a controller that you have installed";
    let services = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]});
    let validation = json!({"expression": "object.spec.type != 'LoadBalancer' || has(object.spec.loadBalancerClass)", "message": message});
    let policy = json!({"matchConstraints": {"resourceRules": [services]}, "validations": [validation]});
    admission_policy("seatrial-load-balancers", policy).into()
}

fn controller(cloud: &Cloud, gcp: &Gcp) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str, key: &str, body: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "kube-system"}, key: body});
    let settings = [
        ("project-id", Some(gcp.project_id.clone())),
        ("network-name", Some(gcp.network.clone().unwrap_or(cloud.name("network")))),
        ("subnetwork-name", Some(gcp.compute_subnet.clone().unwrap_or(cloud.name("worker-subnet")))),
        ("node-tags", Some(cloud.name("node"))),
        ("multizone", Some("true".into())),
        ("api-endpoint", cloud.endpoint("compute").map(|url| format!("{url}/compute/v1/"))),
    ];
    let lines: String =
        settings.iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", json!(value.as_ref()?)))).collect();
    let read = ["get", "list", "watch"];
    let rules = json!([
        rule("", &["nodes"], &read),
        rule("", &["services", "services/status"], &["get", "list", "watch", "patch", "update"]),
        rule("", &["events"], &["create", "patch", "update"]),
    ]);
    let own = json!([
        rule("", &["configmaps"], &["get", "list", "watch", "create", "update"]),
        rule("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
    ]);
    let labels = json!({"app.kubernetes.io/name": NAME});
    let container = json!({
        "name": NAME,
        "image": IMAGE,
        "command": [
            format!("/{NAME}"),
            "--cloud-provider=gce",
            "--cloud-config=/etc/gce/gce.conf",
            format!("--cluster-name={}", cloud.cluster_id),
            "--controllers=service",
            "--allocate-node-cidrs=false",
            "--configure-cloud-routes=false",
            "--secure-port=0",
        ],
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/gce", "readOnly": true}],
    });
    // Only on the host's network does it reach the metadata service, and only a control plane's account has rights.
    let pod = json!({
        "serviceAccountName": NAME,
        "hostNetwork": true,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {control_plane_taint().key: ""},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "containers": [container],
        "volumes": [{"name": "settings", "configMap": {"name": NAME}}],
    });
    let deployment =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let (account, rights) =
        (json!({"kind": "ServiceAccount", "name": NAME, "namespace": "kube-system"}), format!("seatrial:{NAME}"));
    let uid = balancer_uid(cloud);
    let mut objects = vec![
        object("v1", "ServiceAccount", NAME, "automountServiceAccountToken", true.into()),
        role(&rights, &rules),
        binding(&rights, &rights, &account),
        object("v1", "ConfigMap", "ingress-uid", "data", json!({"uid": uid, "provider-uid": uid})),
        object("v1", "ConfigMap", NAME, "data", json!({"gce.conf": format!("[global]\n{lines}")})),
        object("apps/v1", "Deployment", NAME, "spec", deployment),
    ];
    objects.extend(namespaced_rights("kube-system", &rights, &own, &account));
    objects
}
