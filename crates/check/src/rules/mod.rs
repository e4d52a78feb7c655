//! Rules across fields.

pub(crate) mod allow;
mod api_server;
mod clouds;
mod controllers;
pub(crate) mod credentials;
mod files;
mod hosts;
mod kubelet;
pub(crate) mod machines;
mod networks;
mod order;
mod overrides;
mod platform;
mod pools;
pub(crate) mod processes;
mod scheduler;
mod section;

pub(crate) use order::run;
