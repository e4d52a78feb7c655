//! `create install-config`.

use std::collections::HashMap;
use std::fmt::Write;
use std::io::IsTerminal;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use seatrial_base::{ExitCode, Failure, files};
use seatrial_check::{Checked, Options, report};
use seatrial_cluster::Folder;
use seatrial_config::model::{ArtifactSource, CloudKind, PlatformKind};
use seatrial_platforms::REGISTRY;

use crate::display::eprint;

const COMMENTS: &str = "
# Each component takes args, env and files; the scheduler, kubelet, kubeProxy and containerd take config too.
#  apiServer:
#    args: {request-timeout: 90s}
#  kubelet:
#    config: {maxPods: 60}
";

/// What is not given is asked for on a terminal, and takes its default elsewhere.
#[derive(Clone, clap::Args)]
pub struct Answers {
    /// The cluster's name [default: demo]
    #[arg(long)]
    name: Option<String>,
    /// Where it runs [default: local]
    #[arg(long, value_parser = platform_parser())]
    platform: Option<PlatformKind>,
    /// How many control planes, except on ssh [default: 1 on local, 3 on a cloud]
    #[arg(long, value_name = "N")]
    control_planes: Option<String>,
    /// How many workers, except on ssh [default: 2]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// The Kubernetes release [default: the source's]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// On ssh, the control planes' addresses, separated by commas
    #[arg(long, value_name = "HOSTS")]
    control_plane_hosts: Option<String>,
    /// On ssh, the workers' addresses, separated by commas
    #[arg(long, value_name = "HOSTS")]
    worker_hosts: Option<String>,
    /// On ssh, who to log in as
    #[arg(long, value_name = "USER")]
    ssh_user: Option<String>,
    /// On gcp, the project's id
    #[arg(long)]
    project: Option<String>,
    /// On a cloud, the region
    #[arg(long)]
    region: Option<String>,
    /// On existing, the cluster's kubeconfig; a relative path starts at the cluster's folder
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
}

fn platform_parser() -> impl TypedValueParser<Value = PlatformKind> {
    PossibleValuesParser::new(PlatformKind::all().map(PlatformKind::name))
        .try_map(|name| PlatformKind::named(&name).ok_or("this is not a platform"))
}

pub fn write(flags: &Answers, folder: &Folder, source: Option<ArtifactSource>) -> Result<String> {
    let path = folder.config();
    if path.symlink_metadata().is_ok() {
        return Err(Failure::new(ExitCode::Usage, format!("{} is there already", path.display()))
            .help("edit it, or name another folder with --dir")
            .into());
    }
    // Whoever gives the name and the platform as flags wants no questions about what has a default.
    let is_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let asks_all = flags.name.is_none() || flags.platform.is_none();
    let mut interview = Interview { is_terminal, asks_all, typed: HashMap::new(), chosen: 0 };
    let text = loop {
        let mut answers = flags.clone();
        let mut text = answers.compose(&mut interview)?;
        answers.refuse_the_unused()?;
        text.extend(source.map(|source| format!("artifacts:\n  source: {source}\n")));
        let checked =
            Checked::text(&path.display().to_string(), text.clone().into_bytes(), Options::default(), REGISTRY);
        if !checked.document.has_errors() {
            break text;
        }
        eprint(&report::text(&report::findings(&checked.document), console::colors_enabled_stderr()));
        let again = dialoguer::Confirm::new().with_prompt("Change your answers?").default(true);
        if interview.typed.is_empty() || !again.interact()? {
            let message = "nothing was written, as the file would have these errors";
            return Err(Failure::new(ExitCode::Configuration, message).into());
        }
    };
    files::make_folder(&folder.0, 0o755)?;
    files::write(&path, text, 0o644)?;
    Ok(format!("Wrote {}. Next: `seatrial check`, then `seatrial create cluster`.\n", path.display()))
}

struct Interview {
    is_terminal: bool,
    asks_all: bool,
    /// The previous answers by flag, which a second round offers as defaults.
    typed: HashMap<String, String>,
    chosen: usize,
}

impl Interview {
    /// Takes an answer from its flag, from the user, or from its default.
    fn ask(&mut self, given: &mut Option<String>, flag: &str, question: &str, default: Option<&str>) -> Result<String> {
        match (given.take(), default) {
            (Some(answer), _) => Ok(answer),
            (None, Some(default)) if !(self.is_terminal && self.asks_all) => Ok(default.into()),
            (None, _) if self.is_terminal => {
                let input = dialoguer::Input::new().with_prompt(question).allow_empty(default == Some(""));
                let offered = self.typed.get(flag).map(String::as_str).or(default).filter(|it| !it.is_empty());
                let answer =
                    offered.into_iter().fold(input, |input, it| input.default(it.to_owned())).interact_text()?;
                self.typed.insert(flag.into(), answer.clone());
                Ok(answer)
            }
            _ => Err(Failure::new(ExitCode::Usage, format!("this platform needs --{flag}")).into()),
        }
    }

    fn platform(&mut self) -> Result<PlatformKind> {
        let platforms: Vec<_> = PlatformKind::all().collect();
        let choices = platforms.iter().map(|platform| match platform {
            PlatformKind::Local => "local: machines on this computer",
            PlatformKind::Ssh => "ssh: your own hosts",
            PlatformKind::Cloud(cloud) => cloud.name(),
            PlatformKind::Existing => "existing: add-ons only",
        });
        if self.is_terminal {
            self.chosen =
                dialoguer::Select::new().with_prompt("Platform").items(choices).default(self.chosen).interact()?;
        }
        Ok(platforms[self.chosen])
    }
}

/// Formats an answer as a YAML string, quoted if needed.
fn text(answer: &str) -> String {
    seatrial_render::yaml(&answer.trim().into()).trim_end().replace('\n', " ")
}

fn hosts(list: &str, indent: &str) -> String {
    let lines = list
        .split([',', ' '])
        .filter(|host| !host.is_empty())
        .map(|host| format!("\n{indent}    - address: {}", text(host)));
    format!("{indent}platform:\n{indent}  ssh:\n{indent}    hosts:{}\n", lines.collect::<String>())
}

impl Answers {
    fn compose(&mut self, interview: &mut Interview) -> Result<String> {
        let name = interview.ask(&mut self.name, "name", "Cluster name", Some("demo"))?;
        let platform = self.platform.map_or_else(|| interview.platform(), Ok)?;
        let mut file = format!(
            "# `seatrial explain installconfig` describes every field.\napiVersion: v1\nmetadata:\n  name: {}\nplatform:\n",
            text(&name)
        );
        file += &match platform {
            PlatformKind::Local => "  local:\n    egress: true # false cuts the machines off from the outside\n".into(),
            PlatformKind::Ssh => match interview
                .ask(&mut self.ssh_user, "ssh-user", "SSH user (empty for OpenSSH's choice)", Some(""))?
                .as_str()
            {
                "" => "  ssh: {} # user, privateKeyFile, knownHostsFile, apiAddress\n".into(),
                user => format!("  ssh:\n    user: {} # root, or a user with passwordless sudo\n", text(user)),
            },
            PlatformKind::Cloud(cloud) => self.cloud_section(cloud, interview)?,
            PlatformKind::Existing => {
                let kubeconfig = interview.ask(&mut self.kubeconfig, "kubeconfig", "Path of the kubeconfig", None)?;
                return Ok(format!("{file}  existing:\n    kubeconfig: {}\n", text(&kubeconfig)));
            }
        };
        let (control_plane, workers) = if platform == PlatformKind::Ssh {
            let control_planes = interview.ask(
                &mut self.control_plane_hosts,
                "control-plane-hosts",
                "Control planes' addresses (1, 3 or 5)",
                None,
            )?;
            let workers = interview.ask(&mut self.worker_hosts, "worker-hosts", "Workers' addresses", Some(""))?;
            (hosts(&control_planes, "  "), (!workers.is_empty()).then(|| hosts(&workers, "  ")))
        } else {
            let default = if platform == PlatformKind::Local { "1" } else { "3" };
            let control_planes = interview.ask(
                &mut self.control_planes,
                "control-planes",
                "Control planes (1, 3 or 5)",
                Some(default),
            )?;
            let workers = interview.ask(&mut self.workers, "workers", "Workers", Some("2"))?;
            let replicas = |answer: &str| {
                format!("  replicas: {}\n", answer.parse::<u32>().map_or_else(|_| text(answer), |it| it.to_string()))
            };
            (replicas(&control_planes), (workers != "0").then(|| replicas(&workers)))
        };
        let _ = write!(file, "controlPlane:\n{control_plane}");
        file += &workers.map_or("# With no compute pools, the control plane takes pods.\n".into(), |pool| {
            format!("compute:\n- name: worker\n{pool}  # labels: {{tier: general}}\n  # taints: [{{key: dedicated, value: batch, effect: NoSchedule}}]\n")
        });
        file += &match self.kubernetes_version.take() {
            Some(version) => format!("kubernetes:\n  version: {}", text(&version)),
            None => {
                "kubernetes:\n# Without a version, seatrial.lock keeps the cluster on the one it began with.".into()
            }
        };
        Ok(file + COMMENTS)
    }

    fn cloud_section(&mut self, cloud: CloudKind, interview: &mut Interview) -> Result<String> {
        let profile = REGISTRY.cloud(cloud).profile();
        let mut section = format!("  {cloud}:\n");
        if let Some(field) = profile.project_field {
            let project = interview.ask(&mut self.project, "project", "Project id", None)?;
            let _ = writeln!(section, "    {field}: {}", text(&project));
        }
        let question = format!("Region, such as {}", profile.example_region);
        let region = interview.ask(&mut self.region, "region", &question, None)?;
        Ok(format!("{section}    region: {}\n", text(&region)))
    }

    /// Refuses flags that this platform does not use. `compose` has taken each flag that it read, so only those remain.
    fn refuse_the_unused(&self) -> Result<(), Failure> {
        let flags = [
            ("control-planes", &self.control_planes),
            ("workers", &self.workers),
            ("kubernetes-version", &self.kubernetes_version),
            ("control-plane-hosts", &self.control_plane_hosts),
            ("worker-hosts", &self.worker_hosts),
            ("ssh-user", &self.ssh_user),
            ("project", &self.project),
            ("region", &self.region),
            ("kubeconfig", &self.kubeconfig),
        ];
        match flags.iter().find(|(_, answer)| answer.is_some()) {
            Some((flag, _)) => Err(Failure::new(ExitCode::Usage, format!("--{flag} has no effect on this platform"))
                .help("drop it, or set --platform")),
            None => Ok(()),
        }
    }
}
