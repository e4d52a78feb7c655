use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a command got. The number is its exit code, as in `openshift-install`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Other = 1,
    Usage = 2,
    Configuration = 3,
    Infrastructure = 4,
    Bootstrap = 5,
    Install = 6,
    NotStable = 7,
    Interrupted = 8,
}

/// An error that knows its exit code and what the user can do next.
#[derive(Clone, Debug)]
pub struct Failure {
    pub stage: Stage,
    pub message: String,
    pub help: Option<String>,
}

impl Failure {
    pub fn new(stage: Stage, message: impl Into<String>) -> Self {
        Self { stage, message: message.into(), help: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Flattens an error. It keeps a stage and help that it has; otherwise it gets `stage`.
    pub fn from_error(error: &anyhow::Error, stage: Stage) -> Self {
        let known = error.downcast_ref::<Self>();
        Self {
            stage: known.map_or(stage, |known| known.stage),
            message: format!("{error:#}"),
            help: known.and_then(|known| known.help.clone()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
