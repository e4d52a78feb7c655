//! The CSI drivers that have no chart, and the credentials of all of them.

use seatrial_spec::{Class, Cloud, Driver};
use serde_json::{Value, json};

use crate::objects::{binding, control_plane_taint, namespaced_rights, role, rule, secret};

const SIDECARS: &str = "registry.k8s.io/sig-storage";
const SOCKET: &str = "/csi/csi.sock";
const SYSTEM: &str = "kube-system";
/// IBM's driver reads a Secret of a fixed name from its pod's namespace, so the one with the key needs another.
const IBM_CONTROLLER_NAMESPACE: &str = "ibm-vpc-block-csi";
const IBM_SECRET: &str = "storage-secret-store";
/// IBM's node plugin does not start without a key, but never calls the cloud.
const IBM_NODE_CONFIG: &str = "[vpc]\nprovider_type = \"g2\"\ng2_api_key = \"none\"\n";

/// What sets one driver apart.
struct Recipe<'a> {
    name: &'static str,
    image: &'static str,
    controller_args: Vec<&'a str>,
    node_args: &'static [&'static str],
    env: Vec<Value>,
    controller_namespace: &'static str,
    /// The Secret that the controller mounts, and where.
    secret: Option<(&'static str, &'static str)>,
    /// The controller and the node plugin each read a Secret of that name through the API.
    reads_secret: bool,
    /// It needs the machine's metadata service.
    host_network: bool,
}

pub(crate) fn objects(class: &Class, cloud: Option<&Cloud>) -> Vec<Value> {
    // So that destroy also finds the disks of the user's own classes.
    let mark = cloud.map(|cloud| format!("--extra-labels={}={}", Cloud::MARK, cloud.cluster_id));
    let credentials = class.credentials.as_deref();
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let (objects, recipe) = match class.driver {
        Driver::Local => return Vec::new(),
        Driver::AwsEbs => {
            let login = credentials.and_then(|it| it.split_once(':'));
            (
                Vec::from_iter(
                    login.map(|(id, key)| secret(SYSTEM, "aws-secret", &[("key_id", id), ("access_key", key)])),
                ),
                None,
            )
        }
        Driver::Cinder => (
            Vec::from_iter(credentials.map(|it| secret(SYSTEM, "cinder-csi-cloud-config", &[("cloud.conf", it)]))),
            None,
        ),
        Driver::GcePd => {
            let recipe = Recipe {
                name: "csi-gce-pd",
                image: "registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.26.0",
                controller_args: [
                    "--run-node-service=false",
                    "--supports-dynamic-iops-provisioning=hyperdisk-balanced,hyperdisk-extreme",
                    "--supports-dynamic-throughput-provisioning=hyperdisk-balanced,hyperdisk-throughput,hyperdisk-ml",
                ]
                .into_iter()
                .chain(mark.as_deref())
                .collect(),
                node_args: &["--run-controller-service=false", "--node-name=$(KUBE_NODE_NAME)"],
                env: Vec::from_iter(
                    credentials.map(|_| variable("GOOGLE_APPLICATION_CREDENTIALS", "/etc/cloud-sa/cloud-sa.json")),
                ),
                controller_namespace: SYSTEM,
                secret: credentials.map(|_| ("cloud-sa", "/etc/cloud-sa")),
                reads_secret: false,
                host_network: true,
            };
            (Vec::from_iter(credentials.map(|it| secret(SYSTEM, "cloud-sa", &[("cloud-sa.json", it)]))), Some(recipe))
        }
        Driver::IbmVpc => {
            let settings = [
                ("SECRET_CONFIG_PATH", "/etc/storage_ibmc"),
                ("VPC_ENABLED", "True"),
                ("VPC_API_TIMEOUT", "90s"),
                ("VPC_RETRY_ATTEMPT", "10"),
                ("VPC_RETRY_INTERVAL", "60"),
            ];
            let recipe = Recipe {
                name: "ibm-vpc-block-csi",
                image: "registry.k8s.io/cloud-provider-ibm/ibm-vpc-block-csi-driver:v5.2.21",
                controller_args: vec!["--lock_enabled=false"],
                node_args: &[],
                env: settings.map(|(name, value)| variable(name, value)).into(),
                controller_namespace: IBM_CONTROLLER_NAMESPACE,
                secret: Some((IBM_SECRET, "/etc/storage_ibmc")),
                reads_secret: true,
                host_network: false,
            };
            let config = |namespace, text| secret(namespace, IBM_SECRET, &[("slclient.toml", text)]);
            let mut objects = vec![
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": IBM_CONTROLLER_NAMESPACE}}),
                config(SYSTEM, IBM_NODE_CONFIG),
            ];
            objects.extend(credentials.map(|text| config(IBM_CONTROLLER_NAMESPACE, text)));
            (objects, Some(recipe))
        }
    };
    objects
        .into_iter()
        .chain(recipe.into_iter().flat_map(|recipe| recipe.objects(class.driver.provisioner())))
        .collect()
}

fn namespaced(namespace: &str, api_version: &str, kind: &str, name: &str, key: &str, body: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, key: body})
}

impl Recipe<'_> {
    fn objects(&self, driver: &str) -> Vec<Value> {
        let (read, storage) = (["get", "list", "watch"], "storage.k8s.io");
        let controller_rules = json!([
            rule("", &["persistentvolumes"], &["get", "list", "watch", "create", "delete", "patch", "update"]),
            rule("", &["persistentvolumeclaims"], &["get", "list", "watch", "update"]),
            rule("", &["persistentvolumeclaims/status"], &["patch", "update"]),
            rule("", &["nodes", "pods"], &read),
            rule("", &["events"], &["list", "watch", "create", "patch", "update"]),
            rule(storage, &["storageclasses", "csinodes", "volumeattributesclasses"], &read),
            rule(storage, &["volumeattachments"], &["get", "list", "watch", "patch", "update"]),
            rule(storage, &["volumeattachments/status"], &["patch"]),
        ]);
        let spec = json!({"attachRequired": true, "podInfoOnMount": self.reads_secret});
        let mut objects = vec![
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": driver}, "spec": spec}),
        ];
        for (part, rules) in [("controller", controller_rules), ("node", json!([rule("", &["nodes"], &read)]))] {
            let name = format!("{}-{part}", self.name);
            let namespace = if part == "controller" { self.controller_namespace } else { SYSTEM };
            let account = json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
            objects.extend([
                namespaced(namespace, "v1", "ServiceAccount", &name, "automountServiceAccountToken", true.into()),
                role(&name, &rules),
                binding(&name, &name, &account),
            ]);
            objects.extend(self.rights_in_namespace(namespace, &name, part == "controller", &account));
            let labels = json!({"app.kubernetes.io/name": name});
            let mut pod = if part == "controller" { self.controller() } else { self.node(driver) };
            (pod["serviceAccountName"], pod["hostNetwork"]) = (name.as_str().into(), self.host_network.into());
            pod.as_object_mut().into_iter().for_each(|pod| pod.retain(|_, value| *value != false));
            let spec =
                json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
            objects.push(namespaced(
                namespace,
                "apps/v1",
                if part == "controller" { "Deployment" } else { "DaemonSet" },
                &name,
                "spec",
                spec,
            ));
        }
        objects
    }

    fn rights_in_namespace(&self, namespace: &str, name: &str, elects: bool, account: &Value) -> Vec<Value> {
        let mut rules = Vec::from_iter(elects.then(|| {
            rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "update", "delete"])
        }));
        if let Some((secret, _)) = self.secret.filter(|_| self.reads_secret) {
            let mut own = rule("", &["secrets"], &["get", "list", "watch"]);
            own["resourceNames"] = json!([secret]);
            rules.extend([own, rule("", &["configmaps"], &["get", "list", "watch"])]);
        }
        if rules.is_empty() { Vec::new() } else { namespaced_rights(namespace, name, &rules.into(), account).into() }
    }

    fn driver(&self, args: &[&str], mounts: &[Value], has_settings: bool) -> Value {
        let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mut env = vec![
            field("KUBE_NODE_NAME", "spec.nodeName"),
            field("POD_NAME", "metadata.name"),
            field("POD_NAMESPACE", "metadata.namespace"),
        ];
        if has_settings {
            env.extend(self.env.clone());
        }
        let args: Value =
            [format!("--endpoint=unix:{SOCKET}")].into_iter().chain(args.iter().map(ToString::to_string)).collect();
        json!({"name": "driver", "image": self.image, "args": args, "env": env, "volumeMounts": mounts})
    }

    fn controller(&self) -> Value {
        let socket = json!({"name": "socket", "mountPath": "/csi"});
        let sidecar = |(name, version, own): (&str, &str, &[&str])| {
            let args =
                [&[&format!("--csi-address={SOCKET}"), "--leader-election", "--timeout=600s"], own].concat().join(" ");
            json!({"name": name, "image": format!("{SIDECARS}/{name}:{version}"), "args": args.split(' ').collect::<Value>(), "volumeMounts": [socket]})
        };
        let sidecars = [
            ("csi-provisioner", "v5.2.0", &["--default-fstype=ext4", "--extra-create-metadata"][..]),
            ("csi-attacher", "v4.8.1", &[]),
            ("csi-resizer", "v1.13.2", &["--handle-volume-inuse-error=false"]),
        ];
        let mut mounts = vec![socket.clone()];
        let mut volumes = vec![json!({"name": "socket", "emptyDir": {}})];
        if let Some((name, path)) = self.secret {
            mounts.push(json!({"name": "credentials", "mountPath": path, "readOnly": true}));
            volumes.push(json!({"name": "credentials", "secret": {"secretName": name}}));
        }
        let containers: Value =
            [self.driver(&self.controller_args, &mounts, true)].into_iter().chain(sidecars.map(sidecar)).collect();
        // It holds the cloud's credentials, which no worker should.
        json!({
            "priorityClassName": "system-cluster-critical",
            "nodeSelector": {control_plane_taint().key: ""},
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "containers": containers,
            "volumes": volumes,
        })
    }

    fn node(&self, driver: &str) -> Value {
        let plugin = format!("/var/lib/kubelet/plugins/{driver}");
        let shown = [
            ("kubelet", "/var/lib/kubelet"),
            ("dev", "/dev"),
            ("sys", "/sys"),
            ("udev-etc", "/etc/udev"),
            ("udev-lib", "/lib/udev"),
            ("udev-run", "/run/udev"),
        ];
        let socket = json!({"name": "socket", "mountPath": "/csi"});
        let mut mounts: Vec<_> =
            shown.iter().map(|(name, path)| json!({"name": name, "mountPath": path})).chain([socket.clone()]).collect();
        mounts[0]["mountPropagation"] = "Bidirectional".into();
        let mut container = self.driver(self.node_args, &mounts, self.reads_secret);
        container["securityContext"] = json!({"privileged": true});
        if let Some(env) = container["env"].as_array_mut().filter(|_| self.reads_secret) {
            env.push(json!({"name": "IS_NODE_SERVER", "value": "true"}));
        }
        let registrar = json!({
            "name": "registrar",
            "image": format!("{SIDECARS}/csi-node-driver-registrar:v2.13.0"),
            "args": [format!("--csi-address={SOCKET}"), format!("--kubelet-registration-path={plugin}/csi.sock")],
            "volumeMounts": [socket, {"name": "registry", "mountPath": "/registration"}],
        });
        let folders =
            shown.into_iter().chain([("socket", plugin.as_str()), ("registry", "/var/lib/kubelet/plugins_registry")]);
        let volumes =
            folders.map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
        json!({
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "containers": [container, registrar],
            "volumes": volumes.collect::<Value>(),
        })
    }
}
