//! A chart's files, with those of the charts inside it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use seatrial_base::digest;
use seatrial_config::yaml::{self, Kind, Node};
use serde_json::Value;

/// Helm's own limit for an unpacked chart.
const MAX_BYTES: u64 = 100 << 20;
const MAX_DEPTH: usize = 32;

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct Chart {
    pub path: PathBuf,
    pub name: String,
    pub version: String,
    /// The digest of the archive, or of a folder's files and their names.
    pub sha256: String,
    pub(crate) files: std::sync::Arc<Files>,
}

impl Chart {
    pub fn open(path: &Path) -> Result<Self> {
        let mut files = Files::new();
        let mut bytes_left = MAX_BYTES;
        let sha256 = if path.is_dir() {
            read_folder(path, "", &mut files, &mut bytes_left)?;
            digest::of(
                files.iter().map(|(name, content)| format!("{name} {}\n", digest::of(content))).collect::<String>(),
            )
        } else {
            read_archive(std::fs::File::open(path)?, "", &mut files, &mut bytes_left)
                .context("it is no chart archive")?;
            digest::of_file(path)?
        };
        let about = read_yaml(files.get("Chart.yaml").context("it has no Chart.yaml")?);
        let text = |key: &str| about[key].as_str().map_or_else(|| about[key].to_string(), Into::into);
        Ok(Self { path: path.into(), name: text("name"), version: text("version"), sha256, files: files.into() })
    }

    pub fn has_crds(&self) -> bool {
        self.files.keys().any(|name| name.starts_with("crds/") || name.contains("/crds/"))
    }
}

fn read_folder(folder: &Path, prefix: &str, files: &mut Files, bytes_left: &mut u64) -> Result<()> {
    ensure!(prefix.matches('/').count() < MAX_DEPTH, "its folders nest too deeply, or a link leads in a circle");
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() && !path.ends_with(".git") {
            read_folder(&path, &format!("{name}/"), files, bytes_left)?;
        } else if path.is_file() {
            add(name, std::fs::File::open(&path).with_context(|| path.display().to_string())?, files, bytes_left)?;
        }
    }
    Ok(())
}

fn read_archive(archive: impl Read, prefix: &str, files: &mut Files, bytes_left: &mut u64) -> Result<()> {
    ensure!(prefix.matches('/').count() < MAX_DEPTH, "its archives nest too deeply");
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        let path = entry.path()?.display().to_string();
        if let Some((_, name)) = path.split_once('/').filter(|_| entry.header().entry_type().is_file()) {
            add(format!("{prefix}{name}"), entry, files, bytes_left)?;
        }
    }
    Ok(())
}

/// Adds a file. A packaged sub-chart is unpacked as if it were a folder.
fn add(name: String, content: impl Read, files: &mut Files, bytes_left: &mut u64) -> Result<()> {
    let mut bytes = Vec::new();
    content.take(*bytes_left + 1).read_to_end(&mut bytes)?;
    *bytes_left = bytes_left.checked_sub(bytes.len() as u64).context("it is larger than 100 MiB")?;
    if name.ends_with(".tgz") && name.rsplit('/').nth(1) == Some("charts") {
        return read_archive(Box::new(&bytes[..]) as Box<dyn Read>, &format!("{name}/"), files, bytes_left);
    }
    files.insert(name, bytes);
    Ok(())
}

/// Reads YAML roughly as Helm does. The result only guides the search for dead values; Helm's rendering decides.
pub(crate) fn read_yaml(bytes: &[u8]) -> Value {
    fn value(node: &Node) -> Value {
        match &node.kind {
            _ if node.is_null() => Value::Null,
            Kind::Scalar { text, plain } => {
                serde_json::from_str(text).ok().filter(|_| *plain).unwrap_or_else(|| text.as_str().into())
            }
            Kind::List(items) => items.iter().map(|item| value(item)).collect(),
            Kind::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), value(&entry.value))).collect(),
        }
    }
    let parsed = yaml::parse(&String::from_utf8_lossy(bytes), 0).ok();
    parsed.and_then(|parsed| Some(value(parsed.documents.first()?))).unwrap_or_default()
}
