use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The exit code tells how far a command got, as in `openshift-install`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitCode {
    Other = 1,
    Usage = 2,
    Configuration = 3,
    Infrastructure = 4,
    Bootstrap = 5,
    Install = 6,
    NotStable = 7,
    Interrupted = 8,
}

/// An error with its exit code and what the user can do next. It displays as the error that it wraps.
#[derive(Clone, Debug)]
pub struct Failure {
    pub exit_code: ExitCode,
    pub help: Option<String>,
    error: Arc<anyhow::Error>,
}

impl Failure {
    pub fn new(exit_code: ExitCode, message: impl Into<String>) -> Self {
        Self::from_error(anyhow::Error::msg(message.into()), exit_code)
    }

    /// Keeps the error's own exit code and help, if it has them. Otherwise the failure gets `exit_code`.
    pub fn from_error(error: anyhow::Error, exit_code: ExitCode) -> Self {
        let inner = error.downcast_ref::<Self>();
        Self {
            exit_code: inner.map_or(exit_code, |inner| inner.exit_code),
            help: inner.and_then(|inner| inner.help.clone()),
            error: Arc::new(error),
        }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    #[must_use]
    pub fn context(self, context: impl Into<String>) -> Self {
        let exit_code = self.exit_code;
        Self::from_error(anyhow::Error::new(self).context(context.into()), exit_code)
    }

    /// The error and each of its causes.
    pub fn message(&self) -> String {
        format!("{:#}", self.error)
    }
}

/// Finds a cause of one type, also inside a [`Failure`].
pub fn find_cause<E: std::error::Error + Send + Sync + 'static>(error: &anyhow::Error) -> Option<&E> {
    error.downcast_ref().or_else(|| find_cause(&error.downcast_ref::<Failure>()?.error))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_wrapped_error_keeps_its_cause_its_exit_code_and_its_help() {
        let cause = anyhow::Error::new(io::Error::other("disk full")).context("cannot write");
        let inner = Failure::from_error(cause, ExitCode::Install).help("make room").context("host1");
        let outer = Failure::from_error(inner.into(), ExitCode::Other);
        assert_eq!((outer.exit_code, outer.help.as_deref()), (ExitCode::Install, Some("make room")));
        let error = anyhow::Error::new(outer);
        assert_eq!(format!("{error:#}"), "host1: cannot write: disk full");
        assert!(find_cause::<io::Error>(&error).is_some());
    }
}
