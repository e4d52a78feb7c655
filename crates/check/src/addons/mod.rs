//! Add-ons: the default StorageClass with its driver, and everything that is installed as a Helm release.

pub(crate) mod gpu;
mod network;
mod releases;
mod rules;
pub(crate) mod storage;
mod toolkit;

pub(crate) use self::releases::releases;
pub(crate) use self::rules::check;
