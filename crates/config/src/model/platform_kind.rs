//! The platforms, without their settings.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{CloudKind, Platform};

/// It is stored as its key in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlatformKind {
    Local,
    Ssh,
    Cloud(CloudKind),
    Existing,
}

impl PlatformKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let clouds = CloudKind::ALL.iter().copied().map(Self::Cloud);
        [Self::Local, Self::Ssh].into_iter().chain(clouds).chain([Self::Existing])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    /// Its key in the file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Ssh => "ssh",
            Self::Cloud(cloud) => cloud.name(),
            Self::Existing => "existing",
        }
    }

    pub fn cloud(self) -> Option<CloudKind> {
        match self {
            Self::Cloud(cloud) => Some(cloud),
            Self::Local | Self::Ssh | Self::Existing => None,
        }
    }
}

impl Platform {
    /// The platforms that the file sets. A valid file sets exactly one.
    pub fn kinds(&self) -> Vec<PlatformKind> {
        let is_set = |kind: &PlatformKind| match kind {
            PlatformKind::Local => self.local.is_some(),
            PlatformKind::Ssh => self.ssh.is_some(),
            PlatformKind::Cloud(cloud) => self.cloud(*cloud).is_some(),
            PlatformKind::Existing => self.existing.is_some(),
        };
        PlatformKind::all().filter(is_set).collect()
    }
}

impl std::fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for PlatformKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for PlatformKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| de::Error::custom(format!("unknown platform `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_is_stored_as_its_key_in_the_file() {
        for kind in PlatformKind::all() {
            let platform: Platform = serde_json::from_str(&format!(r#"{{"{kind}": {{}}}}"#)).unwrap();
            assert_eq!(platform.kinds(), [kind]);
            assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
            assert_eq!(serde_json::from_value::<PlatformKind>(kind.name().into()).unwrap(), kind);
        }
    }

    #[test]
    fn an_unknown_platform_is_not_taken_for_another() {
        assert!(serde_json::from_value::<PlatformKind>("azure".into()).is_err());
    }
}
