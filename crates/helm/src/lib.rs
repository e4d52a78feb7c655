//! The real `helm`, and what can be learnt of a chart with it.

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
