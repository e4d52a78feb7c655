//! The `status` command, which shows health and then drift.

use anyhow::{Context as _, Result};
use seatrial_base::{ExitCode, Failure};
use seatrial_check::report;
use seatrial_cluster::{Context, Depth, EtcdHealth, Folder, Health, Installed, NodeHealth, Purpose};
use seatrial_engine::Action;

use crate::display::{eprint, print};
use crate::{check, life_cycle, plan_view};

pub async fn run(folder: &Folder, context: &Context) -> Result<String> {
    let _lock = folder.lock(false)?;
    let mut installed = Installed::open(folder, context)?;
    let mut health = installed.health().await?;
    if installed.is_ours() {
        print(&tables(&health));
        health.notes.iter().for_each(|note| context.progress.note(note));
        life_cycle::warn_of_certificates(&installed.certificates().await?, context);
    }

    let mut help = "`seatrial apply` starts what is stopped and restores what was changed".to_owned();
    let drift = async {
        let validation = check::validated(&folder.config(), Depth::Live, Purpose::Inspect, context).await?;
        let findings = report::findings(&validation.checked.document);
        eprint(&report::text(&findings, console::colors_enabled_stderr()));
        if validation.checked.document.has_errors() {
            help = "fix the errors above first, since `seatrial apply` does not run until then".into();
        }
        validation.cluster.context("install-config.yaml has errors")?.plan().await
    };
    match drift.await {
        Ok(plan) => {
            context.progress.clear();
            print(&context.secrets.redact(&plan_view::text(&plan, console::colors_enabled())));
            let stopped = plan.changes().filter(|change| change.action == Action::Start);
            health.problems.extend(stopped.map(|change| format!("{}: {} is down", change.scope, change.title)));
        }
        Err(error) => {
            let failure = Failure::from_error(error, ExitCode::Other);
            health.problems.push(format!("cannot tell whether it matches the file: {}", failure.message()));
            help = failure.help.unwrap_or(help);
        }
    }
    if health.problems.is_empty() {
        return Ok(format!("The cluster {} is healthy.\n", installed.name()));
    }
    let message = format!("the cluster is not healthy:\n  {}", health.problems.join("\n  "));
    Err(Failure::new(ExitCode::NotStable, message).help(help).into())
}

fn tables(health: &Health) -> String {
    let width = health.nodes.iter().map(|node| node.name.len()).max().unwrap_or(0).max("NODE".len());
    let node_row = |[name, role, state, address, version, units]: [&str; 6]| {
        format!("{name:width$}  {role:13}  {state:8}  {address:15}  {version:8}  {units}\n")
    };
    let etcd_row = |[name, state, size, alarms]: [&str; 4]| format!("{name:width$}  {state:13}  {size:8}  {alarms}\n");

    let mut text = node_row(["NODE", "ROLE", "STATUS", "ADDRESS", "VERSION", "UNITS"]);
    for node in &health.nodes {
        text += &node_row([&node.name, node.role, node.state, &node.address, &node.version, &units(node)]);
    }
    text += &format!("\n{}", etcd_row(["ETCD", "STATUS", "SIZE", "ALARMS"]));
    for EtcdHealth { node, state, status } in &health.etcd {
        let size = status.as_ref().map_or("-".into(), |status| format!("{} MiB", status.size.div_ceil(1 << 20)));
        let alarms = match status {
            None => "-".into(),
            Some(status) if status.alarms.is_empty() => "none".into(),
            Some(status) => status.alarms.join(", "),
        };
        text += &etcd_row([node, state, &size, &alarms]);
    }
    text + "\n" + &health.passed.iter().map(|line| format!("{line}\n")).collect::<String>()
}

fn units(node: &NodeHealth) -> String {
    let Some(units) = &node.units else { return "unknown".into() };
    format!("{} of {} active", units.iter().filter(|unit| unit.problem.is_none()).count(), units.len())
}
