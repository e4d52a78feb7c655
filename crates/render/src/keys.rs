//! The cluster's authorities and certificates. Keys are P-256, which takes a thousandth of RSA's time to make.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use seatrial_base::digest;
use seatrial_check::Spec;
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::{Layout, Node, Role};

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(365);
/// `apply` reissues a certificate that has less than this left.
pub const RENEW_WITHIN: Duration = Duration::days(120);
/// Certificates count as valid from a little earlier, for machines whose clocks lag.
const BACKDATE: Duration = Duration::minutes(10);

/// The user's identity. Its rights come from a binding, so they can be taken away.
pub const ADMIN: &str = "admin";
/// seatrial's own identity, which needs no binding and so can make the first one.
pub const INSTALLER: &str = "installer";
pub const ADMIN_GROUP: &str = "seatrial:cluster-admins";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Authority {
    Cluster,
    Etcd,
    FrontProxy,
}

/// A certificate and its key, as PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    /// Seconds since 1970.
    pub expires: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Request {
    authority: Authority,
    name: String,
    group: Option<String>,
    /// The names and addresses that it serves under. With none, it is a client's only.
    serves: Vec<String>,
    client: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Leaf {
    request: Request,
    pair: Pair,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    authorities: BTreeMap<Authority, Pair>,
    pub service_account_key: String,
    pub service_account_public_key: String,
    /// Encrypts Secrets in etcd. Base64.
    pub encryption_key: String,
    leaves: BTreeMap<String, Leaf>,
}

impl Keyring {
    pub fn generate() -> Result<Self> {
        let authority = |name: &str| {
            let mut params = params(name, None, OffsetDateTime::now_utc(), AUTHORITY_LIFE, &[])?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages.push(KeyUsagePurpose::KeyCertSign);
            let key = KeyPair::generate()?;
            anyhow::Ok(Pair {
                certificate: params.self_signed(&key)?.pem(),
                key: key.serialize_pem(),
                expires: params.not_after.unix_timestamp(),
            })
        };
        let service_accounts = KeyPair::generate()?;
        Ok(Self {
            authorities: BTreeMap::from([
                (Authority::Cluster, authority("kubernetes")?),
                (Authority::Etcd, authority("etcd-ca")?),
                (Authority::FrontProxy, authority("front-proxy-ca")?),
            ]),
            service_account_key: service_accounts.serialize_pem(),
            service_account_public_key: service_accounts.public_key_pem(),
            encryption_key: BASE64_STANDARD.encode(digest::random::<32>()),
            leaves: BTreeMap::new(),
        })
    }

    /// Keeps each certificate that is still right and not near its end, issues the others, and drops the rest.
    pub fn provide(&mut self, spec: &Spec, layout: &Layout, now: OffsetDateTime) -> Result<()> {
        let people = [
            (ADMIN.into(), client(Authority::Cluster, "kubernetes-admin", Some(ADMIN_GROUP))),
            (INSTALLER.into(), client(Authority::Cluster, "seatrial", Some("system:masters"))),
        ];
        let of_node = |node| requests(spec, node).into_iter().map(move |(name, it)| (leaf_name(node, name), it));
        let mut old = std::mem::take(&mut self.leaves);
        for (name, request) in people.into_iter().chain(layout.0.iter().flat_map(of_node)) {
            let is_good =
                |leaf: &Leaf| leaf.request == request && leaf.pair.expires > (now + RENEW_WITHIN).unix_timestamp();
            let leaf = match old.remove(&name).filter(is_good) {
                Some(leaf) => leaf,
                None => {
                    Leaf { pair: self.issue(&request, now).with_context(|| format!("cannot issue {name}"))?, request }
                }
            };
            self.leaves.insert(name, leaf);
        }
        Ok(())
    }

    pub fn authority(&self, authority: Authority) -> &Pair {
        &self.authorities[&authority]
    }

    /// One of the certificates that [`Self::provide`] has seen to.
    pub fn leaf(&self, name: &str) -> &Pair {
        &self.leaves[name].pair
    }

    pub fn of_node(&self, node: &Node, name: &str) -> &Pair {
        self.leaf(&leaf_name(node, name))
    }

    /// When the first certificate ends, in seconds since 1970.
    pub fn first_expiry(&self) -> i64 {
        self.leaves
            .values()
            .map(|leaf| &leaf.pair)
            .chain(self.authorities.values())
            .map(|it| it.expires)
            .min()
            .unwrap_or(0)
    }

    fn issue(&self, request: &Request, now: OffsetDateTime) -> Result<Pair> {
        let authority = self.authority(request.authority);
        let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
        let mut params = params(&request.name, request.group.as_deref(), now, LEAF_LIFE, &request.serves)?;
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages.extend(request.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        params.extended_key_usages.extend((!request.serves.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let key = KeyPair::generate()?;
        Ok(Pair {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
            expires: params.not_after.unix_timestamp(),
        })
    }
}

fn params(
    name: &str,
    group: Option<&str>,
    now: OffsetDateTime,
    life: Duration,
    serves: &[String],
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(serves)?;
    params.distinguished_name = DistinguishedName::new();
    group.inspect(|group| params.distinguished_name.push(DnType::OrganizationName, *group));
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn leaf_name(node: &Node, name: &str) -> String {
    format!("{}/{name}", node.name)
}

fn client(authority: Authority, name: &str, group: Option<&str>) -> Request {
    Request { authority, name: name.into(), group: group.map(Into::into), serves: Vec::new(), client: true }
}

/// A node's certificates, named as their files are.
fn requests(spec: &Spec, node: &Node) -> Vec<(&'static str, Request)> {
    use Authority::{Cluster, Etcd, FrontProxy};
    let mut requests = vec![
        ("kubelet-client", client(Cluster, &format!("system:node:{}", node.name), Some("system:nodes"))),
        ("kube-proxy", client(Cluster, "system:kube-proxy", None)),
        (
            "volumes",
            client(Cluster, &format!("{}{}", crate::storage::NODE_PREFIX, node.name), Some(crate::storage::NODES)),
        ),
    ];
    if node.role == Role::Worker {
        return requests;
    }
    let own = vec![node.name.clone(), node.address.to_string(), "localhost".into(), "127.0.0.1".into()];
    let in_cluster =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let api = own.iter().cloned().chain(in_cluster.map(Into::into)).chain([spec.api_service_address().to_string()]);
    let api = api.chain(spec.api_names.iter().cloned()).collect();
    let server = |name: &str, serves| Request { serves, client: false, ..client(Cluster, name, None) };
    let member = Request { serves: own.clone(), ..client(Etcd, &node.name, None) };
    requests.extend([
        ("apiserver", server("kube-apiserver", api)),
        ("apiserver-kubelet-client", client(Cluster, crate::objects::KUBELET_CLIENT, None)),
        ("apiserver-etcd-client", client(Etcd, "kube-apiserver-etcd-client", None)),
        ("front-proxy-client", client(FrontProxy, "front-proxy-client", None)),
        ("etcd/server", member.clone()),
        ("etcd/peer", member),
        ("etcd/healthcheck-client", client(Etcd, "kube-etcd-healthcheck-client", None)),
        ("controller-manager", client(Cluster, "system:kube-controller-manager", None)),
        ("kube-controller-manager", server("kube-controller-manager", own.clone())),
        ("scheduler", client(Cluster, "system:kube-scheduler", None)),
        ("kube-scheduler", server("kube-scheduler", own)),
        ("agent", client(Cluster, crate::objects::APPROVER, None)),
    ]);
    requests
}
