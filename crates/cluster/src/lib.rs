//! A cluster's folder, its graph of resources, and what each command does with them.

mod addons;
mod apply;
mod approval;
mod archive;
mod backup;
mod backup_store;
mod bootstrap;
mod bundle;
mod certificates;
mod destroy;
mod existing;
mod folder;
mod gather;
mod graph;
mod guard;
mod immutable;
mod installed;
mod issuers;
mod machine_sets;
mod manifests;
mod node_object;
mod objects;
mod opening;
mod parallel;
mod platforms;
mod probe;
mod ready;
mod remote_state;
mod removal;
mod repair;
mod restore;
mod saved;
mod status;
mod upgrade;
mod validation;
mod verify;
mod volumes;

use std::sync::{Arc, Mutex, PoisonError};

pub use apply::Cluster;
pub use approval::Approvals;
pub use bundle::Bundled;
pub use certificates::{Certificate, Certificates};
pub use destroy::Destruction;
pub use folder::Folder;
pub use installed::Installed;
pub use restore::Restoration;
use seatrial_base::progress::Progress;
use seatrial_config::Secrets;
use seatrial_config::model::ArtifactSource;
pub use seatrial_helm::ValueFlags;
use seatrial_node::Prompt;
pub use status::{EtcdHealth, Health, NodeHealth};
pub use validation::{Depth, Purpose, Validation};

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

/// Seconds since 1970, for people.
pub fn moment(seconds: i64) -> String {
    let time = time::OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(time::OffsetDateTime::UNIX_EPOCH);
    format!("{} {:02}:{:02}:{:02} UTC", time.date(), time.hour(), time.minute(), time.second())
}

#[derive(Clone, Default)]
pub struct SharedSecrets(Arc<Mutex<Secrets>>);

impl SharedSecrets {
    fn add(&self, secrets: &Secrets) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(secrets);
    }

    fn add_one(&self, secret: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).add(secret);
    }

    fn all(&self) -> Secrets {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).redact(text)
    }
}
