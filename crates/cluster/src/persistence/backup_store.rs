//! The backups stored on the control planes. They need no encryption, since those machines hold the cluster's keys
//! anyway.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result};
use seatrial_base::{ExitCode, Failure, one_of};
use seatrial_node::Platform;
use seatrial_render::{Node, paths};

use crate::Installed;
use crate::persistence::archive::Backup;
use crate::persistence::remote_state::on_majority;

/// Deletes all but the five newest backups.
const PRUNE: &str = r#"cd "$1"; ls -t | tail -n +6 | xargs -r rm -f --"#;

pub(crate) async fn put(platform: &dyn Platform, nodes: &[Node], name: &str, backup: &Backup) -> Result<()> {
    let mut file = tempfile::tempfile()?;
    backup.write(&mut file, &[])?;
    on_majority(nodes, async |node| {
        let shell = platform.shell(node);
        shell.run(r#"mkdir -p -m 700 "$1""#, &[paths::BACKUPS]).await?;
        // The file is opened again, since each upload needs its own file offset.
        shell.upload(&format!("{}/{name}", paths::BACKUPS), File::open(seatrial_base::files::path_of(&file))?).await?;
        shell.run(PRUNE, &[paths::BACKUPS]).await.map(drop)
    })
    .await
}

pub(crate) async fn get(installed: &mut Installed, name: &str) -> Result<Backup> {
    installed.platform.require_access(true)?;
    let control_plane_status = installed.catch_up(false).await?;
    let mut names = std::collections::BTreeSet::new();
    for node in &control_plane_status.reachable {
        let shell = installed.platform.shell(node);
        let listed = shell.run(r#"[ ! -d "$1" ] || ls "$1""#, &[paths::BACKUPS]).await.context(node.name.clone())?;
        if listed.lines().any(|line| line == name) {
            let mut file = tempfile::tempfile()?;
            shell
                .fetch(r#"cat "$1/$2""#, &[paths::BACKUPS, name], file.try_clone()?)
                .await
                .context(node.name.clone())?;
            file.rewind()?;
            return Backup::read_from(Ok(file), Path::new(&format!("{name} on {}", node.name)), None);
        }
        names.extend(listed.lines().map(String::from));
    }
    let message = format!("there is no file {name}, and no control plane that answers keeps a backup of that name");
    let help = match names.is_empty() {
        true => "name a file from `seatrial backup`".into(),
        false => format!("name a file from `seatrial backup`, or {}", one_of(&names)),
    };
    Err(Failure::new(ExitCode::Usage, message).help(help).into())
}
