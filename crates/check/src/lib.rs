//! The rules that span fields, the defaults that turn a file into a [`Spec`], and the reports.

mod addons;
mod cloud;
pub mod fix;
pub mod report;
mod resolve;
mod rules;

use std::collections::HashMap;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

pub use addons::gpu::findings as gpu_operator_findings;
pub use rules::processes::names_input_file;
use seatrial_base::Version;
use seatrial_config::model::{ArtifactSource, CloudProvider, InstallConfig};
use seatrial_config::{Content, Document, MachineDocument, Path, read_file, read_limited};
use seatrial_spec::Spec;

/// What decides a file's meaning besides its text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// `--artifacts`.
    pub source: Option<ArtifactSource>,
    /// The release in `seatrial.lock`.
    pub locked_version: Option<Version>,
    /// The release to take in place of the file's: one on the way to it, or a backup's.
    pub release: Option<Version>,
    /// The file's bundle is about to be written, so it need not exist.
    pub makes_bundle: bool,
    /// On the `existing` platform, once the cluster was asked.
    pub existing: Option<ExistingCluster>,
}

#[derive(Clone, Copy, Debug)]
pub struct ExistingCluster {
    pub version: Version,
    pub cloud: Option<CloudProvider>,
}

/// A file after the rules that need no binary and no network. The trial and the live checks add to its findings.
#[derive(Clone)]
pub struct Checked {
    pub document: Document,
    /// `None` if the file could not be read at all, or is no install-config.
    pub input: Option<Input>,
    /// The position of each `allow` entry that is in force, and the document's handle for it.
    allowances: Vec<(usize, usize)>,
}

/// The file's content, mistakes and all.
#[derive(Clone)]
pub struct Input {
    pub config: InstallConfig,
    pub options: Options,
    /// Where relative paths start.
    pub folder: PathBuf,
    /// The content of each `files` entry that has `from`, and whether only its owner may read the original.
    copies: HashMap<Path, (Arc<[u8]>, bool)>,
}

/// A Machine from the API, by the same rules as one from a file. The error says all that is wrong with it.
pub fn machine(object: &serde_json::Value) -> Result<MachineDocument, String> {
    let mut document = Document::default();
    let text = serde_json::json!({"apiVersion": object["apiVersion"], "kind": "Machine", "spec": object["spec"]});
    let mut machines = match read_file(&mut document, "Machine", text.to_string().into()) {
        Some(Content::Machines(machines)) => machines,
        _ => Vec::new(),
    };
    machines.iter().for_each(|machine| rules::machines::check(machine, &mut document));
    let errors = document.findings().into_iter().filter(|it| it.severity == seatrial_config::Severity::Error);
    let errors: Vec<_> = errors.map(|it| format!("{}: {}; {}", it.path, it.message, it.help)).collect();
    machines.pop().filter(|_| errors.is_empty()).ok_or_else(|| errors.join(". "))
}

impl Checked {
    /// A file that is not judged, for the findings of a cluster that was judged long ago.
    pub fn unread(name: &str, text: &str) -> Self {
        let mut document = Document::default();
        document.add_source(name, text.into());
        Self { document, input: None, allowances: Vec::new() }
    }
    pub fn file(path: &FilePath, options: Options) -> Self {
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        match read_limited(path) {
            Ok(bytes) => Self::text(&name, bytes, options),
            Err(error) => {
                let mut document = Document::default();
                let help = "name the cluster's folder with --dir, or run `seatrial create install-config`";
                document.unreadable(&name, &error, help);
                Self { document, input: None, allowances: Vec::new() }
            }
        }
    }

    /// Checks `bytes` as if they were the file `name`.
    pub fn text(name: &str, bytes: Vec<u8>, options: Options) -> Self {
        let mut document = Document::default();
        let folder = FilePath::new(name).parent().unwrap_or(FilePath::new("")).to_owned();
        let config = match read_file(&mut document, name, bytes) {
            Some(Content::Cluster(config)) => Some(*config),
            Some(Content::Machines(machines)) => {
                machines.iter().for_each(|machine| rules::machines::check(machine, &mut document));
                None
            }
            None => None,
        };
        let mut input = config.map(|config| Input { config, options, folder, copies: HashMap::new() });
        let allowances = input.as_mut().map(|input| rules::run(input, &mut document)).unwrap_or_default();
        Self { document, input, allowances }
    }

    /// The cluster that the file describes, if the file has no error.
    pub fn spec(&self) -> Option<Spec> {
        self.sound_part(&[]).filter(|_| !self.document.has_errors())
    }

    /// The cluster without the settings that were reported or are `withheld`, so that the rest can be judged.
    pub fn sound_part(&self, withheld: &[Path]) -> Option<Spec> {
        let is_out = |path: &Path| self.document.is_out(path, withheld);
        resolve::resolve(self.input.as_ref()?, &self.document, &is_out)
    }

    /// Reports each `allow` entry that overruled nothing. `can_tell` says whether a code's checks have all run.
    pub fn report_unused_allowances(&mut self, can_tell: impl Fn(seatrial_config::Code) -> bool) {
        if let Some(input) = &self.input {
            rules::allow::report_unused(&input.config, &self.allowances, &mut self.document, can_tell);
        }
    }
}
