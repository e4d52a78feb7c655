//! The objects of a CSI driver that has no chart: its controller with the standard sidecars, and its node plugin.

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, HostPathVolumeSource, ObjectFieldSelector, PodSpec,
    SecretVolumeSource, SecurityContext, Toleration, Volume, VolumeMount,
};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::api::storage::v1::{CSIDriver, CSIDriverSpec};
use serde_json::Value;

use crate::addon::{Workload, control_plane_pod, mount, named, rule, strings, to_value};

const SIDECARS: &str = "registry.k8s.io/sig-storage";
const SOCKET: &str = "/csi/csi.sock";
const READ: &[&str] = &["get", "list", "watch"];
/// The node plugin mounts these host folders at their host paths, like the kubelet's folder.
const DEVICE_FOLDERS: [(&str, &str); 5] =
    [("dev", "/dev"), ("sys", "/sys"), ("udev-etc", "/etc/udev"), ("udev-lib", "/lib/udev"), ("udev-run", "/run/udev")];

/// The settings that differ between drivers.
pub struct CsiDriver {
    /// The names of its objects start with this.
    pub name: &'static str,
    pub provisioner: &'static str,
    pub image: &'static str,
    pub controller_namespace: &'static str,
    pub controller_args: Vec<String>,
    pub controller_env: Vec<(&'static str, &'static str)>,
    pub node_args: Vec<String>,
    pub node_env: Vec<(&'static str, &'static str)>,
    /// The controller mounts this Secret.
    pub secret: Option<SecretMount>,
    /// The controller and the node plugin each read a Secret with the name in `secret` through the API.
    pub reads_secret_from_api: bool,
    pub pod_info_on_mount: bool,
    pub host_network: bool,
}

#[derive(Clone, Copy)]
pub struct SecretMount {
    pub name: &'static str,
    pub path: &'static str,
}

impl CsiDriver {
    pub fn objects(&self) -> Vec<Value> {
        let spec = CSIDriverSpec {
            attach_required: Some(true),
            pod_info_on_mount: Some(self.pod_info_on_mount),
            ..Default::default()
        };
        let mut objects = vec![to_value(CSIDriver { metadata: named(self.provisioner), spec })];

        let controller = Workload { namespace: self.controller_namespace, name: &format!("{}-controller", self.name) };
        let election =
            rule("coordination.k8s.io", &["leases"], &["get", "list", "watch", "create", "update", "delete"]);
        let namespace_rules = [vec![election], self.secret_rules()].concat();
        objects.extend(controller.account(controller.name, controller_rules(), namespace_rules));
        objects.push(controller.deployment(self.controller_pod()));

        let node = Workload { namespace: "kube-system", name: &format!("{}-node", self.name) };
        objects.extend(node.account(node.name, vec![rule("", &["nodes"], READ)], self.secret_rules()));
        objects.push(node.daemon_set(self.node_pod()));
        objects
    }

    fn secret_rules(&self) -> Vec<PolicyRule> {
        let Some(secret) = self.secret.filter(|_| self.reads_secret_from_api) else { return Vec::new() };
        let own_secret = PolicyRule { resource_names: strings(&[secret.name]), ..rule("", &["secrets"], READ) };
        vec![own_secret, rule("", &["configmaps"], READ)]
    }

    fn container(&self, own_args: &[String], own_env: &[(&str, &str)], mounts: Vec<VolumeMount>) -> Container {
        let mut args = vec![format!("--endpoint=unix:{SOCKET}")];
        args.extend_from_slice(own_args);
        let mut env = vec![
            from_field("KUBE_NODE_NAME", "spec.nodeName"),
            from_field("POD_NAME", "metadata.name"),
            from_field("POD_NAMESPACE", "metadata.namespace"),
        ];
        for (name, value) in own_env {
            env.push(EnvVar { name: name.to_string(), value: Some(value.to_string()), value_from: None });
        }
        Container {
            name: "driver".into(),
            image: Some(self.image.into()),
            args: Some(args),
            env: Some(env),
            volume_mounts: Some(mounts),
            ..Default::default()
        }
    }

    fn controller_pod(&self) -> PodSpec {
        let mut mounts = vec![socket_mount()];
        let mut volumes = vec![Volume {
            name: "socket".into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Default::default()
        }];
        if let Some(secret) = self.secret {
            let source = SecretVolumeSource { secret_name: Some(secret.name.into()), ..Default::default() };
            mounts.push(VolumeMount { read_only: Some(true), ..mount("credentials", secret.path) });
            volumes.push(Volume { name: "credentials".into(), secret: Some(source), ..Default::default() });
        }
        PodSpec {
            containers: vec![
                self.container(&self.controller_args, &self.controller_env, mounts),
                sidecar("csi-provisioner", "v5.2.0", &["--default-fstype=ext4", "--extra-create-metadata"]),
                sidecar("csi-attacher", "v4.8.1", &[]),
                sidecar("csi-resizer", "v1.13.2", &["--handle-volume-inuse-error=false"]),
            ],
            volumes: Some(volumes),
            host_network: self.host_network.then_some(true),
            ..control_plane_pod()
        }
    }

    fn node_pod(&self) -> PodSpec {
        let kubelet = "/var/lib/kubelet";
        let plugin = format!("{kubelet}/plugins/{}", self.provisioner);
        let mut mounts =
            vec![VolumeMount { mount_propagation: Some("Bidirectional".into()), ..mount("kubelet", kubelet) }];
        let mut volumes = vec![host_folder("kubelet", kubelet)];
        for (name, path) in DEVICE_FOLDERS {
            mounts.push(mount(name, path));
            volumes.push(host_folder(name, path));
        }
        mounts.push(socket_mount());
        volumes.push(host_folder("socket", &plugin));
        volumes.push(host_folder("registry", &format!("{kubelet}/plugins_registry")));

        let driver = Container {
            security_context: Some(SecurityContext { privileged: Some(true), ..Default::default() }),
            ..self.container(&self.node_args, &self.node_env, mounts)
        };
        let registrar = Container {
            name: "registrar".into(),
            image: Some(format!("{SIDECARS}/csi-node-driver-registrar:v2.13.0")),
            args: Some(vec![
                format!("--csi-address={SOCKET}"),
                format!("--kubelet-registration-path={plugin}/csi.sock"),
            ]),
            volume_mounts: Some(vec![socket_mount(), mount("registry", "/registration")]),
            ..Default::default()
        };
        PodSpec {
            priority_class_name: Some("system-node-critical".into()),
            tolerations: Some(vec![Toleration { operator: Some("Exists".into()), ..Default::default() }]),
            containers: vec![driver, registrar],
            volumes: Some(volumes),
            host_network: self.host_network.then_some(true),
            ..Default::default()
        }
    }
}

fn controller_rules() -> Vec<PolicyRule> {
    let storage = "storage.k8s.io";
    vec![
        rule("", &["persistentvolumes"], &["get", "list", "watch", "create", "delete", "patch", "update"]),
        rule("", &["persistentvolumeclaims"], &["get", "list", "watch", "update"]),
        rule("", &["persistentvolumeclaims/status"], &["patch", "update"]),
        rule("", &["nodes", "pods"], READ),
        rule("", &["events"], &["list", "watch", "create", "patch", "update"]),
        rule(storage, &["storageclasses", "csinodes", "volumeattributesclasses"], READ),
        rule(storage, &["volumeattachments"], &["get", "list", "watch", "patch", "update"]),
        rule(storage, &["volumeattachments/status"], &["patch"]),
    ]
}

fn sidecar(name: &str, version: &str, own_args: &[&str]) -> Container {
    let address = format!("--csi-address={SOCKET}");
    Container {
        name: name.into(),
        image: Some(format!("{SIDECARS}/{name}:{version}")),
        args: strings(&[&[&address, "--leader-election", "--timeout=600s"], own_args].concat()),
        volume_mounts: Some(vec![socket_mount()]),
        ..Default::default()
    }
}

fn socket_mount() -> VolumeMount {
    mount("socket", "/csi")
}

fn host_folder(name: &str, path: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.into(), type_: Some("DirectoryOrCreate".into()) };
    Volume { name: name.into(), host_path: Some(source), ..Default::default() }
}

fn from_field(name: &str, path: &str) -> EnvVar {
    let field = ObjectFieldSelector { field_path: path.into(), api_version: None };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}
