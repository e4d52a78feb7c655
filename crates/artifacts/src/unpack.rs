//! Extracts the wanted files from a download. Paths inside the archive are never used as paths on disk.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use anyhow::{Result, bail};
use seatrial_base::Artifact;

use crate::Entry;
use crate::catalog::Package;

pub(crate) fn unpack(download: File, url: &str, package: &Package, entry: &mut Entry) -> Result<()> {
    match url.rsplit('.').next() {
        Some("conda") => take(rattler_package_streaming::seek::stream_conda_content(download)?, package, entry),
        Some("bz2") => take(rattler_package_streaming::read::stream_tar_bz2(download), package, entry),
        Some("gz" | "tgz") => take(tar::Archive::new(flate2::read::GzDecoder::new(download)), package, entry),
        Some("deb") => {
            let mut members = ar::Archive::new(download);
            while let Some(member) = members.next_entry().transpose()? {
                if member.header().identifier() == b"data.tar.xz" {
                    return take(tar::Archive::new(liblzma::read::XzDecoder::new(member)), package, entry);
                }
            }
            bail!("it has no data.tar.xz")
        }
        _ => entry.add(package.holds[0].file_name(), download),
    }
}

fn take(mut archive: tar::Archive<impl Read>, package: &Package, entry: &mut Entry) -> Result<()> {
    for member in archive.entries()? {
        let member = member?;
        let path: std::path::PathBuf = member.path()?.components().filter(|part| *part != Component::CurDir).collect();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        // A library's real file carries its full version after the name that programs ask for.
        let is_it = |name: &&str| file == *name || (name.contains(".so.") && file.starts_with(name));
        let is_in_folder = member.header().entry_type().is_file() && path.parent() == Some(Path::new(&package.folder));
        if let Some(name) = package.holds.iter().map(|it| it.file_name()).find(is_it).filter(|_| is_in_folder) {
            if name == Artifact::Runc.file_name() {
                entry.add(name, &relocated(member)?[..])?;
            } else {
                entry.add(name, member)?;
            }
        }
    }
    Ok(())
}

/// Rewrites a conda build's library search path, which is a long placeholder that conda's installer would overwrite.
fn relocated(mut program: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    program.read_to_end(&mut bytes)?;
    let is_search_path = |text: &[u8]| {
        str::from_utf8(text).is_ok_and(|it| it.starts_with('/') && it.contains("_placehold_") && it.ends_with("/lib"))
    };
    for text in bytes
        .split_mut(|&byte| byte == 0)
        .filter(|text| text.len() > Artifact::LIBRARY_FOLDER.len() && is_search_path(text))
    {
        text.fill(0);
        text[..Artifact::LIBRARY_FOLDER.len()].copy_from_slice(Artifact::LIBRARY_FOLDER.as_bytes());
    }
    Ok(bytes)
}
