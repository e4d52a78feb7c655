//! A plan as text: by machine, with a diff for each change that can be shown.

use std::fmt::Write;

use console::Style;
use seatrial_base::count;
use seatrial_engine::{Action, Change, Difference, Plan};
use similar::{ChangeTag, TextDiff};

pub fn text(plan: &Plan, color: bool) -> String {
    if plan.changes.is_empty() {
        return "No changes: the cluster matches the file.\n".into();
    }
    let paint = |sign: char, text: &str| {
        let style = match sign {
            '+' => Style::new().green(),
            '-' => Style::new().red(),
            '~' => Style::new().yellow(),
            _ => Style::new(),
        };
        style.force_styling(color).apply_to(format!("{sign} {text}")).to_string()
    };
    let mut changes: Vec<_> = plan.changes.iter().collect();
    changes.sort_by_key(|change| &change.scope);
    let mut text = String::new();
    for scope in changes.chunk_by(|a, b| a.scope == b.scope) {
        let _ = writeln!(text, "{}", Style::new().bold().force_styling(color).apply_to(&scope[0].scope));
        let made: Vec<_> =
            scope.iter().filter(|it| it.action == Action::Create && !is_copy(it)).map(|it| it.title.as_str()).collect();
        if !made.is_empty() {
            let _ = writeln!(text, "  {}", paint('+', &made.join(", ")));
        }
        let is_listed = |change: &&&Change| match change.action {
            Action::Create => is_copy(change) && made.is_empty(),
            Action::Check => false,
            _ => true,
        };
        for change in scope.iter().filter(is_listed) {
            let (sign, remark) = headline(change);
            let _ = writeln!(text, "  {}{remark}", paint(sign, &change.title));
            for (sign, line) in change.differences.iter().filter(|_| change.action != Action::Create).flat_map(lines) {
                let _ = writeln!(text, "    {}", paint(sign, &line));
            }
        }
        let unseen = scope.iter().filter(|change| change.action == Action::Check).count();
        if unseen > 0 {
            let _ = writeln!(text, "  ? {} could not be seen, and will be looked at later", count(unseen, "part"));
        }
    }
    text + &format!("\n{}\n", summary(plan))
}

fn is_copy(change: &Change) -> bool {
    matches!(change.id, seatrial_engine::ResourceId::Artifacts(..))
}

fn headline(change: &Change) -> (char, String) {
    match change.action {
        Action::Create => ('+', String::new()),
        Action::Start => ('~', " (is down, and is started)".into()),
        Action::Update | Action::Check => {
            ('~', change.effect.as_ref().map(|effect| format!(" ({effect})")).unwrap_or_default())
        }
        Action::Delete => ('-', if change.needs_approval { " (needs approval)" } else { "" }.into()),
        Action::Release => ('-', " (is left to you)".into()),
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

pub fn summary(plan: &Plan) -> String {
    let number = |actions: &[Action]| plan.changes.iter().filter(|change| actions.contains(&change.action)).count();
    let restarts = plan.changes.iter().filter(|change| change.effect.is_some()).count();
    let restarts =
        if restarts > 0 { format!(", with {} one at a time", count(restarts, "restart")) } else { String::new() };
    let (made, changed, removed) =
        (number(&[Action::Create]), number(&[Action::Update, Action::Start]), number(&[Action::Delete]));
    format!("{made} to create, {changed} to change, {removed} to remove{restarts}.")
}
