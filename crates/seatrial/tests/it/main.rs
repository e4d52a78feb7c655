//! Tests through the binary. Those that start a cluster need root, and run in a network namespace with no way out.

mod addons;
mod artifacts;
mod authentication;
mod backups;
mod charts;
mod check;
mod clouds;
mod commands;
mod drift;
mod faults;
mod gcp;
mod golden;
mod ibmcloud;
mod inventory;
mod life_cycle;
mod local;
mod machines;
mod manual;
mod public_charts;
mod quorum;
mod readiness;
mod released;
mod ssh;
mod support;
mod trial;
mod volumes;
