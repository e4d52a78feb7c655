//! The state of seatrial's units on a machine. It needs neither the file nor the agent.

use anyhow::Result;
use seatrial_agent::protocol::RECORDS;
use seatrial_render::paths;

use crate::Shell;

const SHOW: &str = r#"
for record in "$1"/*.json; do
  name=${record##*/} name=${name%.json}
  grep -qsF "\"$2/$name.service\"" "$record" || continue
  shown=$(systemctl show -p ActiveState,SubState,MainPID "$name")
  echo "Name=$name"
  echo "$shown"
  grep -s '^State:' "/proc/$(echo "$shown" | sed -n 's/^MainPID=//p')/status" || true
  echo
done"#;

pub struct UnitState {
    pub name: String,
    /// `None` if the unit runs or has completed.
    pub problem: Option<&'static str>,
}

pub async fn states(shell: &Shell) -> Result<Vec<UnitState>> {
    let output = shell.run(SHOW, &[RECORDS, paths::UNITS]).await?;
    let state = |unit: &str| {
        let value = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim();
        let problem = match (value("ActiveState="), value("SubState=")) {
            ("active", _) if value("State:").starts_with('T') => Some("is frozen"),
            ("active", _) => None,
            (_, "auto-restart") => Some("keeps failing"),
            ("activating", _) => Some("is starting"),
            _ => Some("is down"),
        };
        UnitState { name: value("Name=").into(), problem }
    };
    Ok(output.split_terminator("\n\n").map(state).collect())
}
