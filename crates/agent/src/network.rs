//! Sets up a node's part of the pod network: IP forwarding, a route to each other node's pods, and masquerading.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use seatrial_base::files;
use seatrial_base::process::{call, command, run_with};
use seatrial_render::AgentConfig;
use seatrial_render::paths::METADATA_ADDRESS;
use tokio::sync::watch;

use crate::firewall_cleanup;
use crate::protocol::NETWORK_BEFORE;

/// This protocol number distinguishes seatrial's routes from all others.
const ROUTE_PROTOCOL: &str = "83";
const ORIGINAL_SYSCTLS: &str = "/var/lib/seatrial/sysctls.json";
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";
const SYSCTLS: [&str; 2] = ["/proc/sys/net/ipv4/ip_forward", BRIDGE_FILTER];
/// kube-proxy sets this sysctl. The agent only records its original value, to restore it later.
const ROUTE_LOCALNET: &str = "/proc/sys/net/ipv4/conf/all/route_localnet";

/// The setup is repeated, because a network manager or a firewall drops unknown routes and rules when it reloads.
const RECHECK: Duration = Duration::from_secs(15);

pub(crate) async fn keep_up(mut config: watch::Receiver<AgentConfig>) -> Result<()> {
    loop {
        let _ = tokio::time::timeout(RECHECK, config.changed()).await;
        let current = config.borrow_and_update().clone();
        if let Err(error) = set_up(&current).await {
            tracing::warn!("{error:#}");
        }
    }
}

pub(crate) async fn set_up(config: &AgentConfig) -> Result<()> {
    if !Path::new(BRIDGE_FILTER).exists() {
        call("modprobe", &["br_netfilter"]).await.context("cannot load the kernel module br_netfilter")?;
    }
    if !Path::new(ORIGINAL_SYSCTLS).exists() {
        let read = |path: &&'static str| Ok((*path, std::fs::read_to_string(path)?));
        let originals = SYSCTLS.iter().chain([&ROUTE_LOCALNET]).map(read).collect::<Result<BTreeMap<_, _>>>()?;
        files::write_json(Path::new(ORIGINAL_SYSCTLS), &originals, 0o644)?;
    }
    for path in SYSCTLS {
        std::fs::write(path, "1").with_context(|| format!("cannot set {path}"))?;
    }
    if config.is_in_cloud {
        hide_metadata().await?;
    }
    if !config.routed.is_empty() {
        tokio::try_join!(routes(config), firewall(config))?;
    }
    Ok(())
}

async fn routes(config: &AgentConfig) -> Result<()> {
    let others = config.nodes.iter().filter(|(name, ..)| *name != config.node);
    let mut missing: std::collections::BTreeSet<_> =
        others.map(|(_, address, pods)| format!("{pods} via {address}")).collect();
    let mut batch = String::new();
    for line in call("ip", &["-4", "route", "show", "proto", ROUTE_PROTOCOL]).await?.lines() {
        let route = line.split(' ').take(3).collect::<Vec<_>>().join(" ");
        if !missing.remove(&route) {
            let _ = writeln!(batch, "route delete {route} proto {ROUTE_PROTOCOL}");
        }
    }
    batch.extend(missing.iter().map(|route| format!("route replace {route} proto {ROUTE_PROTOCOL}\n")));
    if !batch.is_empty() {
        let mut ip = command("ip");
        run_with(ip.args(["-force", "-batch", "-"]), batch.as_bytes()).await.context("cannot set the pod routes")?;
    }
    Ok(())
}

async fn firewall(config: &AgentConfig) -> Result<()> {
    let (.., own) = config.nodes.iter().find(|(name, ..)| *name == config.node).context("this node is not listed")?;
    let inside: String =
        config.routed.iter().map(|pods| format!("-A SEATRIAL-POSTROUTING -d {pods} -j RETURN\n")).collect();
    let rules = format!(
        "*nat\n:SEATRIAL-POSTROUTING - [0:0]\n{inside}-A SEATRIAL-POSTROUTING -s {own} ! -d 224.0.0.0/4 -j MASQUERADE\nCOMMIT\n\
         *filter\n:SEATRIAL-FORWARD - [0:0]\n-A SEATRIAL-FORWARD -s {own} -j ACCEPT\n-A SEATRIAL-FORWARD -d {own} -j ACCEPT\nCOMMIT\n"
    );
    restore("iptables", &rules).await?;
    hook("nat", "POSTROUTING").await?;
    hook("filter", "FORWARD").await
}

/// Blocks pods from the instance's metadata and credentials. Port 53 stays open, as GCP serves DNS on that address.
async fn hide_metadata() -> Result<()> {
    let rule = format!("-A SEATRIAL-PREROUTING -d {METADATA_ADDRESS} -p tcp ! --dport 53 -j DROP");
    restore("iptables", &format!("*mangle\n:SEATRIAL-PREROUTING - [0:0]\n{rule}\nCOMMIT\n")).await?;
    hook("mangle", "PREROUTING").await
}

/// Makes a built-in chain jump to ours.
async fn hook(table: &str, chain: &str) -> Result<()> {
    let jump =
        async |verb| call("iptables", &["-w", "-t", table, verb, chain, "-j", &format!("SEATRIAL-{chain}")]).await;
    if jump("-C").await.is_err() {
        jump("-A").await?;
    }
    Ok(())
}

pub(crate) async fn restore(program: &str, rules: &str) -> Result<()> {
    let mut restore = command(format!("{program}-restore"));
    run_with(restore.args(["-w", "--noflush"]), rules.as_bytes()).await.map(drop).context("cannot set firewall rules")
}

/// Undoes this module's work, and that of kube-proxy, the kubelet and the CNI plugins. `is_our_pod` is given a
/// sandbox's id or its network namespace's name.
pub(crate) async fn tear_down(is_our_pod: &dyn Fn(&str) -> bool) -> Result<()> {
    let before = String::from_utf8(files::read(Path::new(NETWORK_BEFORE))?.unwrap_or_default())?;
    let was_there = |entry: &str| before.lines().any(|line| line == entry);
    call("ip", &["-4", "route", "flush", "proto", ROUTE_PROTOCOL]).await?;
    if !was_there("link cni0") && call("ip", &["link", "show", "cni0"]).await.is_ok() {
        call("ip", &["link", "delete", "cni0"]).await?;
    }
    for line in call("ip", &["netns", "list"]).await?.lines() {
        let name = line.split(' ').next().unwrap_or(line);
        if is_our_pod(name) {
            call("ip", &["netns", "delete", name]).await?;
        }
    }
    for program in ["iptables", "ip6tables"] {
        let saved = match call(&format!("{program}-save"), &[]).await {
            // A host without IPv6 has no such tables, and so none of our rules in them.
            Err(_) if program == "ip6tables" => continue,
            saved => saved.context("cannot read the firewall's rules")?,
        };
        let was_there = |table: &str, chain: &str| was_there(&format!("{program} {table} {chain}"));
        restore(program, &firewall_cleanup::script(&saved, &was_there, is_our_pod)).await?;
    }
    for (path, value) in files::read_json::<BTreeMap<String, String>>(Path::new(ORIGINAL_SYSCTLS))?.unwrap_or_default()
    {
        files::unless_missing(std::fs::write(&path, value)).with_context(|| format!("cannot restore {path}"))?;
    }
    Ok(())
}
