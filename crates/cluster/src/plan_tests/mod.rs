//! Snapshots of plans, with no cluster. The resources and the planner are real, and only the observations are faked.

mod fixture;
mod scenarios;
