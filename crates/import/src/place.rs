//! Places in an inventory, and remarks on them.

use std::fmt;

use seatrial_base::{ExitCode, Failure};

/// A line of one of the inventory's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// A note about a variable that did not simply carry over.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub place: Place,
    pub variable: String,
    pub text: String,
}

impl Place {
    pub(crate) fn failure(&self, message: impl fmt::Display, help: &str) -> Failure {
        Failure::new(ExitCode::Configuration, format!("{self}: {message}")).help(help)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.variable, self.text)
    }
}
