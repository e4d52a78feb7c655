//! Snapshots of plans, with no cluster. The resources and the planner are the real ones, and only what is found is made up.

mod fixture;
mod scenarios;
