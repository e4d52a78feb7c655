//! Runs `etcdctl` on a control plane.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use seatrial_base::Artifact;
use seatrial_base::retry::Retry;
use seatrial_render::paths;

use crate::Shell;

/// etcd refuses a membership change for five seconds after another, and a promotion until the learner has caught up.
pub(super) const RETRY: Retry = Retry::slow_polling(Duration::from_secs(120));

/// This flag raises the timeout for commands whose duration grows with the size of the data.
pub(super) const SLOW: &str = "--command-timeout=10m";

pub(super) async fn etcdctl(shell: &Shell, args: &[&str]) -> Result<String> {
    let script = r#"program=$1 pki=$2; shift 2
        exec "$program" --endpoints=https://127.0.0.1:2379 --dial-timeout=2s --command-timeout=3s --cacert="$pki/ca.crt" \
          --cert="$pki/healthcheck-client.crt" --key="$pki/healthcheck-client.key" "$@""#;
    let (program, pki) = (paths::program(Artifact::Etcdctl), paths::pki("etcd"));
    let outcome = shell.run(script, &[&[program.as_str(), &pki], args].concat()).await;
    // etcdctl prints the error on its last line. The lines before it are the client's log.
    outcome.map_err(|error| anyhow!("{}", error.to_string().lines().last().unwrap_or_default()))
}

/// The status that a member reports.
pub struct Status {
    /// The member serves a linearizable read, so it is part of a quorum. Unlike `endpoint health`, the read also works
    /// during an alarm.
    pub has_quorum: bool,
    pub is_leader: bool,
    pub revision: i64,
    /// The size of the database, in bytes.
    pub size: u64,
    /// The active alarms of the whole etcd cluster: `NOSPACE` or `CORRUPT`.
    pub alarms: Vec<&'static str>,
}

const ALARMS: [&str; 2] = ["NOSPACE", "CORRUPT"];
/// This key is outside the API server's `/registry` prefix.
pub(super) const PROBE_KEY: &str = "/seatrial/probe";

/// Only a member that is part of a quorum can serve this read.
pub(super) async fn linearizable_read(shell: &Shell) -> Result<()> {
    etcdctl(shell, &["get", PROBE_KEY, "--consistency=l"]).await.map(drop)
}

pub(super) async fn has_quorum(shell: &Shell) -> bool {
    linearizable_read(shell).await.is_ok()
}

pub async fn status(shell: &Shell) -> Result<Status> {
    let (answer, has_quorum) =
        tokio::join!(etcdctl(shell, &["endpoint", "status", "--write-out=json"]), has_quorum(shell));
    let answer: serde_json::Value = serde_json::from_str(&answer.context("etcd does not answer")?)?;
    let status = &answer[0]["Status"];
    let errors = status["errors"].to_string();
    Ok(Status {
        has_quorum,
        is_leader: status["leader"] == status["header"]["member_id"],
        revision: status["header"]["revision"].as_i64().context("etcd's status has no revision")?,
        size: status["dbSize"].as_u64().context("etcd's status has no size")?,
        alarms: ALARMS.into_iter().filter(|alarm| errors.contains(alarm)).collect(),
    })
}

/// Writes a snapshot of a member's data, with its checksum, to `output`.
pub async fn snapshot(shell: &Shell, output: std::fs::File) -> Result<()> {
    let path = format!("{}/snapshot", paths::STATE);
    let saved = etcdctl(shell, &["snapshot", "save", &path, SLOW]).await;
    let sent = shell.fetch(r#"trap 'rm -f "$1" "$1.part"' EXIT; cat "$1""#, &[&path], output).await;
    saved.and(sent)
}
