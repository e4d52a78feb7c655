//! Following objects in the API, through whatever befalls the connection.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

pub(crate) async fn client(kubeconfig: &str) -> Result<Client> {
    let mut settings =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?;
    settings.proxy_url = None;
    Ok(Client::try_from(settings)?)
}

/// Calls `handle` for each object and each change, for ever. After any failure, all objects are gone through again.
pub(crate) async fn follow<K>(
    api: &Api<K>,
    selection: watcher::Config,
    handle: impl AsyncFn(K) -> Result<()>,
) -> Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    loop {
        let mut objects = std::pin::pin!(watcher(api.clone(), selection.clone()).applied_objects());
        let mut pause = Duration::from_millis(500);
        let mut retry = None;
        loop {
            let next = match retry {
                Some(deadline) => tokio::time::timeout_at(deadline, objects.try_next()).await.unwrap_or(Ok(None)),
                None => objects.try_next().await,
            };
            match next {
                // One object that fails must not hold up the others.
                Ok(Some(object)) => {
                    if let Err(error) = handle(object).await {
                        tracing::warn!("{error:#}");
                        retry.get_or_insert(tokio::time::Instant::now() + Duration::from_secs(2));
                    }
                }
                Ok(None) => break pause = Duration::ZERO,
                Err(error) => break tracing::debug!("watching again after: {error}"),
            }
        }
        tokio::time::sleep(pause).await;
    }
}
