//! Records which cluster owns a machine, and removes that cluster's files and units from it.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use seatrial_agent::protocol::{DATA_FOLDERS, FOLDERS, NETWORK_BEFORE, SHARED_FOLDERS, Wipe};
use seatrial_artifacts::Stored;
use seatrial_base::{ExitCode, Failure};
use seatrial_engine::ResourceId;
use seatrial_engine::Scope;
use seatrial_engine::{Found, Resource, ResourceMeta};
use seatrial_render::{UNIT_HEADER, paths};

use crate::{NodeHost, Shell, staging};

/// Linking fails if the owner file exists, so of two clusters that race for a host only one gets it.
const CLAIM: &str = r#"
owner=$1 line=$2 folders=$3 network=$4
shift 4
if [ ! -e "$owner" ]; then
  mkdir -p "${owner%/*}"
  for folder; do
    if [ ! -e "$folder" ]; then echo "absent $folder"
    elif [ -z "$(ls -A "$folder" | grep -vx 'lost+found')" ]; then echo "empty $folder"
    fi
  done >"$folders"
  for program in iptables ip6tables; do
    "$program-save" 2>/dev/null | while read -r word _; do
      case $word in \**) table=${word#?} ;; :*) echo "$program $table ${word#?}" ;; esac
    done
  done >"$network"
  if ip link show cni0 >/dev/null 2>&1; then echo "link cni0" >>"$network"; fi
  echo "$line" >"$owner.$$"
  ln "$owner.$$" "$owner" || true
  rm "$owner.$$"
fi
cat "$owner""#;

/// Prints the machine's owner and its installer, or the units that are there though no owner is on record.
const INSPECT: &str = r#"
owner=$1 installer=$2 units=$3 header=$4
if [ -e "$owner" ]; then
  echo "owner $(cat "$owner")"
  [ ! -x "$installer" ] || echo "installer $(readlink "$installer")"
fi
grep -lsF "$header" "$units"/*.service | sed 's/^/unit /'"#;

/// The owner file is deleted last, so that an interrupted removal is resumed.
const REMOVE: &str = r#"
owner=$1 installer=$2
rm -rf --one-file-system "${installer%/*}"
find "${owner%/*}/" -mindepth 1 -maxdepth 1 ! -name "${owner##*/}" ! -name lost+found -exec rm -rf --one-file-system {} +
rm "$owner"
rmdir "${owner%/*}" 2>/dev/null || true"#;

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

/// The traces of seatrial on a machine.
pub struct Presence {
    pub owner: Option<Owner>,
    installer: Option<String>,
    /// The paths of seatrial's unit files.
    pub units: Vec<String>,
}

impl Presence {
    pub async fn ask(shell: &Shell) -> Result<Self> {
        let output = shell.run(INSPECT, &[paths::OWNER, paths::INSTALLER, paths::UNITS, UNIT_HEADER]).await?;
        let all = |key: &'static str| output.lines().filter_map(move |line| line.strip_prefix(key));
        Ok(Self {
            owner: all("owner ").find_map(Owner::parse),
            installer: all("installer ").next().map(Into::into),
            units: all("unit ").map(Into::into).collect(),
        })
    }

    fn require_no_units(&self) -> Result<()> {
        if self.units.is_empty() {
            return Ok(());
        }
        let units = self.units.join(", ");
        let message =
            format!("the host was not cleaned, as it has lost its records in {}; it still has {units}", paths::STATE);
        let help = format!(
            "mount or put back {}, and run this again; or remove those units, /opt/seatrial, /etc/seatrial and \
             /etc/kubernetes yourself, and reboot the host",
            paths::STATE
        );
        Err(Failure::new(ExitCode::Infrastructure, message).help(help).into())
    }
}

pub struct Installation {
    pub machine: Arc<NodeHost>,
    pub cluster_id: String,
}

impl Installation {
    pub fn meta_of(node: &str) -> ResourceMeta {
        ResourceMeta::new(
            ResourceId::Installation(node.into()),
            Scope::Node(node.into()),
            "seatrial's files and units",
            ExitCode::Infrastructure,
        )
        .parent(ResourceId::Machine(node.into()))
    }

    /// Removes this cluster's files and units from a machine, and returns the files that stay because they are not on
    /// record. A machine that now belongs to another cluster or node is left alone.
    ///
    /// `agent` does the work, since the agent on the machine may be of a seatrial version that removes more.
    pub async fn remove(
        shell: &Shell,
        cluster_id: &str,
        node: &str,
        agent: Option<&Stored>,
        request: &Wipe,
    ) -> Result<Vec<String>> {
        let found = Presence::ask(shell).await?;
        let Some(owner) = &found.owner else { return found.require_no_units().map(|()| Vec::new()) };
        if owner.cluster_id != cluster_id || owner.node != node {
            return Ok(Vec::new());
        }
        let mut staying = String::new();
        if found.installer.is_some() || !found.units.is_empty() {
            if let Some(agent) = agent.filter(|it| found.installer != Some(staging::store_path(&it.sha256))) {
                staging::upload(shell, agent).await?;
                staging::make_installer(shell, agent).await?;
            }
            staying = shell.agent(&["wipe"], &serde_json::to_vec(request)?).await?;
            Presence::ask(shell).await?.require_no_units()?;
        }
        shell.run(REMOVE, &[paths::OWNER, paths::INSTALLER]).await?;
        Ok(staying.lines().map(Into::into).collect())
    }

    fn owner_line(&self) -> String {
        let cluster_name = self.machine.blueprint.spec.name.clone();
        Owner { cluster_id: self.cluster_id.clone(), cluster_name, node: self.machine.node.name.clone() }.to_string()
    }

    fn require_ours(&self, found: &str) -> Result<()> {
        ensure!(found.trim() == self.owner_line(), "the machine belongs to another cluster or node: {}", found.trim());
        Ok(())
    }
}

#[async_trait]
impl Resource for Installation {
    fn meta(&self) -> ResourceMeta {
        Self::meta_of(&self.machine.node.name)
    }

    async fn observe(&self) -> Result<Found> {
        let owner = self.machine.survey().await?.owner.as_deref();
        Ok(Found::present_if(owner.map(|owner| self.require_ours(owner)).transpose()?.is_some()))
    }

    async fn apply(&self) -> Result<()> {
        let owner_line = self.owner_line();
        let records = [paths::OWNER, &owner_line, FOLDERS, NETWORK_BEFORE];
        let args = [&records[..], &DATA_FOLDERS, &SHARED_FOLDERS, &[paths::VOLUMES]].concat();
        let (found, ()) = tokio::try_join!(self.machine.shell.run(CLAIM, &args), self.machine.learn_facts())?;
        self.require_ours(&found)
    }
}
