//! Provides a component of a given version and architecture as a verified file, from upstream or from packages.

mod bundle;
mod cache;
mod catalog;
mod conda;
pub mod debian;
mod download;
mod images;
mod index;
mod lock;
mod store;
mod unpack;

pub use bundle::{is_bundle, write_bundle};
pub use cache::{Cache, Entry, Stored};
pub use images::program_of;
pub use lock::{ChartPin, Lock};
pub use store::{Settings, Store};
