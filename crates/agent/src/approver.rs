//! Approves kubelets' serving certificates, which Kubernetes leaves to the installer.
//!
//! A request is held against seatrial's own list of nodes, not against the addresses that a node reports of itself:
//! a node that could choose its names could pose as the API server.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{Patch, PatchParams};

use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use seatrial_render::AgentConfig;
use serde_json::json;
use tokio::sync::watch;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;

const SIGNER: &str = "kubernetes.io/kubelet-serving";
const USAGES: [&str; 3] = ["server auth", "digital signature", "key encipherment"];

pub(crate) async fn run(client: Client, mut config: watch::Receiver<AgentConfig>) -> Result<()> {
    let api = Api::all(client);
    loop {
        let current = config.borrow_and_update().clone();
        // A request that came before its node was listed is looked at again when the list changes.
        tokio::select! {
            _ = config.changed() => {}
            outcome = approve_all(&api, &current) => {
                tracing::debug!("watching certificate requests again after {outcome:?}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn approve_all(api: &Api<CertificateSigningRequest>, config: &AgentConfig) -> Result<()> {
    let selection = watcher::Config::default().fields(&format!("spec.signerName={SIGNER}"));
    let mut requests = std::pin::pin!(watcher(api.clone(), selection).applied_objects());
    while let Some(request) = requests.try_next().await? {
        if request.status.as_ref().is_some_and(|status| status.conditions.is_some()) {
            continue;
        }
        let address_of =
            |node: &str| config.nodes.iter().find(|(name, ..)| name == node).map(|(_, address, _)| *address);
        if let Err(reason) = judge(&request.spec, address_of) {
            tracing::warn!("not approving {}: {reason:#}", request.name_any());
            continue;
        }
        // The version ties the approval to the request that was judged, should it be replaced meanwhile.
        let condition =
            json!({"type": "Approved", "status": "True", "reason": "KnownNode", "message": "approved by seatrial"});
        let patch =
            json!({"metadata": {"resourceVersion": request.resource_version()}, "status": {"conditions": [condition]}});
        api.patch_approval(&request.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

fn judge(spec: &CertificateSigningRequestSpec, address_of: impl Fn(&str) -> Option<Ipv4Addr>) -> Result<()> {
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
    // Another reader might take a second list of extensions, which this one would not see.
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
            request: k8s_openapi::ByteString(pem.into_bytes()),
            ..Default::default()
        };
        judge(&spec, |node| (node == "w1").then_some(Ipv4Addr::new(10, 0, 0, 3)))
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
