//! `install-config.yaml`: its types, and a reader that reports every mistake at its place.
//!
//! Text becomes a [`yaml`] tree with positions. The reader walks that tree beside the [`shape`] of the
//! [`model`] types, reports what does not fit, and hands the rest to serde. A value that was reported is
//! *in doubt*: later rules that would only echo the mistake stay silent.

mod codes;
mod document;
mod finding;
mod json_schema;
pub mod manual;
pub mod model;
pub mod nearest;
pub mod openshift;
mod path;
mod pools;
mod read;
mod secret_text;
mod secrets;
pub mod shape;
mod sources;
pub mod syntax;
mod toml_tree;
pub mod yaml;

pub use codes::Code;
pub use document::Document;
pub use finding::{At, Finding, Fix, Severity};
pub use path::{Path, Step};
pub use pools::PoolAt;
pub use read::{Content, MachineDocument, read_file, read_values};
pub use secret_text::SecretText;
pub use secrets::{HIDDEN, Secrets};
pub use sources::{Format, MAX_BYTES, Source, Span, read_limited, resolve_path};
