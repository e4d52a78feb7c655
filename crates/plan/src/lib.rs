//! The planner. It is synchronous and pure: the spec, the stored state and what was observed go in, and a list of
//! phases comes out. That [`Plan`] is what `seatrial plan` prints, what approval reads and what runs.
//!
//! Start with `apply.rs`, `restore.rs` or `destroy.rs`. Each lists its command's phases in order.

mod apply;
mod builder;
pub mod checks;
mod destroy;
mod etcd;
mod input;
mod phase;
mod restore;
mod upgrade;

pub use apply::plan_apply;
pub use destroy::plan_destroy;
pub use etcd::{Membership, membership};
pub use input::{Completed, Input, KubeletStatus, Observation, PlanScope, StoredState};
pub use phase::{Batch, NodeUpgrade, Phase, Plan, PoolUpgrade, Readiness, ReplanReason};
pub use restore::{RestoreStage, plan_restore};
