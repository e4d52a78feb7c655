//! Which control planes are etcd's members, and which must join.

use std::collections::HashSet;

use seatrial_base::{ExitCode, Failure};
use seatrial_engine::ResourceId;
use seatrial_render::{Layout, Node};

use crate::checks::RESTORE_HELP;
use crate::input::StoredState;

#[derive(Debug)]
pub struct Membership {
    /// The control planes that hold etcd's data, including those being removed. In a new cluster, all are members.
    pub members: Vec<Node>,
    /// The control planes that join as learners, in this order.
    pub joining: Vec<String>,
}

/// `uninitialized` names the control planes that are known to have no data. An unreachable control plane counts as a
/// member, since joining again would move its data aside.
pub fn membership(
    layout: &Layout,
    state: &StoredState<'_>,
    uninitialized: &HashSet<String>,
) -> Result<Membership, Failure> {
    let is_bootstrapped = state.was_applied(&ResourceId::Api);
    let must_join = |node: &Node| is_bootstrapped && uninitialized.contains(&node.name);
    let everyone = layout.with_leaving(state.layout);
    let (without_data, members): (Vec<_>, Vec<_>) = everyone.control_planes().cloned().partition(must_join);
    if members.is_empty() {
        let failure = Failure::new(ExitCode::Infrastructure, "no control plane has the cluster's data any more");
        return Err(
            failure.help(format!("{RESTORE_HELP}. While an etcd still runs, `seatrial backup` can save what it holds"))
        );
    }
    let had_vote = |name: &&str| state.was_applied(&ResourceId::EtcdPromotion((*name).into()));
    let lost: Vec<_> = without_data.iter().map(|node| node.name.as_str()).filter(had_vote).collect();
    if lost.len() >= members.len() {
        let message = format!("etcd has lost its data on {}, and with that its quorum", lost.join(" and "));
        let help = "`seatrial backup` saves what the remaining members hold; then run `seatrial restore` with that";
        return Err(Failure::new(ExitCode::Infrastructure, message).help(help));
    }
    let joining = layout.control_planes().filter(|node| must_join(node)).map(|node| node.name.clone()).collect();
    Ok(Membership { members, joining })
}
