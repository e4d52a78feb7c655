//! The default StorageClass and the Helm releases, as resources. On the `existing` platform, seatrial manages nothing
//! else.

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
