//! Installs one systemd unit and its files. This runs on the node, so a rollback finishes even if SSH disconnects.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use seatrial_base::process::call;
use seatrial_base::{digest, files, mounts};
use seatrial_render::paths;

use crate::health::{Expectation, bring_up};
use crate::protocol::{
    EDITS, FOLDERS, Install, InstallFile, Installed, RECORDS, Record, drop_in_folder, enabling_link,
};

use crate::certificate_reload;

const DROP_INS: &str = "drop-ins";
const FIRST_START: Duration = Duration::from_secs(300);
const RESTART: Duration = Duration::from_secs(120);
const STEADY: Duration = Duration::from_secs(2);

/// The paths of a unit's record, and of the backup of the files that it was last healthy with.
pub(crate) struct ServiceRecord {
    record: PathBuf,
    previous: PathBuf,
}

pub(crate) fn records() -> Result<Vec<Record>> {
    let entries = files::unless_missing(fs::read_dir(RECORDS))?.into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "json"));
    paths.filter_map(|path| files::read_json(&path).transpose()).collect()
}

pub(crate) async fn install(mut request: Install) -> Result<Installed> {
    let name = &request.name.clone();
    files::make_folder(Path::new(RECORDS), 0o700)?;
    let stored = ServiceRecord::of(name);
    let lock = stored.lock_file()?;
    lock.lock()?;
    let old = stored.read()?.unwrap_or_else(|| Record { name: name.into(), ..Record::default() });
    keep_certificates(&mut request, &old);
    for file in request.files.iter().filter(|file| !old.files.contains_key(&file.path)) {
        ensure!(
            fs::symlink_metadata(&file.path).is_err(),
            "{} is there already, and seatrial did not put it there",
            file.path
        );
    }

    let unit = paths::unit(name);
    let has_unit = request.files.iter().any(|file| file.path == unit);
    let changed: Vec<_> = request.files.iter().filter(|file| !is_in_place(file)).collect();
    let mut stale: Vec<_> =
        old.files.keys().filter(|path| request.files.iter().all(|file| file.path != **path)).cloned().collect();
    let drop_ins = drop_ins(name)?;
    stale.extend(drop_ins.iter().cloned());
    let needs_restart = !old.settled
        || !stale.is_empty()
        || changed.iter().any(|file| !file.live || certificate_reload::needs_restart(name, &file.path));
    let touched = changed.iter().filter(|file| file.content.is_some()).map(|file| &file.path).chain(&stale);
    let kept_edits = keep_edits(touched, &old)?;
    if old.settled && needs_restart {
        stored.remember(&old)?;
    }
    let can_roll_back = stored.previous.exists();
    if can_roll_back {
        stored.remember_drop_ins(&drop_ins)?;
    }

    // Each path is recorded before it is written, so that no crash leaves a file that nobody owns.
    let new = Record {
        name: name.into(),
        files: request.files.iter().map(|it| (it.path.clone(), it.sha256.clone())).collect(),
        identities: request.files.iter().filter_map(|it| Some((it.path.clone(), it.identity.clone()?))).collect(),
        settled: true,
    };
    let both = old.files.clone().into_iter().chain(new.files.clone()).collect();
    stored.write(&Record { files: both, settled: !needs_restart, ..new.clone() })?;
    if old.files.contains_key(&unit) && !has_unit {
        retire(name).await?;
    }
    changed.iter().try_for_each(|file| put(file).with_context(|| format!("cannot install {}", file.path)))?;
    stale.iter().try_for_each(|path| files::remove(Path::new(path)))?;
    let _ = fs::remove_dir(drop_in_folder(name));
    // A new unit needs no reload, since systemd loads it on first use.
    if old.files.contains_key(&unit) && needs_restart {
        call("systemctl", &["daemon-reload"]).await?;
    }

    if has_unit {
        enable(name)?;
        if !can_roll_back {
            // A first start may wait long for other machines, and a second run must not queue behind it.
            lock.unlock()?;
        }
        let (timeout, steady_for) = if can_roll_back { (RESTART, STEADY) } else { (FIRST_START, Duration::ZERO) };
        let probe = request.first_probe.as_ref().filter(|_| old.files.is_empty()).or(request.probe.as_ref());
        let expectation = Expectation { probe, stands_on: request.stands_on.as_deref(), timeout, steady_for };
        if let Err(error) = bring_up(name, if needs_restart { "restart" } else { "start" }, &expectation).await {
            if !can_roll_back {
                return Err(error);
            }
            bail!("{error}\n{}", stored.roll_back(&request).await);
        }
    }
    // While the lock was free, a certificate may have been renewed.
    lock.lock()?;
    let renewed =
        stored.read()?.into_iter().flat_map(|now| now.files).filter(|(path, _)| new.identities.contains_key(path));
    let files = new.files.clone().into_iter().chain(renewed).collect();
    let is_held = request.hold && can_roll_back;
    stored.write(&Record { files, settled: !is_held, ..new })?;
    if !is_held {
        stored.forget_previous(&old)?;
    }
    Ok(Installed { kept_edits, is_held })
}

/// Commits a held change by deleting the backup of the previous files.
pub(crate) fn commit(name: &str) -> Result<()> {
    let stored = ServiceRecord::of(name);
    let lock = stored.lock_file()?;
    lock.lock()?;
    let previous = stored.previous_record()?;
    stored.write(&Record { settled: true, ..stored.read()?.context("its record is missing")? })?;
    stored.forget_previous(&previous)
}

/// Rolls back a held change, and describes the outcome. Only the request's name, `probe` and `stands_on` are used.
pub(crate) async fn roll_back(request: &Install) -> Result<String> {
    let stored = ServiceRecord::of(&request.name);
    let lock = stored.lock_file()?;
    lock.lock()?;
    Ok(stored.roll_back(request).await)
}

/// Keeps the certificates that the node has renewed, unless one is damaged or its identity has changed.
fn keep_certificates(request: &mut Install, old: &Record) {
    let pairs = || request.files.iter().filter(|file| file.identity.is_some());
    let is_good = |file: &InstallFile| {
        let found = digest::of_file(Path::new(&file.path)).ok();
        old.identities.get(&file.path) == file.identity.as_ref()
            && found.is_some()
            && old.files.get(&file.path) == found.as_ref()
    };
    if pairs().all(is_good) {
        for file in request.files.iter_mut().filter(|file| file.identity.is_some()) {
            (file.sha256, file.content) = (old.files[&file.path].clone(), fs::read(&file.path).ok());
        }
    }
}

impl ServiceRecord {
    pub fn lock_file(&self) -> Result<fs::File> {
        files::open_private(&self.record.with_extension("lock"))
    }

    pub fn read(&self) -> Result<Option<Record>> {
        files::read_json(&self.record)
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        files::write_json(&self.record, record, 0o600)
    }

    pub fn of(name: &str) -> Self {
        Self {
            record: Path::new(RECORDS).join(format!("{name}.json")),
            previous: Path::new(RECORDS).join(format!("{name}.previous")),
        }
    }

    fn remember(&self, record: &Record) -> Result<()> {
        mounts::remove_folder(&self.previous)?;
        files::make_folder(&self.previous, 0o700)?;
        for path in record.files.keys().filter(|path| Path::new(path).exists()) {
            link_or_copy(Path::new(path), &self.previous.join(digest::of(path)))?;
        }
        files::write_json(&self.previous.join("record.json"), record, 0o600)
    }

    /// The unit may need a drop-in that someone has added, so a rollback brings it back.
    fn remember_drop_ins(&self, drop_ins: &[String]) -> Result<()> {
        let folder = self.previous.join(DROP_INS);
        files::make_folder(&folder, 0o700)?;
        for path in drop_ins.iter().map(Path::new) {
            link_or_copy(path, &folder.join(path.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn previous_record(&self) -> Result<Record> {
        files::read_json(&self.previous.join("record.json"))?.context("its previous record is missing")
    }

    fn forget_previous(&self, previous: &Record) -> Result<()> {
        let current = self.read()?.unwrap_or_default();
        mounts::remove_folder(&self.previous)?;
        for unused in previous.files.values().filter(|sha256| !current.files.values().any(|kept| kept == *sha256)) {
            // This cannot delete the installer, since its link moves to the new agent before the old one is replaced.
            files::remove(&Path::new(paths::STORE).join(unused))?;
        }
        Ok(())
    }

    /// Restores the previous files, and returns a sentence that describes the outcome.
    async fn roll_back(&self, request: &Install) -> String {
        match self.restore_previous(request).await {
            Ok(()) => format!("the change was rolled back, and {} runs as before", request.name),
            Err(error) => format!("the change was rolled back, but then {error:#}"),
        }
    }

    async fn restore_previous(&self, request: &Install) -> Result<()> {
        let (failed, previous) = (self.read()?.context("its record is missing")?, self.previous_record()?);
        // Each path is recorded before it is written, as in `install`.
        let both = previous.files.clone().into_iter().chain(failed.files.clone()).collect();
        let failed = Record { files: both, ..failed };
        self.write(&failed)?;
        for path in failed.files.keys() {
            match self.previous.join(digest::of(path)) {
                copy if copy.exists() => link_or_copy(&copy, Path::new(path))?,
                _ => files::remove(Path::new(path))?,
            }
        }
        let folder = PathBuf::from(drop_in_folder(&previous.name));
        for copy in files::unless_missing(fs::read_dir(self.previous.join(DROP_INS)))?.into_iter().flatten() {
            let copy = copy?;
            files::make_folder(&folder, 0o755)?;
            link_or_copy(&copy.path(), &folder.join(copy.file_name()))?;
        }
        if previous.files.contains_key(&paths::unit(&previous.name)) {
            call("systemctl", &["daemon-reload"]).await?;
            let expectation = Expectation {
                probe: request.probe.as_ref(),
                stands_on: request.stands_on.as_deref(),
                timeout: RESTART,
                steady_for: Duration::ZERO,
            };
            bring_up(&previous.name, "restart", &expectation).await?;
        }
        self.write(&previous)?;
        mounts::remove_folder(&self.previous)
    }
}

fn is_in_place(file: &InstallFile) -> bool {
    let Ok(found) = fs::metadata(&file.path) else { return false };
    let stored = fs::metadata(Path::new(paths::STORE).join(&file.sha256));
    let is_stored_one = stored.is_ok_and(|stored| (stored.dev(), stored.ino()) == (found.dev(), found.ino()));
    found.mode() & 0o7777 == file.mode
        && (is_stored_one || digest::of_file(Path::new(&file.path)).is_ok_and(|it| it == file.sha256))
}

/// Lists the unit's drop-in files, such as those that `systemctl edit` creates.
fn drop_ins(name: &str) -> Result<Vec<String>> {
    let entries = files::unless_missing(fs::read_dir(drop_in_folder(name)))?.into_iter().flatten().flatten();
    Ok(entries.map(|entry| entry.path().display().to_string()).filter(|path| path.ends_with(".conf")).collect())
}

/// Backs up each file in `paths` that was edited by hand, and returns its path with that of its copy.
fn keep_edits<'p>(paths: impl Iterator<Item = &'p String>, record: &Record) -> Result<Vec<(String, String)>> {
    let folder = format!("{EDITS}/{}", time::OffsetDateTime::now_utc().unix_timestamp());
    let mut kept = Vec::new();
    for path in paths {
        let Some(content) = files::read(Path::new(path))?.filter(|it| record.files.get(path) != Some(&digest::of(it)))
        else {
            continue;
        };
        let copy = format!("{folder}{path}");
        files::make_folder(Path::new(&copy).parent().unwrap_or(Path::new(EDITS)), 0o700)?;
        files::write(Path::new(&copy), content, 0o600)?;
        kept.push((path.clone(), copy));
    }
    Ok(kept)
}

fn put(file: &InstallFile) -> Result<()> {
    let path = Path::new(&file.path);
    make_parents(path)?;
    match &file.content {
        Some(content) => files::write(path, content, file.mode),
        None => {
            link_or_copy(&Path::new(paths::STORE).join(&file.sha256), path)?;
            Ok(fs::set_permissions(path, Permissions::from_mode(file.mode))?)
        }
    }
}

/// Records each folder that it creates, so that `wipe` can remove it again.
fn make_parents(path: &Path) -> Result<()> {
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    let Some(parent) = missing.first() else { return Ok(()) };
    let lines: String = missing.iter().map(|folder| format!("made {}\n", folder.display())).collect();
    files::open_private(Path::new(FOLDERS))?.write_all(lines.as_bytes())?;
    files::make_folder(parent, 0o755)
}

/// Replaces `to` atomically. A hard link saves space but cannot cross file systems, so a copy is the fallback.
fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let beside = to.with_file_name(format!(".seatrial-{}", std::process::id()));
    fs::hard_link(from, &beside).or_else(|_| fs::copy(from, &beside).map(drop))?;
    fs::rename(&beside, to)?;
    // Renaming does nothing where both names are links to one file.
    files::remove(&beside)
}

fn enable(name: &str) -> Result<()> {
    let link = PathBuf::from(enabling_link(name));
    if !link.is_symlink() {
        make_parents(&link)?;
        symlink(paths::unit(name), link)?;
    }
    Ok(())
}

/// Stops a unit and keeps it from starting at boot.
pub(crate) async fn retire(name: &str) -> Result<()> {
    if Path::new(&paths::unit(name)).exists() {
        call("systemctl", &["stop", name]).await.with_context(|| format!("cannot stop {name}"))?;
        let _ = call("systemctl", &["reset-failed", name]).await;
    }
    files::remove(Path::new(&enabling_link(name)))
}
