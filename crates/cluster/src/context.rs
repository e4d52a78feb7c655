use std::sync::{Arc, Mutex, PoisonError};

use seatrial_base::progress::Progress;
use seatrial_config::Secrets;
use seatrial_config::model::ArtifactSource;
use seatrial_node::Prompt;

/// What every command has from the command line and the terminal.
#[derive(Clone)]
pub struct Context {
    pub progress: Arc<dyn Progress>,
    pub prompt: Arc<dyn Prompt>,
    /// The value of `--artifacts`.
    pub source: Option<ArtifactSource>,
    /// The secrets of every file read so far, which the display must hide.
    pub secrets: SharedSecrets,
}

#[derive(Clone, Default)]
pub struct SharedSecrets(Arc<Mutex<Secrets>>);

impl SharedSecrets {
    pub(crate) fn add(&self, secrets: &Secrets) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(secrets);
    }

    pub(crate) fn add_one(&self, secret: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).add(secret);
    }

    pub(crate) fn all(&self) -> Secrets {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).redact(text)
    }
}
