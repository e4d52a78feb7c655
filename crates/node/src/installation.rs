//! The mark that makes a machine one cluster's, and the removal of all that came after it.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use seatrial_agent::protocol::{DATA_FOLDERS, FOLDERS};
use seatrial_base::Stage;
use seatrial_engine::{Found, Outline, Resource};
use seatrial_render::paths;

use crate::{Machine, Shell, installation_id, machine_id};

pub const OWNER_FILE: &str = "/var/lib/seatrial/owner";

/// Linking fails if the mark exists, so of two clusters that race for a host only one gets it.
const CLAIM: &str = r#"
owner=$1 mark=$2 folders=$3
shift 3
if [ ! -e "$owner" ]; then
  mkdir -p "${owner%/*}"
  for folder; do
    if [ ! -e "$folder" ]; then echo "absent $folder"
    elif [ -z "$(ls -A "$folder" | grep -vx 'lost+found')" ]; then echo "empty $folder"
    fi
  done >"$folders"
  echo "$mark" >"$owner.$$"
  ln "$owner.$$" "$owner" || true
  rm "$owner.$$"
fi
cat "$owner""#;

/// The mark goes last, so that a removal that was cut short is taken up again.
const REMOVE: &str = r#"
owner=$1 mark=$2 installer=$3 flags=$4
    [ -e "$owner" ] && read -r id _ node <"$owner" && [ "$id $node" = "$mark" ] || exit 0
[ ! -x "$installer" ] || "$installer" agent wipe $flags
rm -f "$installer"
rm -rf --one-file-system "${installer%/*}" "${owner%/*}""#;

/// Which cluster a machine belongs to, and as which node.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub cluster_id: String,
    pub cluster_name: String,
    pub node: String,
}

impl Owner {
    pub fn parse(line: &str) -> Option<Self> {
        let [cluster_id, cluster_name, node] =
            line.split_whitespace().map(String::from).collect::<Vec<_>>().try_into().ok()?;
        Some(Self { cluster_id, cluster_name, node })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.cluster_id, self.cluster_name, self.node)
    }
}

pub struct Installation {
    pub machine: Arc<Machine>,
    pub cluster_id: String,
}

impl Installation {
    pub fn outline_of(node: &str) -> Outline {
        Outline::new(installation_id(node), node, "seatrial's files and units", Stage::Infrastructure)
            .within(machine_id(node))
    }

    /// Takes everything of this cluster's off a machine. One that is another cluster's or node by now is left alone.
    pub async fn remove(shell: &Shell, cluster_id: &str, node: &str, with_volumes: bool) -> Result<()> {
        shell
            .run(
                REMOVE,
                &[
                    OWNER_FILE,
                    &format!("{cluster_id} {node}"),
                    paths::INSTALLER,
                    if with_volumes { "--volumes" } else { "" },
                ],
            )
            .await
            .map(drop)
    }

    fn mark(&self) -> String {
        let cluster_name = self.machine.blueprint.spec.name.clone();
        Owner { cluster_id: self.cluster_id.clone(), cluster_name, node: self.machine.node.name.clone() }.to_string()
    }

    fn require_ours(&self, found: &str) -> Result<()> {
        ensure!(found.trim() == self.mark(), "the machine belongs to another cluster or node: {}", found.trim());
        Ok(())
    }
}

#[async_trait]
impl Resource for Installation {
    fn outline(&self) -> Outline {
        Self::outline_of(&self.machine.node.name)
    }

    async fn observe(&self) -> Result<Found> {
        let owner = self.machine.survey().await?.owner.as_deref();
        Ok(Found::present_if(owner.map(|owner| self.require_ours(owner)).transpose()?.is_some()))
    }

    async fn apply(&self) -> Result<()> {
        let mark = self.mark();
        let args = [&[OWNER_FILE, &mark, FOLDERS], &DATA_FOLDERS[..]].concat();
        let (found, ()) = tokio::try_join!(self.machine.shell.run(CLAIM, &args), self.machine.learn_facts())?;
        self.require_ours(&found)
    }
}
