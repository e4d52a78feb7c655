//! A backup's file: a gzip-compressed tar file, perhaps inside age. `backup.json` comes first, with each member's digest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use seatrial_base::digest::{self, Hashing};
use seatrial_base::{Failure, Stage, files};
use serde::{Deserialize, Serialize};

use crate::folder::CONFIG;
use crate::replica::Replica;
use crate::saved::{Applied, Metadata, parse};

const FORMAT: u32 = 1;
const CONTENTS: &str = "backup.json";
const METADATA: &str = "metadata.json";
const STATE: &str = "state.json";
const LOCK: &str = "seatrial.lock";
const SNAPSHOT: &str = "etcd.snapshot";
/// Of any member but the snapshot.
const LARGEST: u64 = 1 << 30;
const AGE: &[u8] = b"age-encryption.org/";
const GZIP: &[u8] = &[0x1f, 0x8b];

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    /// Seconds since 1970.
    taken: i64,
    sha256: BTreeMap<String, String>,
}

pub(crate) struct Backup {
    pub taken: i64,
    pub metadata: Metadata,
    /// Its state has what was last applied.
    pub replica: Replica,
    pub lock: Vec<u8>,
    /// It has no name, so no kill can leave it behind.
    pub snapshot: File,
}

pub(crate) type Recipient = Box<dyn age::Recipient>;

#[expect(deprecated, reason = "most people's keys are of the classic kind")]
pub(crate) fn recipients(keys: &[String]) -> Result<Vec<Recipient>, Failure> {
    // What was given may be the secret key by mistake, so it is not quoted.
    let failure = |_| {
        Failure::new(Stage::Usage, "a --recipient is not an age public key")
            .help("give the line of `age-keygen` that starts with age1")
    };
    let parse = |key: &String| match key.parse::<age::x25519::Recipient>() {
        Ok(classic) => Ok(Box::new(classic) as Recipient),
        Err(_) => key.parse::<age::pq::Recipient>().map(|hybrid| Box::new(hybrid) as Recipient).map_err(failure),
    };
    keys.iter().map(parse).collect()
}

/// What is encrypted can only be told by its name.
pub(crate) fn is_backup(path: &Path) -> bool {
    let Ok(mut file) = File::open(path).map(BufReader::new) else { return false };
    if file.fill_buf().is_ok_and(|start| start.starts_with(AGE)) {
        return path.extension().is_some_and(|it| it == "backup");
    }
    tar::Archive::new(GzDecoder::new(file)).entries().is_ok_and(|mut members| contents(&mut members).is_ok())
}

fn contents<R: Read>(members: &mut tar::Entries<'_, R>) -> Result<Vec<u8>> {
    let (first, mut text) = (members.next().context("it is empty")??, Vec::new());
    ensure!(first.path()? == Path::new(CONTENTS), "it does not start with {CONTENTS}");
    first.take(1 << 20).read_to_end(&mut text)?;
    Ok(text)
}

impl Backup {
    pub fn applied(&self) -> Result<&Applied> {
        self.replica.state.last.as_ref().context("the backup holds no configuration")
    }

    /// For a program that this process runs.
    pub fn snapshot_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.snapshot.as_raw_fd()).into()
    }

    pub fn write(&self, path: &Path, recipients: &[Recipient]) -> Result<()> {
        let members = [
            (METADATA, serde_json::to_vec_pretty(&self.metadata)?),
            (STATE, serde_json::to_vec(&self.replica)?),
            (LOCK, self.lock.clone()),
            (CONFIG, self.applied()?.config.clone().into()),
        ];
        let digests = members.iter().map(|(name, content)| ((*name).into(), digest::of(content)));
        let sha256 = digests.chain([(SNAPSHOT.into(), digest::of_file(&self.snapshot_path())?)]).collect();
        let contents = serde_json::to_vec_pretty(&Contents { format: FORMAT, taken: self.taken, sha256 })?;
        let pack = |output: &mut dyn Write| {
            let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::default()));
            files::append(&mut archive, CONTENTS, &contents)?;
            members.iter().try_for_each(|(name, content)| files::append(&mut archive, name, content))?;
            archive.append_file(SNAPSHOT, &mut File::open(self.snapshot_path())?)?;
            archive.into_inner()?.finish().map(drop)
        };
        files::write_with(path, 0o600, |file| {
            if recipients.is_empty() {
                return pack(file);
            }
            let encryptor =
                age::Encryptor::with_recipients(recipients.iter().map(|it| &**it)).map_err(io::Error::other)?;
            let mut encrypted = encryptor.wrap_output(file)?;
            pack(&mut encrypted)?;
            encrypted.finish().map(drop)
        })
    }

    /// `identity` is a file of age's secret keys.
    pub fn read(path: &Path, identity: Option<&Path>) -> Result<Self> {
        let usage = |message: String| Failure::new(Stage::Usage, message);
        let opened = File::open(path).map(BufReader::new).and_then(|mut file| Ok((file.fill_buf()?.to_vec(), file)));
        let (start, file) = opened.map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
        let plain: Box<dyn Read> = match identity {
            Some(identity) if start.starts_with(AGE) => {
                let keys = File::open(identity).and_then(|keys| age::IdentityFile::from_buffer(BufReader::new(keys)));
                let keys = keys
                    .map_err(|error| usage(format!("cannot read age keys from {}: {error}", identity.display())))?
                    .into_identities()?;
                let decrypted =
                    age::Decryptor::new_buffered(file).and_then(|it| it.decrypt(keys.iter().map(|key| &**key as _)));
                Box::new(decrypted.map_err(|error| usage(format!("cannot decrypt {}: {error}", path.display())))?)
            }
            None if start.starts_with(AGE) => {
                return Err(usage(format!("{} is encrypted", path.display()))
                    .help("name the file of its key with --identity")
                    .into());
            }
            _ if start.starts_with(GZIP) => Box::new(file),
            _ => {
                return Err(usage(format!("{} is no backup", path.display()))
                    .help("name a file from `seatrial backup`")
                    .into());
            }
        };
        Self::unpack(plain, path).map_err(|error| match error.is::<Failure>() {
            true => error,
            false => Failure::new(Stage::Other, format!("{} is damaged: {error:#}", path.display()))
                .help("use another backup")
                .into(),
        })
    }

    fn unpack(plain: impl Read, path: &Path) -> Result<Self> {
        let mut archive = tar::Archive::new(GzDecoder::new(plain));
        let mut members = archive.entries()?;
        let Contents { taken, mut sha256, .. } = parse(&contents(&mut members)?, path, FORMAT)?;
        let (mut small, mut snapshot) = (BTreeMap::new(), tempfile::tempfile()?);
        for member in members {
            let (mut member, mut content) = (member?, Vec::new());
            let name = member.path()?.display().to_string();
            ensure!(name == SNAPSHOT || member.size() <= LARGEST, "its {name} is larger than 1 GiB");
            let mut hashed =
                Hashing::new(if name == SNAPSHOT { &mut snapshot as &mut dyn Write } else { &mut content });
            io::copy(&mut member, &mut hashed)?;
            ensure!(sha256.remove(&name) == Some(hashed.finish()), "its {name} is not as it was written");
            small.insert(name, content);
        }
        // Only at their ends do gzip and age know that nothing was cut off.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        snapshot.rewind()?;
        let mut member = |name: &str| small.remove(name).with_context(|| format!("it has no {name}"));
        member(SNAPSHOT)?;
        let (metadata, replica) = (Metadata::parse(&member(METADATA)?, path)?, Replica::parse(&member(STATE)?, path)?);
        Ok(Self { taken, metadata, replica, lock: member(LOCK)?, snapshot })
    }
}
