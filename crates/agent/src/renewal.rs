//! Renews the node's certificates. A control plane signs its own; a worker asks for them through the API.
//!
//! The private keys are reused, so a renewal replaces just one file, atomically.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::ObjectMeta;
use rcgen::{CertificateParams, KeyPair};
use seatrial_api::{Api, ObjectExt, until};
use seatrial_base::process::call;
use seatrial_base::{digest, files};
use seatrial_render::keys::{Ca, Request, SIGNER, Signer, expiry, is_due};
use seatrial_render::{AgentConfig, paths};
use tokio::sync::watch;

use crate::certificate_reload::needs_restart;
use crate::install::{ServiceRecord, records};

/// This annotation on a CSR names which of a worker's certificates it asks for.
pub(crate) const WANTED: &str = "seatrial/certificate";
const SIGNING_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) async fn keep_valid(mut config: watch::Receiver<AgentConfig>) -> Result<()> {
    loop {
        let current = config.borrow_and_update().clone();
        let mut pause = (current.certificate_validity / 20).min(3600).unsigned_abs();
        for (name, request) in &current.certificates {
            if let Err(error) = renew_if_due(name, request, &current).await {
                tracing::warn!("cannot renew {name}.crt: {error:#}");
                pause = pause.min(30);
            }
        }
        let _ = tokio::time::timeout(Duration::from_secs(pause), config.changed()).await;
    }
}

async fn renew_if_due(name: &str, request: &Request, config: &AgentConfig) -> Result<()> {
    let path = format!("{}.crt", paths::pki(name));
    let validity = config.certificate_validity;
    let read = || files::read(Path::new(&path));
    let Some(old) = read()?.filter(|pem| expiry(pem).is_some_and(|expires| is_due(expires, validity))) else {
        return Ok(());
    };
    let key = KeyPair::from_pem(&std::fs::read_to_string(format!("{}.key", paths::pki(name)))?)?;
    let certificate = match config.approver {
        Some(_) => signer(request.authority)?.sign(request, &key, validity)?,
        None => ask(&Api::from_file(&config.volumes).await?, name, &key).await?,
    };
    let owner =
        records()?.into_iter().find(|record| record.files.contains_key(&path)).context("no service has it")?.name;
    let stored = ServiceRecord::of(&owner);
    let lock = stored.lock_file()?;
    // An installation is under way, or has just replaced the pair.
    if lock.try_lock().is_err() || read()? != Some(old) {
        return Ok(());
    }
    let must_restart = needs_restart(&owner, &path);
    let mut record = stored.read()?.context("its record is gone")?;
    files::write(Path::new(&path), &certificate, 0o644)?;
    record.files.insert(path, digest::of(certificate));
    stored.write(&record)?;
    tracing::info!("renewed {name}.crt");
    if must_restart {
        call("systemctl", &["try-restart", "--no-block", &owner]).await?;
    }
    Ok(())
}

pub(crate) fn signer(authority: Ca) -> Result<Signer> {
    let read = |ending| std::fs::read_to_string(format!("{}.{ending}", authority.stem()));
    Signer::new(&read("crt")?, &read("key")?)
}

/// Submits a CSR for `key`, and waits until a control plane has issued the certificate `name`.
pub async fn ask(api: &Api, name: &str, key: &KeyPair) -> Result<String> {
    let metadata = ObjectMeta {
        generate_name: Some("seatrial-".into()),
        annotations: Some([(WANTED.into(), name.into())].into()),
        ..ObjectMeta::default()
    };
    let spec = CertificateSigningRequestSpec {
        request: ByteString(CertificateParams::default().serialize_request(key)?.pem()?.into()),
        signer_name: SIGNER.into(),
        usages: Some(vec!["client auth".into()]),
        ..CertificateSigningRequestSpec::default()
    };
    let requests = api.all::<CertificateSigningRequest>();
    let request = requests.create(&CertificateSigningRequest { metadata, spec, status: None }).await?;
    let is_signed = async || {
        let certificate = requests.get(request.name()).await?.and_then(|request| request.status?.certificate);
        certificate.with_context(|| format!("no control plane has signed the request {}", request.name()))
    };
    Ok(String::from_utf8(until(SIGNING_TIMEOUT, is_signed).await?.0)?)
}
