//! Downloads over HTTP with retries, through the mirror if there is one.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, StatusCode};
use seatrial_base::digest::Hashing;
use seatrial_base::progress::Progress;
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Failure};

/// One download may take many minutes, so retries are limited by count and not by time.
const MAX_RETRIES: i32 = 4;

fn is_retryable(error: &anyhow::Error) -> bool {
    let Some(error) = error.downcast_ref::<reqwest::Error>() else { return false };
    error.status().is_none_or(|status| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
}

pub(crate) fn network_failure(message: String) -> Failure {
    Failure::new(ExitCode::Infrastructure, message)
        .help("check the network and its proxy; without either, set `artifacts.mirror` or `artifacts.bundle`")
}

pub(crate) struct Downloader {
    pub mirror: Option<String>,
    pub progress: Arc<dyn Progress>,
    /// The client is built on first use, since loading the system's certificates is wasted on a warm cache.
    client: OnceLock<reqwest::Result<Client>>,
}

impl Downloader {
    pub fn new(mirror: Option<&str>, progress: Arc<dyn Progress>) -> Self {
        Self { mirror: mirror.map(|mirror| mirror.trim_end_matches('/').into()), progress, client: OnceLock::new() }
    }

    /// Downloads into a nameless file in `folder`, which no crash can leave behind.
    pub async fn fetch(&self, url: &str, sha256: Option<&str>, title: &str, folder: &Path) -> Result<File> {
        let real = match (&self.mirror, url.split_once("://")) {
            (Some(mirror), Some((_, host_and_path))) => format!("{mirror}/{host_and_path}"),
            _ => url.into(),
        };
        let mut retries_left = MAX_RETRIES;
        let may_retry = |error: &anyhow::Error| {
            retries_left -= 1;
            retries_left >= 0 && is_retryable(error)
        };
        let attempt = || self.attempt(&real, sha256, title, folder);
        let through = if self.mirror.is_some() { " from the mirror" } else { "" };
        let message = format!("cannot download {url}{through}");
        match Retry::backoff(Duration::MAX).run_if(attempt, may_retry).await {
            Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                Err(network_failure(format!("{message}: {}", error.root_cause())).into())
            }
            outcome => outcome.context(message),
        }
    }

    async fn attempt(&self, url: &str, sha256: Option<&str>, title: &str, folder: &Path) -> Result<File> {
        let build =
            || Client::builder().connect_timeout(Duration::from_secs(15)).read_timeout(Duration::from_secs(60)).build();
        let client = match self.client.get_or_init(build) {
            Ok(client) => client,
            Err(error) => bail!("cannot set up HTTPS: {error}"),
        };
        // The mirror's URL may hold a password.
        let sent = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        let mut response = sent.map_err(reqwest::Error::without_url)?;
        let task = self.progress.begin("download", title, Some(response.content_length().unwrap_or(0)));
        let mut file = tempfile::tempfile_in(folder)?;
        let mut writer = Hashing::new(&mut file);
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            writer.write_all(&chunk)?;
            task.advance(chunk.len() as u64);
        }
        let found = writer.finish();
        if let Some(expected) = sha256.filter(|expected| *expected != found) {
            bail!("its SHA-256 is {found}, not {expected}, so it was not used");
        }
        task.finish();
        file.rewind()?;
        Ok(file)
    }
}
