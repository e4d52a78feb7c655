//! Atomic file writes: a crash leaves the old or the new content. Under `sudo`, the folder's owner owns the file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ExitCode, Failure};

/// Replaces `path` atomically, and syncs the content to disk.
pub fn write(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    write_with(path, mode, |file| file.write_all(content.as_ref()))
}

/// Like [`write()`], but `fill` writes the content.
pub fn write_with(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let write = || {
        let mut file = tempfile::Builder::new().prefix(".seatrial-").tempfile_in(parent(path))?;
        fill(file.as_file_mut())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        inherit_owner(file.path())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Waits until the rename that made this file has reached the disk.
pub fn sync_parent(path: &Path) -> Result<()> {
    File::open(parent(path))
        .and_then(|folder| folder.sync_all())
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A path by which this process and its children can open a file that has no name.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Adds a private file to an archive.
pub fn append(archive: &mut tar::Builder<impl Write>, name: &str, content: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(0o600);
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    archive.append_data(&mut header, name, content)
}

pub fn write_json(path: &Path, value: &impl Serialize, mode: u32) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n", mode)
}

/// The file's content, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    unless_missing(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    parsed.with_context(|| format!("{} is damaged", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    unless_missing(fs::remove_file(path)).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a folder with `mode`, and its missing parents.
pub fn make_folder(path: &Path, mode: u32) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    make_folder(parent(path), 0o755)?;
    match fs::DirBuilder::new().mode(mode).create(path) {
        Err(_) if path.is_dir() => Ok(()),
        made => made.and_then(|()| inherit_owner(path)).with_context(|| format!("cannot make {}", path.display())),
    }
}

/// Opens a private file for appending or locking, making it if need be.
pub fn open_private(path: &Path) -> Result<File> {
    let no_links = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
    let file = File::options().create(true).append(true).read(true).mode(0o600).custom_flags(no_links).open(path);
    file.and_then(|file| inherit_owner(path).map(|()| file)).with_context(|| format!("cannot open {}", path.display()))
}

/// When root makes a file in a user's folder, gives it to that user.
pub fn inherit_owner(path: &Path) -> io::Result<()> {
    let folder = fs::metadata(parent(path))?;
    if crate::process::is_root() && folder.uid() != 0 {
        lchown(path, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

/// Gives a file that root has replaced back to whoever owned the old one.
pub fn restore_owner(path: &Path, old: &fs::Metadata) -> io::Result<()> {
    if crate::process::is_root() { lchown(path, Some(old.uid()), Some(old.gid())) } else { Ok(()) }
}

/// Fails, before any work is done, if a command's result cannot be written to `path`. It also refuses to overwrite a
/// file of another kind, so that a mistyped name loses no data.
pub fn require_replaceable(path: &Path, kind: &str, is_of_kind: impl FnOnce() -> bool) -> Result<(), Failure> {
    if path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file()) {
        let message = format!("`{}` is no regular file, and this is never written to standard output", path.display());
        return Err(Failure::new(ExitCode::Usage, message).help("name a file"));
    }
    if let Err(error) = tempfile::tempfile_in(parent(path)) {
        return Err(Failure::new(ExitCode::Usage, format!("cannot write {}: {error}", path.display()))
            .help("name a file in a folder that exists and that you may write to"));
    }
    if path.metadata().is_ok_and(|found| found.len() > 0) && !is_of_kind() {
        return Err(Failure::new(ExitCode::Usage, format!("{} exists, and is no {kind}", path.display()))
            .help("choose another name"));
    }
    Ok(())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
