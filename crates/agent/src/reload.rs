use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use seatrial_base::files;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// Watches a JSON file for changes. While the file is unreadable, the receiver keeps the last valid content.
pub fn follow<T: DeserializeOwned + PartialEq + Send + Sync + 'static>(path: &Path) -> Result<watch::Receiver<T>> {
    let path = path.to_owned();
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let mut seen = modified(&path);
    let (sender, receiver) =
        watch::channel(files::read_json(&path)?.with_context(|| format!("{} is missing", path.display()))?);
    tokio::spawn(async move {
        while !sender.is_closed() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let now = modified(&path);
            if std::mem::replace(&mut seen, now) == now {
                continue;
            }
            match files::read_json(&path) {
                Ok(Some(content)) => drop(sender.send_replace(content)),
                Ok(None) => tracing::warn!("{} is missing", path.display()),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    });
    Ok(receiver)
}
