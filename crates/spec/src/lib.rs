//! The domain model: a cluster as its checked file describes it. All work after the check starts from [`Spec`].

mod cloud;
mod component;
pub mod gce;
pub mod gpu;
mod images;
pub mod managed;
mod release;
mod spec;
mod storage;
mod values;
pub mod versions;

pub use cloud::{Cloud, Hardware, Vendor};
pub use component::Component;
pub use images::{logins, split_repository};
pub use release::{ChartSource, Release};
pub use seatrial_config::syntax::is_node_name;
pub use spec::{
    ArtifactSettings, KubeconfigContext, Login, Machine, Platform, Pool, Settings, Spec, SshSettings, UserFile,
};
pub use storage::{Class, Driver};
pub use values::{merge, pruned_map};
pub use versions::releases_between;
