//! Plain SSH hosts, made of the local platform's machines: systemd, sshd, iproute2, iptables and sudo.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;

use seatrial_artifacts::Cache;
use seatrial_base::progress::Silent;
use seatrial_local::{LocalCluster, NetworkSettings};

use super::schedule::{Demand, Turn};
use super::{BINARY, Outcome, Project, assert_same_lines, block_on, isolate_as, sh};

pub const NETWORK: &str = "10.77.0.0/24";
/// The test's own address among the hosts.
pub const GATEWAY: &str = "10.77.0.1";
/// Each host is sent half a gigabyte. OpenSSH's first choices take far more of the cores than these.
const FAST_SSH: &str = r"Ciphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256\n";

pub struct Hosts {
    site: LocalCluster,
    keys: tempfile::TempDir,
    _turn: Option<Turn>,
}

pub fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, 10 + host)
}

/// A pool's `platform`, in flow style.
fn pool(hosts: &[u8]) -> String {
    format!(
        "{{ssh: {{hosts: [{}]}}}}",
        hosts.iter().map(|host| format!("{{address: {}}}", address(*host))).collect::<Vec<_>>().join(", ")
    )
}

pub fn machines(control_planes: &[u8], workers: &[u8]) -> String {
    let compute =
        if workers.is_empty() { String::new() } else { format!("compute: [{{platform: {}}}]\n", pool(workers)) };
    format!("controlPlane: {{platform: {}}}\n{compute}", pool(control_planes))
}

impl Hosts {
    /// Boots `host1` and so on, with the user `admin`, and moves this thread into their network.
    pub fn boot(count: u8) -> Self {
        Self::boot_in_turn(count, Some(isolate_as(if count > 2 { Demand::Heavy } else { Demand::Ordinary })))
    }

    /// The same for a thread that is isolated already.
    pub fn boot_in_turn(count: u8, _turn: Option<Turn>) -> Self {
        let id = format!("hosts-{}", rustix::thread::gettid().as_raw_nonzero());
        let hosts = Self { site: LocalCluster::new(&id, Path::new(BINARY)), keys: tempfile::tempdir().unwrap(), _turn };
        hosts.site.create().unwrap();
        block_on(async {
            let image = seatrial_local::image(&Cache::of_user().unwrap(), None, &Silent).await.unwrap();
            hosts.site.unpack(&image, Vec::new()).await.unwrap();
            let network = NetworkSettings { machines: NETWORK.parse().unwrap(), inner: Vec::new(), api_port: 0 };
            hosts.site.start_network(&network).await.unwrap();
        });
        let network = std::fs::File::open(format!("/proc/{}/ns/net", hosts.site.gateway().unwrap())).unwrap();
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();

        let keys = hosts.keys.path().display();
        let public = sh(&format!("ssh-keygen -q -t ed25519 -N '' -f {keys}/id; cat {keys}/id.pub"));
        let mut known = String::new();
        for host in 1..=count {
            hosts.power_on(host);
            let set_up = format!(
                "useradd -m -p '*' admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
                 touch ~admin/.sudo_as_admin_successful
                 install -d -o admin ~admin/.ssh; echo '{}' | install -m 600 -o admin /dev/stdin ~admin/.ssh/authorized_keys
                 cd /etc/ssh; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key; rm -r /etc/systemd/system/ssh.service.d
                 printf '{FAST_SSH}' >sshd_config.d/fast.conf
                 systemctl daemon-reload; systemctl start ssh; cat ssh_host_ed25519_key.pub",
                public.trim()
            );
            known += &format!("{} {}", address(host), hosts.run(host, &set_up));
        }
        std::fs::write(hosts.keys.path().join("known_hosts"), known).unwrap();
        hosts
    }

    pub fn power_on(&self, host: u8) {
        block_on(self.site.boot(&format!("host{host}"), address(host), NETWORK.parse().unwrap())).unwrap();
        self.run(host, "systemctl start ssh.socket");
    }

    /// As a power cut would: the link goes first, so that no peer is told of anything.
    pub fn cut_power(&self, host: u8) {
        self.run(host, "ip link set eth0 down");
        block_on(self.site.halt(&format!("host{host}"))).unwrap();
    }

    #[track_caller]
    pub fn run(&self, host: u8, script: &str) -> String {
        let mut command = self.site.enter(&format!("host{host}"), &["sh", "-ec", script]).unwrap();
        Outcome::of(command.as_std_mut().stdin(Stdio::null())).ok()
    }

    /// Everything on a host that seatrial could leave behind.
    pub fn inventory(&self, host: u8) -> String {
        let script = "find /etc /opt /usr/local /usr/libexec /var/lib /var/log /home /root /srv -path /var/log/journal -prune -o \
                        -path /var/lib/systemd -prune -o -path /var/lib/wtmpdb -prune -o -path /var/log/wtmp.db -prune -o -print | sort
                      cat ~admin/.ssh/authorized_keys; ip -br link | cut -d@ -f1; ip route; ip netns list; iptables-save | grep '^-A' || true
                      cat /proc/sys/net/ipv4/ip_forward; grep -E 'kube|container' /proc/mounts || true
                      ps -eo comm | grep -E 'kube|etcd|container|seatrial|coredns|catatonit|sleep' || true";
        self.run(host, script)
    }

    #[track_caller]
    pub fn assert_as_before(&self, host: u8, before: &str) {
        assert_same_lines(before, &self.inventory(host));
    }

    /// A folder with the login's key and the hosts' keys, and `rest` after the platform.
    pub fn project(&self, rest: &str) -> Project {
        let project = Project::new(&config(rest));
        for file in ["id", "known_hosts"] {
            std::fs::copy(self.keys.path().join(file), project.path(file)).unwrap();
        }
        project
    }
}

pub fn config(rest: &str) -> String {
    let source = if rest.contains("artifacts:") { "" } else { "artifacts: {source: packages}\n" };
    format!(
        "apiVersion: v1\nmetadata: {{name: test}}\nplatform: {{ssh: {{user: admin, privateKeyFile: ./id, knownHostsFile: ./known_hosts}}}}\n{source}{rest}"
    )
}

impl Drop for Hosts {
    fn drop(&mut self) {
        block_on(self.site.destroy()).unwrap();
    }
}
