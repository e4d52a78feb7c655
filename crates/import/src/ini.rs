//! Ansible's INI inventories.

use seatrial_base::Failure;
use seatrial_config::yaml::{is_odd_space, odd_space_name};
use serde_json::Value;

use crate::inventory::{Inventory, Variable, Variables};
use crate::{Place, literal};

pub(crate) fn read(text: &str, file: &str) -> Result<Inventory, Failure> {
    let mut inventory = Inventory::default();
    let mut group = "ungrouped";
    let mut kind = "hosts";
    let mut defined = std::collections::HashSet::from(["all", "ungrouped"]);
    let mut mentioned = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let place = Place { file: file.into(), line: index + 1 };
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(header) = header(line) {
            (group, kind) = header.split_once(':').unwrap_or((header, "hosts"));
            if !matches!(kind, "hosts" | "vars" | "children")
                || group.is_empty()
                || header.contains(char::is_whitespace)
            {
                return Err(place.failure(
                    format!("`[{header}]` is no section"),
                    "write [GROUP], [GROUP:vars] or [GROUP:children]",
                ));
            }
            inventory.group(group);
            if kind == "vars" {
                mentioned.push((group, place));
            } else {
                defined.insert(group);
            }
            continue;
        }
        match kind {
            "hosts" => host(line, group, &place, &mut inventory)?,
            "vars" => {
                let (name, value) = line
                    .split_once('=')
                    .ok_or_else(|| place.failure("this line has no `=`", "write NAME=VALUE, all on one line"))?;
                inventory.group(group).variables.insert(name.trim().into(), variable(value.trim(), &place));
            }
            _ => {
                let child = line.split('#').next().unwrap_or(line).trim();
                inventory.add_child(group, child);
                mentioned.push((child, place));
            }
        }
    }
    match mentioned.into_iter().find(|(group, _)| !defined.contains(group)) {
        Some((group, place)) => {
            Err(place.failure(format!("the group `{group}` is never defined"), "add its section, or correct the name"))
        }
        None => Ok(inventory),
    }
}

/// Returns a section header's name. A host line may also start with `[`, but has more text after the `]`.
fn header(line: &str) -> Option<&str> {
    let (inside, rest) = line.strip_prefix('[')?.split_once(']')?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inside)
}

fn host(line: &str, group: &str, place: &Place, inventory: &mut Inventory) -> Result<(), Failure> {
    // For Python's shlex, a `#` outside quotes ends the line even inside a word.
    let line = find_unquoted(line, |c| c == '#').map_or(line, |(at, _)| &line[..at]);
    refuse_odd_space(line, place)?;
    let words =
        shell_words::split(line).map_err(|_| place.failure("a quote is not closed", "close it on this line"))?;
    let Some((pattern, assignments)) = words.split_first() else { return Ok(()) };
    let assign = |(position, word): (usize, &String)| {
        // The error does not show the word, as it may be half of a password.
        let help = "write NAME=VALUE, with quotes around a value that holds blanks; only `#` starts a comment here";
        let (name, value) =
            word.split_once('=').ok_or_else(|| place.failure(format!("word {} has no `=`", position + 2), help))?;
        Ok((name.to_owned(), variable(value, place)))
    };
    inventory.add_hosts(
        group,
        pattern,
        assignments.iter().enumerate().map(assign).collect::<Result<Variables, Failure>>()?,
        place,
    )
}

/// An unusual space would silently join two words, such as a host and its first variable.
fn refuse_odd_space(text: &str, place: &Place) -> Result<(), Failure> {
    let Some((_, space)) = find_unquoted(text, is_odd_space) else { return Ok(()) };
    let message = format!("this line holds {}, which does not separate words", odd_space_name(space));
    Err(place.failure(message, "type an ordinary space, or quote the value"))
}

fn find_unquoted(line: &str, is_wanted: fn(char) -> bool) -> Option<(usize, char)> {
    let mut quote = None;
    let mut is_escaped = false;
    for (at, c) in line.char_indices() {
        match (c, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', None | Some('"')) => is_escaped = true,
            ('\'' | '"', None) => quote = Some(c),
            (_, None) if is_wanted(c) => return Some((at, c)),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    None
}

fn variable(text: &str, place: &Place) -> Variable {
    Variable::new(literal::parse(text).unwrap_or_else(|| Value::from(text)), place.clone())
}
