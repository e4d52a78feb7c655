//! Real machines for the instances, and a network that does only what the cloud's rules and routes allow.
//!
//! All machines share one bridge. The bridge's namespace is the router, the internet and the test's own computer.

use std::collections::HashMap;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use ipnet::Ipv4Net;
use seatrial_artifacts::Cache;
use seatrial_base::process;
use seatrial_base::progress::Silent;
use seatrial_cloud::locked;
use seatrial_local::{LocalCluster, NetworkSettings};
use tokio::net::{TcpListener, TcpSocket};

use crate::cloud::{COMPUTER, Cloud, Shared};
use crate::topology::{Balancer, Machine, Rule, Topology};

const NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 16);
const ROUTER: &str = "10.0.0.1";
const API_PORT: u16 = 6443;
/// One of the addresses that Google's health checks come from.
pub(crate) const PROBE: Ipv4Addr = Ipv4Addr::new(35, 191, 0, 1);

/// What a guest agent or cloud-init would do. The script comes on standard input.
const FIRST_BOOT: &str = r#"
user=$1 keys=$2 host_key=$3
cat >/root/first-boot
useradd -m -p '*' "$user"
echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/cloud
install -d -o "$user" "/home/$user/.ssh"
echo "$keys" | install -m 600 -o "$user" /dev/stdin "/home/$user/.ssh/authorized_keys"
cd /etc/ssh
rm -rf ssh_host_* /etc/systemd/system/ssh.service.d
if [ "$host_key" ]; then (umask 077; echo "$host_key" >ssh_host_ed25519_key); else ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key; fi
# OpenSSH's first choices take far more of the test's cores than these.
printf 'Ciphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256\n' >sshd_config.d/fast.conf
systemctl daemon-reload
systemctl restart ssh
[ ! -s /root/first-boot ] || systemd-run --quiet --unit first-boot bash /root/first-boot
ssh-keygen -y -f ssh_host_ed25519_key"#;

pub(crate) struct Machines {
    pub site: LocalCluster,
    has_vpn: bool,
    balancers: Mutex<Vec<Balancer>>,
}

pub(crate) fn run(program: &str, args: &[&str], input: &str) -> Result<()> {
    let mut child = Command::new(program).args(args).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{program}: {}\n{input}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Machines {
    pub fn start(binary: &Path, has_vpn: bool) -> Result<Self> {
        let site = LocalCluster::new(&format!("cloud-{}", rustix::thread::gettid().as_raw_nonzero()), binary);
        site.create()?;
        block_on(async {
            site.unpack(&seatrial_local::image(&Cache::of_user()?, None, &Silent).await?, Vec::new()).await?;
            site.start_network(&NetworkSettings { machines: NETWORK, inner: Vec::new(), api_port: 0 }).await
        })?;
        let network = std::fs::File::open(format!("/proc/{}/ns/net", site.gateway().context("no gateway")?))?;
        rustix::thread::move_into_link_name_space(network.as_fd(), None)?;
        // With redirects, the machines would learn to reach each other's pods without the cloud's routes.
        for link in ["all", "machines"] {
            std::fs::write(format!("/proc/sys/net/ipv4/conf/{link}/send_redirects"), "0")?;
        }
        let own = [COMPUTER, PROBE, Ipv4Addr::new(169, 254, 169, 254)]
            .map(|address| format!("address add {address}/32 dev lo\n"));
        run("ip", &["-batch", "-"], &own.concat())?;
        Ok(Self { site, has_vpn, balancers: Mutex::default() })
    }

    pub fn destroy(&self) -> Result<()> {
        block_on(self.site.destroy())
    }

    /// Makes the machines and the network match the cloud, for ever.
    pub async fn follow<C: Cloud>(self: Arc<Self>, shared: Arc<Shared<C>>) {
        tokio::spawn(self.clone().check_health());
        let (mut changes, mut made, mut routes) = (shared.changes.subscribe(), HashMap::new(), Vec::new());
        loop {
            changes.mark_unchanged();
            let topology = locked(&shared.cloud).topology();
            if let Err(error) = self.match_topology(&topology, &mut made, &mut routes, &shared).await {
                eprintln!("the simulator's machines: {error:#}");
            }
            let _ = changes.changed().await;
        }
    }

    /// `made` has each machine as it was last set up, with the addresses that it had for balancers.
    async fn match_topology<C: Cloud>(
        self: &Arc<Self>,
        topology: &Topology,
        made: &mut HashMap<String, (Machine, Vec<Ipv4Addr>)>,
        routes: &mut Vec<(String, Ipv4Addr)>,
        shared: &Shared<C>,
    ) -> Result<()> {
        let gone: Vec<_> = made.extract_if(|_, (old, _)| topology.machines.iter().all(|it| it.id != old.id)).collect();
        try_join_all(gone.iter().map(|(name, _)| self.site.discard(name))).await?;
        self.set_router(topology, routes)?;
        let set_up = async |machine: &Machine| {
            let is_its = |it: &&Balancer| {
                it.source.is_none() && it.backends.iter().any(|backend| backend.to_string() == machine.address)
            };
            let now =
                (machine.clone(), topology.balancers.iter().filter(is_its).map(|it| it.frontend).collect::<Vec<_>>());
            let old = made.get(&machine.name);
            if old == Some(&now) || old.is_none() && !machine.is_running {
                return anyhow::Ok(None);
            }
            if !machine.is_running {
                return self.site.halt(&machine.name).await.map(|()| Some(now));
            }
            if old.is_none_or(|(old, _)| !old.is_running) {
                self.site.boot(&machine.name, machine.address.parse()?, NETWORK).await?;
            }
            self.set_interface(machine, &now.1)?;
            if old.is_none() {
                let words = ["sh", "-ec", FIRST_BOOT, "sh", &machine.user, &machine.keys.join("\n"), &machine.host_key];
                let key = process::run_with(
                    self.site.enter(&machine.name, &words)?.stdin(Stdio::null()),
                    machine.script.as_bytes(),
                )
                .await?;
                locked(&shared.cloud).publish_host_key(&machine.name, &key);
            }
            Ok(Some(now))
        };
        let outcomes = join_all(topology.machines.iter().map(set_up)).await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(|now| made.extend(now.map(|now| (now.0.name.clone(), now)))))
    }

    fn set_router(self: &Arc<Self>, topology: &Topology, routes: &mut Vec<(String, Ipv4Addr)>) -> Result<()> {
        let stale = routes.iter().filter(|route| !topology.routes.contains(route));
        let mut batch: String = stale.map(|(pods, _)| format!("route delete {pods}\n")).collect();
        batch.extend(topology.routes.iter().map(|(pods, hop)| format!("route replace {pods} via {hop}\n")));
        routes.clone_from(&topology.routes);
        let mut rules = String::new();
        for (public, machine) in topology.machines.iter().filter_map(|it| Some((it.public_address.as_ref()?, it))) {
            batch += &format!("route replace {public} dev machines src {COMPUTER}\n");
            rules += &format!("ip daddr {public} dnat to {}\n", machine.address);
        }
        let known = std::mem::replace(&mut *locked(&self.balancers), topology.balancers.clone());
        let proxies = topology.balancers.iter().filter(|it| known.iter().all(|old| old.frontend != it.frontend));
        let proxies: Vec<_> = proxies.filter_map(|it| Some((it.frontend, it.source?))).collect();
        batch.extend(
            proxies
                .iter()
                .flat_map(|(frontend, source)| [frontend, source])
                .map(|it| format!("address replace {it}/32 dev lo\n")),
        );
        run("ip", &["-batch", "-"], &batch)?;
        for (frontend, source) in proxies {
            tokio::spawn(self.clone().proxy(frontend, source));
        }
        let closed = if self.has_vpn {
            String::new()
        } else {
            format!("ip saddr {ROUTER} ct state new meta l4proto tcp reject")
        };
        let table = format!(
            "table ip cloud\ndelete table ip cloud\ntable ip cloud {{\nchain public {{\ntype nat hook output priority -100\n{rules}}}\n\
             chain private {{\ntype filter hook output priority 0\n{closed}\n}}\n}}\n"
        );
        run("nft", &["-f", "-"], &table)
    }

    fn set_interface(&self, machine: &Machine, frontends: &[Ipv4Addr]) -> Result<()> {
        let set = |key: &str, items: &[String]| {
            if items.is_empty() { String::new() } else { format!("{key} {{ {} }} ", items.join(", ")) }
        };
        let line = |rule: &Rule| {
            let protocol = match rule.protocol.as_str() {
                "all" | "any" => String::new(),
                "ipip" | "ip_in_ip" => "meta l4proto 4 ".into(),
                other => format!("meta l4proto {other} "),
            };
            format!(
                "{}{}{protocol}{}accept\n",
                set("ip saddr", &rule.from),
                set("ip daddr", &rule.to),
                set("th dport", &rule.ports)
            )
        };
        let admitted: String = machine.admitted.iter().filter(|rule| !rule.from.is_empty()).map(line).collect();
        let own: Vec<_> = frontends.iter().map(ToString::to_string).chain([machine.address.clone()]).collect();
        let spoofed =
            if machine.forwards { String::new() } else { format!("oifname eth0 {}drop", set("ip saddr !=", &own)) };
        let table = format!(
            "table ip cloud\ndelete table ip cloud\ntable ip cloud {{\nchain inbound {{\ntype filter hook prerouting priority -160\n\
             iifname != eth0 accept\nct state established,related accept\n{admitted}drop\n}}\n\
             chain outbound {{\ntype filter hook postrouting priority 200\n{spoofed}\n}}\n}}\n"
        );
        let pid = self.site.machine(&machine.name).context("it has stopped")?.to_string();
        run("nsenter", &["--target", &pid, "--net", "nft", "-f", "-"], &table)?;
        // The hairpin: a backend takes the balancer's address for its own, and so can never reach another through it.
        let frontends: String =
            frontends.iter().map(|frontend| format!("address replace {frontend}/32 dev lo\n")).collect();
        run("nsenter", &["--target", &pid, "--net", "ip", "-batch", "-"], &frontends)
    }

    /// Keeps each passthrough balancer's packets going to a backend that is ready.
    async fn check_health(self: Arc<Self>) -> Result<()> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .local_address(std::net::IpAddr::from(PROBE));
        let (client, mut chosen) = (client.timeout(Duration::from_secs(2)).build()?, HashMap::new());
        loop {
            let balancers = locked(&self.balancers).clone();
            for Balancer { frontend, mut backends, .. } in balancers.into_iter().filter(|it| it.source.is_none()) {
                backends.sort_by_key(|backend| chosen.get(&frontend) != Some(backend));
                for backend in backends {
                    let answer = client.get(format!("https://{backend}:{API_PORT}/readyz")).send().await;
                    if !answer.is_ok_and(|answer| answer.status().is_success()) {
                        continue;
                    }
                    if chosen.insert(frontend, backend) != Some(backend) {
                        let source = if NETWORK.contains(&frontend) { ROUTER.into() } else { COMPUTER.to_string() };
                        run("ip", &["-batch", "-"], &format!("route replace {frontend} via {backend} src {source}\n"))?;
                    }
                    break;
                }
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    async fn proxy(self: Arc<Self>, frontend: Ipv4Addr, source: Ipv4Addr) -> Result<()> {
        let listener = TcpListener::bind((frontend, API_PORT)).await?;
        loop {
            let (mut client, _) = listener.accept().await?;
            let backends: Vec<_> = locked(&self.balancers)
                .iter()
                .filter(|it| it.frontend == frontend)
                .flat_map(|it| it.backends.clone())
                .collect();
            tokio::spawn(async move {
                for backend in backends {
                    let socket = TcpSocket::new_v4()?;
                    socket.bind(SocketAddr::from((source, 0)))?;
                    if let Ok(Ok(mut server)) =
                        tokio::time::timeout(Duration::from_secs(1), socket.connect((backend, API_PORT).into())).await
                    {
                        [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
                        return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
                    }
                }
                Ok(())
            });
        }
    }
}
