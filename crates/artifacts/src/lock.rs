//! Reads and writes `seatrial.lock`.

use std::path::Path;

use anyhow::Result;
use seatrial_base::{Arch, ExitCode, Failure, Version, files};
use seatrial_config::model::ArtifactSource;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const HEADER: &str = "# Written by seatrial; keep it in git. Remove an entry to take the source's current one.\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    format: u32,
    pub kubernetes: Version,
    pub source: ArtifactSource,
    #[serde(default)]
    pub(crate) artifacts: Vec<Pin>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) charts: Vec<ChartPin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartPin {
    /// `NAMESPACE/NAME`.
    pub release: String,
    /// The pin applies as long as install-config.yaml names this source.
    pub source: String,
    pub version: String,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    pub name: String,
    pub version: String,
    pub arch: Arch,
    pub sha256: String,
    /// Only a project's own release has a URL. A distribution's package is looked up in its index by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

impl Lock {
    pub(crate) fn new(kubernetes: Version, source: ArtifactSource) -> Self {
        Self { format: FORMAT, kubernetes, source, artifacts: Vec::new(), charts: Vec::new() }
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        let Some(bytes) = files::read(path)? else { return Ok(None) };
        let failure = |why: String| Failure::new(ExitCode::Configuration, format!("{}: {why}", path.display()));
        let damaged =
            |why: String| failure(why).help("restore it from git, or remove it to pin the source's current files");
        if serde_saphyr::from_slice::<Format>(&bytes).is_ok_and(|file| file.format > FORMAT) {
            return Err(failure("a newer seatrial wrote it".into()).help("upgrade seatrial").into());
        }
        let lock: Self = serde_saphyr::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
        let charts = lock.charts.iter().map(|pin| (&pin.release, &pin.sha256));
        let mut digests = lock.artifacts.iter().map(|pin| (&pin.name, &pin.sha256)).chain(charts);
        match digests.find(|(_, sha256)| !crate::offer::is_sha256(sha256)) {
            Some((name, _)) => Err(damaged(format!("the sha256 of {name} is not 64 hexadecimal digits")).into()),
            None => Ok(Some(lock)),
        }
    }

    /// Writes the lock file, unless its content would not change.
    pub fn write(mut self, path: &Path) -> Result<()> {
        self.artifacts.sort_by(|a, b| (&a.name, a.arch).cmp(&(&b.name, b.arch)));
        if Self::read(path)?.as_ref() == Some(&self) {
            return Ok(());
        }
        files::write(path, format!("{HEADER}{}", serde_saphyr::to_string(&self)?), 0o644)
    }
}
