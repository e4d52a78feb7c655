//! A file on disk, with its digest.

use std::path::PathBuf;

use anyhow::{Context, Result};
use seatrial_base::digest;
use serde::{Deserialize, Serialize};

/// A file, with the digest and size that it must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(skip)]
    pub path: PathBuf,
    pub sha256: String,
    pub size: u64,
}

impl Stored {
    /// This program, which is also the agent.
    pub async fn own_binary() -> Result<Self> {
        Self::of(format!("/proc/{}/exe", std::process::id()).into()).await
    }

    pub async fn of(path: PathBuf) -> Result<Self> {
        let described = tokio::task::spawn_blocking(move || {
            let sha256 = digest::of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Self { size: path.metadata()?.len(), sha256, path })
        });
        described.await?
    }

    pub(crate) async fn is_intact(&self) -> bool {
        Self::of(self.path.clone()).await.is_ok_and(|now| now == *self)
    }
}
