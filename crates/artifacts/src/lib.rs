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
mod offer;
mod store;
mod stored;
mod unpack;

pub use bundle::{is_bundle, write_bundle};
pub use cache::{Cache, Entry};
pub use images::program_of;
pub use lock::{ChartPin, Lock};
pub use store::{Settings, Store};
pub use stored::Stored;
