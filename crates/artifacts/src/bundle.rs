//! A bundle is a zstd-compressed tar file that holds `bundle.json`, followed by each file that `bundle.json` lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use seatrial_base::{ExitCode, Failure, digest, files};
use serde::{Deserialize, Serialize};

use crate::lock::Pin;
use crate::{ChartPin, Lock, Stored};

const FORMAT: u32 = 1;
const MANIFEST: &str = "bundle.json";
const MAX_MANIFEST_BYTES: u64 = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub artifacts: Vec<Pin>,
    pub charts: Vec<ChartPin>,
    /// The charts and drivers pull these from registries.
    images: Vec<String>,
    /// The keys are paths in a cache.
    pub files: BTreeMap<String, Stored>,
}

#[derive(Debug)]
pub(crate) struct Bundle {
    path: PathBuf,
    pub manifest: Manifest,
    pub id: String,
}

/// Writes a bundle of `contents`, whose keys are paths in a cache. Returns the bundle's size in bytes.
pub fn write_bundle(
    path: &Path,
    contents: BTreeMap<String, Stored>,
    locks: &[Lock],
    images: Vec<String>,
) -> Result<u64> {
    let manifest = Manifest {
        format: FORMAT,
        artifacts: locks.iter().flat_map(|lock| lock.artifacts.clone()).collect(),
        charts: locks.iter().flat_map(|lock| lock.charts.clone()).collect(),
        images,
        files: contents,
    };
    files::write_with(path, 0o644, |file| {
        let mut archive = tar::Builder::new(zstd::Encoder::new(file, 1)?);
        files::append(&mut archive, MANIFEST, &serde_json::to_vec_pretty(&manifest)?)?;
        for (name, stored) in &manifest.files {
            archive.append_path_with_name(&stored.path, name)?;
        }
        archive.into_inner()?.finish().map(drop)
    })?;
    Ok(path.metadata()?.len())
}

pub fn is_bundle(path: &Path) -> bool {
    Bundle::open(path).is_ok()
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        let read = || {
            let mut archive = tar::Archive::new(zstd::Decoder::new(File::open(path)?)?);
            let mut text = Vec::new();
            archive.entries()?.next().context("it is empty")??.take(MAX_MANIFEST_BYTES).read_to_end(&mut text)?;
            ensure!(serde_json::from_slice::<Format>(&text)?.format <= FORMAT, "a newer seatrial wrote it");
            let manifest: Manifest = serde_json::from_slice(&text)?;
            let is_plain = |name: &String| name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
            ensure!(manifest.files.keys().all(is_plain), "it names a file outside the cache");
            Ok(Self { path: path.into(), manifest, id: digest::of(text) })
        };
        read().map_err(|error| unusable(path, &error))
    }

    /// Calls `store` for each file, with its cache key, its name, its content, and the digest and size it must have.
    pub fn unpack(&self, mut store: impl FnMut(&str, &str, &mut dyn Read, &Stored) -> Result<()>) -> Result<()> {
        let mut unpack = || {
            for member in tar::Archive::new(zstd::Decoder::new(File::open(&self.path)?)?).entries()?.skip(1) {
                let mut member = member?;
                let path = member.path()?.display().to_string();
                let listed = self.manifest.files.get(&path).zip(path.rsplit_once('/'));
                let (expected, (key, name)) = listed.with_context(|| format!("it does not list {path}"))?;
                store(key, name, &mut member, expected)?;
            }
            Ok(())
        };
        unpack().map_err(|error| unusable(&self.path, &error))
    }

    pub fn lacks(&self, what: &str) -> Failure {
        Failure::new(ExitCode::Configuration, format!("the bundle {} lacks {what}", self.path.display())).help(
            "run `seatrial bundle` again where there is a network, with this install-config.yaml and seatrial.lock",
        )
    }
}

fn unusable(path: &Path, error: &anyhow::Error) -> anyhow::Error {
    let failure = Failure::new(ExitCode::Configuration, format!("cannot use the bundle {}: {error:#}", path.display()));
    failure.help("copy it again, or make it anew with `seatrial bundle`").into()
}
