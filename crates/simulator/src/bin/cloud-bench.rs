//! `cloud-bench BINARY PYTHON FOLDER`: times seatrial on the simulators, in the caller's network namespace.
//!
//! Each figure goes into a file of its name in FOLDER, where `scripts/bench.sh` compares them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use seatrial_simulator::{Cloud, Options, Simulator};

const DELAY: Duration = Duration::from_secs(2);

struct Bench {
    binary: PathBuf,
    results: PathBuf,
}

impl Bench {
    fn note(&self, name: &str, figure: f64) -> Result<()> {
        let mut file = std::fs::File::options().create(true).append(true).open(self.results.join(name))?;
        Ok(writeln!(file, "{figure}")?)
    }

    /// Writes the file, and has its trial behind it.
    fn folder<C: Cloud>(&self, cloud: &Simulator<C>, workers: usize) -> Result<PathBuf> {
        let folder = self.results.join(C::NAME);
        std::fs::create_dir_all(&folder)?;
        let pools = format!(
            "compute: [{{replicas: {workers}}}]\nnetworking: {{clusterNetwork: [{{cidr: 10.128.0.0/14, hostPrefix: 24}}]}}\n"
        );
        std::fs::write(folder.join("install-config.yaml"), cloud.config("bench", "") + &pools)?;
        self.time::<C>("warm-up", &folder, "check")?;
        Ok(folder)
    }

    fn time<C: Cloud>(&self, name: &str, folder: &Path, args: &str) -> Result<()> {
        let (peak, mut command) = (folder.join("peak"), Command::new("time"));
        command.args(["-f", "%M", "-o"]).args([&peak, &self.binary]).args(args.split(' '));
        command.current_dir(folder).envs([C::login(folder)]);
        let (began, output) = (Instant::now(), command.output()?);
        ensure!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
        self.note(name, began.elapsed().as_secs_f64())?;
        self.note(&format!("{name}-memory"), std::fs::read_to_string(peak)?.trim().parse::<f64>()? / 1024.0)
    }

    fn create_and_destroy<C: Cloud>(&self, cloud: &Simulator<C>, workers: usize) -> Result<()> {
        let (folder, name) = (self.folder(cloud, workers)?, format!("{}-{workers}", C::NAME));
        self.time::<C>(&format!("{name}-create"), &folder, "create infrastructure")?;
        self.time::<C>(&format!("{name}-destroy"), &folder, "destroy cluster --yes")?;
        let critical_path = std::mem::take(cloud.state().critical_path());
        self.note(&format!("{name}-create-path"), (DELAY * critical_path.longest_creation).as_secs_f64())?;
        self.note(&format!("{name}-destroy-path"), (DELAY * critical_path.longest_deletion).as_secs_f64())
    }
}

fn main() -> Result<()> {
    let args: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let [binary, python, results] = args.try_into().ok().context("usage: cloud-bench BINARY PYTHON FOLDER")?;
    let (bench, options) =
        (Bench { binary, results }, Options { delay: DELAY, page: 100, boots_with: None, has_vpn: false, python });
    bench.create_and_destroy(&Simulator::ibm(&options), 3)?;
    let gcp = Simulator::gcp(&options);
    [3, 100].into_iter().try_for_each(|workers| bench.create_and_destroy(&gcp, workers))?;
    for machines in [100, 1000] {
        bench.time::<seatrial_simulator::gcp::Gcp>(
            &format!("plan-{machines}"),
            &bench.folder(&gcp, machines - 3)?,
            "plan",
        )?;
    }
    Ok(())
}
