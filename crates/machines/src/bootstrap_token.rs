//! The bootstrap token with which a Machine's instance joins.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use seatrial_api::{Api, ObjectExt};
use seatrial_base::digest;
use seatrial_render::keys::JOINING_GROUP;
use seatrial_render::machine_types::Machine;

pub(crate) const TTL: Duration = Duration::from_secs(30 * 60);
const NAMESPACE: &str = "kube-system";

/// The token is derived from the Machine, so an instance from an earlier attempt holds the same one.
pub(crate) async fn issue(api: &Api, machine: &Machine, signing_key: &str) -> Result<String> {
    let id = id_of(machine);
    let token_secret = digest::of(format!("{} {signing_key}", machine.uid().unwrap_or_default()))[..16].to_owned();
    let token = format!("{id}.{token_secret}");
    let entries = [
        ("token-id", id),
        ("token-secret", token_secret),
        ("expiration", format!("{:.0}", Timestamp::now() + TTL)),
        ("usage-bootstrap-authentication", "true".into()),
        ("auth-extra-groups", format!("{JOINING_GROUP}{}", machine.name())),
    ];
    let secret = Secret {
        metadata: ObjectMeta { name: Some(secret_name(machine)), ..ObjectMeta::default() },
        type_: Some("bootstrap.kubernetes.io/token".into()),
        data: Some(entries.map(|(key, text)| (key.into(), ByteString(text.into()))).into()),
        ..Secret::default()
    };
    api.namespaced(NAMESPACE).apply(secret.name(), &secret).await?;
    Ok(token)
}

pub(crate) async fn revoke(api: &Api, machine: &Machine) -> Result<()> {
    Ok(api.namespaced::<Secret>(NAMESPACE).delete(&secret_name(machine)).await?)
}

/// Whether the Machine was created recently enough for its first token to be valid.
pub(crate) fn may_still_join(machine: &Machine) -> bool {
    machine.creation_timestamp().is_some_and(|created| Timestamp::now() < created.0 + TTL)
}

fn id_of(machine: &Machine) -> String {
    digest::of(machine.uid().unwrap_or_default())[..6].into()
}

fn secret_name(machine: &Machine) -> String {
    format!("bootstrap-token-{}", id_of(machine))
}
