//! The domain model: a cluster as its checked file describes it. All work after the check starts from [`Spec`].

mod cloud;
mod component;
mod definition;
pub mod gpu;
mod images;
pub mod managed;
mod registry;
mod release;
mod spec;
mod storage;
mod storage_driver;
mod values;
pub mod versions;

pub use cloud::Cloud;
pub use component::Component;
pub use definition::{
    AdmissionRule, ApiKeySource, Caller, CloudDefinition, CloudProfile, Credentials, ResolvedPool, list_or_default,
};
pub use images::{logins, split_repository};
pub use registry::Registry;
pub use release::{ChartSource, Release};
pub use seatrial_config::model::{CloudKind, Hardware, PlatformKind, Vendor};
pub use seatrial_config::syntax::is_node_name;
pub use spec::{
    ArtifactSettings, KubeconfigContext, Login, Machine, Platform, Pool, Settings, Spec, SshSettings, UserFile,
};
pub use storage::{Class, Driver};
pub use storage_driver::{Parameters, StorageDriver, refuse_parameter};
pub use values::{into_map, merge, pruned_map};
pub use versions::releases_between;
