//! The rules that span fields, the defaults that turn a file into a [`Spec`], and the reports.

mod addons;
mod checked;
pub mod fix;
mod input;
pub mod report;
mod resolve;
mod rules;

pub use addons::gpu::findings as gpu_operator_findings;
pub use checked::{Checked, machine};
pub use input::{ExistingCluster, Input, Options};
pub use rules::processes::names_input_file;
