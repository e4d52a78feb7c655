//! The backup file: a gzip-compressed tar file, optionally encrypted with age. `backup.json` comes first, and has each
//! member's digest.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use age_core::format::{FileKey, Stanza};
use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use seatrial_base::digest::{self, Hashing};
use seatrial_base::{ExitCode, Failure, files, process};
use serde::{Deserialize, Serialize};

use crate::persistence::folder::CONFIG;
use crate::persistence::remote_state::RemoteState;
use crate::persistence::state::{Applied, Metadata, parse};

const FORMAT: u32 = 1;
const CONTENTS: &str = "backup.json";
const METADATA: &str = "metadata.json";
const STATE: &str = "state.json";
const LOCK: &str = "seatrial.lock";
const SNAPSHOT: &str = "etcd.snapshot";
/// The size limit for every archive member except the snapshot.
const LARGEST: u64 = 1 << 30;
const AGE: &[u8] = b"age-encryption.org/";
const STANZA: &str = "seatrial-cluster";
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
    /// This state includes the configuration that was last applied.
    pub remote_state: RemoteState,
    pub lock: Vec<u8>,
    /// The file is unlinked, so a killed process cannot leave it behind.
    pub snapshot: File,
}

pub(crate) type Recipient = Box<dyn age::Recipient>;

#[expect(deprecated, reason = "most people's keys are of the classic kind")]
pub(crate) fn recipients(keys: &[String]) -> Result<Vec<Recipient>, Failure> {
    // The user may have passed the secret key by mistake, so the error does not quote it.
    let failure = |_| {
        Failure::new(ExitCode::Usage, "a --recipient is not an age public key")
            .help("give the line of `age-keygen` that starts with age1")
    };
    let parse = |key: &String| match key.parse::<age::x25519::Recipient>() {
        Ok(classic) => Ok(Box::new(classic) as Recipient),
        Err(_) => key.parse::<age::pq::Recipient>().map(|hybrid| Box::new(hybrid) as Recipient).map_err(failure),
    };
    keys.iter().map(parse).collect()
}

/// Adds a stanza with the backup's [`Backup::identity`] to age's header, where it can be read without a key. age
/// ignores stanzas that it does not know.
struct Labelled<'a> {
    recipient: &'a dyn age::Recipient,
    identity: String,
}

impl age::Recipient for Labelled<'_> {
    fn wrap_file_key(&self, key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), age::EncryptError> {
        let (mut stanzas, labels) = self.recipient.wrap_file_key(key)?;
        stanzas.push(Stanza { tag: STANZA.into(), args: vec![self.identity.clone()], body: Vec::new() });
        Ok((stanzas, labels))
    }
}

fn is_encrypted(path: &Path) -> bool {
    File::open(path).map(BufReader::new).is_ok_and(|mut file| file.fill_buf().is_ok_and(|start| start.starts_with(AGE)))
}

/// The identity in an encrypted backup's header.
fn label(path: &Path) -> Option<String> {
    let lines = BufReader::new(File::open(path).ok()?.take(1 << 20)).lines().map_while(Result::ok);
    let prefix = format!("-> {STANZA} ");
    lines.take_while(|line| !line.starts_with("---")).find_map(|line| line.strip_prefix(&prefix).map(Into::into))
}

pub(crate) fn is_backup(path: &Path) -> bool {
    if is_encrypted(path) {
        return label(path).is_some() || path.extension().is_some_and(|it| it == "backup");
    }
    let Ok(file) = File::open(path).map(BufReader::new) else { return false };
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
        self.remote_state.state.last.as_ref().context("the backup holds no configuration")
    }

    /// A path by which a child process can open the snapshot.
    pub fn snapshot_path(&self) -> PathBuf {
        files::path_of(&self.snapshot)
    }

    /// A digest that all backups of one cluster's data share, and that no other backup has.
    fn identity(&self) -> String {
        digest::of(format!(
            "{} {}",
            self.metadata.cluster_id,
            self.remote_state.state.uid.as_deref().unwrap_or_default()
        ))
    }

    /// Fails if `path` holds a backup that is not known to be of the same cluster.
    pub async fn require_may_replace(&self, path: &Path) -> Result<(), Failure> {
        if !path.metadata().is_ok_and(|found| found.len() > 0) {
            return Ok(());
        }
        let is_same = match is_encrypted(path) {
            true => label(path).map(|label| label == self.identity()),
            false => self.is_of_same_cluster(path).await.ok(),
        };
        let what = match is_same {
            Some(true) => return Ok(()),
            Some(false) => "holds a backup of another cluster",
            None => "holds a backup that does not tell which cluster it is of",
        };
        let failure = Failure::new(ExitCode::Usage, format!("{} {what}, and is not replaced", path.display()));
        Err(failure.help("choose another name, or move that file away"))
    }

    async fn is_of_same_cluster(&self, path: &Path) -> Result<bool> {
        let other = Self::read(path, None)?;
        let (None, Some(uid)) = (&other.remote_state.state.uid, &self.remote_state.state.uid) else {
            return Ok(other.identity() == self.identity());
        };
        // A state of format 2 has no UID, but the snapshot holds it as text.
        let mut grep = process::command("grep");
        grep.env("LC_ALL", "C").args(["-qaF", "--", uid]).arg(other.snapshot_path());
        Ok(other.metadata.cluster_id == self.metadata.cluster_id
            && process::output(&mut grep, &[]).await?.status.success())
    }

    pub fn write(&self, file: &mut File, recipients: &[Recipient]) -> Result<()> {
        let members = [
            (METADATA, serde_json::to_vec_pretty(&self.metadata)?),
            (STATE, serde_json::to_vec(&self.remote_state)?),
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
        if recipients.is_empty() {
            return Ok(pack(file)?);
        }
        let labelled: Vec<_> =
            recipients.iter().map(|it| Labelled { recipient: &**it, identity: self.identity() }).collect();
        let mut encrypted = age::Encryptor::with_recipients(labelled.iter().map(|it| it as _))?.wrap_output(file)?;
        pack(&mut encrypted)?;
        Ok(encrypted.finish().map(drop)?)
    }

    /// `identity` is a file of age's secret keys.
    pub fn read(path: &Path, identity: Option<&Path>) -> Result<Self> {
        Self::read_from(File::open(path), path, identity)
    }

    /// `path` only names the file in messages.
    pub fn read_from(file: io::Result<File>, path: &Path, identity: Option<&Path>) -> Result<Self> {
        let usage = |message: String| Failure::new(ExitCode::Usage, message);
        let opened = file.map(BufReader::new).and_then(|mut file| Ok((file.fill_buf()?.to_vec(), file)));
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
            false => Failure::new(ExitCode::Other, format!("{} is damaged: {error:#}", path.display()))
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
        // gzip and age detect truncation only at the end of the stream, so read that far.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        snapshot.rewind()?;
        let mut member = |name: &str| small.remove(name).with_context(|| format!("it has no {name}"));
        member(SNAPSHOT)?;
        let (metadata, remote_state) =
            (Metadata::parse(&member(METADATA)?, path)?, RemoteState::parse(&member(STATE)?, path)?);
        Ok(Self { taken, metadata, remote_state, lock: member(LOCK)?, snapshot })
    }
}
