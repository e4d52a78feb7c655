//! The default class and the Helm releases, as resources. On someone else's cluster these are all there is.

mod class;
mod context;
mod edits;
mod history;
mod leftovers;
mod losses;
mod preflight;
mod release;
mod removal;
mod shown;

pub(crate) use class::ClassResource;
pub(crate) use context::{Addons, OWNER};
pub(crate) use preflight::{driver_in_use, preflight};
pub(crate) use release::ReleaseResource;
