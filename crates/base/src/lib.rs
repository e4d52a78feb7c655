//! The vocabulary and plumbing that seatrial's crates share.

mod artifact;
pub mod digest;
mod failure;
pub mod files;
pub mod mounts;
mod observed;
pub mod process;
pub mod progress;
pub mod retry;
mod unit;
mod version;

pub use artifact::{Arch, Artifact};
pub use failure::{ExitCode, Failure, find_cause};
pub use observed::Observed;
pub use unit::Unit;
pub use version::Version;

/// Compiles a regular expression that is a literal in our source, so an invalid one is a bug and panics.
pub fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}

/// Formats a number with its noun: `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a list of choices: `` `a`, `b` or `c` ``.
pub fn one_of<T: std::fmt::Display>(choices: impl IntoIterator<Item = T>) -> String {
    let mut quoted: Vec<_> = choices.into_iter().map(|choice| format!("`{choice}`")).collect();
    let last = quoted.pop().unwrap_or_default();
    if quoted.is_empty() { last } else { format!("{} or {last}", quoted.join(", ")) }
}
