//! A graph of resources, and the walks over it: [`observe`], [`diff`], [`apply`] and [`remove`].
//!
//! The executor writes its intent to the [`Ledger`] before each change, and every [`Resource`] can be applied again
//! after a crash, so running the same command again always resumes the work.

mod diff;
mod execute;
mod field;
mod id;
mod ledger;
mod meta;
mod observe;
mod resource;
mod schedule;

pub use diff::{Action, Change, Difference, ObservedResource, diff};
pub use execute::{apply, combine, remove};
pub use field::{Field, Fields, Found};
pub use id::{ResourceId, Scope};
pub use ledger::{Entries, Entry, Ledger};
pub use meta::{Ownership, ResourceMeta, with_prerequisites};
pub use observe::observe;
pub use resource::{Remover, Resource};

#[cfg(test)]
mod tests;
