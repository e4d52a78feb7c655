//! The cluster's CAs and certificates. Keys are P-256, which is a thousand times faster to generate than RSA.
//!
//! Node certificates are issued anew in each run and never stored. A node keeps the certificates it has, and renews
//! them itself, as long as they match the same [`Request`].

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use seatrial_base::digest;
use seatrial_spec::Spec;
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::{Layout, Node, Role, paths};

const AUTHORITY_LIFE: Duration = Duration::days(3650);
/// Certificates count as valid from a little earlier, for machines whose clocks lag.
const BACKDATE: Duration = Duration::minutes(10);

const ADMIN: &str = "admin";
pub const ADMIN_GROUP: &str = "seatrial:cluster-admins";
/// The `signerName` of the CSRs with which workers request their certificates.
pub const SIGNER: &str = "seatrial.invalid/node";
/// A joining machine's bootstrap token is in the group named by this prefix and the machine's name.
pub const JOINING_GROUP: &str = "system:bootstrappers:machine:";
pub const NODE_USER: &str = "seatrial:node:";
/// Every node's agent is in this group.
pub(crate) const NODES_GROUP: &str = "seatrial:nodes";
/// The API server calls kubelets as this user.
pub(crate) const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
/// The agent of a control plane acts as this user.
pub(crate) const APPROVER: &str = "seatrial:agent";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ca {
    Cluster,
    Etcd,
    FrontProxy,
}

/// A certificate and its key, as PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    /// The expiry time, in seconds since 1970.
    pub expires: i64,
}

/// A certificate's CA, subject and usages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub authority: Ca,
    name: String,
    group: Option<String>,
    /// The DNS names and addresses of a serving certificate. The list is empty for a client-only certificate.
    serves: Vec<String>,
    client: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Leaf {
    request: Request,
    pair: Pair,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    authorities: BTreeMap<Ca, Pair>,
    pub service_account_key: String,
    pub service_account_public_key: String,
    /// The Base64 key that encrypts Secrets in etcd.
    pub encryption_key: String,
    /// The user's admin certificate, which is the only leaf that is stored.
    leaves: BTreeMap<String, Leaf>,
    /// The number of times that all certificates were renewed on demand.
    #[serde(default)]
    renewals: u32,
    #[serde(skip)]
    issued: BTreeMap<String, Leaf>,
}

/// A CA that is ready to sign.
pub struct Signer(Issuer<'static, KeyPair>);

impl Ca {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    /// Returns the path of the CA's files on a control plane, without `.crt` or `.key`.
    pub fn stem(self) -> String {
        paths::pki(match self {
            Self::Cluster => "ca",
            Self::Etcd => "etcd/ca",
            Self::FrontProxy => "front-proxy-ca",
        })
    }
}

impl Signer {
    pub fn new(certificate: &str, key: &str) -> Result<Self> {
        let key = KeyPair::from_pem(key)?;
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok().context("it is not PEM")?;
        ensure!(
            pem.parse_x509()?.public_key().raw == key.subject_public_key_info(),
            "the key is not the certificate's"
        );
        Ok(Self(Issuer::from_ca_cert_pem(certificate, key)?))
    }

    /// Returns the signed certificate as PEM. `life` is in seconds.
    pub fn sign(&self, request: &Request, key: &impl PublicKeyData, life: i64) -> Result<String> {
        let mut params = params(&request.name, request.group.as_deref(), Duration::seconds(life), &request.serves)?;
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        // By default the serial number is derived from the key, so a renewal, which keeps the key, would repeat it.
        params.serial_number = Some(digest::random::<16>().to_vec().into());
        params.extended_key_usages.extend(request.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        params.extended_key_usages.extend((!request.serves.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(params.signed_by(key, &self.0)?.pem())
    }

    fn issue(&self, request: Request, life: i64) -> Result<Leaf> {
        let key = KeyPair::generate()?;
        let certificate = self.sign(&request, &key, life)?;
        Ok(Leaf { request, pair: Pair { certificate, key: key.serialize_pem(), expires: now() + life } })
    }
}

/// Returns the current time in seconds since 1970.
pub fn now() -> i64 {
    OffsetDateTime::now_utc().unix_timestamp()
}

/// Returns when the first certificate in a PEM text expires.
pub fn expiry(pem: &[u8]) -> Option<i64> {
    Some(x509_parser::pem::parse_x509_pem(pem).ok()?.1.parse_x509().ok()?.validity().not_after.timestamp())
}

/// A certificate is renewed once a third of its life is left.
pub fn is_due(expires: i64, life: i64) -> bool {
    expires - now() < life / 3
}

impl Keyring {
    pub fn generate() -> Result<Self> {
        let authority = |name: &str| {
            let mut params = params(name, None, AUTHORITY_LIFE, &[])?;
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
                (Ca::Cluster, authority("kubernetes")?),
                (Ca::Etcd, authority("etcd-ca")?),
                (Ca::FrontProxy, authority("front-proxy-ca")?),
            ]),
            service_account_key: service_accounts.serialize_pem(),
            service_account_public_key: service_accounts.public_key_pem(),
            encryption_key: BASE64_STANDARD.encode(digest::random::<32>()),
            ..Self::default()
        })
    }

    /// Returns the part that a worker may have: the cluster CA's certificate, and no private key.
    #[must_use]
    pub fn public(&self) -> Self {
        let authority = Pair { key: String::new(), ..self.authority(Ca::Cluster).clone() };
        Self { authorities: [(Ca::Cluster, authority)].into(), renewals: self.renewals, ..Self::default() }
    }

    /// Returns a keyring that renders the same text whatever the keys are. It cannot sign.
    #[must_use]
    pub fn with_placeholders(&self) -> Self {
        let pair = Pair { certificate: "certificate".into(), key: "key".into(), expires: 0 };
        let mut keyring = Self { issued: self.issued.clone(), ..Self::default() };
        keyring.authorities = Ca::ALL.map(|ca| (ca, pair.clone())).into();
        keyring.issued.values_mut().for_each(|leaf| leaf.pair = pair.clone());
        keyring
    }

    /// Fails if a CA is missing, or its key does not match its certificate.
    pub fn verify(&self) -> Result<()> {
        Ca::ALL.into_iter().try_for_each(|authority| self.signer(authority).map(drop))
    }

    /// Whether both keyrings have the same CAs, service account key and encryption key, and so belong to one cluster.
    pub fn has_roots_of(&self, other: &Self) -> bool {
        (&self.authorities, &self.service_account_key, &self.encryption_key)
            == (&other.authorities, &other.service_account_key, &other.encryption_key)
    }

    /// Every private key.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let pairs = self.authorities.values().chain(self.leaves.values().map(|leaf| &leaf.pair));
        pairs.map(|pair| &pair.key).chain([&self.service_account_key, &self.encryption_key])
    }

    /// Marks every existing certificate for replacement.
    pub fn renew_all(&mut self) {
        self.renewals += 1;
        self.leaves.clear();
    }

    /// Issues the nodes' certificates.
    pub fn provide(&mut self, spec: &Spec, layout: &Layout) -> Result<()> {
        let signers = Ca::ALL.into_iter().map(|it| self.signer(it)).collect::<Result<Vec<_>>>()?;
        self.issued.clear();
        for node in &layout.0 {
            for (name, request) in requests(spec, node) {
                let leaf = signers[request.authority as usize].issue(request, spec.certificate_validity)?;
                self.issued.insert(leaf_name(&node.name, name), leaf);
            }
        }
        Ok(())
    }

    /// Adds a certificate that a control plane has issued.
    pub fn accept(&mut self, node: &str, name: &str, request: Request, pair: Pair) {
        self.issued.insert(leaf_name(node, name), Leaf { request, pair });
    }

    /// Returns the admin certificate, renewed if it is due. Its rights come from a binding, so they can be revoked.
    pub fn admin(&mut self) -> Result<Pair> {
        let kept = self.leaves.remove(ADMIN).filter(|leaf| !is_due(leaf.pair.expires, Spec::DEFAULT_VALIDITY));
        let request = client(Ca::Cluster, "kubernetes-admin", Some(ADMIN_GROUP));
        let leaf = kept.map_or_else(|| self.signer(Ca::Cluster)?.issue(request, Spec::DEFAULT_VALIDITY), Ok)?;
        self.leaves = [(ADMIN.into(), leaf.clone())].into();
        Ok(leaf.pair)
    }

    /// Issues seatrial's own certificate for one run. It is in `system:masters`, so it can create the first binding.
    pub fn installer(&self) -> Result<Pair> {
        let request = client(Ca::Cluster, "seatrial", Some("system:masters"));
        Ok(self.signer(Ca::Cluster)?.issue(request, Duration::days(7).whole_seconds())?.pair)
    }

    pub fn authority(&self, authority: Ca) -> &Pair {
        &self.authorities[&authority]
    }

    /// Returns one of the certificates that [`Self::provide`] has issued.
    pub fn of_node(&self, node: &Node, name: &str) -> &Pair {
        &self.issued[&leaf_name(&node.name, name)].pair
    }

    /// Returns a digest that is equal for all certificates that are interchangeable with this one.
    pub(crate) fn identity(&self, node: &Node, name: &str, life: i64) -> String {
        let request = &self.issued[&leaf_name(&node.name, name)].request;
        digest::of(
            serde_json::json!([request, self.authority(request.authority).certificate, life, self.renewals])
                .to_string(),
        )
    }

    fn signer(&self, authority: Ca) -> Result<Signer> {
        let signer = self.authorities.get(&authority).context("it is missing");
        let signer = signer.and_then(|pair| Signer::new(&pair.certificate, &pair.key));
        signer.with_context(|| format!("the authority of {}.crt", authority.stem()))
    }
}

fn params(name: &str, group: Option<&str>, life: Duration, serves: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(serves)?;
    params.distinguished_name = DistinguishedName::new();
    group.inspect(|group| params.distinguished_name.push(DnType::OrganizationName, *group));
    params.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn leaf_name(node: &str, name: &str) -> String {
    format!("{node}/{name}")
}

fn client(authority: Ca, name: &str, group: Option<&str>) -> Request {
    Request { authority, name: name.into(), group: group.map(Into::into), serves: Vec::new(), client: true }
}

/// The certificates that every node has, named as their files are. A worker can ask for no other.
pub fn worker_requests(node: &str) -> Vec<(&'static str, Request)> {
    vec![
        ("kubelet-client", client(Ca::Cluster, &format!("system:node:{node}"), Some("system:nodes"))),
        ("seatrial/kube-proxy", client(Ca::Cluster, "system:kube-proxy", None)),
        ("seatrial/volumes", client(Ca::Cluster, &format!("{NODE_USER}{node}"), Some(NODES_GROUP))),
    ]
}

pub(crate) fn requests(spec: &Spec, node: &Node) -> Vec<(&'static str, Request)> {
    use Ca::{Cluster, Etcd, FrontProxy};
    let mut requests = worker_requests(&node.name);
    if node.role == Role::Worker {
        return requests;
    }
    let mut own = vec![node.name.clone()];
    own.extend(node.address.assigned().map(|address| address.to_string()));
    own.extend(["localhost".into(), "127.0.0.1".into()]);
    let in_cluster =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let api = own.iter().cloned().chain(in_cluster.map(Into::into)).chain([spec.api_service_address().to_string()]);
    let api = api.chain(spec.api_names.iter().cloned()).collect();
    let server = |name: &str, serves| Request { serves, client: false, ..client(Cluster, name, None) };
    let member = Request { serves: own.clone(), ..client(Etcd, &node.name, None) };
    requests.extend([
        ("apiserver", server("kube-apiserver", api)),
        ("apiserver-kubelet-client", client(Cluster, KUBELET_CLIENT, None)),
        ("apiserver-etcd-client", client(Etcd, "kube-apiserver-etcd-client", None)),
        ("front-proxy-client", client(FrontProxy, "front-proxy-client", None)),
        ("etcd/server", member.clone()),
        ("etcd/peer", member),
        ("etcd/healthcheck-client", client(Etcd, "kube-etcd-healthcheck-client", None)),
        ("seatrial/controller-manager", client(Cluster, "system:kube-controller-manager", None)),
        ("kube-controller-manager", server("kube-controller-manager", own.clone())),
        ("seatrial/scheduler", client(Cluster, "system:kube-scheduler", None)),
        ("kube-scheduler", server("kube-scheduler", own)),
        ("seatrial/agent", client(Cluster, APPROVER, None)),
    ]);
    requests
}
