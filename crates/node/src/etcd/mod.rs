//! etcd on the control planes. A member joins as a learner and is promoted once it has caught up, so a join never risks
//! quorum.

mod alarms;
mod client;
mod member;
mod quorum;

pub use alarms::Alarms;
pub use client::{Status, snapshot, status};
pub use member::{Disk, EtcdMember, EtcdPromotion, JoinMode};
pub use quorum::EtcdMembers;
