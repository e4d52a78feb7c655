use crate::{ExitCode, Failure};

/// The answer of a host or an API that may not have been reachable. A guard must handle both cases.
#[derive(Clone, Debug)]
pub enum Observed<T> {
    Known(T),
    /// Holds the reason why it could not be asked.
    Unknown(Failure),
}

impl<T> Observed<T> {
    /// `exit_code` is for a command that cannot go on without the answer.
    pub fn from_result(result: anyhow::Result<T>, exit_code: ExitCode) -> Self {
        match result {
            Ok(value) => Self::Known(value),
            Err(error) => Self::Unknown(Failure::from_error(error, exit_code)),
        }
    }
}
