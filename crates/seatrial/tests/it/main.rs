//! Tests through the binary. Those that start a cluster need root, and run in a network namespace with no way out.

mod addons;
mod artifacts;
mod authentication;
mod charts;
mod check;
mod clouds;
mod commands;
mod faults;
mod gcp;
mod ibmcloud;
mod inventory;
mod life_cycle;
mod local;
mod manual;
mod public_charts;
mod ssh;
mod support;
mod trial;
