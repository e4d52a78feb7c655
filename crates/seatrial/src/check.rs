//! The `check` command, and the validation that runs before every other command that reads the file.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode as ProcessExit;

use anyhow::{Result, ensure};
use seatrial_base::{ExitCode, Failure, count, files};
use seatrial_check::report::{self, Reported};
use seatrial_cluster::{Context, Depth, Folder, Purpose, Validation};
use seatrial_config::{Code, Severity, read_limited};

use crate::args::{Check, CheckFormat};
use crate::display::{eprint, print};

/// One fix can reveal another mistake, so `--fix` runs up to this many rounds.
const FIX_ROUNDS: usize = 5;

pub async fn run(options: Check, folder: &Folder, context: &Context) -> Result<ProcessExit> {
    let (mut files, mut findings, kubernetes) = (options.files, Vec::new(), options.chart.kube_version);
    if let Some(flags) = options.chart.into_values() {
        findings = report::findings(&Validation::of_chart(&flags, kubernetes, context).await?);
        context.progress.clear();
    } else if files.is_empty() {
        files.push(folder.config());
    }
    for file in &files {
        let mut validation = validated(file, options.depth.into(), Purpose::Check, context).await?;
        let mut changes = BTreeMap::new();
        for _ in (0..FIX_ROUNDS).filter(|_| options.fix) {
            if !fix(&validation, &mut changes)? {
                break;
            }
            validation = validated(file, options.depth.into(), Purpose::Check, context).await?;
        }
        for (name, number) in changes {
            context.progress.note(&format!("made {} in {name}", count(number, "change")));
        }
        findings.extend(report::findings(&validation.checked.document));
    }
    match options.format {
        CheckFormat::Text => {
            print(&format!("{}{}\n", report::text(&findings, console::colors_enabled()), summary(&findings)))
        }
        CheckFormat::Json => print(&format!("{:#}\n", report::json(&findings))),
        CheckFormat::Sarif => print(&format!("{:#}\n", report::sarif(&findings))),
    }
    Ok(if errors(&findings) > 0 { ProcessExit::from(ExitCode::Configuration as u8) } else { ProcessExit::SUCCESS })
}

/// Counts the changes by file, and returns whether there were any.
fn fix(validation: &Validation, changes: &mut BTreeMap<String, usize>) -> Result<bool> {
    let mut fixed = seatrial_check::fix::fixed_files(&validation.checked.document);
    // Several sections may name one file. It is fixed once per round, and the other fixes come up in the next.
    let mut seen = BTreeSet::new();
    fixed.retain(|file| Path::new(&file.source.name).canonicalize().map_or(true, |path| seen.insert(path)));
    for file in &fixed {
        let name = &file.source.name;
        ensure!(Path::new(name).is_file(), "cannot fix {name}, as it is no regular file");
        // Symlinks are resolved, so that the target is rewritten and the link is kept.
        let path = Path::new(name).canonicalize()?;
        if read_limited(&path)? != file.source.text.as_bytes() {
            let failure =
                Failure::new(ExitCode::Other, format!("{name} changed while it was checked, so it was not fixed"));
            return Err(failure.help("run the same command again").into());
        }
        let before = path.metadata()?;
        files::write(&path, &file.text, before.permissions().mode())?;
        files::restore_owner(&path, &before)?;
        *changes.entry(name.clone()).or_default() += file.spans.len();
    }
    Ok(!fixed.is_empty())
}

/// Validates a file. If validation fails after it has found errors, the findings are returned with a note.
pub async fn validated(file: &Path, depth: Depth, purpose: Purpose, context: &Context) -> Result<Validation> {
    let mut validation = Validation::of_file(file, context)?;
    let outcome = validation.validate(depth, purpose).await;
    context.progress.clear();
    match outcome {
        Err(error) if !validation.checked.document.has_errors() => return Err(error),
        Err(error) => context.progress.note(&format!("there may be more to find: {error:#}")),
        Ok(()) => {}
    }
    if validation.checked.document.is_full() {
        context.progress.note("there are more findings than are shown");
    }
    Ok(validation)
}

/// Validates the folder's file and prints the findings. Any error ends the command.
pub async fn passed(folder: &Folder, depth: Depth, purpose: Purpose, context: &Context) -> Result<Validation> {
    accepted(validated(&folder.config(), depth, purpose, context).await?)
}

pub fn accepted(validation: Validation) -> Result<Validation> {
    let is_other_kind =
        validation.checked.input.is_none() && validation.cluster.is_none() && !validation.checked.document.has_errors();
    if is_other_kind {
        let failure = Failure::new(ExitCode::Configuration, "install-config.yaml holds Machines, not a cluster");
        return Err(failure.help("give them to `kubectl apply`").into());
    }
    let findings = report::findings(&validation.checked.document);
    eprint(&report::text(&findings, console::colors_enabled_stderr()));
    if errors(&findings) > 0 {
        // An unreachable host is not a mistake in the file.
        let all = validation.checked.document.findings();
        let is_file_valid = all.iter().all(|it| it.severity != Severity::Error || it.code == Code::HostUnreachable);
        let stage = if is_file_valid { ExitCode::Infrastructure } else { ExitCode::Configuration };
        return Err(Failure::new(stage, format!("nothing was changed: {}", summary(&findings))).into());
    }
    Ok(validation)
}

fn errors(findings: &[Reported]) -> usize {
    findings.iter().filter(|finding| finding.severity == Severity::Error).count()
}

fn summary(findings: &[Reported]) -> String {
    let (errors, fixable) = (errors(findings), findings.iter().filter(|finding| finding.fixable).count());
    let counts = [(errors, "error"), (findings.len() - errors, "warning")];
    let counts: Vec<_> =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)).collect();
    match fixable {
        _ if findings.is_empty() => "no findings".into(),
        0 => counts.join(", "),
        _ => format!("{}; `seatrial check --fix` fixes {fixable}", counts.join(", ")),
    }
}
