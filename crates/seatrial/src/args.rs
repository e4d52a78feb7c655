use std::ffi::OsString;
use std::path::PathBuf;

use crate::display::LogLevel;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use seatrial_base::Version;
use seatrial_cluster::{Approvals, Depth, ValueFlags};
use seatrial_config::model::ArtifactSource;

use crate::starter::Answers;

const EXIT_CODES: &str = "Exit codes: 0 done, 2 usage, 3 configuration, 4 infrastructure, 5 bootstrap, 6 install, \
    7 not stable, 8 interrupted, 1 anything else.";

/// Installs and runs upstream Kubernetes clusters from one install-config.yaml
#[derive(Parser)]
#[command(name = "seatrial", version, after_help = EXIT_CODES, max_term_width = 110)]
pub struct Args {
    /// The cluster's folder
    #[arg(long, global = true, default_value = ".", help_heading = "Global options")]
    pub dir: PathBuf,
    /// How much to say on standard error
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL", help_heading = "Global options")]
    pub log_level: LogLevel,
    /// Take programs from this source, whatever the file says
    #[arg(long, global = true, value_name = "SOURCE", help_heading = "Global options")]
    pub artifacts: Option<Source>,
    /// At the end, print the chain of steps that decided how long the command took
    #[arg(long, global = true, help_heading = "Global options")]
    pub timings: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    User(UserCommand),
    #[command(subcommand, hide = true)]
    Agent(seatrial_agent::Command),
    #[command(subcommand, hide = true)]
    Local(seatrial_local::Command),
    #[command(hide = true)]
    TrialSandbox { programs: Vec<PathBuf> },
    #[command(hide = true)]
    Join,
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Create a cluster, its install-config.yaml, or its manifests
    #[command(subcommand)]
    Create(Create),
    /// Make the cluster match the file; the same as `create cluster`
    Apply(Apply),
    /// Report every mistake in a file, and change nothing
    Check(Box<Check>),
    /// Show what `apply` would change
    Plan {
        /// How to print the plan
        #[arg(long, default_value = "text")]
        format: PlanFormat,
    },
    /// Download every artifact and copy it to the machines that exist; start no service
    Stage,
    /// Show the cluster's health, and what differs from the file
    Status,
    /// Try pods, Services, DNS and storage on the running cluster
    Verify,
    /// Run the cluster's own release of kubectl on it
    Kubectl {
        /// kubectl's arguments, after `--`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Open a root shell on a node, or run a command there
    Shell {
        /// The node's name
        node: String,
        /// The command, after `--`
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Put container images on the nodes
    #[command(subcommand)]
    Image(Image),
    /// Write the cluster's data, keys and configuration to one file, after proving that it can be read
    Backup {
        /// The file to write, such as today.backup
        file: PathBuf,
        /// Encrypt it to this age public key; may be repeated
        #[arg(long, short, value_name = "KEY")]
        recipient: Vec<String>,
    },
    /// Rebuild the control planes from a backup, and keep the data that it replaces
    Restore {
        /// A file from `seatrial backup`, or the name of one that was taken before an upgrade
        file: PathBuf,
        /// The file of the age key that decrypts it
        #[arg(long, short, value_name = "FILE")]
        identity: Option<PathBuf>,
        #[command(flatten)]
        removals: Removals,
    },
    /// List when each certificate expires, or renew them all
    Certs {
        #[command(subcommand)]
        action: Option<Certs>,
    },
    /// Write every program and chart that the file needs to one archive, for `artifacts.bundle`
    Bundle {
        /// The file to write, such as demo.bundle
        file: PathBuf,
    },
    /// Collect logs, unit states and settings from all machines into one archive, with no secret in it
    Gather {
        /// The file to write [default: gather-TIME.tar.gz in the cluster's folder]
        file: Option<PathBuf>,
    },
    /// Remove a cluster
    #[command(subcommand)]
    Destroy(Destroy),
    /// Turn another installer's settings into an install-config.yaml
    #[command(subcommand)]
    Import(Import),
    /// Describe a field of the file, or a finding's code
    Explain {
        /// Such as `installconfig.compute.taints`, `machineset.spec.replicas` or `unknown-field`
        #[arg(default_value = "installconfig")]
        topic: String,
    },
    /// Print the file's JSON Schema, for editors
    Schema,
    /// Print a completion script for a shell
    Completion {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder for them
        folder: PathBuf,
    },
    /// Print seatrial's version
    Version,
}

#[derive(Subcommand)]
pub enum Create {
    /// Check the file, and make the cluster match it
    Cluster(Apply),
    /// On a cloud, make only the network, the load balancer and the instances; `create cluster` goes on from there
    Infrastructure {
        /// Apply this file though the cluster was since changed from another copy of the folder
        #[arg(long)]
        supersede: bool,
    },
    /// Write a commented install-config.yaml, from flags or from a few questions
    InstallConfig(Box<Answers>),
    /// Write all that would be installed to manifests/, with keys and secrets left out
    Manifests,
}

#[derive(Subcommand)]
pub enum Certs {
    /// Give every node new keys and certificates now, even if the old ones have ended
    Renew(Apply),
}

#[derive(Subcommand)]
pub enum Image {
    /// Import an archive on every node
    Load {
        /// As `docker save` or `podman save` writes it
        tar: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Import {
    /// Print an openshift-ansible inventory as an install-config.yaml, and list what has no equivalent
    Inventory {
        /// In INI or YAML; group_vars and host_vars beside it are read too
        file: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Destroy {
    /// List what goes and what stays, ask, and remove what seatrial made
    Cluster {
        /// Only list
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        removals: Removals,
    },
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    removals: Removals,
    /// Apply this file though the cluster was since changed from another copy of the folder
    #[arg(long)]
    supersede: bool,
}

#[derive(clap::Args)]
pub struct Removals {
    /// Go on without asking
    #[arg(long, short)]
    yes: bool,
    /// Give up the data of the volumes that belong to whatever is removed
    #[arg(long)]
    delete_volumes: bool,
    /// Take a host that is gone for good off the ledger without cleaning it
    #[arg(long, value_name = "HOST")]
    forget: Vec<String>,
}

#[derive(clap::Args)]
pub struct Check {
    /// Install-configs, MachineSets or Machines [default: the folder's install-config.yaml]
    pub files: Vec<PathBuf>,
    /// How far to go
    #[arg(long, default_value = "live")]
    pub depth: CheckDepth,
    /// Make the fixes that have one right answer, keeping comments and layout
    #[arg(long)]
    pub fix: bool,
    /// How to print the findings
    #[arg(long, default_value = "text")]
    pub format: CheckFormat,
    #[command(flatten)]
    pub chart: ChartFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Checking a Helm chart")]
#[group(requires = "chart", conflicts_with_all = ["files", "fix", "depth"])]
pub struct ChartFlags {
    /// Check this chart instead: a folder, an archive, an oci:// reference, or a name in a repository
    #[arg(long, value_name = "REF")]
    chart: Option<String>,
    /// The URL of the chart's repository
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The chart's version
    #[arg(long)]
    version: Option<String>,
    /// The release's namespace [default: default]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The Kubernetes version to check it against
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<Version>,
    /// A file of values; a later one wins
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Vec<PathBuf>,
    /// As Helm's --set
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// As Helm's --set-string
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// As Helm's --set-json
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,
    /// As Helm's --set-file
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,
    /// As Helm's --set-literal
    #[arg(long, value_name = "KEY=VALUE")]
    set_literal: Vec<String>,
}

impl Args {
    /// Returns the command tree without its hidden commands, for completions and man pages.
    pub fn visible() -> clap::Command {
        let all = Self::command();
        let commands = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
        let command = clap::Command::new("seatrial").version(env!("CARGO_PKG_VERSION")).after_help(EXIT_CODES);
        command.about(all.get_about().cloned().unwrap_or_default()).args(all.get_arguments()).subcommands(commands)
    }
}

impl ChartFlags {
    /// Returns `None` if `--chart` was not given.
    pub fn into_values(self) -> Option<ValueFlags> {
        let kinds = [
            ("set-json", self.set_json),
            ("set", self.set),
            ("set-string", self.set_string),
            ("set-file", self.set_file),
            ("set-literal", self.set_literal),
        ];
        Some(ValueFlags {
            chart: self.chart?,
            repo: self.repo,
            version: self.version,
            namespace: self.namespace.unwrap_or("default".into()),
            files: self.values,
            sets: kinds
                .into_iter()
                .flat_map(|(name, values)| values.into_iter().map(move |value| (name, value)))
                .collect(),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CheckDepth {
    /// Only read: no binary runs, and no network is used
    File,
    /// Also have the real Kubernetes binaries check it
    Trial,
    /// Also ask the hosts or the cloud
    Live,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    Sarif,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Source {
    Packages,
    Upstream,
}

impl From<Source> for ArtifactSource {
    fn from(source: Source) -> Self {
        match source {
            Source::Packages => Self::Packages,
            Source::Upstream => Self::Upstream,
        }
    }
}

impl From<CheckDepth> for Depth {
    fn from(depth: CheckDepth) -> Self {
        match depth {
            CheckDepth::File => Self::File,
            CheckDepth::Trial => Self::Trial,
            CheckDepth::Live => Self::Live,
        }
    }
}

impl From<Removals> for Approvals {
    fn from(Removals { yes, delete_volumes, forget }: Removals) -> Self {
        Self { yes, delete_volumes, forget, supersede: false }
    }
}

impl From<Apply> for Approvals {
    fn from(apply: Apply) -> Self {
        Self { supersede: apply.supersede, ..apply.removals.into() }
    }
}
