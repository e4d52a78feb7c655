//! The per-user cache: folders of files that are made once, under a lock, and listed with their digests.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use seatrial_base::digest::{self, Hashing};
use seatrial_base::files;
use serde::{Deserialize, Serialize};

const LISTING: &str = "contents.json";

#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

/// A file and what it must be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(skip)]
    pub path: PathBuf,
    pub sha256: String,
    pub size: u64,
}

/// A folder of the cache that is being filled. No other process fills it meanwhile.
pub struct Entry {
    folder: PathBuf,
    listing: BTreeMap<String, Stored>,
    _lock: fs::File,
}

impl Cache {
    /// `$SEATRIAL_CACHE`, or else `seatrial` in the user's cache folder.
    pub fn of_user() -> Result<Self> {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual =
            || Some(set("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("seatrial"));
        let folder = set("SEATRIAL_CACHE").or_else(usual).context("there is no home folder; set SEATRIAL_CACHE")?;
        Ok(Self(std::path::absolute(folder)?))
    }

    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// A folder of the cache, made if need be.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        files::make_folder(&folder, 0o755).map(|()| folder)
    }

    /// A folder whose very file names are nobody else's business.
    pub fn private_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        files::make_folder(&folder, 0o700).map(|()| folder)
    }

    /// A file that was stored whole and still has its size.
    pub fn find(&self, key: &str, name: &str) -> Option<Stored> {
        let folder = self.0.join(key);
        let mut listing: BTreeMap<String, Stored> = files::read_json(&folder.join(LISTING)).ok()??;
        let stored = Stored { path: folder.join(name), ..listing.remove(name)? };
        (stored.path.metadata().ok()?.len() == stored.size).then_some(stored)
    }

    /// The file `name` of the entry `key`. `fill` runs if it is missing or, with `verify`, has changed.
    pub async fn file<F>(&self, key: &str, name: &str, verify: bool, fill: impl FnOnce(Entry) -> F) -> Result<Stored>
    where
        F: Future<Output = Result<Entry>>,
    {
        let usable = async || match self.find(key, name) {
            Some(stored) if verify => stored.is_intact().await.then_some(stored),
            found => found,
        };
        if let Some(stored) = usable().await {
            return Ok(stored);
        }
        let folder = self.folder(key)?;
        let lock = files::open_private(&folder.join(".lock"))?;
        let lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        // Another process may have filled it while this one waited.
        if let Some(stored) = usable().await {
            return Ok(stored);
        }
        let entry = fill(Entry { folder, listing: BTreeMap::new(), _lock: lock }).await?;
        files::write_json(&entry.folder.join(LISTING), &entry.listing, 0o644)?;
        self.find(key, name).with_context(|| format!("it holds no {name}"))
    }
}

impl Entry {
    /// A place for a file that is being made. What an interrupted run left there is overwritten.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join(".part")
    }

    pub fn add(&mut self, name: &str, content: impl Read) -> Result<()> {
        files::remove(&self.scratch())?;
        let mut file = Hashing::new(fs::File::create_new(self.scratch())?);
        io::copy(&mut BufReader::with_capacity(1 << 18, content), &mut file)
            .with_context(|| format!("cannot store {name}"))?;
        self.keep(name, file.finish())
    }

    /// Adds the file that another program wrote to [`Self::scratch`].
    pub fn add_scratch(&mut self, name: &str) -> Result<()> {
        self.keep(name, digest::of_file(&self.scratch())?)
    }

    fn keep(&mut self, name: &str, sha256: String) -> Result<()> {
        let path = self.folder.join(name);
        fs::set_permissions(self.scratch(), Permissions::from_mode(0o755))?;
        files::inherit_owner(&self.scratch())?;
        fs::rename(self.scratch(), &path)?;
        self.listing.insert(name.into(), Stored { size: path.metadata()?.len(), path, sha256 });
        Ok(())
    }
}

impl Stored {
    pub async fn of(path: PathBuf) -> Result<Self> {
        let described = tokio::task::spawn_blocking(move || {
            let sha256 = digest::of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Self { size: path.metadata()?.len(), sha256, path })
        });
        described.await?
    }

    async fn is_intact(&self) -> bool {
        Self::of(self.path.clone()).await.is_ok_and(|now| now == *self)
    }
}
