//! Watches objects for as long as the process runs.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use kube::Resource;
use kube::runtime::{WatchStreamExt, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

const RECONNECT_DELAY: Duration = Duration::from_millis(500);
const RELIST_DELAY: Duration = Duration::from_secs(2);

/// Calls `handle` for each object and each change, and never returns. After any failure, all objects are listed again.
pub async fn follow<K>(api: kube::Api<K>, config: watcher::Config, handle: impl AsyncFn(K) -> Result<()>) -> Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    loop {
        let mut objects = std::pin::pin!(watcher(api.clone(), config.clone()).applied_objects());
        let mut relist_at = None;
        loop {
            let next = match relist_at {
                Some(deadline) => timeout_at(deadline, objects.try_next()).await.unwrap_or(Ok(None)),
                None => objects.try_next().await,
            };
            match next {
                Ok(Some(object)) => {
                    // One object that fails must not hold up the others, so the watch goes on for a while.
                    if let Err(error) = handle(object).await {
                        tracing::warn!("{error:#}");
                        relist_at.get_or_insert(Instant::now() + RELIST_DELAY);
                    }
                }
                Ok(None) => break,
                Err(error) => {
                    tracing::debug!("watching again after: {error}");
                    sleep(RECONNECT_DELAY).await;
                    break;
                }
            }
        }
    }
}
