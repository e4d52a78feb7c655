//! One control plane at a time runs the controller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use seatrial_api::Api;
use seatrial_render::api_path;
use seatrial_render::machine_api::NAMESPACE;
use serde_json::{Value, json};

/// Another takes over once the lease has not changed for this long, by its own clock.
const TERM: Duration = Duration::from_secs(15);
/// The holder gives up after this long without a renewal, which is well before that.
const GRACE: Duration = Duration::from_secs(10);
const BEAT: Duration = Duration::from_secs(2);

/// Runs `work` whenever this node holds the lease, and drops it when it may not.
pub(crate) async fn while_leading<F: Future<Output = Result<()>>>(api: &Api, work: impl Fn() -> F) -> Result<()> {
    let me = std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim().to_owned();
    let mut seen = (Value::Null, Instant::now());
    loop {
        if let Err(reason) = claim(api, &me, &mut seen).await {
            tracing::debug!("not leading: {reason:#}");
            tokio::time::sleep(BEAT).await;
            continue;
        }
        tracing::info!("this control plane now runs the Machine controller");
        let hold = async {
            let mut deadline = tokio::time::Instant::now() + GRACE;
            loop {
                tokio::time::sleep(BEAT).await;
                let began = tokio::time::Instant::now();
                match tokio::time::timeout_at(deadline, claim(api, &me, &mut seen)).await {
                    Ok(Ok(())) => deadline = began + GRACE,
                    Ok(Err(_)) if began + BEAT < deadline => {}
                    _ => return tracing::warn!("the Machine controller's lease is lost"),
                }
            }
        };
        tokio::select! {
            outcome = work() => outcome?,
            () = hold => {}
        }
    }
}

/// `seen` is the lease as it last changed, and when that was noticed.
async fn claim(api: &Api, me: &str, seen: &mut (Value, Instant)) -> Result<()> {
    let now = time::OffsetDateTime::now_utc();
    let renewed =
        format!("{}T{:02}:{:02}:{:02}.{:06}Z", now.date(), now.hour(), now.minute(), now.second(), now.microsecond());
    let mut lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "machine-controller", "namespace": NAMESPACE},
        "spec": {"holderIdentity": me, "leaseDurationSeconds": TERM.as_secs(), "renewTime": renewed},
    });
    let Some(live) = api.get(&api_path(&lease)).await? else {
        return api.create(&lease).await?.map(drop).context("another was first");
    };
    if live["spec"] != seen.0 {
        *seen = (live["spec"].clone(), Instant::now());
    }
    ensure!(
        live["spec"]["holderIdentity"] == me || seen.1.elapsed() > TERM,
        "{} holds the lease",
        live["spec"]["holderIdentity"]
    );
    lease["metadata"] = live["metadata"].clone();
    api.replace(&lease).await.map(drop)
}
