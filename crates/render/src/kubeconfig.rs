use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::keys::{Ca, Pair};
use crate::paths::{self, API_PROXY_PORT};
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
    with_user(&keys.authority(Ca::Cluster).certificate, &user, endpoints)
}

/// The certificate and the endpoints of what [`kubeconfig`] has written.
pub fn read_kubeconfig(text: &str) -> Option<(Vec<u8>, Vec<Endpoint>)> {
    let file: Value = serde_saphyr::from_str(text).ok()?;
    let endpoint = |it: &Value| {
        let address = it["cluster"]["server"].as_str()?.strip_prefix("https://")?;
        Some(Endpoint { name: it["name"].as_str()?.into(), address: address.into() })
    };
    let certificate = BASE64_STANDARD.decode(file["users"][0]["user"]["client-certificate-data"].as_str()?).ok()?;
    Some((certificate, file["clusters"].as_array()?.iter().map(endpoint).collect::<Option<_>>()?))
}

pub fn token_kubeconfig(authority: &str, token: &str, endpoints: &[Endpoint]) -> String {
    with_user(authority, &json!({"token": token}), endpoints)
}

fn with_user(authority: &str, user: &Value, endpoints: &[Endpoint]) -> String {
    let authority = BASE64_STANDARD.encode(authority);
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
    /// A component's kubeconfig, which leads through the node's own agent, and the pair that it names.
    pub(crate) fn kubeconfig(&self, path: &str, identity: &str) -> [File; 3] {
        let (stem, [certificate, key]) = (paths::pki(identity), self.pair(identity));
        let user = json!({"client-certificate": format!("{stem}.crt"), "client-key": format!("{stem}.key")});
        let authority = &self.blueprint.keys.authority(Ca::Cluster).certificate;
        [File::secret(path, with_user(authority, &user, &through_agent())), certificate, key]
    }
}
