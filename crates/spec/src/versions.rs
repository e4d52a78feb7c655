//! The Kubernetes versions that each artifact source has.

use seatrial_base::Version;
use seatrial_config::model::ArtifactSource;

pub const NEWEST_PACKAGE: Version = Version::new(1, 34, 3);
/// The last patch version of each minor that the `packages` source has.
pub const PACKAGES: [Version; 4] =
    [Version::new(1, 31, 4), Version::new(1, 32, 3), Version::new(1, 33, 4), NEWEST_PACKAGE];
pub const UPSTREAM_DEFAULT: Version = Version::new(1, 36, 6);
/// The version of each minor that an upgrade with the `upstream` source passes through.
const INTERMEDIATE: [Version; 5] =
    [Version::new(1, 32, 9), Version::new(1, 33, 5), Version::new(1, 34, 11), Version::new(1, 35, 8), UPSTREAM_DEFAULT];

/// Returns one version of each minor strictly between `from` and `to`.
pub fn releases_between(from: Version, to: Version, source: ArtifactSource) -> Vec<Version> {
    let known = if source == ArtifactSource::Packages { &PACKAGES[..] } else { &INTERMEDIATE };
    known.iter().copied().filter(|it| from.minor < it.minor && it.minor < to.minor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_passes_through_each_minor_between() {
        let between = releases_between(Version::new(1, 31, 0), NEWEST_PACKAGE, ArtifactSource::Packages);
        assert_eq!(between.iter().map(|version| version.minor).collect::<Vec<_>>(), [32, 33]);
    }
}
