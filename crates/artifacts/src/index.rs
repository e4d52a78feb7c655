//! Fetches and caches each source's index, which has the URL and digest of every file.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use seatrial_base::{Arch, digest, files};
use tokio::sync::{Mutex, OnceCell};

use crate::catalog::{Origin, Package, names};
use crate::download::Downloader;
use crate::offer::{Offer, is_sha256};
use crate::{Cache, conda, debian};

const MAX_CHECKSUM_FILE_BYTES: u64 = 1 << 20;

/// The indexes that were fetched in this run. Each lists its offers oldest first.
#[derive(Default)]
pub(crate) struct Indexes {
    fresh: Mutex<HashMap<String, Arc<OnceCell<Vec<Offer>>>>>,
}

fn key(package: &Package, arch: Arch) -> String {
    match &package.origin {
        Origin::Conda => format!("conda-forge-{arch}.json"),
        Origin::Debian => format!("debian-{arch}.json"),
        Origin::Release { url, .. } => format!("{}-{}.json", package.name, &digest::of(url)[..16]),
    }
}

impl Indexes {
    /// Returns the offers from the cached index, without using the network.
    pub fn cached(package: &Package, arch: Arch, cache: &Cache) -> Result<Vec<Offer>> {
        Ok(files::read_json(&cache.folder("index")?.join(key(package, arch))).ok().flatten().unwrap_or_default())
    }

    /// Fetches the source's index, at most once in a run.
    pub async fn current(
        &self,
        package: &Package,
        arch: Arch,
        cache: &Cache,
        downloader: &Downloader,
    ) -> Result<Vec<Offer>> {
        let cell = self.fresh.lock().await.entry(key(package, arch)).or_default().clone();
        let ask = async || {
            let folder = cache.folder("index")?;
            let offers = match &package.origin {
                Origin::Conda => conda::offers(names(&package.origin), arch, downloader, &folder).await?,
                Origin::Debian => debian::offers(&names(&package.origin), arch, downloader).await?,
                Origin::Release { url, checksums } => {
                    let file =
                        downloader.fetch(checksums, None, &format!("checksum of {}", package.name), &folder).await?;
                    let text = std::io::read_to_string(file.take(MAX_CHECKSUM_FILE_BYTES))?;
                    let name = url.rsplit('/').next().unwrap_or_default();
                    let sha256 =
                        checksum(&text, name).with_context(|| format!("{checksums} has no SHA-256 for {name}"))?;
                    let version = package.version.clone().unwrap_or_default();
                    vec![Offer { name: package.name.into(), version, url: url.clone(), sha256 }]
                }
            };
            files::write_json(&folder.join(key(package, arch)), &offers, 0o644)?;
            anyhow::Ok(offers)
        };
        cell.get_or_try_init(ask).await.cloned()
    }
}

/// A checksum file holds a bare digest, or lines of digest and name, possibly inside a PGP-signed message.
fn checksum(text: &str, file: &str) -> Option<String> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sha256 = words.next()?.to_lowercase();
        let is_for_file = words.next().is_none_or(|name| name.rsplit(['/', '*']).next() == Some(file));
        (is_sha256(&sha256) && is_for_file).then_some(sha256)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_project_s_checksum_layout_is_read() {
        let right = "a".repeat(64);
        let wrong = "b".repeat(64);
        for text in [
            right.clone(),
            format!("{right}  runc.amd64\r\n"),
            format!("{wrong}  runc.amd64.asc\n{right} *./runc.amd64\n"),
            format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{wrong}  runc.arm64\n{right}  runc.amd64\n"),
        ] {
            assert_eq!(super::checksum(&text, "runc.amd64"), Some(right.clone()), "{text}");
        }
        assert_eq!(super::checksum("<html>not found</html>", "runc.amd64"), None);
    }
}
