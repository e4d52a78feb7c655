//! Builds the cluster's own images for `ctr images import`. Each holds one static program in one layer.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use anyhow::Result;
use seatrial_base::digest::Hashing;
use seatrial_base::{Arch, Artifact};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::{Entry, Stored};

/// This is part of the cache key. Raise it when the same program would give another image.
pub(crate) const LAYOUT_VERSION: u32 = 2;

const APPLETS: &str = "[ ash awk base64 basename cat chmod chown cp cut date dd df dirname du echo env expr false find \
    free grep head hostname httpd id ifconfig ip kill ln ls md5sum mkdir mktemp mount mv nc netstat nslookup ping printf \
    ps pwd readlink rm rmdir sed seq sh sha256sum sleep sort stat sync tail tar tee test time timeout top touch tr true \
    uname uniq vi wc wget which whoami xargs yes";

/// The program that an image is made of.
pub fn program_of(image: Artifact) -> Option<Artifact> {
    match image {
        Artifact::PauseImage => Some(Artifact::Catatonit),
        Artifact::CoreDnsImage => Some(Artifact::CoreDns),
        Artifact::BusyboxImage => Some(Artifact::Busybox),
        _ => None,
    }
}

pub(crate) fn assemble(image: Artifact, program: &Stored, arch: Arch, entry: &mut Entry) -> Result<()> {
    let (path, run) = match image {
        Artifact::PauseImage => {
            ("bin/catatonit", json!({"Entrypoint": ["/bin/catatonit", "-P"], "User": "65535:65535"}))
        }
        Artifact::CoreDnsImage => ("bin/coredns", json!({"Entrypoint": ["/bin/coredns"]})),
        _ => ("bin/busybox", json!({"Cmd": ["sh"], "Env": ["PATH=/bin"]})),
    };
    let mut layer = tempfile::tempfile()?;
    let mut files = Builder::new(Hashing::new(BufWriter::new(&mut layer)));
    files.append_data(&mut header(EntryType::Directory, 0o755, 0), "bin", io::empty())?;
    files.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", io::empty())?;
    append(&mut files, path, program.size, File::open(&program.path)?)?;
    for applet in APPLETS.split(' ').filter(|_| image == Artifact::BusyboxImage) {
        files.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    let mut written = files.into_inner()?;
    written.flush()?;
    let layer_digest = written.finish();
    layer.rewind()?;

    let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]});
    let config = json!({"architecture": arch, "os": "linux", "config": run, "rootfs": rootfs}).to_string();
    // containerd resumes an interrupted import by the tar member's name, so different contents need different names.
    let config_name = format!("{layer_digest}.json");
    let layer_name = format!("{layer_digest}.tar");
    let manifest =
        json!([{"Config": config_name, "RepoTags": [image.image_name()], "Layers": [layer_name]}]).to_string();
    let mut archive = Builder::new(File::create(entry.scratch())?);
    append(&mut archive, "manifest.json", manifest.len() as u64, manifest.as_bytes())?;
    append(&mut archive, &config_name, config.len() as u64, config.as_bytes())?;
    append(&mut archive, &layer_name, layer.metadata()?.len(), layer)?;
    archive.finish()?;
    entry.add_scratch(image.file_name())
}

fn append(archive: &mut Builder<impl Write>, path: &str, size: u64, content: impl Read) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, 0o755, size), path, content)
}

/// Owner and time are zero, so the same program always gives the same image.
fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header
}
