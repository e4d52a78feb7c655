//! The cluster folder's layout and its lock.

use std::fmt;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use seatrial_base::{ExitCode, Failure, files};
use seatrial_engine::Ledger;

pub(crate) const STATE: &str = "cluster.json";
/// This file in `state/` is the complete metadata, if the public `metadata.json` had to omit a secret.
pub(crate) const PRIVATE_METADATA: &str = "metadata.json";
pub(crate) const CONFIG: &str = "install-config.yaml";
pub(crate) const LEDGER_HELP: &str =
    "start a control plane, which has a copy; or put back state/ledger.json from a copy of this folder";
const STATE_FILES: [&str; 3] = ["journal.jsonl", "ledger.json", STATE];
const IGNORED: [&str; 7] = ["/auth/", "/state/", "/manifests/", "*.backup", "*.bundle", "*.log", "gather-*.tar.gz"];

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

/// Shows the absolute path, since `.` reads badly in a sentence.
impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        std::path::absolute(&self.0).as_ref().unwrap_or(&self.0).display().fmt(f)
    }
}

impl Folder {
    pub fn config(&self) -> PathBuf {
        self.0.join(CONFIG)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("auth/kubeconfig")
    }

    pub(crate) fn lock_file(&self) -> PathBuf {
        self.0.join("seatrial.lock")
    }

    pub(crate) fn metadata(&self) -> PathBuf {
        self.0.join("metadata.json")
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// If the ledger cannot be read, this returns an empty one and the error.
    pub(crate) fn open_ledger(&self) -> (Ledger, Option<String>) {
        match Ledger::open(&self.state()) {
            Ok(ledger) => (ledger, None),
            Err(error) => (Ledger::new(&self.state()), Some(format!("{error:#}"))),
        }
    }

    /// The folder for temporary files, which are not needed after the command.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.state().join("scratch")
    }

    /// Renames a state that is damaged or has other keys, so that a backup's can take its place.
    pub(crate) fn set_state_aside(&self) -> Result<()> {
        let now = seatrial_render::keys::now();
        let rename =
            |name: &&str| std::fs::rename(self.state().join(name), self.state().join(format!("{name}.replaced-{now}")));
        Ok(STATE_FILES.iter().try_for_each(|name| files::unless_missing(rename(name)).map(drop))?)
    }

    /// Locks the folder until the result is dropped or the process dies. Read-only commands can share the lock.
    pub fn lock(&self, exclusive: bool) -> Result<File> {
        let folder = File::open(&self.0).map_err(|error| {
            Failure::new(ExitCode::Configuration, format!("cannot open {}: {error}", self.0.display()))
                .help("name the cluster's folder with --dir")
        })?;
        match if exclusive { folder.try_lock() } else { folder.try_lock_shared() } {
            Ok(()) => Ok(folder),
            Err(TryLockError::WouldBlock) => {
                let failure = Failure::new(ExitCode::Other, format!("another seatrial command is running in {self}"));
                Err(failure.help("wait for it to end").into())
            }
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the folder"),
        }
    }

    /// Adds the private folders to `.gitignore`, then creates them.
    pub(crate) fn prepare(&self) -> Result<()> {
        self.ignore(&IGNORED)?;
        ["state", "auth"].iter().try_for_each(|name| files::make_folder(&self.0.join(name), 0o700))
    }

    /// Keeps a backup out of git, if it goes into this folder under a name that no pattern covers.
    pub(crate) fn ignore_backup(&self, path: &Path) -> Result<()> {
        let parent = std::path::absolute(path)?.parent().map(Path::canonicalize).transpose()?.unwrap_or_default();
        let name = path.file_name().unwrap_or_default();
        let Ok(inside) = parent.strip_prefix(self.0.canonicalize()?) else { return Ok(()) };
        if path.extension().is_some_and(|it| it == "backup") {
            return self.ignore(&IGNORED);
        }
        let mut pattern = String::from("/");
        for c in inside.join(name).to_string_lossy().chars() {
            pattern.extend("\\*?[ ".contains(c).then_some('\\'));
            pattern.push(if c == '\n' { '?' } else { c });
        }
        self.ignore(&[&pattern])
    }

    fn ignore(&self, patterns: &[&str]) -> Result<()> {
        let path = self.0.join(".gitignore");
        let mut text = files::read(&path)?.unwrap_or_default();
        let has =
            |pattern: &&str| text.split(|&byte| byte == b'\n').any(|line| line.trim_ascii() == pattern.as_bytes());
        let missing: String =
            patterns.iter().filter(|pattern| !has(pattern)).map(|pattern| format!("{pattern}\n")).collect();
        if !missing.is_empty() {
            text.extend(text.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
            files::write(&path, [&text, missing.as_bytes()].concat(), 0o644)?;
        }
        Ok(())
    }

    pub(crate) fn write_kubeconfig(&self, text: &str) -> Result<()> {
        if files::read(&self.kubeconfig())?.as_deref() == Some(text.as_bytes()) {
            return Ok(());
        }
        files::write(&self.kubeconfig(), text, 0o600)
    }

    pub(crate) fn read_kubeconfig(&self) -> Result<String> {
        let missing = || {
            let failure = Failure::new(ExitCode::Other, format!("{} is missing", self.kubeconfig().display()));
            failure.help("`seatrial apply` makes the cluster and writes it; --dir names the cluster's folder")
        };
        Ok(String::from_utf8(files::read(&self.kubeconfig())?.ok_or_else(missing)?)?)
    }

    /// Removes the files of a destroyed cluster. The user's own files stay, wherever they are.
    pub(crate) fn clear(&self) -> Result<()> {
        let state = STATE_FILES.map(|name| self.state().join(name));
        seatrial_base::mounts::remove_folder(&self.scratch())?;
        [self.kubeconfig()].iter().chain(&state).chain([&self.metadata()]).try_for_each(|path| files::remove(path))?;
        files::remove(&self.state().join(PRIVATE_METADATA))?;
        ["state", "auth"].iter().for_each(|name| drop(std::fs::remove_dir(self.0.join(name))));
        Ok(())
    }

    /// The folder whose cluster a file describes. Only an `install-config.yaml` has one.
    pub fn of_file(file: &Path) -> Option<Self> {
        let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        (file.file_name()? == CONFIG).then(|| Self(parent.into()))
    }
}
