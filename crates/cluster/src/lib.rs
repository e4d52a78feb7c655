//! A cluster's folder, its graph of resources, and what each command does with them.

mod addons;
mod api;
mod apply;
mod destroy;
mod drain;
mod existing;
mod fixed;
mod folder;
mod graph;
mod installed;
mod manifests;
mod node_object;
mod objects;
mod ready;
mod removal;
mod replica;
mod review;
mod saved;
mod status;
mod verify;
mod volumes;

use std::sync::{Arc, Mutex, PoisonError};

pub use apply::{Approvals, Cluster};
pub use destroy::Destruction;
pub use folder::Folder;
pub use installed::Installed;
pub use review::{Depth, Purpose, Review};
use seatrial_base::progress::Progress;
use seatrial_config::Secrets;
use seatrial_config::model::ArtifactSource;
pub use seatrial_helm::ValueFlags;
use seatrial_node::Prompt;
pub use status::{Health, NodeHealth};
pub use verify::verify;

/// What every command has from the command line and the terminal.
#[derive(Clone)]
pub struct Context {
    pub progress: Arc<dyn Progress>,
    pub prompt: Arc<dyn Prompt>,
    /// `--artifacts`.
    pub source: Option<ArtifactSource>,
    /// The secrets of every file read so far, which the display must hide.
    pub secrets: SharedSecrets,
}

#[derive(Clone, Default)]
pub struct SharedSecrets(Arc<Mutex<Secrets>>);

impl SharedSecrets {
    fn add(&self, secrets: &Secrets) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(secrets);
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).redact(text)
    }
}
