//! Approves kubelet serving CSRs, which Kubernetes leaves to the installer, and signs workers' client certificates.
//!
//! A CSR is checked against seatrial's own list of nodes, not against the addresses that a node reports. A node that
//! could choose its names could impersonate the API server.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
    CertificateSigningRequestStatus,
};
use kube::ResourceExt;
use kube::runtime::watcher;
use rcgen::CertificateSigningRequestParams;
use seatrial_api::{Api, ObjectExt, follow};
use seatrial_render::keys::{self, Ca, JOINING_GROUP, NODE_USER, worker_requests};
use serde_json::json;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;

use crate::renewal::{WANTED, signer};

const SERVING: &str = "kubernetes.io/kubelet-serving";
const USAGES: [&str; 3] = ["server auth", "digital signature", "key encipherment"];

/// `address_of` returns an address only for nodes that seatrial created. `validity` is in seconds.
pub(crate) async fn run(
    api: &Api,
    validity: i64,
    address_of: impl AsyncFn(&str) -> Result<Option<Ipv4Addr>>,
) -> Result<()> {
    let handle = async |request: CertificateSigningRequest| {
        let Some(node) = requester(&request.spec).filter(|_| is_pending(&request)) else { return Ok(()) };
        let address = address_of(node).await?;
        let verdict = if request.spec.signer_name == keys::SIGNER {
            issue(&request, address.map(|_| node), validity).map(Some)
        } else {
            validate_serving_request(&request.spec, |_| address).map(|()| None)
        };
        match verdict {
            Ok(certificate) => match approve(api, &request, certificate).await {
                // Every control plane runs an approver, so a conflict means that another one was first.
                Err(error) if error.is_conflict() => Ok(()),
                outcome => Ok(outcome?),
            },
            // The CA's files could not be read, which is no fault of the request.
            Err(reason) if reason.is::<std::io::Error>() => Err(reason),
            Err(reason) => {
                tracing::warn!("not approving {}: {reason:#}", request.name());
                Ok(())
            }
        }
    };
    follow(kube::Api::all(api.client()), watcher::Config::default(), handle).await
}

fn conditions(request: &CertificateSigningRequest) -> &[CertificateSigningRequestCondition] {
    request.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

/// Whether the request waits for seatrial's approval or signature.
fn is_pending(request: &CertificateSigningRequest) -> bool {
    let is_signed = request.status.as_ref().is_some_and(|status| status.certificate.is_some());
    match request.spec.signer_name.as_str() {
        SERVING => conditions(request).is_empty(),
        keys::SIGNER => !is_signed && conditions(request).iter().all(|condition| condition.type_ == "Approved"),
        _ => false,
    }
}

async fn approve(
    api: &Api,
    request: &CertificateSigningRequest,
    certificate: Option<String>,
) -> Result<(), seatrial_api::Error> {
    let requests = api.all::<CertificateSigningRequest>().once();
    // The resource version makes the patch fail if the CSR was replaced after it was validated.
    let patch = |version: Option<String>, status: CertificateSigningRequestStatus| json!({"metadata": {"resourceVersion": version}, "status": status});
    let mut version = request.resource_version();
    if conditions(request).is_empty() {
        let approval = CertificateSigningRequestCondition {
            type_: "Approved".into(),
            status: "True".into(),
            reason: Some("KnownNode".into()),
            message: Some("approved by seatrial".into()),
            ..Default::default()
        };
        let status = CertificateSigningRequestStatus { conditions: Some(vec![approval]), certificate: None };
        let approved = requests.patch_subresource(request.name(), "approval", &patch(version, status)).await?;
        let Some(approved) = approved else { return Ok(()) };
        version = approved.resource_version();
    }
    if let Some(pem) = certificate {
        let status = CertificateSigningRequestStatus { conditions: None, certificate: Some(ByteString(pem.into())) };
        requests.patch_subresource(request.name(), "status", &patch(version, status)).await?;
    }
    Ok(())
}

/// Returns the requesting node, as identified by its kubelet's certificate, its agent's, or its bootstrap token.
fn requester(spec: &CertificateSigningRequestSpec) -> Option<&str> {
    let user = spec.username.as_deref()?;
    let joining = || spec.groups.iter().flatten().find_map(|group| group.strip_prefix(JOINING_GROUP));
    match spec.signer_name.as_str() {
        SERVING => user.strip_prefix("system:node:"),
        _ => user.strip_prefix(NODE_USER).or_else(|| joining().filter(|_| user.starts_with("system:bootstrap:"))),
    }
}

/// Only the public key is taken from the CSR. The certificate's content is derived from the requester's identity.
fn issue(request: &CertificateSigningRequest, node: Option<&str>, validity: i64) -> Result<String> {
    let mut possible = worker_requests(node.context("seatrial did not make this node")?).into_iter();
    let wanted = request.annotation(WANTED);
    let (_, content) = possible.find(|(name, _)| Some(*name) == wanted).context("a worker has no such certificate")?;
    let key = CertificateSigningRequestParams::from_pem(str::from_utf8(&request.spec.request.0)?)?.public_key;
    signer(Ca::Cluster)?.sign(&content, &key, validity)
}

fn validate_serving_request(
    spec: &CertificateSigningRequestSpec,
    address_of: impl Fn(&str) -> Option<Ipv4Addr>,
) -> Result<()> {
    let user = spec.username.as_deref().unwrap_or_default();
    let node = user.strip_prefix("system:node:").context("the requester is no node")?;
    let address = address_of(node).context("seatrial did not make this node")?;
    ensure!(spec.groups.iter().flatten().any(|group| group == "system:nodes"), "the requester is not in system:nodes");
    ensure!(
        spec.usages.iter().flatten().all(|usage| USAGES.contains(&usage.as_str())),
        "it asks for more than serving"
    );

    let (_, pem) = x509_parser::pem::parse_x509_pem(&spec.request.0).ok().context("it is not PEM")?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok().context("it does not parse")?;
    let subject = request.certification_request_info.subject.iter_common_name();
    ensure!(subject.map(|name| name.as_str().ok()).eq([Some(user)]), "its subject is not the requester");
    // The signer might honour a second list of extensions, which this parser would not see.
    ensure!(request.certification_request_info.attributes().len() == 1, "it has unexpected attributes");
    for extension in request.requested_extensions().into_iter().flatten() {
        let ParsedExtension::SubjectAlternativeName(names) = extension else { bail!("it has unexpected extensions") };
        for name in &names.general_names {
            match name {
                GeneralName::DNSName(name) if *name == node => {}
                GeneralName::IPAddress(bytes) if **bytes == address.octets() => {}
                other => bail!("{other} is not this node's"),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(user: &str, subject: &str, names: &[&str], usage: &str) -> Result<()> {
        let mut params =
            rcgen::CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("system:node:{subject}"));
        let pem = params.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = CertificateSigningRequestSpec {
            username: Some(format!("system:node:{user}")),
            groups: Some(vec!["system:nodes".into()]),
            usages: Some(vec![usage.into()]),
            request: ByteString(pem.into_bytes()),
            ..Default::default()
        };
        validate_serving_request(&spec, |node| (node == "w1").then_some(Ipv4Addr::new(10, 0, 0, 3)))
    }

    #[test]
    fn a_node_gets_a_certificate_for_its_own_name_and_address_only() {
        verdict("w1", "w1", &["w1", "10.0.0.3"], "server auth").unwrap();
        assert!(verdict("w1", "w1", &["w1", "10.0.0.2"], "server auth").is_err());
        assert!(verdict("w1", "w1", &["kubernetes.default.svc"], "server auth").is_err());
        assert!(verdict("w1", "w2", &["w1"], "server auth").is_err());
        assert!(verdict("w2", "w2", &["w2"], "server auth").is_err());
        assert!(verdict("w1", "w1", &["w1"], "client auth").is_err());
    }
}
