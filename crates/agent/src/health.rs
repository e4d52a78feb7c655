//! Starts systemd units and checks their health. A failure includes the end of the unit's log.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Identity};
use seatrial_base::process::call;
use seatrial_base::retry::Retry;
use seatrial_render::HealthCheck;

use crate::cri::{CriError, Runtime};
use crate::images;

const LOG_LINES: &str = "--lines=25";
const LONGEST_LOG_LINE: usize = 400;

/// Builds a client that trusts only the CA file `authority`, and presents the `.crt` and `.key` at `identity`.
pub(crate) fn client(authority: Option<&str>, identity: Option<&str>) -> ClientBuilder {
    let authority = authority.and_then(|path| Certificate::from_pem(&std::fs::read(path).ok()?).ok());
    let builder = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(5)).tls_certs_only(authority);
    let pem = |stem: &str| {
        Some([std::fs::read(format!("{stem}.crt")).ok()?, std::fs::read(format!("{stem}.key")).ok()?].concat())
    };
    // A file that is missing or damaged shows as a failed handshake.
    match identity.and_then(pem).and_then(|pem| Identity::from_pem(&pem).ok()) {
        Some(identity) => builder.identity(identity),
        None => builder,
    }
}

pub(crate) struct Expectation<'a> {
    pub probe: Option<&'a HealthCheck>,
    pub stands_on: Option<&'a str>,
    pub timeout: Duration,
    /// How long the unit must stay up once healthy. Some components answer just before they hit a fatal error.
    pub steady_for: Duration,
}

/// Starts or restarts a unit, and waits until it is healthy. The wait fails early if its process exits.
pub(crate) async fn bring_up(unit: &str, verb: &str, expectation: &Expectation<'_>) -> Result<()> {
    let mut culprit = unit;
    let outcome = async {
        // systemd reports a process that got SIGSTOP as active, but it would never answer.
        let _ = call("systemctl", &["kill", "--kill-who=main", "--signal=CONT", unit]).await;
        let started = tokio::time::timeout(expectation.timeout, call("systemctl", &[verb, unit])).await;
        ensure!(started.is_ok_and(|started| started.is_ok()), "did not start");
        let Some(probe) = expectation.probe else { return Ok(()) };
        let units: Vec<_> = expectation.stands_on.into_iter().chain([unit]).collect();
        let processes = call("systemctl", &[&["show", "--value", "-p", "MainPID"], &units[..]].concat()).await?;
        let mut all_run = || {
            let ended =
                processes.split_whitespace().zip(&units).find(|(pid, _)| !Path::new("/proc").join(pid).exists());
            culprit = ended.map_or(unit, |(_, unit)| unit);
            ended.is_none()
        };
        let http = match probe {
            HealthCheck::Get { authority, identity, .. } => {
                client(authority.as_deref(), identity.as_deref()).build()?
            }
            HealthCheck::Port(_) | HealthCheck::Runtime => client(None, None).build()?,
        };
        let lacks_plugin = |error: &anyhow::Error| error.downcast_ref().is_some_and(CriError::is_plugin_missing);
        let may_recover = |error: &anyhow::Error| all_run() && !lacks_plugin(error);
        if let Err(error) = Retry::polling(expectation.timeout).run_if(|| ask(probe, &http), may_recover).await {
            ensure!(all_run(), "exited");
            ensure!(!lacks_plugin(&error), "has not loaded its CRI plugin");
            bail!("is not healthy after {} s ({error:#})", expectation.timeout.as_secs());
        }
        let steady_from = tokio::time::Instant::now() + expectation.steady_for;
        if matches!(probe, HealthCheck::Runtime) && images::has_pause_archive() {
            // The new configuration may point containerd at another image store.
            images::import().await.map_err(|error| anyhow!("cannot import the images ({error:#})"))?;
            let outcome = Runtime::connect().await?.run_sandbox(false).await;
            outcome.map_err(|error| anyhow!("cannot start a pod ({error:#})"))?;
        }
        tokio::time::sleep_until(steady_from).await;
        ensure!(all_run(), "exited");
        Ok(())
    };
    match outcome.await {
        Ok(()) => Ok(()),
        Err(what) => Err(with_log(culprit, &what.to_string()).await),
    }
}

async fn ask(probe: &HealthCheck, http: &reqwest::Client) -> Result<()> {
    match probe {
        HealthCheck::Port(port) => drop(tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await?),
        HealthCheck::Runtime => drop(Runtime::connect().await?),
        HealthCheck::Get { url, .. } => {
            let answer = http.get(url).send().await?;
            if !answer.status().is_success() {
                let (status, text) = (answer.status(), answer.text().await?);
                bail!(
                    "{status} {}",
                    text.lines().filter(|line| line.starts_with("[-]")).collect::<Vec<_>>().join(", ")
                );
            }
        }
    }
    Ok(())
}

/// Fails if a unit has failed, or is waiting for systemd to restart it.
pub(crate) async fn none_is_failing(units: &[String]) -> Result<()> {
    let args: Vec<_> = ["show", "-p", "Id,SubState"].into_iter().chain(units.iter().map(String::as_str)).collect();
    for unit in call("systemctl", &args).await?.split("\n\n") {
        let value = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        if matches!(value("SubState="), "auto-restart" | "failed") {
            return Err(with_log(value("Id=").trim_end_matches(".service"), "exited").await);
        }
    }
    Ok(())
}

async fn with_log(unit: &str, what: &str) -> anyhow::Error {
    let _ = call("journalctl", &["--sync"]).await;
    let log = call("journalctl", &["--unit", unit, LOG_LINES, "--output=cat", "--no-pager"]).await;
    let log = log.unwrap_or_else(|error| format!("cannot read them: {error}"));
    let lines: String =
        log.lines().map(|line| format!("\n  | {}", &line[..line.floor_char_boundary(LONGEST_LOG_LINE)])).collect();
    anyhow!("{unit} {what}; its last log lines:{lines}")
}

/// Tells systemd's watchdog that the agent is alive, from the one thread that does all its work.
pub(crate) async fn feed_watchdog() -> Result<()> {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return Ok(()) };
    loop {
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]) {
            tracing::warn!("cannot notify systemd: {error}");
        }
        tokio::time::sleep(timeout / 5).await;
    }
}
