//! Leader election, so that one control plane at a time runs the Machine controller.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use seatrial_api::Api;
use seatrial_render::machine_api::NAMESPACE;
use tokio::time::{Instant, sleep, timeout_at};

const NAME: &str = "machine-controller";
/// Another candidate takes over once the lease has not changed for this long, by its own clock.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The leader gives up after this long without a renewal, which is well before another takes over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Runs `work` whenever this node holds the lease, and drops it when the lease is lost.
pub(crate) async fn while_leading<F: Future<Output = ()>>(api: &Api, work: impl Fn() -> F) -> Result<()> {
    let mut candidate = Candidate::new(std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim());
    loop {
        if let Err(reason) = candidate.acquire_or_renew(api).await {
            tracing::debug!("not leading: {reason:#}");
            sleep(RETRY_PERIOD).await;
            continue;
        }
        tracing::info!("this control plane now runs the Machine controller");
        tokio::select! {
            () = work() => {}
            () = candidate.renew_until_lost(api) => tracing::warn!("the Machine controller's lease is lost"),
        }
    }
}

struct Candidate {
    identity: String,
    /// The last lease that was seen, and the local time when it changed. Other machines' clocks are not trusted.
    observed: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    fn new(identity: &str) -> Self {
        Self { identity: identity.into(), observed: None }
    }

    async fn renew_until_lost(&mut self, api: &Api) {
        let mut deadline = Instant::now() + RENEW_DEADLINE;
        loop {
            sleep(RETRY_PERIOD).await;
            let began = Instant::now();
            match timeout_at(deadline, self.acquire_or_renew(api)).await {
                Ok(Ok(())) => deadline = began + RENEW_DEADLINE,
                Ok(Err(_)) if began + RETRY_PERIOD < deadline => {}
                _ => return,
            }
        }
    }

    async fn acquire_or_renew(&mut self, api: &Api) -> Result<()> {
        let leases = api.namespaced::<Lease>(NAMESPACE);
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(live) = leases.get(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            return leases.create_if_absent(&Lease { metadata, spec }).await?.map(drop).context("another was first");
        };
        let held = live.spec.unwrap_or_default();
        ensure!(self.may_take(&held, Instant::now()), "{} holds the lease", held.holder_identity.unwrap_or_default());
        leases.replace(NAME, &Lease { metadata: live.metadata, spec }).await?;
        Ok(())
    }

    fn may_take(&mut self, held: &LeaseSpec, now: Instant) -> bool {
        self.observed.take_if(|(observed, _)| observed != held);
        let (_, unchanged_since) = self.observed.get_or_insert_with(|| (held.clone(), now));
        held.holder_identity.as_ref() == Some(&self.identity) || now - *unchanged_since > LEASE_DURATION
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_is_taken_only_after_it_has_not_changed_for_its_duration() {
        let lease = |holder: &str, renewed| LeaseSpec {
            holder_identity: Some(holder.into()),
            renew_time: Some(MicroTime(Timestamp::from_second(renewed).unwrap())),
            ..LeaseSpec::default()
        };
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut candidate = Candidate::new("a");
        assert!(candidate.may_take(&lease("a", 0), after(0)));
        assert!(!candidate.may_take(&lease("b", 1), after(100)));
        assert!(!candidate.may_take(&lease("b", 2), after(114)));
        assert!(!candidate.may_take(&lease("b", 2), after(128)));
        assert!(candidate.may_take(&lease("b", 2), after(130)));
    }
}
