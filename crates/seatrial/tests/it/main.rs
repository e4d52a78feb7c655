//! Tests through the binary. Those that start a cluster need root, and run in a network namespace with no way out.

mod artifacts;
mod check;
mod commands;
mod inventory;
mod local;
mod ssh;
mod support;
mod trial;
