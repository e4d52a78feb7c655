//! Formats findings as text, JSON and SARIF, with secrets redacted.

use std::collections::BTreeSet;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use seatrial_config::yaml::is_odd_space;
use seatrial_config::{At, Code, Document, Severity, Span};
use serde::Serialize;
use serde_json::{Value, json};

/// A longer line is named but not quoted.
const LONGEST_QUOTED_LINE: usize = 1000;
const LONGEST_MESSAGE: usize = 1500;

/// A finding with its file, line and column resolved.
#[derive(Debug, Serialize)]
pub struct Reported {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    pub help: String,
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub path: String,
    #[serde(skip)]
    pub fixable: bool,
    /// The finding's own line comes first, followed by the lines of the values that it depends on.
    #[serde(skip)]
    quotes: Vec<Quote>,
}

#[derive(Debug)]
struct Quote {
    file: String,
    line: usize,
    text: String,
    marked: Range<usize>,
}

pub fn findings(document: &Document) -> Vec<Reported> {
    let clean = |text: &str| {
        let mut text = document.secrets.redact(text).replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
        // Unicode spaces are spelled out, since a value that has one would look just like the correct value.
        while let Some(space) = text.chars().find(|c| is_odd_space(*c)) {
            text = text.replace(space, &format!("<U+{:04X}>", u32::from(space)));
        }
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
        text
    };
    let fixable: BTreeSet<_> = crate::fix::fixed_files(document).into_iter().flat_map(|file| file.spans).collect();
    let report = |finding: &seatrial_config::Finding| {
        let span = document.span_of(finding);
        let source = &document.sources[span.file as usize];
        let (line, column) = source.position(span.start);
        let own = quote(document, span);
        let others = finding.given.iter().filter(|path| own.is_some() && document.has(path));
        let others = others.map(|path| document.span_at(path, At::Value)).filter(|other| *other != span);
        let others: Vec<_> = others.filter_map(|span| quote(document, span)).collect();
        Reported {
            severity: finding.severity,
            code: finding.code,
            message: clean(&finding.message),
            help: clean(&finding.help),
            file: source.name.clone(),
            path: clean(&finding.path.to_string()),
            fixable: finding.fix.is_some() && fixable.contains(&span),
            quotes: own.into_iter().chain(others).collect(),
            line,
            column,
        }
    };
    document.findings().into_iter().map(report).collect()
}

fn quote(document: &Document, span: Span) -> Option<Quote> {
    let source = &document.sources[span.file as usize];
    let (line, _) = source.position(span.start);
    let bytes = source.line(line);
    if bytes.is_empty() || bytes.len() > LONGEST_QUOTED_LINE {
        return None;
    }
    let text = document.quotable_line(span.file, line);
    let within = |offset: usize| text.floor_char_boundary(offset.saturating_sub(bytes.start));
    let marked = within(span.range().start)..within(span.range().end);
    Some(Quote { file: source.name.clone(), line, text, marked })
}

/// Formats findings like rustc's diagnostics.
pub fn text(findings: &[Reported], color: bool) -> String {
    let renderer = if color { Renderer::styled() } else { Renderer::plain() };
    let render = |finding: &Reported| {
        let level = if finding.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group =
            annotate_snippets::Group::with_title(level.secondary_title(&finding.message).id(finding.code.name()));
        if finding.quotes.is_empty() {
            group = group.element(Origin::path(&finding.file).line(finding.line).char_column(finding.column));
        }
        for (position, quote) in finding.quotes.iter().enumerate() {
            let kind = if position == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            let snippet = Snippet::source(&quote.text).line_start(quote.line).path(&quote.file);
            group = group.element(snippet.annotation(kind.span(quote.marked.clone())));
        }
        renderer.render(&[group.element(Level::HELP.message(&finding.help))]) + "\n\n"
    };
    findings.iter().map(render).collect()
}

pub fn json(findings: &[Reported]) -> Value {
    json!({"findings": findings})
}

/// Formats findings as SARIF 2.1.0, for code-scanning services.
pub fn sarif(findings: &[Reported]) -> Value {
    let codes: BTreeSet<_> = findings.iter().map(|finding| finding.code).collect();
    let rule = |code: &Code| json!({"id": code, "fullDescription": {"text": code.explanation()}});
    let result = |finding: &Reported| {
        let uri: Vec<String> =
            finding.file.split('/').map(|it| url::form_urlencoded::byte_serialize(it.as_bytes()).collect()).collect();
        json!({
            "ruleId": finding.code,
            "level": finding.severity,
            "message": {"text": format!("{}\nhelp: {}", finding.message, finding.help)},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": uri.join("/").replace('+', "%20")},
                "region": {"startLine": finding.line, "startColumn": finding.column},
            }}],
        })
    };
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "seatrial",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": codes.iter().map(rule).collect::<Value>(),
            }},
            "columnKind": "unicodeCodePoints",
            "results": findings.iter().map(result).collect::<Value>(),
        }],
    })
}
