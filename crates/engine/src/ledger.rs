//! What seatrial has made or borrowed: a snapshot, and a journal of what happened since.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use seatrial_base::files;
use serde::{Deserialize, Serialize};

use crate::{Fields, Ownership, ResourceId, ResourceMeta};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "outline")]
    pub meta: ResourceMeta,
    /// The resource's fields as last applied. `None` until an apply has succeeded once.
    pub applied: Option<Fields>,
}

pub type Entries = BTreeMap<ResourceId, Entry>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Set(Box<Entry>),
    Gone(ResourceId),
}

pub struct Ledger {
    snapshot: PathBuf,
    journal: PathBuf,
    entries: Mutex<Entries>,
}

impl Ledger {
    /// An empty ledger that would be written to `folder`.
    pub fn new(folder: &Path) -> Self {
        Self { snapshot: folder.join("ledger.json"), journal: folder.join("journal.jsonl"), entries: Mutex::default() }
    }

    /// Reads the ledger in `folder`, which need not exist.
    pub fn open(folder: &Path) -> Result<Self> {
        let Self { snapshot, journal, .. } = Self::new(folder);
        let mut entries: Entries = files::read_json(&snapshot)?.unwrap_or_default();
        let lines = files::read(&journal)?.unwrap_or_default();
        // A crash can truncate a line. Skipping it is safe: its change had not begun, or the next run observes it.
        for event in lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            replay(&mut entries, event);
        }
        // Folder format 2 also recorded a running command's waits and drains. They are not resources, so drop them.
        entries.retain(|id, _| id.as_platform().is_none_or(|(kind, _)| kind != "deed"));
        Ok(Self { snapshot, journal, entries: Mutex::new(entries) })
    }

    pub fn entries(&self) -> Entries {
        self.lock().clone()
    }

    pub fn was_applied(&self, id: &ResourceId) -> bool {
        self.lock().get(id).is_some_and(|entry| entry.applied.is_some())
    }

    /// Replaces the entries with those of a newer copy, in memory until [`Self::compact`].
    pub fn adopt(&self, entries: Entries) {
        *self.lock() = entries;
    }

    /// Adds, in memory, a resource that may exist though the ledger has lost it.
    pub fn assume(&self, meta: ResourceMeta) {
        self.supplement(Entry { meta, applied: None });
    }

    /// Adds, in memory, an entry from another copy of the ledger, unless this one has it already.
    pub fn supplement(&self, entry: Entry) {
        self.lock().entry(entry.meta.id.clone()).or_insert(entry);
    }

    /// Updates an entry, in memory, with what the platform now reports. A borrowed resource stays borrowed.
    pub fn revise(&self, mut meta: ResourceMeta) {
        let mut entries = self.lock();
        let known = entries.remove(&meta.id);
        if known.as_ref().is_some_and(|known| known.meta.ownership == Ownership::Borrowed) {
            meta.ownership = Ownership::Borrowed;
        }
        entries.insert(meta.id.clone(), Entry { meta, applied: known.and_then(|known| known.applied) });
    }

    /// Drops, in memory, the resources that are known to be gone.
    pub fn retain(&self, exists: impl Fn(&ResourceMeta) -> bool) {
        self.lock().retain(|_, entry| exists(&entry.meta));
    }

    /// Records a resource before it is created. The ownership that is recorded first never changes.
    pub(crate) fn intend(&self, meta: &ResourceMeta) -> Result<()> {
        if self.lock().contains_key(&meta.id) {
            return Ok(());
        }
        // A resource is deleted with its parent. If seatrial owns the parent, losing this line in a power cut leaks
        // nothing, so the line needs no fsync.
        let is_ours =
            |id: &ResourceId| self.lock().get(id).is_some_and(|entry| entry.meta.ownership == Ownership::Made);
        let is_covered = meta.parent.as_ref().is_some_and(is_ours);
        self.append(Event::Set(Box::new(Entry { meta: meta.clone(), applied: None })), !is_covered)
    }

    pub(crate) fn confirm(&self, meta: &ResourceMeta, fields: Fields) -> Result<()> {
        let known = self.lock().get(&meta.id).cloned();
        let ownership = known.as_ref().map_or(meta.ownership, |known| known.meta.ownership);
        let entry = Entry { meta: ResourceMeta { ownership, ..meta.clone() }, applied: Some(fields) };
        if known.as_ref() == Some(&entry) { Ok(()) } else { self.append(Event::Set(Box::new(entry)), false) }
    }

    pub fn forget(&self, id: &ResourceId) -> Result<()> {
        self.append(Event::Gone(id.clone()), false)
    }

    /// Folds the journal into the snapshot.
    pub fn compact(&self) -> Result<()> {
        let entries = self.lock();
        files::write_json(&self.snapshot, &*entries, 0o600)?;
        // After a power cut, the journal must not be gone while the old snapshot is still there.
        files::sync_parent(&self.snapshot)?;
        files::remove(&self.journal)
    }

    fn append(&self, event: Event, durably: bool) -> Result<()> {
        let mut entries = self.lock();
        let mut journal = files::open_private(&self.journal)?;
        // The newline comes first, so that this line is never appended to a truncated one.
        let line = format!("\n{}", serde_json::to_string(&event)?);
        let written =
            journal.write_all(line.as_bytes()).and_then(|()| if durably { journal.sync_data() } else { Ok(()) });
        written.with_context(|| format!("cannot write {}", self.journal.display()))?;
        replay(&mut entries, event);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn replay(entries: &mut Entries, event: Event) {
    match event {
        Event::Set(entry) => entries.insert(entry.meta.id.clone(), *entry),
        Event::Gone(id) => entries.remove(&id),
    };
}
