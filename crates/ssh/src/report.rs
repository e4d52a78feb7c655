//! The facts that `report.sh` collects on a host.

use std::net::Ipv4Addr;
use std::time::SystemTime;

use anyhow::Result;
use ipnet::Ipv4Net;
use seatrial_node::{Owner, Shell};
use seatrial_render::{UNIT_HEADER, paths};
use seatrial_spec::{Pool, Spec};

/// The paths that seatrial writes on every host, besides the folders and units that `report.sh` always checks.
const SHARED_PATHS: [&str; 7] = [
    "/etc/containerd/config.toml",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/pki/ca.crt",
    "/opt/cni/bin/bridge",
    "/opt/cni/bin/host-local",
    "/opt/cni/bin/loopback",
    "/opt/cni/bin/portmap",
];

pub(crate) struct Report {
    pub lines: String,
    /// How far the host's clock is ahead of this computer's, in seconds, beyond what the round trip can explain.
    pub clock_skew: i64,
}

impl Report {
    pub async fn ask(shell: &Shell, spec: &Spec, pool: &Pool, is_control_plane: bool) -> Result<Self> {
        use seatrial_spec::Component::{Containerd, KubeProxy, Kubelet};
        let runs_here =
            |component| component != Kubelet && (is_control_plane || matches!(component, Containerd | KubeProxy));
        let settings =
            spec.components.iter().filter(|(component, _)| runs_here(**component)).map(|(_, settings)| settings);
        let files = settings.chain([&pool.kubelet]).flat_map(|settings| &settings.files).map(|file| file.path.as_str());
        let args: Vec<_> = [paths::OWNER, UNIT_HEADER].into_iter().chain(SHARED_PATHS).chain(files).collect();
        let now = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs().cast_signed());
        let before = now();
        let mut report = Self { lines: shell.run(include_str!("report.sh"), &args).await?, clock_skew: 0 };
        let theirs = report.number("time").unwrap_or_default().cast_signed();
        report.clock_skew = theirs - theirs.clamp(before, now().max(before));
        Ok(report)
    }

    pub fn all<'r>(&'r self, key: &'r str) -> impl Iterator<Item = &'r str> {
        self.lines.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' ')).map(str::trim)
    }

    pub fn get<'r>(&'r self, key: &'r str) -> Option<&'r str> {
        self.all(key).next()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    pub fn owner(&self) -> Option<Owner> {
        Owner::parse(self.get("owner")?)
    }

    /// Returns the host's addresses with their prefixes, except that of seatrial's own pod bridge.
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Net> {
        let foreign = self.all("address").filter_map(|line| line.split_once(' ')).filter(|(link, _)| *link != "cni0");
        foreign
            .filter_map(|(_, address)| address.parse().ok().or_else(|| Some(address.parse::<Ipv4Addr>().ok()?.into())))
    }

    /// Returns the host's routes except the default one, each with whether it is directly connected.
    pub fn routes(&self) -> impl Iterator<Item = (Ipv4Net, bool)> {
        self.all("route").filter_map(|line| {
            let target = line.split(' ').next()?;
            let network = target.parse().ok().or_else(|| Some(target.parse::<Ipv4Addr>().ok()?.into()))?;
            Some((network, !line.contains(" via ")))
        })
    }

    /// The address of the link that holds the default route.
    pub fn default_address(&self) -> Option<Ipv4Addr> {
        let route = self.all("route").find(|line| line.starts_with("default"))?;
        let link = route.split(' ').skip_while(|word| *word != "dev").nth(1)?;
        Some(
            self.all("address")
                .find_map(|line| line.strip_prefix(link)?.strip_prefix(' ')?.parse::<Ipv4Net>().ok())?
                .addr(),
        )
    }
}
