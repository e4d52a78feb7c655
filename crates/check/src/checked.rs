//! Reads a file, and runs the rules over it.

use std::collections::HashMap;
use std::path::Path as FilePath;

use seatrial_config::{Content, Document, MachineDocument, Path, read_file, read_limited};
use seatrial_spec::{Registry, Spec};

use crate::input::{Input, Options};
use crate::{resolve, rules};

/// A file after the rules that need no binary and no network. The trial and the live checks add to its findings.
#[derive(Clone)]
pub struct Checked {
    pub document: Document,
    /// `None` if the file could not be read at all, or is no install-config.
    pub input: Option<Input>,
    /// The position of each `allow` entry that is in force, and the document's handle for it.
    allowances: Vec<(usize, usize)>,
}

/// Validates a Machine from the API with the same rules as one from a file. The error lists every problem.
pub fn machine(object: &serde_json::Value, registry: &dyn Registry) -> Result<MachineDocument, String> {
    let mut document = Document::default();
    let text = serde_json::json!({"apiVersion": object["apiVersion"], "kind": "Machine", "spec": object["spec"]});
    let mut machines = match read_file(&mut document, "Machine", text.to_string().into()) {
        Some(Content::Machines(machines)) => machines,
        _ => Vec::new(),
    };
    for machine in &machines {
        rules::machines::check(machine, registry, &mut document);
    }
    let errors = document.findings().into_iter().filter(|it| it.severity == seatrial_config::Severity::Error);
    let errors: Vec<_> = errors.map(|it| format!("{}: {}; {}", it.path, it.message, it.help)).collect();
    machines.pop().filter(|_| errors.is_empty()).ok_or_else(|| errors.join(". "))
}

impl Checked {
    /// Loads a file without checking it, so that findings about an already validated cluster can point into it.
    pub fn unread(name: &str, text: &str) -> Self {
        let mut document = Document::default();
        document.add_source(name, text.into());
        Self { document, input: None, allowances: Vec::new() }
    }
    pub fn file(path: &FilePath, options: Options, registry: &'static dyn Registry) -> Self {
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        match read_limited(path) {
            Ok(bytes) => Self::text(&name, bytes, options, registry),
            Err(error) => {
                let mut document = Document::default();
                let help = "name the cluster's folder with --dir, or run `seatrial create install-config`";
                document.unreadable(&name, &error, help);
                Self { document, input: None, allowances: Vec::new() }
            }
        }
    }

    /// Checks `bytes` as if they were the file `name`.
    pub fn text(name: &str, bytes: Vec<u8>, options: Options, registry: &'static dyn Registry) -> Self {
        let mut document = Document::default();
        let folder = FilePath::new(name).parent().unwrap_or(FilePath::new("")).to_owned();
        let config = match read_file(&mut document, name, bytes) {
            Some(Content::Cluster(config)) => Some(*config),
            Some(Content::Machines(machines)) => {
                for machine in &machines {
                    rules::machines::check(machine, registry, &mut document);
                }
                None
            }
            None => None,
        };
        let mut input = config.map(|config| Input { config, options, registry, folder, copies: HashMap::new() });
        let allowances = input.as_mut().map(|input| rules::run(input, &mut document)).unwrap_or_default();
        Self { document, input, allowances }
    }

    /// The cluster that the file describes, if the file has no error.
    pub fn spec(&self) -> Option<Spec> {
        self.valid_part(&[]).filter(|_| !self.document.has_errors())
    }

    /// Returns the spec without the settings that were reported or are `withheld`, so that the rest can be checked.
    pub fn valid_part(&self, withheld: &[Path]) -> Option<Spec> {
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
