//! Prints a plan: its phases in order, each with its changes by machine, and a diff for each change that can be shown.

use std::fmt::Write;

use console::Style;
use seatrial_base::count;
use seatrial_engine::{Action, Change, Difference, ResourceId};
use seatrial_plan::{Phase, Plan};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

#[derive(Serialize)]
struct PlanJson<'p> {
    changes: Vec<&'p Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    phases: Vec<PhaseJson<'p>>,
}

#[derive(Serialize)]
struct PhaseJson<'p> {
    title: String,
    changes: Vec<&'p ResourceId>,
}

pub fn json(plan: &Plan) -> serde_json::Result<serde_json::Value> {
    let phase = |phase| {
        let changes = Phase::changes(phase).into_iter().map(|change| &change.id).collect();
        PhaseJson { title: phase.title(), changes }
    };
    serde_json::to_value(PlanJson {
        changes: plan.changes().collect(),
        phases: listed_phases(plan).map(phase).collect(),
    })
}

pub fn text(plan: &Plan, color: bool) -> String {
    if !plan.has_changes() {
        return "No changes: the cluster matches the file.\n".into();
    }
    let mut text = String::new();
    for (at, phase) in listed_phases(plan).enumerate() {
        let heading = format!("{}. {}", at + 1, phase.title());
        let _ = writeln!(text, "{}", Style::new().bold().underlined().force_styling(color).apply_to(heading));
        let mut changes = phase.changes();
        changes.sort_by_key(|change| change.scope.as_str());
        for changes in changes.chunk_by(|a, b| a.scope == b.scope) {
            write_scope(&mut text, changes, color);
        }
    }
    text + &format!("\n{}\n", summary(plan))
}

/// The phases that only keep records are left out.
fn listed_phases(plan: &Plan) -> impl Iterator<Item = &Phase> {
    let is_listed = |phase: &&Phase| match phase {
        Phase::SaveState { .. } => false,
        Phase::Apply(_) => phase.has_changes(),
        _ => plan.has_changes(),
    };
    plan.phases.iter().filter(is_listed)
}

/// Writes the changes of one machine or area.
fn write_scope(text: &mut String, changes: &[&Change], color: bool) {
    let paint = |sign: char, text: &str| {
        let style = match sign {
            '+' => Style::new().green(),
            '-' => Style::new().red(),
            '~' => Style::new().yellow(),
            _ => Style::new(),
        };
        style.force_styling(color).apply_to(format!("{sign} {text}")).to_string()
    };
    let _ = writeln!(text, "{}", Style::new().bold().force_styling(color).apply_to(&changes[0].scope));
    let is_copy = |change: &Change| matches!(change.id, ResourceId::Artifacts(..));
    let created = changes.iter().filter(|change| change.action == Action::Create && !is_copy(change));
    let created: Vec<_> = created.map(|change| change.title.as_str()).collect();
    if !created.is_empty() {
        let _ = writeln!(text, "  {}", paint('+', &created.join(", ")));
    }
    for change in changes {
        let is_listed = match change.action {
            Action::Create => is_copy(change) && created.is_empty(),
            Action::Check => false,
            _ => true,
        };
        if !is_listed {
            continue;
        }
        let (sign, remark) = headline(change);
        let _ = writeln!(text, "  {}{remark}", paint(sign, &change.title));
        if change.action != Action::Create {
            for (sign, line) in change.differences.iter().flat_map(lines) {
                let _ = writeln!(text, "    {}", paint(sign, &line));
            }
        }
    }
    let unseen = changes.iter().filter(|change| change.action == Action::Check).count();
    if unseen > 0 {
        let _ = writeln!(text, "  ? {} could not be seen, and will be looked at later", count(unseen, "part"));
    }
}

fn headline(change: &Change) -> (char, String) {
    match change.action {
        Action::Create => ('+', String::new()),
        Action::Start => ('~', " (is down, and is started)".into()),
        Action::Update | Action::Check => {
            ('~', change.disruption.as_ref().map(|effect| format!(" ({effect})")).unwrap_or_default())
        }
        Action::Delete => ('-', if change.needs_approval { " (needs approval)" } else { "" }.into()),
        Action::Orphan => ('-', " (is left to you)".into()),
    }
}

fn lines(difference: &Difference) -> Vec<(char, String)> {
    let Difference { name, before, after, drifted, added, removed } = difference;
    let remark = match (drifted, added, removed) {
        (true, true, _) => ": was removed outside seatrial, and is restored",
        (true, _, true) => ": was added outside seatrial, and is taken out",
        (true, ..) => ": was changed outside seatrial, and is restored",
        (_, _, true) => ": is removed",
        _ if before == after => ": changes in a part that is not shown",
        _ => "",
    };
    let diff = TextDiff::from_lines(before.as_deref().unwrap_or_default(), after.as_deref().unwrap_or_default());
    let changes = diff.grouped_ops(2).concat().into_iter().flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>());
    let line = |change: similar::Change<&str>| {
        let sign = match change.tag() {
            ChangeTag::Insert => '+',
            ChangeTag::Delete => '-',
            ChangeTag::Equal => ' ',
        };
        (sign, format!("  {}", change.value().trim_end()))
    };
    [(' ', format!("{name}{remark}"))].into_iter().chain(changes.map(line)).collect()
}

fn summary(plan: &Plan) -> String {
    let number = |actions: &[Action]| plan.changes().filter(|change| actions.contains(&change.action)).count();
    let restarts = plan.changes().filter(|change| change.disruption.is_some()).count();
    let restarts =
        if restarts > 0 { format!(", with {} one at a time", count(restarts, "restart")) } else { String::new() };
    let (made, changed, removed) =
        (number(&[Action::Create]), number(&[Action::Update, Action::Start]), number(&[Action::Delete]));
    format!("{made} to create, {changed} to change, {removed} to remove{restarts}.")
}
