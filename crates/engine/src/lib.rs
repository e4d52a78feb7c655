//! One graph of resources, and the walks over it: [`observe`], [`plan`], [`apply`] and [`remove`].
//!
//! The planner is pure. The executor writes its intent to the [`Ledger`] before each change, and every
//! [`Resource`] can be applied again after a crash, so the same command always goes on.

mod execute;
mod id;
mod ledger;
mod observe;
mod plan;
mod resource;
mod schedule;

pub use execute::{apply, combine, remove};
pub use id::{ResourceId, Scope};
pub use ledger::{Entries, Entry, Ledger};
pub use observe::observe;
pub use plan::{Action, Change, Difference, Observed, Plan, plan};
pub use resource::{Field, Fields, Found, Ownership, Remover, Resource, ResourceMeta};

#[cfg(test)]
mod tests;
