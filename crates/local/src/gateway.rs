//! The process that holds a cluster's network namespace: a bridge, a router, and the API's port on the host.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::thread::UnshareFlags;
use seatrial_base::files;
use seatrial_render::ApiEndpoints;

use crate::cluster::{PID, SETTINGS};
use crate::{LocalCluster, NetworkSettings};

/// slirp4netns forwards DNS at the third address of the uplink's network.
const UPLINK_DNS: &str = "169.254.77.3";
pub(crate) const BRIDGE: &str = "machines";
pub(crate) const API_ENDPOINTS: &str = "balancer.json";

pub(crate) fn run(folder: &Path) -> Result<()> {
    let settings: NetworkSettings = files::read_json(&folder.join(SETTINGS))?.context("no settings")?;
    // The socket stays in the host's namespace, while connections made from here on start in the cluster's.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.api_port));
    let listener = listener.with_context(|| format!("cannot listen on port {}", settings.api_port))?;
    unshare(UnshareFlags::NEWNET)?;
    set_up(&settings)?;
    if !folder.join(API_ENDPOINTS).exists() {
        files::write_json(
            &folder.join(API_ENDPOINTS),
            &ApiEndpoints { servers: Vec::new(), authority: String::new() },
            0o600,
        )?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let balancer = seatrial_agent::follow::<ApiEndpoints>(&folder.join(API_ENDPOINTS))?;
        listener.set_nonblocking(true)?;
        std::fs::write(folder.join(PID), std::process::id().to_string())?;
        let id = folder
            .parent()
            .and_then(|cluster| cluster.file_name()?.to_str())
            .context("the folder is in no cluster's folder")?;
        let cluster = LocalCluster::new(id, Path::new(seatrial_base::process::SELF));
        let proxy =
            seatrial_agent::proxy::serve(tokio::net::TcpListener::from_std(listener)?, || balancer.borrow().clone());
        tokio::try_join!(proxy, cluster.serve_reboots()).map(drop)
    })
}

fn set_up(NetworkSettings { machines, inner, .. }: &NetworkSettings) -> Result<()> {
    let address = NetworkSettings::gateway_address(*machines);
    // These sysctls affect only the new namespace. ICMP errors are not rate-limited, so no client waits for a timeout.
    for (name, value) in [("ip_forward", "1"), ("icmp_ratemask", "0")] {
        std::fs::write(format!("/proc/sys/net/ipv4/{name}"), value)?;
    }
    // The link-local range is blocked too, because a cloud's metadata service there has this computer's credentials.
    let closed = inner.iter().map(ToString::to_string).chain(["169.254.0.0/16".into()]);
    let closed: String = closed.map(|network| format!("route add unreachable {network}\n")).collect();
    // The bridge gets a fixed MAC address, or it would take a port's and change it as machines are added and removed.
    let links = format!(
        "link set lo up\nlink add {BRIDGE} address 02:00:00:00:00:01 up type bridge\n\
         address add {address}/{} dev {BRIDGE}\n{closed}",
        machines.prefix_len()
    );
    feed(Command::new("ip").args(["-batch", "-"]), &links)?;
    let rules = format!(
        "table ip seatrial {{
           chain dns {{
             type nat hook prerouting priority dstnat
             ip daddr {address} meta l4proto {{ tcp, udp }} th dport 53 dnat to {UPLINK_DNS}
           }}
           chain outside {{
             type nat hook postrouting priority srcnat
             oifname \"uplink\" masquerade
           }}
         }}\n"
    );
    feed(Command::new("nft").args(["-f", "-"]), &rules)
}

pub(crate) fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: only unsharing the file descriptor table is unsafe, and no caller does that.
    unsafe { rustix::thread::unshare_unsafe(flags) }.context("cannot make namespaces")
}

/// Runs a program with `script` on its standard input. Its error output is written to this process's log.
pub(crate) fn feed(command: &mut Command, script: &str) -> Result<()> {
    let program = command.get_program().display().to_string();
    let mut child = command.stdin(Stdio::piped()).spawn().with_context(|| format!("cannot run {program}"))?;
    child.stdin.take().context("no pipe")?.write_all(script.as_bytes())?;
    ensure!(child.wait()?.success(), "{program} failed");
    Ok(())
}
