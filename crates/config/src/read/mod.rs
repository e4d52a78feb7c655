//! Reads a file into the model's types, keeping what fits and reporting the rest.

mod file;
mod free;
mod machines;
mod reader;
mod record;
mod scalar;

pub use file::{Content, read_file, read_values};
pub use machines::MachineDocument;
