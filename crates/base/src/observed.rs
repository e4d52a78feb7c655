use crate::{ExitCode, Failure};

/// The answer of a host or an API that may not have been reachable. A guard must handle both cases.
#[derive(Clone, Debug)]
pub enum Observed<T> {
    Known(T),
    /// The host or API could not be queried, for this reason.
    Unknown(Failure),
}

impl<T> Observed<T> {
    /// A command that cannot continue without the answer exits with `exit_code`.
    pub fn from_result(result: anyhow::Result<T>, exit_code: ExitCode) -> Self {
        match result {
            Ok(value) => Self::Known(value),
            Err(error) => Self::Unknown(Failure::from_error(error, exit_code)),
        }
    }
}
