//! Deleting folders in which something may be mounted, such as a user's remote volume.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags, openat2, unlinkat};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::files::unless_missing;

pub struct Mount {
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// The mounts of this namespace, oldest first.
pub fn list() -> Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mounts").context("cannot list mounts")?;
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let point = unescape(fields.next()?);
        let mut texts = fields.map(String::from_utf8_lossy);
        Some(Mount { point, kind: texts.next()?.into(), options: texts.next()?.split(',').map(Into::into).collect() })
    };
    Ok(table.split(|&byte| byte == b'\n').filter_map(mount).collect())
}

/// The kernel writes blanks and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte: u8, digit| byte << 3 | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Unmounts all that is mounted beneath `folder`, then deletes its content. It never crosses a mount point.
pub fn empty_folder(folder: &Path) -> Result<()> {
    let Some(folder) = unless_missing(folder.canonicalize())? else { return Ok(()) };
    for mount in list()?.iter().rev().filter(|mount| mount.point.starts_with(&folder) && mount.point != folder) {
        // If the unmount fails, the deletion below fails too and reports it.
        let _ = unmount(&mount.point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    let opened = fs::File::open(&folder)?;
    delete_entries(opened.as_fd(), &folder)
}

/// Like [`empty_folder`], and deletes the folder too.
pub fn remove_folder(folder: &Path) -> Result<()> {
    // Mounts may be stacked on the folder itself.
    while unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
    empty_folder(folder)?;
    unless_missing(fs::remove_dir(folder)).map(drop).with_context(|| format!("cannot remove {}", folder.display()))
}

/// Like [`remove_folder`], but a folder that someone has made a mount point or a link is only emptied.
pub fn remove_unless_mounted(folder: &Path) -> Result<()> {
    if folder.is_symlink() || is_mounted_from_elsewhere(folder)? { empty_folder(folder) } else { remove_folder(folder) }
}

/// Whether `folder` is a mount point. A folder that is bind-mounted onto itself, as the kubelet's is, does not count.
fn is_mounted_from_elsewhere(folder: &Path) -> Result<bool> {
    let (Some(seen), Some(parent)) = (unless_missing(folder.metadata())?, folder.parent()) else { return Ok(false) };
    let real = folder.canonicalize()?;
    if !list()?.iter().any(|mount| mount.point == real) {
        return Ok(false);
    }
    // The parent's directory entry gives the inode that the mount hides.
    let beneath = fs::read_dir(parent)?.flatten().find(|entry| entry.path() == folder).map(|entry| entry.ino());
    Ok(seen.dev() != parent.metadata()?.dev() || Some(seen.ino()) != beneath)
}

fn delete_entries(folder: BorrowedFd<'_>, path: &Path) -> Result<()> {
    for entry in Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let path = path.join(&*name.to_string_lossy());
        let deleted = match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                let same_mount = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
                let inner = openat2(folder, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), same_mount)
                    .with_context(|| format!("not deleting {}: something may be mounted there", path.display()))?;
                delete_entries(inner.as_fd(), &path)?;
                unlinkat(folder, name, AtFlags::REMOVEDIR)
            }
            other => other,
        };
        unless_missing(deleted.map_err(Into::into)).with_context(|| format!("cannot delete {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder with a user's data bind-mounted into it, from the same file system.
    fn folder_with_mount() -> (tempfile::TempDir, PathBuf, PathBuf) {
        let top = tempfile::tempdir().unwrap();
        let (ours, theirs) = (top.path().join("ours"), top.path().join("theirs"));
        fs::create_dir_all(ours.join("pods/a volume")).unwrap();
        fs::create_dir(&theirs).unwrap();
        fs::write(theirs.join("data"), "precious").unwrap();
        std::os::unix::fs::symlink(&theirs, ours.join("link")).unwrap();
        rustix::mount::mount_bind(&theirs, ours.join("pods/a volume")).expect("this test needs root");
        (top, ours, theirs.join("data"))
    }

    #[test]
    fn a_mounted_volume_is_unmounted_and_keeps_its_data() {
        let (_top, ours, data) = folder_with_mount();
        remove_folder(&ours).unwrap();
        assert!(!ours.exists());
        assert_eq!(fs::read_to_string(data).unwrap(), "precious");
    }

    #[test]
    fn a_mount_that_stays_stops_the_deletion() {
        let (_top, ours, data) = folder_with_mount();
        let outcome = delete_entries(fs::File::open(&ours).unwrap().as_fd(), &ours);
        unmount(ours.join("pods/a volume"), UnmountFlags::DETACH).unwrap();
        assert!(outcome.unwrap_err().to_string().contains("mounted there"));
        assert!(data.exists());
    }
}
