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
    /// The unit can only become healthy once the API server answers.
    pub needs_api: bool,
    /// The process that the systemd unit runs.
    pub process: Option<Process>,
    pub probe: Option<HealthCheck>,
    /// A weaker probe that is enough on the first install, because the next unit waits for full readiness.
    pub first_probe: Option<HealthCheck>,
    /// A unit that this one depends on. If it exits while this one starts, it is reported as the cause.
    pub stands_on: Option<Unit>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    pub content: Arc<[u8]>,
    pub mode: u32,
    /// The content with secrets masked, or `None` if it must not be shown.
    pub shown: Option<String>,
    /// The unit reloads the file by itself, so a change needs no restart.
    pub live: bool,
    /// A certificate or key is compared by this digest and not by its content, since the node renews the content.
    pub identity: Option<String>,
}

/// How to tell that a unit is healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HealthCheck {
    /// Something listens on this port of the loopback.
    Port(u16),
    /// containerd serves the CRI and, once the images are on the node, runs a pod sandbox.
    Runtime,
    /// The URL answers 200. `authority` is the CA's PEM file; `identity` is the stem of a `.crt` and a `.key`.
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

    /// A certificate is world-readable, but is not shown, since PEM tells a reader nothing.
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
