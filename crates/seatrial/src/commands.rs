//! Runs each command, and prints its result on standard output.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::ExitCode as ProcessExit;

use anyhow::{Context as _, Result};

use seatrial_base::{ExitCode, Failure, count};
use seatrial_cluster::{Approvals, Cluster, Context, Depth, Destruction, Folder, Installed, Purpose};
use seatrial_config::manual;
use seatrial_engine::Action;
use seatrial_plan::Plan;

use crate::args::{Args, Certs, Create, Destroy, Image, Import, PlanFormat, UserCommand};
use crate::display::{eprint, print};
use crate::{check, life_cycle, plan_view, starter, status};

pub async fn run(command: UserCommand, folder: &Folder, context: &Context) -> Result<ProcessExit> {
    if folder.0.is_file() {
        let failure = Failure::new(ExitCode::Usage, format!("{} is a file", folder.0.display()));
        return Err(failure.help("--dir takes the folder that holds install-config.yaml").into());
    }
    let result = match command {
        UserCommand::Check(options) => return check::run(*options, folder, context).await,
        UserCommand::Kubectl { args } => {
            let mut kubectl = Installed::open(folder, context)?.kubectl().await?;
            context.progress.clear();
            return Err(kubectl.args(args).exec()).context("cannot run kubectl");
        }
        UserCommand::Shell { node, command } => return shell(folder, context, &node, &command).await,
        UserCommand::Create(Create::Cluster(options)) | UserCommand::Apply(options) => {
            apply(folder, context, &options.into()).await?
        }
        UserCommand::Create(Create::Infrastructure { supersede }) => {
            let _lock = folder.lock(true)?;
            let nodes = open(folder, Purpose::Change, context).await?.create_infrastructure(supersede).await?;
            format!(
                "The infrastructure for {} is ready. `seatrial create cluster` installs on it.\n",
                count(nodes, "node")
            )
        }
        UserCommand::Backup { file, recipient } => life_cycle::backup(folder, context, &file, &recipient).await?,
        UserCommand::Restore { file, identity, removals } => {
            life_cycle::restore(folder, context, &file, identity.as_deref(), &removals.into()).await?
        }
        UserCommand::Certs { action: None } => life_cycle::certificates(folder, context).await?,
        UserCommand::Certs { action: Some(Certs::Renew(options)) } => {
            let _lock = folder.lock(true)?;
            open(folder, Purpose::Change, context).await?.renew_certificates(&options.into(), |_| {}).await?;
            "The file's nodes have new keys and certificates, and so has auth/kubeconfig.\n".into()
        }
        UserCommand::Bundle { file } => life_cycle::bundle(folder, context, &file).await?,
        UserCommand::Gather { file } => life_cycle::gather(folder, context, file).await?,
        UserCommand::Man { folder } => {
            seatrial_base::files::make_folder(&folder, 0o755)?;
            clap_mangen::generate_to(Args::visible(), &folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
            format!("Wrote the man pages to {}.\n", folder.display())
        }
        UserCommand::Create(Create::InstallConfig(answers)) => starter::write(&answers, folder, context.source)?,
        UserCommand::Create(Create::Manifests) => {
            let _lock = folder.lock(true)?;
            let files = check::passed(folder, Depth::File, Purpose::Plan, context).await?.write_manifests()?;
            format!("Wrote {} to {}.\n", count(files, "file"), folder.0.join("manifests").display())
        }
        UserCommand::Plan { format } => {
            let _lock = folder.lock(false)?;
            let plan = open(folder, Purpose::Plan, context).await?.plan().await?;
            context.secrets.redact(&match format {
                PlanFormat::Text => plan_view::text(&plan, console::colors_enabled()),
                PlanFormat::Json => format!("{:#}\n", plan_view::json(&plan)?),
            })
        }
        UserCommand::Stage => {
            let _lock = folder.lock(true)?;
            let machines = open(folder, Purpose::Stage, context).await?.stage().await?;
            format!(
                "Every artifact is in the cache{}.\n",
                if machines > 0 { format!(" and on {}", count(machines, "machine")) } else { String::new() }
            )
        }
        UserCommand::Status => status::run(folder, context).await?,
        UserCommand::Verify => {
            let _lock = folder.lock(false)?;
            Installed::open(folder, context)?.verify(|step| print(&format!("ok: {step}\n"))).await?;
            String::new()
        }
        UserCommand::Image(Image::Load { tar }) => {
            let _lock = folder.lock(false)?;
            format!(
                "Loaded {} on {}.\n",
                tar.display(),
                count(Installed::with_current_machines(folder, context).await?.load_image(&tar).await?, "node")
            )
        }
        UserCommand::Destroy(Destroy::Cluster { dry_run, removals }) => {
            destroy(folder, context, dry_run, &removals.into()).await?
        }
        UserCommand::Import(Import::Inventory { file }) => {
            let imported = seatrial_import::import(&file)?;
            imported.remarks.iter().for_each(|remark| eprint(&format!("{remark}\n")));
            imported.config
        }
        UserCommand::Explain { topic } => manual::explain(&topic)?,
        UserCommand::Schema => format!("{:#}\n", manual::schema()),
        UserCommand::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::visible(), "seatrial", &mut script);
            String::from_utf8(script)?
        }
        UserCommand::Version => format!("seatrial {}\n", env!("CARGO_PKG_VERSION")),
    };
    context.progress.clear();
    print(&result);
    Ok(ProcessExit::SUCCESS)
}

async fn open(folder: &Folder, purpose: Purpose, context: &Context) -> Result<Cluster> {
    check::passed(folder, Depth::Live, purpose, context)
        .await?
        .cluster
        .context("the file describes no cluster that can be applied")
}

async fn apply(folder: &Folder, context: &Context, approvals: &Approvals) -> Result<String> {
    let _lock = folder.lock(true)?;
    let mut cluster = open(folder, Purpose::Change, context).await?;
    let show = |plan: &Plan| {
        context.progress.clear();
        // A plan that only creates things, as for a new cluster, is not printed.
        if plan.changes().any(|change| change.action != Action::Create) {
            eprint(&context.secrets.redact(&plan_view::text(plan, console::colors_enabled_stderr())));
        }
    };
    let state = if cluster.apply(approvals, show).await? { "is ready" } else { "matches the file: nothing changed" };
    if !cluster.is_ours() {
        return Ok(format!("The cluster {} {state}.\n", cluster.name()));
    }
    let kubeconfig = std::path::absolute(folder.kubeconfig())?;
    Ok(format!(
        "The cluster {} {state}.\nexport KUBECONFIG={}\n",
        cluster.name(),
        shell_words::quote(&kubeconfig.to_string_lossy())
    ))
}

async fn destroy(folder: &Folder, context: &Context, dry_run: bool, approvals: &Approvals) -> Result<String> {
    let _lock = folder.lock(!dry_run)?;
    let Some(installed) = Installed::find(folder, context)? else {
        return Ok(format!("There is nothing to destroy: no cluster was made from {folder}.\n"));
    };
    let outcome = if installed.is_ours() { "is destroyed" } else { "holds no add-on of this folder's any more" };
    let result = format!("The cluster {} {outcome}.\n", installed.name());
    let heading = format!(
        "Will delete, {} the cluster {}",
        if installed.is_ours() { "as parts of" } else { "from" },
        installed.name()
    );
    let destruction = Destruction::plan(installed, !dry_run, approvals).await?;
    let lists = [
        (heading.as_str(), destruction.will_delete()),
        ("Will keep", destruction.will_keep()),
        ("Volumes", destruction.volumes(approvals)),
    ];
    for (heading, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
        print(&format!("{heading}:\n  {}\n", lines.join("\n  ")));
    }
    if dry_run {
        return Ok(String::new());
    }
    destruction.carry_out(approvals).await?;
    Ok(result)
}

async fn shell(folder: &Folder, context: &Context, node: &str, command: &[String]) -> Result<ProcessExit> {
    let login = ["sh", "-c", "cd; exec \"$(command -v bash || echo sh)\""];
    let words: Vec<_> = if command.is_empty() { login.into() } else { command.iter().map(String::as_str).collect() };
    let terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let installed = Installed::with_current_machines(folder, context).await?;
    let status = installed.shell(node, &words, terminal).await?.stdin(std::process::Stdio::inherit()).status().await?;
    Ok(ProcessExit::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}
