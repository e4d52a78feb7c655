use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::keys::{Authority, Pair};
use crate::paths::API_PROXY_PORT;
use crate::{Context, File, Keyring, yaml};

/// One way to the API. A kubeconfig has a context for each, and uses the first.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub name: String,
    /// `host:port`.
    pub address: String,
}

/// A kubeconfig that needs no other file.
pub fn kubeconfig(keys: &Keyring, identity: &Pair, endpoints: &[Endpoint]) -> String {
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
        "client-key-data": BASE64_STANDARD.encode(&identity.key),
    });
    with_user(keys, &user, endpoints)
}

fn with_user(keys: &Keyring, user: &Value, endpoints: &[Endpoint]) -> String {
    let authority = BASE64_STANDARD.encode(&keys.authority(Authority::Cluster).certificate);
    let first = endpoints.first().map(|endpoint| &endpoint.name);
    let cluster = |Endpoint { name, address }: &Endpoint| json!({"name": name, "cluster": {"server": format!("https://{address}"), "certificate-authority-data": authority}});
    let context = |Endpoint { name, .. }: &Endpoint| json!({"name": name, "context": {"cluster": name, "user": first}});
    yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": first,
        "clusters": endpoints.iter().map(cluster).collect::<Value>(),
        "contexts": endpoints.iter().map(context).collect::<Value>(),
        "users": [{"name": first, "user": user}],
    }))
}

fn through_agent() -> [Endpoint; 1] {
    [Endpoint { name: "default".into(), address: format!("127.0.0.1:{API_PROXY_PORT}") }]
}

impl Context<'_> {
    /// A component's kubeconfig, which leads through the node's own agent.
    pub(crate) fn kubeconfig(&self, path: &str, identity: &str) -> File {
        let keys = &self.blueprint.keys;
        File::secret(path, kubeconfig(keys, keys.of_node(self.node, identity), &through_agent()))
    }

    /// Given files, the kubelet starts on them and renews in its own time. Given data, it renews at once.
    pub(crate) fn kubelet_kubeconfig(&self, path: &str, stem: &str) -> File {
        let user = json!({"client-certificate": format!("{stem}.crt"), "client-key": format!("{stem}.key")});
        File::secret(path, with_user(&self.blueprint.keys, &user, &through_agent()))
    }
}
