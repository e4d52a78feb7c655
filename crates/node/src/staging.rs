//! Copying one unit's artifacts to a machine's store. This disturbs nothing that runs.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use seatrial_agent::protocol::Preload;
use seatrial_artifacts::{Store, Stored};
use seatrial_base::{Artifact, ExitCode};
use seatrial_engine::Scope;
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta};
use seatrial_render::{NodeUnit, paths};

use crate::survey::{DIGESTS, file_digest};
use crate::{NodeHost, Shell};

pub(crate) const ARTIFACT_MODE: u32 = 0o755;

/// The file was hashed before it was sent and the transport is reliable, so the script only checks for truncation. If
/// the store has a file with the original's size and exact mtime, the platform has shared the original, and nothing is
/// copied.
const UPLOAD: &str = r#"
file=$1 original=$2 digests=$3
mkdir -p "${file%/*}" "$digests"
copy=$file
if [ "$(stat -c '%s-%.9Y' "$file" 2>/dev/null)" != "$original" ]; then
  copy=$file.$$
  trap 'rm -f "$file.$$"' EXIT
  cat >"$copy"
fi
stamp=$(stat -c '%s-%.9Y' "$copy")
[ "${stamp%-*}" = "${original%-*}" ] || { echo "the copy was cut short" >&2; exit 1; }
chown 0:0 "$copy"
chmod 755 "$copy"
echo "${file##*/}" >"$digests/$stamp"
[ "$copy" = "$file" ] || mv "$copy" "$file""#;

pub struct Staging {
    pub machine: Arc<NodeHost>,
    pub store: Arc<Store>,
    /// The unit's position among the machine's units.
    pub index: usize,
    /// The more urgent copies, which must finish before this one starts.
    pub after: Vec<ResourceId>,
}

impl Staging {
    fn unit(&self) -> &NodeUnit {
        &self.machine.units()[self.index]
    }
}

pub(crate) fn store_path(sha256: &str) -> String {
    format!("{}/{sha256}", paths::STORE)
}

pub(crate) async fn upload(shell: &Shell, stored: &Stored) -> Result<()> {
    let file = File::open(&stored.path)?;
    let about = file.metadata()?;
    let stamp = format!("{}-{}.{:09}", stored.size, about.mtime(), about.mtime_nsec());
    shell.stream(UPLOAD, &[&store_path(&stored.sha256), &stamp, DIGESTS], file).await.map(drop)
}

/// Makes an agent in the store the one that installs and removes everything else.
pub(crate) async fn make_installer(shell: &Shell, agent: &Stored) -> Result<()> {
    let link = r#"ln -sfn "$1" "$2"; "$2" version >/dev/null"#;
    let outcome = shell.run(link, &[&store_path(&agent.sha256), paths::INSTALLER]).await;
    outcome.map(drop).context("seatrial's binary does not run there")
}

/// Unpacks the staged images on a machine that runs nothing yet, so that the later install can skip that.
pub async fn preload_images(machine: &NodeHost) -> Result<()> {
    let staged = |artifact| Some(store_path(&machine.artifacts.get(&(artifact, machine.node.arch))?.sha256));
    let request = Preload {
        containerd: staged(Artifact::Containerd).context("containerd is not staged")?,
        ctr: staged(Artifact::Ctr).context("ctr is not staged")?,
        images: Artifact::IMAGES.into_iter().filter_map(|image| image.image_name().zip(staged(image))).collect(),
    };
    let task = machine.progress.begin(&machine.node.name, "unpacked images", None);
    let outcome = machine.shell.agent(&["preload-images"], &serde_json::to_vec(&request)?).await;
    outcome.context("cannot unpack the images").map(|_| task.finish())
}

#[async_trait]
impl Resource for Staging {
    fn meta(&self) -> ResourceMeta {
        let (node, name) = (&self.machine.node.name, self.unit().name);
        ResourceMeta::new(
            ResourceId::Artifacts(node.clone(), name),
            Scope::Node(node.into()),
            format!("copy of {name}"),
            ExitCode::Infrastructure,
        )
        .parent(ResourceId::Installation(node.into()))
        .needs(self.after.iter().cloned())
    }

    fn wanted(&self) -> Fields {
        let artifacts = self.machine.artifacts_of(self.unit());
        artifacts
            .map(|(it, _, stored)| (it.file_name().into(), Field::opaque(file_digest(&stored.sha256, ARTIFACT_MODE))))
            .collect()
    }

    async fn observe(&self) -> Result<Found> {
        let survey = self.machine.survey().await?;
        let found = self.machine.artifacts_of(self.unit()).filter_map(|(artifact, _, stored)| {
            let path = store_path(&stored.sha256);
            let digest = survey
                .files
                .get(&path)
                .filter(|_| artifact != Artifact::Agent || survey.installer.as_ref() == Some(&path))?;
            Some((artifact.file_name().into(), Field::opaque(digest)))
        });
        let found: Fields = found.collect();
        // The artifacts of a new version are not there yet. They count as absent, so that no drift is reported.
        Ok(if found.is_empty() { Found::Absent } else { Found::Present(found) })
    }

    async fn apply(&self) -> Result<()> {
        let NodeHost { shell, node, .. } = &*self.machine;
        for (artifact, _, described) in self.machine.artifacts_of(self.unit()) {
            let path = store_path(&described.sha256);
            if !self.machine.was_seen_with(&path, &file_digest(&described.sha256, ARTIFACT_MODE)) {
                let stored = self.store.verified(artifact, node.arch).await?;
                upload(shell, &stored).await.with_context(|| format!("cannot copy {}", artifact.file_name()))?;
            }
            if artifact == Artifact::Agent {
                make_installer(shell, described).await?;
            }
        }
        Ok(())
    }
}
