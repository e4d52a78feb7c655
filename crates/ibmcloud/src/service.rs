//! IBM's services that seatrial calls.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Service {
    Iam,
    Vpc,
    ResourceManager,
    ResourceController,
    GlobalTagging,
    GlobalSearch,
}

impl Service {
    /// The service's name in `serviceEndpoints`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Iam => "IAM",
            Self::Vpc => "VPC",
            Self::ResourceManager => "ResourceManager",
            Self::ResourceController => "ResourceController",
            Self::GlobalTagging => "GlobalTagging",
            Self::GlobalSearch => "GlobalSearch",
        }
    }
}
