use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::select_ok;
use seatrial_base::{ExitCode, Failure, Unit};
use seatrial_engine::{Field, Fields, Found, Resource, ResourceId, ResourceMeta, Scope};

use super::client::{PROBE_KEY, RETRY, SLOW, Status, etcdctl, status};
use super::quorum::EtcdMembers;

/// etcd's alarms. After NOSPACE, etcd refuses every write until the alarm is disarmed, even if there is room again.
pub struct Alarms {
    /// The list must have at least one member.
    pub quorum: EtcdMembers,
}

impl Alarms {
    fn fields(alarms: &[&str]) -> Fields {
        let text = if alarms.is_empty() { "none".into() } else { alarms.join(", ") };
        [("alarms".into(), Field::text(text))].into()
    }

    async fn status(&self) -> Result<Status> {
        let asked = self.quorum.0.iter().map(|(_, shell)| Box::pin(status(shell)));
        Ok(select_ok(asked).await?.0)
    }
}

#[async_trait]
impl Resource for Alarms {
    fn meta(&self) -> ResourceMeta {
        let members = self.quorum.0.iter().map(|(node, _)| ResourceId::Unit(node.name.clone(), Unit::Etcd));
        // The API cannot be the parent, since the alarms matter most when it is down.
        let parent = ResourceId::Installation(self.quorum.0[0].0.name.clone());
        ResourceMeta::new(ResourceId::EtcdAlarms, Scope::Cluster, "etcd's alarms", ExitCode::Bootstrap)
            .parent(parent)
            .needs(members)
    }

    fn wanted(&self) -> Fields {
        Self::fields(&[])
    }

    async fn observe(&self) -> Result<Found> {
        Ok(self.status().await.map_or(Found::Unknown, |status| Found::Present(Self::fields(&status.alarms))))
    }

    async fn apply(&self) -> Result<()> {
        let status = RETRY.run(|| self.status()).await?;
        if status.alarms.contains(&"CORRUPT") {
            let failure = Failure::new(ExitCode::NotStable, "etcd has found that a member's data is corrupt");
            let help = "`etcdctl alarm list` names the member: delete its /var/lib/etcd/member and apply again, which \
                        copies the data from the others; or run `seatrial restore`";
            return Err(failure.help(help).into());
        }
        if status.alarms.is_empty() {
            return Ok(());
        }
        // Compaction fails if the API server has already compacted to this revision, which is harmless.
        let _ = self.quorum.ask(None, &["compact", "--physical", &status.revision.to_string(), SLOW]).await;
        for (node, shell) in &self.quorum.0 {
            etcdctl(shell, &["defrag", SLOW]).await.with_context(|| format!("cannot defragment {}", node.name))?;
        }
        self.quorum.ask(None, &["alarm", "disarm"]).await?;
        // Only a write shows whether the data fits the quota now.
        if self.quorum.ask(None, &["put", PROBE_KEY, "1"]).await.is_err() {
            let size = self.status().await?.size >> 20;
            let message = format!("etcd is full: it holds {size} MiB after compaction, and refuses all writes");
            let help = "raise `kubernetes.etcd.args.quota-backend-bytes`, or delete objects; then apply again";
            return Err(Failure::new(ExitCode::NotStable, message).help(help).into());
        }
        self.quorum.ask(None, &["del", PROBE_KEY]).await.map(drop)
    }
}
