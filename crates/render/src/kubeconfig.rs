//! Writes and reads kubeconfigs. The types are seatrial's own, as a change in the order of keys would restart components.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::addon::to_value;
use crate::context::Context;
use crate::keys::{Ca, Pair};
use crate::paths::{self, API_PROXY_PORT};
use crate::{File, Keyring, yaml};

/// One address of the API. A kubeconfig has a context for each endpoint, and uses the first.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub name: String,
    /// `host:port`.
    pub address: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Kubeconfig {
    #[serde(rename = "apiVersion")]
    api_version: String,
    kind: String,
    current_context: Option<String>,
    clusters: Vec<NamedCluster>,
    contexts: Vec<NamedContext>,
    users: Vec<NamedUser>,
}

#[derive(Serialize, Deserialize)]
struct NamedCluster {
    name: String,
    cluster: Cluster,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority_data: Option<ByteString>,
}

#[derive(Serialize, Deserialize)]
struct NamedContext {
    name: String,
    context: ClusterAndUser,
}

#[derive(Serialize, Deserialize)]
struct ClusterAndUser {
    cluster: String,
    user: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct NamedUser {
    name: Option<String>,
    user: User,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
enum User {
    Embedded {
        client_certificate_data: ByteString,
        client_key_data: ByteString,
    },
    Files {
        client_certificate: String,
        client_key: String,
    },
    Token {
        token: String,
    },
    /// Any other kind of credential, which the user may have added to the file.
    Other {},
}

/// A kubeconfig that needs no other file.
pub fn kubeconfig(keys: &Keyring, identity: &Pair, endpoints: &[Endpoint]) -> String {
    let user =
        User::Embedded { client_certificate_data: bytes(&identity.certificate), client_key_data: bytes(&identity.key) };
    with_user(&keys.authority(Ca::Cluster).certificate, user, endpoints)
}

/// Returns the client certificate and the endpoints of a file that [`kubeconfig`] has written.
pub fn read_kubeconfig(text: &str) -> Option<(Vec<u8>, Vec<Endpoint>)> {
    let file: Kubeconfig = serde_saphyr::from_str(text).ok()?;
    let User::Embedded { client_certificate_data, .. } = file.users.into_iter().next()?.user else { return None };
    let mut endpoints = Vec::new();
    for NamedCluster { name, cluster } in file.clusters {
        endpoints.push(Endpoint { name, address: cluster.server.strip_prefix("https://")?.into() });
    }
    Some((client_certificate_data.0, endpoints))
}

pub fn token_kubeconfig(ca: &str, token: &str, endpoints: &[Endpoint]) -> String {
    with_user(ca, User::Token { token: token.into() }, endpoints)
}

fn with_user(ca: &str, user: User, endpoints: &[Endpoint]) -> String {
    let first = endpoints.first().map(|endpoint| endpoint.name.clone());
    let mut file = Kubeconfig {
        api_version: "v1".into(),
        kind: "Config".into(),
        current_context: first.clone(),
        users: vec![NamedUser { name: first.clone(), user }],
        ..Kubeconfig::default()
    };
    for Endpoint { name, address } in endpoints {
        let cluster = Cluster { server: format!("https://{address}"), certificate_authority_data: Some(bytes(ca)) };
        file.clusters.push(NamedCluster { name: name.clone(), cluster });
        let context = ClusterAndUser { cluster: name.clone(), user: first.clone() };
        file.contexts.push(NamedContext { name: name.clone(), context });
    }
    yaml(&to_value(file))
}

fn bytes(pem: &str) -> ByteString {
    ByteString(pem.into())
}

fn through_agent() -> [Endpoint; 1] {
    [Endpoint { name: "default".into(), address: format!("127.0.0.1:{API_PROXY_PORT}") }]
}

impl Context<'_> {
    /// Returns a component's kubeconfig, which points at the node's own agent, and its certificate and key.
    pub(crate) fn kubeconfig(&self, path: &str, identity: &str) -> [File; 3] {
        let stem = paths::pki(identity);
        let [certificate, key] = self.pair(identity);
        let user = User::Files { client_certificate: format!("{stem}.crt"), client_key: format!("{stem}.key") };
        let ca = &self.blueprint.keys.authority(Ca::Cluster).certificate;
        [File::secret(path, with_user(ca, user, &through_agent())), certificate, key]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The golden files leave kubeconfigs out, as those hold certificates.
    #[test]
    fn the_bytes_on_a_node_stay_the_same() {
        let user = User::Files { client_certificate: "a.crt".into(), client_key: "a.key".into() };
        let expected = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "default",
            "clusters": [
                {"name": "default", "cluster": {"server": "https://127.0.0.1:7443", "certificate-authority-data": "Y2E="}},
            ],
            "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
            "users": [{"name": "default", "user": {"client-certificate": "a.crt", "client-key": "a.key"}}],
        });
        assert_eq!(with_user("ca", user, &through_agent()), yaml(&expected));
    }

    #[test]
    fn a_written_kubeconfig_is_read_back() {
        let user = User::Embedded { client_certificate_data: bytes("certificate"), client_key_data: bytes("key") };
        let (certificate, endpoints) = read_kubeconfig(&with_user("ca", user, &through_agent())).unwrap();
        assert_eq!(certificate, b"certificate");
        assert_eq!(endpoints[0].address, "127.0.0.1:7443");
    }
}
