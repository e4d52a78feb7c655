//! Tests through the binary. Those that start a cluster need root, and run in a network namespace with no way out.

mod addons;
mod artifacts;
mod charts;
mod check;
mod commands;
mod inventory;
mod local;
mod public_charts;
mod ssh;
mod support;
mod trial;
