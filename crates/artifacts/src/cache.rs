//! The per-user cache: folders of files that are made once, under a lock, and listed with their digests.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use seatrial_base::digest::{self, Hashing};
use seatrial_base::files;

use crate::Stored;
use crate::bundle::Bundle;

const LISTING: &str = "contents.json";
/// Entries under this key are made from other entries, with no network.
pub(crate) const ASSEMBLED: &str = "images/";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// With a bundle, missing files come from it and never from the network.
    pub(crate) bundle: Option<Arc<Bundle>>,
    handed_out: Arc<Mutex<BTreeMap<String, Stored>>>,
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
        let default =
            || Some(set("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("seatrial"));
        let folder = set("SEATRIAL_CACHE").or_else(default).context("there is no home folder; set SEATRIAL_CACHE")?;
        Ok(Self::at(&std::path::absolute(folder)?))
    }

    pub fn at(folder: &Path) -> Self {
        Self { root: folder.into(), bundle: None, handed_out: Arc::default() }
    }

    /// Opens the user's cache. A bundle gets its own subfolder, so its files never reach a cluster
    /// that does not use it.
    pub fn open(bundle: Option<&Path>) -> Result<Self> {
        let (cache, Some(bundle)) = (Self::of_user()?, bundle.map(Bundle::open).transpose()?) else {
            return Self::of_user();
        };
        Ok(Self { root: cache.root.join("bundles").join(&bundle.id), bundle: Some(Arc::new(bundle)), ..cache })
    }

    /// Returns the downloads that were asked for so far, by their paths in the cache.
    pub fn handed_out(&self) -> BTreeMap<String, Stored> {
        self.handed_out.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns a folder of the cache, and creates it if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        files::make_folder(&folder, 0o755).map(|()| folder)
    }

    /// Returns a folder that other users cannot list, so that even the file names stay private.
    pub fn private_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        files::make_folder(&folder, 0o700).map(|()| folder)
    }

    /// Returns a file if it was stored whole and still has its size.
    pub fn find(&self, key: &str, name: &str) -> Option<Stored> {
        let folder = self.root.join(key);
        let mut listing: BTreeMap<String, Stored> = files::read_json(&folder.join(LISTING)).ok()??;
        let stored = Stored { path: folder.join(name), ..listing.remove(name)? };
        (stored.path.metadata().ok()?.len() == stored.size).then_some(stored)
    }

    /// Returns the file `name` of the entry `key`. `fill` runs if it is missing or, with `verify`, has changed.
    pub async fn file<F>(&self, key: &str, name: &str, verify: bool, fill: impl FnOnce(Entry) -> F) -> Result<Stored>
    where
        F: Future<Output = Result<Entry>>,
    {
        let (stored, path) = (self.provide(key, name, verify, fill).await?, format!("{key}/{name}"));
        if !key.starts_with(ASSEMBLED) {
            self.handed_out.lock().unwrap_or_else(PoisonError::into_inner).insert(path, stored.clone());
        }
        Ok(stored)
    }

    async fn provide<F>(&self, key: &str, name: &str, verify: bool, fill: impl FnOnce(Entry) -> F) -> Result<Stored>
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
        let bundle = self.bundle.clone().filter(|_| !key.starts_with(ASSEMBLED));
        let folder = self.folder(if bundle.is_some() { "" } else { key })?;
        let lock = files::open_private(&folder.join(".lock"))?;
        let lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        // Another process may have filled the entry while this one waited for the lock.
        if let Some(stored) = usable().await {
            return Ok(stored);
        }
        if let Some(bundle) = bundle {
            if bundle.manifest.files.contains_key(&format!("{key}/{name}")) {
                let (cache, bundle) = (self.clone(), bundle.clone());
                tokio::task::spawn_blocking(move || cache.fill_from(&bundle, &lock)).await??;
            }
            return Ok(self.find(key, name).ok_or_else(|| bundle.lacks(name))?);
        }
        let entry = fill(Entry { folder, listing: BTreeMap::new(), _lock: lock }).await?;
        files::write_json(&entry.folder.join(LISTING), &entry.listing, 0o644)?;
        self.find(key, name).with_context(|| format!("it holds no {name}"))
    }

    fn fill_from(&self, bundle: &Bundle, lock: &fs::File) -> Result<()> {
        bundle.unpack(|key, name, content, expected| {
            let folder = self.folder(key)?;
            let listing = files::read_json(&folder.join(LISTING)).ok().flatten().unwrap_or_default();
            let mut entry = Entry { folder, listing, _lock: lock.try_clone()? };
            entry.add(name, content)?;
            if entry.listing[name].sha256 != expected.sha256 {
                files::remove(&entry.folder.join(name))?;
            }
            ensure!(entry.folder.join(name).exists(), "its {name} is damaged");
            files::write_json(&entry.folder.join(LISTING), &entry.listing, 0o644)
        })
    }
}

impl Entry {
    /// Returns the path for a file that is being written. What an interrupted run left there is overwritten.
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
