//! The phases of `destroy cluster`.

use seatrial_engine::{Entries, diff};
use seatrial_render::Layout;

use crate::phase::{Phase, Plan, ReplanReason};

/// `ledger` also holds what the platform has found with the cluster's tag. Nothing is drained, since every node is
/// deleted.
pub fn plan_destroy(ledger: &Entries, layout: &Layout) -> Plan {
    let nodes = layout.0.iter().map(|node| node.name.clone()).collect();
    let phases = vec![
        Phase::SaveState { has_changes: true },
        Phase::Remove { changes: diff(&[], ledger), nodes },
        Phase::Replan(ReplanReason::Deleted),
    ];
    Plan { phases }
}
