//! Generates `explain`, the JSON Schema and the reference page from the model's types.

use std::fmt::Write;

use seatrial_base::{ExitCode, Failure, one_of};
use serde_json::Value;

use crate::model::CloudKind;
use crate::nearest::suggest;
use crate::openshift::{self, Verdict};
use crate::shape::{Field, INSTALL_CONFIG, MachineKind, Shape};
use crate::{Code, Path, json_schema};

const WIDTH: usize = 100;

fn type_name(shape: &Shape) -> String {
    match shape {
        Shape::Record(_) | Shape::Free => "object".into(),
        Shape::Map(inner) => format!("map[string]{}", type_name(inner)),
        Shape::List(inner) => format!("[]{}", type_name(inner)),
        Shape::Integer { .. } => "integer".into(),
        Shape::Boolean => "boolean".into(),
        _ => "string".into(),
    }
}

fn allowed(shape: &Shape) -> Option<String> {
    match shape {
        Shape::Choice(choices) => {
            Some(choices.iter().map(|choice| format!("\"{choice}\"")).collect::<Vec<_>>().join(","))
        }
        Shape::Integer { min, max } => Some(format!("{min} to {max}")),
        _ => None,
    }
}

fn details(field: &Field, indent: &str) -> String {
    let lines = [
        field.default.as_ref().map(|default| format!("Default: {default}")),
        allowed(&field.shape).map(|values| format!("Valid Values: {values}")),
        Some(field.description.clone()),
        field.example.as_ref().map(|example| format!("Example: {}: {example}", field.name)),
        Some(format!("On change: {}", field.change)),
    ];
    let layout = textwrap::Options::new(WIDTH).initial_indent(indent).subsequent_indent(indent).break_words(false);
    let layout = layout.word_splitter(textwrap::WordSplitter::NoHyphenation);
    lines.into_iter().flatten().map(|line| textwrap::fill(&line, &layout) + "\n").collect()
}

/// Explains a finding's code, or a field in the layout of `openshift-install explain`.
pub fn explain(topic: &str) -> Result<String, Failure> {
    if let Some(code) = Code::named(topic) {
        let overrule =
            if code.can_be_allowed() { "An `allow` entry can overrule it." } else { "It cannot be overruled." };
        return Ok(format!("{topic}\n\n{}\n", textwrap::fill(&format!("{} {overrule}", code.explanation()), WIDTH)));
    }
    let names = topic.split('.').map(|name| name.split('[').next().unwrap_or(name));
    let names: Vec<_> = names.collect();
    let Some(kind) = MachineKind::named(names[0].trim_end_matches('s')) else {
        let names = &names[usize::from(names[0].eq_ignore_ascii_case(&INSTALL_CONFIG.name))..];
        return explain_field(&INSTALL_CONFIG, "KIND:     InstallConfig\nVERSION:  v1", names, topic);
    };
    let mut texts = Vec::new();
    let mut first_failure = None;
    for cloud in CloudKind::ALL {
        let mut heading = format!("KIND:     {}\nVERSION:  machine.openshift.io/v1beta1", kind.name());
        if names.contains(&"providerSpec") && names.contains(&"value") {
            let _ = write!(heading, "\nCLOUD:    {}", cloud.title());
        }
        match explain_field(kind.field(*cloud), &heading, &names[1..], topic) {
            Ok(text) => texts.push(text),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    // A field outside `providerSpec.value` reads the same on every cloud.
    texts.dedup();
    match first_failure {
        Some(failure) if texts.is_empty() => Err(failure),
        _ => Ok(texts.join("\n")),
    }
}

fn explain_field(mut field: &Field, heading: &str, names: &[&str], topic: &str) -> Result<String, Failure> {
    let mut path = Path::default();
    for name in names {
        path = path.key(name);
        field = field.shape.field(name).ok_or_else(|| {
            let known = field.shape.fields().iter().map(|field| field.name.as_str());
            let codes = Code::ALL.iter().map(|code| code.name()).filter(|_| !topic.contains('.'));
            let (message, help) = match openshift::field(&path) {
                Some(Verdict::Unsupported { help, .. }) => ("is OpenShift's, and not supported", (*help).into()),
                Some(Verdict::Renamed(name) | Verdict::Alias(name) | Verdict::Replaced(name, _)) => {
                    ("is another spelling", format!("see `{name}`"))
                }
                _ if matches!(field.shape, Shape::Free | Shape::Map(_)) => (
                    "is not seatrial's to explain",
                    format!("the keys in `{}` are passed on as they are, and `seatrial check` judges them", field.name),
                ),
                _ if field.shape.fields().is_empty() => {
                    ("is no field", format!("`{}` has no fields of seatrial's", field.name))
                }
                _ => (
                    "is no field",
                    suggest(name, known.clone().chain(codes), format!("the fields here are {}", one_of(known))),
                ),
            };
            Failure::new(ExitCode::Usage, format!("`{path}` {message}")).help(help)
        })?;
    }
    let mut text = format!("{heading}\n\nRESOURCE: <{}>\n{}", type_name(&field.shape), details(field, "  "));
    let mut fields: Vec<_> = field.shape.fields().iter().collect();
    fields.sort_by_key(|field| &field.name);
    if !fields.is_empty() {
        text += "\nFIELDS:\n-------";
    }
    for field in fields {
        let required = if field.required { " -required-" } else { "" };
        let _ =
            write!(text, "\n    {} <{}>{required}\n{}", field.name, type_name(&field.shape), details(field, "      "));
    }
    Ok(text)
}

/// JSON Schema, for editors.
pub fn schema() -> Value {
    let schema = json_schema::of_file(&INSTALL_CONFIG, &|field| details(field, "").trim_end().into());
    serde_json::to_value(schema).expect("a schema has only text for keys")
}

/// Returns the text of `docs/reference.md`.
pub fn reference() -> String {
    let mut page = String::from(
        "# Reference\n\n<!-- Made from the types in crates/config/src/model by `make reference`. -->\n\n\
         `seatrial explain PATH` prints the same, with an example for each field. Any text may instead be\n\
         `{fromFile: PATH}` or `{fromEnv: NAME}`. *On change* says what a new value does to a running cluster.\n",
    );
    section(&INSTALL_CONFIG, "", &mut Vec::new(), &mut page);
    page += "\n## Findings\n\n| Code | Can be allowed | Meaning |\n|---|---|---|\n";
    for code in Code::ALL {
        let _ = writeln!(
            page,
            "| `{}` | {} | {} |",
            code.name(),
            if code.can_be_allowed() { "yes" } else { "no" },
            code.explanation()
        );
    }
    page
}

/// Writes one section. If an earlier section has the same fields, this one only refers to it.
fn section(parent: &Field, path: &str, seen: &mut Vec<(Vec<String>, String)>, page: &mut String) {
    let fields = parent.shape.fields();
    let _ = write!(page, "\n## {}\n\n", if path.is_empty() { "Top level".into() } else { format!("`{path}`") });
    let texts: Vec<_> =
        fields.iter().map(|field| format!("{} {} {}", field.name, field.description, field.change)).collect();
    if let Some((_, first)) = seen.iter().find(|(known, _)| *known == texts) {
        let _ = writeln!(page, "The same fields as `{first}`.");
        return;
    }
    seen.push((texts, path.into()));
    *page += "| Field | Type | Default | On change | Meaning |\n|---|---|---|---|---|\n";
    for field in fields {
        let kind = allowed(&field.shape)
            .map_or(format!("`{}`", type_name(&field.shape)), |it| it.replace(',', ", ").replace('"', "`"));
        let default = if field.required { "*required*" } else { field.default.as_deref().unwrap_or_default() };
        let _ = writeln!(page, "| `{}` | {kind} | {default} | {} | {} |", field.name, field.change, field.description);
    }
    for field in fields.iter().filter(|field| !field.shape.fields().is_empty()) {
        let list = if matches!(field.shape, Shape::List(_)) { "[]" } else { "" };
        section(field, format!("{path}.{}{list}", field.name).trim_start_matches('.'), seen, page);
    }
}
