//! Runs the real `helm` to fetch, render and analyse charts.

mod cache;
mod chart;
pub mod dead_values;
mod flags;
mod helm;
mod manifest;
mod templates;

pub use cache::fetch;
pub use chart::Chart;
pub use flags::{ValueFlags, release_from_flags};
pub use helm::{Capabilities, Helm, HelmError};
pub use manifest::{Manifest, manifests};
