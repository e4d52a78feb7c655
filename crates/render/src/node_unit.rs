//! A node's unit: the files, programs and systemd unit that are installed, restarted and rolled back together.

use std::sync::Arc;

use seatrial_base::{Artifact, Unit};
use serde::{Deserialize, Serialize};

use crate::paths;
use crate::unit_file::{self, Process, UnitFile};

#[derive(Clone, Debug)]
pub struct NodeUnit {
    pub name: Unit,
    pub files: Vec<File>,
    /// Each artifact, and its path.
    pub artifacts: Vec<(Artifact, String)>,
    /// The units of the same node that must be installed first.
    pub after: Vec<Unit>,
    /// It can only become healthy once the API answers.
    pub needs_api: bool,
    /// What its unit runs.
    pub process: Option<Process>,
    pub probe: Option<HealthCheck>,
    /// What is enough at its first start, as the next unit then waits for the rest.
    pub first_probe: Option<HealthCheck>,
    /// A unit whose end is the reason if this one does not come up.
    pub stands_on: Option<Unit>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    pub content: Arc<[u8]>,
    pub mode: u32,
    /// The content as it may be shown.
    pub shown: Option<String>,
    /// The unit reads it again by itself, so a change needs no restart.
    pub live: bool,
    /// Of a certificate or its key: what is compared in place of the content, which the node renews.
    pub identity: Option<String>,
}

/// How to tell that a unit is healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HealthCheck {
    /// Something listens on this port of the loopback.
    Port(u16),
    /// containerd serves the CRI and, once the images are on the node, runs a pod sandbox.
    Runtime,
    /// The URL answers 200. `authority` is a PEM file; `identity` is the stem of a `.crt` and a `.key`.
    Get { url: String, authority: Option<String>, identity: Option<String> },
}

impl File {
    pub(crate) fn public(path: &str, text: impl Into<String>) -> Self {
        Self { mode: 0o644, ..Self::private(path, text) }
    }

    /// Only root may read it on the node, as it may hold the user's secrets. It is shown with them masked.
    pub(crate) fn private(path: &str, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { shown: Some(text.clone()), ..Self::secret(path, text) }
    }

    pub(crate) fn secret(path: &str, text: impl AsRef<[u8]>) -> Self {
        Self { path: path.into(), content: text.as_ref().into(), mode: 0o600, shown: None, live: false, identity: None }
    }

    /// No secret, but nothing to read either.
    pub(crate) fn certificate(path: &str, pem: &str) -> Self {
        Self { mode: 0o644, ..Self::secret(path, pem) }
    }
}

impl NodeUnit {
    pub(crate) fn new(name: Unit) -> Self {
        Self {
            name,
            files: Vec::new(),
            artifacts: Vec::new(),
            after: Vec::new(),
            needs_api: false,
            process: None,
            probe: None,
            first_probe: None,
            stands_on: None,
        }
    }

    /// Adds the unit that runs `process`, and its environment.
    pub(crate) fn running(mut self, process: Process, unit: &UnitFile<'_>) -> Self {
        let environment = (!process.env.is_empty()).then(|| format!("{}/{}.env", paths::CONFIG, self.name));
        self.files.extend(environment.iter().map(|path| File::private(path, unit_file::environment(&process.env))));
        self.files.push(File::public(
            &paths::unit(self.name.name()),
            unit.render(&process, &self.after, environment.as_deref()),
        ));
        Self { process: Some(process), ..self }
    }
}
