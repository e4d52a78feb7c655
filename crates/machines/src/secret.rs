//! Reads the Secrets in the Machine API's namespace.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use seatrial_api::Api;
use seatrial_render::machine_api::NAMESPACE;

pub(crate) async fn read(api: &Api, name: &str, key: &str) -> Result<Vec<u8>> {
    let secret = api.namespaced::<Secret>(NAMESPACE).get(name).await?;
    let mut data = secret.with_context(|| format!("there is no Secret {name}"))?.data.unwrap_or_default();
    Ok(data.remove(key).with_context(|| format!("the Secret {name} has no key {key}"))?.0)
}
