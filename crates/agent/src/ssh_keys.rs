use std::path::Path;

use anyhow::{Context, Result};
use seatrial_base::files;

/// This suffix marks each line that seatrial added. OpenSSH reads it as part of the key's comment.
const COMMENT_SUFFIX: &str = " (added by seatrial)";

pub(crate) fn authorize(keys: &Path) -> Result<()> {
    let folder = std::env::home_dir().context("this user has no home folder")?.join(".ssh");
    let path = folder.join("authorized_keys");
    // The user's file may be a link to one kept elsewhere.
    let path = path.canonicalize().unwrap_or(path);
    let old = files::read(&path)?.unwrap_or_default();
    let mut new: Vec<u8> = old
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| !line.trim_ascii_end().ends_with(COMMENT_SUFFIX.as_bytes()))
        .flatten()
        .copied()
        .collect();
    for key in std::fs::read_to_string(keys)?.lines() {
        new.extend(new.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        new.extend(format!("{key}{COMMENT_SUFFIX}\n").bytes());
    }
    if new == old {
        return Ok(());
    }
    if new.is_empty() {
        files::remove(&path)?;
        let _ = std::fs::remove_dir(folder);
        return Ok(());
    }
    files::make_folder(&folder, 0o700)?;
    files::write(&path, new, 0o600)
}
