//! The trial: the real binaries check what `apply` would ship, in a sandbox that has no network and no disk.
//!
//! A binary stops at its first complaint. So the trial finds the setting that caused it, by leaving out suspects
//! until the complaint changes, and runs the binary again without that setting.
//!
//! A component or chart that has passed is not run again until something changes that its verdict depends on.

mod bisect;
mod charts;
mod client;
mod complaint;
mod components;
mod containerd;
mod encryption;
mod harness;
mod ignored;
mod known_names;
mod named_paths;
mod objects;
mod problem;
mod proof;
mod sample;
pub mod sandbox;
mod setting;
mod trial;
mod verdicts;

pub use proof::{Proof, prove};
pub use trial::{run, run_chart};
