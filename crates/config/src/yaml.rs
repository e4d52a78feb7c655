//! YAML text as a tree with positions, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use crate::{Code, Finding, MAX_BYTES, Path, Source, Span};

pub const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 500_000;
pub(crate) const CODE_FENCE: &str = "```";

#[derive(Debug)]
pub struct Node {
    pub span: Span,
    pub kind: Kind,
    /// The node has another program's YAML tag, such as `!vault`, so its text is not its value.
    pub is_tagged: bool,
    size: Size,
}

#[derive(Debug)]
pub enum Kind {
    /// `plain` is true for an unquoted scalar, whose type depends on its text.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Arc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub value: Arc<Node>,
}

/// A node's size once its aliases are expanded.
#[derive(Clone, Copy, Debug, Default)]
struct Size {
    values: u32,
    bytes: u32,
    depth: u32,
}

impl Node {
    pub fn new(span: Span, kind: Kind) -> Arc<Self> {
        Arc::new(Self { span, kind, is_tagged: false, size: Size::default() })
    }

    pub fn is_null(&self) -> bool {
        !self.is_tagged
            && matches!(&self.kind, Kind::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn text(&self) -> Option<&str> {
        if let Kind::Scalar { text, .. } = &self.kind { Some(text) } else { None }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn items(&self) -> &[Arc<Self>] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Self>> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }
}

/// The documents of a text, and the mistakes that did not stop the parser.
pub struct Parsed {
    pub documents: Vec<Arc<Node>>,
    pub findings: Vec<Finding>,
    /// Entries that were dropped for a duplicate or invalid key. They may still hold secrets.
    pub dropped: Vec<Entry>,
    /// The finding for a Unicode space that leaves the YAML valid but most likely changes its meaning.
    odd_space: Option<Stop>,
}

type Stop = Box<Finding>;

/// Parses a file that the user wrote. Unlike [`parse`], this refuses a Unicode space in place of an ordinary one.
pub fn parse_strictly(text: &str, file: u32) -> Result<Parsed, Stop> {
    let mut parsed = parse(text, file)?;
    parsed.odd_space.take().map_or(Ok(parsed), Err)
}

pub fn parse(text: &str, file: u32) -> Result<Parsed, Stop> {
    let options = granit_parser::options! { emit_comments: false };
    let mut events = Parser::new_from_str_with_options(text, options);
    let parsed = Parsed { documents: Vec::new(), findings: Vec::new(), dropped: Vec::new(), odd_space: None };
    let mut builder = Builder { text, file, open: Vec::new(), anchors: HashMap::new(), total: Size::default(), parsed };
    while let Some(event) = events.next_event() {
        let (event, span) = event.map_err(|error| builder.syntax_error(&error))?;
        builder.take(event, Span::new(file, span.byte_range().unwrap_or_default()))?;
    }
    Ok(builder.parsed)
}

/// A list or mapping that is still being parsed.
struct Open {
    span: Span,
    is_map: bool,
    is_tagged: bool,
    anchor: usize,
    children: Vec<Arc<Node>>,
}

struct Builder<'t> {
    text: &'t str,
    file: u32,
    open: Vec<Open>,
    anchors: HashMap<usize, Arc<Node>>,
    total: Size,
    parsed: Parsed,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Stop> {
        let is_map = matches!(event, Event::MappingStart(..));
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = tag.as_ref().is_some_and(|tag| tag.core_suffix() == Some("str"));
                let size = Size { values: 1, bytes: text.len() as u32, depth: 0 };
                self.charge(size, span)?;
                if style == ScalarStyle::Plain && !text.is_ascii() {
                    self.note_odd_space(span);
                }
                let kind = Kind::Scalar { text: text.into_owned(), plain: style == ScalarStyle::Plain && !is_text };
                self.add(Arc::new(Node { span, kind, is_tagged: is_foreign(tag.as_deref()), size }), anchor);
            }
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor).cloned() else {
                    return Err(stop(Code::Syntax, span, "this alias stands inside its own anchor", "write it out"));
                };
                self.charge(node.size, span)?;
                self.add(node, 0);
            }
            Event::SequenceStart(_, anchor, tag) | Event::MappingStart(_, anchor, tag) => {
                self.charge(Size { values: 1, bytes: 0, depth: 1 }, span)?;
                self.open.push(Open {
                    span,
                    is_map,
                    is_tagged: is_foreign(tag.as_deref()),
                    anchor,
                    children: Vec::new(),
                });
            }
            Event::SequenceEnd | Event::MappingEnd => self.close(span),
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, size: Size, span: Span) -> Result<(), Stop> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth as usize > MAX_DEPTH {
            return Err(too_deep(span));
        }
        if self.total.values as usize > MAX_VALUES || self.total.bytes as usize > 2 * MAX_BYTES {
            let message = "the file holds more than 500,000 values or 16 MiB once its aliases are expanded";
            return Err(stop(Code::TooLarge, span, message, "use fewer values, or fewer aliases inside anchors"));
        }
        Ok(())
    }

    fn add(&mut self, node: Arc<Node>, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(open) => open.children.push(node),
            None if node.is_null() => {}
            None => self.parsed.documents.push(node),
        }
    }

    fn close(&mut self, end: Span) {
        let Some(Open { mut span, is_map, is_tagged, anchor, children }) = self.open.pop() else { return };
        let size = children.iter().fold(Size { values: 1, bytes: 0, depth: 1 }, |sum, child| Size {
            values: sum.values + child.size.values,
            bytes: sum.bytes + child.size.bytes,
            depth: sum.depth.max(child.size.depth + 1),
        });
        span.end = end.end.max(span.end);
        let kind = if is_map { Kind::Map(self.entries(&children)) } else { Kind::List(children) };
        self.add(Arc::new(Node { span, kind, is_tagged, size }), anchor);
    }

    /// Pairs keys with values. A mapping's own keys override merged ones, and an earlier merge overrides a later one.
    fn entries(&mut self, children: &[Arc<Node>]) -> Vec<Entry> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key, value] in children.as_chunks().0 {
            let Kind::Scalar { text, plain } = &key.kind else {
                let help = "quote it if it is text; a template such as `{{ name }}` must be filled in first";
                self.parsed.findings.push(*stop(Code::Syntax, key.span, "a key must be text", help));
                self.parsed.dropped.push(Entry { key: String::new(), key_span: key.span, value: value.clone() });
                continue;
            };
            let entry = Entry { key: text.clone(), key_span: key.span, value: value.clone() };
            if *plain && text == "<<" {
                let sources = if let Kind::List(list) = &value.kind { &list[..] } else { std::slice::from_ref(value) };
                if !sources.iter().all(|source| matches!(source.kind, Kind::Map(_))) {
                    let help = "write `<<: *anchor`, where the anchor marks a mapping";
                    self.parsed.findings.push(*stop(Code::Syntax, key.span, "only mappings can be merged", help));
                }
                merged.extend(sources.iter().flat_map(|source| source.entries()));
            } else if seen.insert(text.as_str()) {
                entries.push(entry);
            } else {
                let message = format!("duplicate key `{text}`: it already stands in this mapping");
                self.parsed.findings.push(*stop(Code::DuplicateKey, key.span, &message, "join the two into one"));
                self.parsed.dropped.push(entry);
            }
        }
        entries.extend(merged.into_iter().filter(|entry| seen.insert(&entry.key)).cloned());
        entries
    }

    /// YAML treats a Unicode space as a letter, so it joins a key to its value or becomes a part of the key.
    fn note_odd_space(&mut self, scalar: Span) {
        let text = self.text.get(scalar.range()).unwrap_or_default();
        let Some((at, space)) = odd_space_in_syntax(text) else { return };
        let is_key = self.open.last().is_some_and(|open| open.is_map && open.children.len() % 2 == 0);
        let line_start = self.text[..scalar.range().start].trim_end_matches([' ', '-']);
        let starts_line = line_start.is_empty() || line_start.ends_with(['\n', '\r']);
        if (is_key || starts_line) && self.parsed.odd_space.is_none() {
            self.parsed.odd_space = Some(self.odd_space(scalar.range().start + at, space));
        }
    }

    fn odd_space(&self, at: usize, space: char) -> Stop {
        let message = format!("this is {}, which YAML does not take for a space", odd_space_name(space));
        let span = Span::new(self.file, at..at + space.len_utf8());
        stop(Code::Syntax, span, &message, "type an ordinary space; text from web pages and chats often has these")
    }

    fn syntax_error(&self, error: &ScanError) -> Stop {
        let at = error.marker().byte_offset().unwrap_or_default().min(self.text.len());
        let span = Span::new(self.file, at..at);
        let source = Source::new(String::new(), self.text.into());
        let (number, _) = source.position(span.start);
        let line = &self.text[source.line(number)];
        // The parser often fails only on the line after the mistake.
        let odd_space = [number, number.max(2) - 1].into_iter().find_map(|number| {
            let line = source.line(number);
            odd_space_in_syntax(&self.text[line.clone()]).map(|(at, space)| (line.start + at, space))
        });
        let indent = &line[..line.len() - line.trim_start().len()];
        match (error.kind(), odd_space) {
            (ErrorKind::RecursionLimitExceeded, _) => too_deep(span),
            (_, Some((at, space))) => self.odd_space(at, space),
            _ if line.starts_with(CODE_FENCE) => {
                stop(Code::Syntax, span, "this line is a Markdown code fence", "remove it")
            }
            _ if indent.contains('\t') => {
                stop(Code::Syntax, span, "this line is indented with a tab", "YAML indents with spaces only")
            }
            _ => {
                let help = "check the indentation, brackets and quotes here and in the line above";
                stop(Code::Syntax, span, &format!("not valid YAML: {}", error.info()), help)
            }
        }
    }
}

/// Whether `c` looks like a space or is invisible, but is not whitespace to a parser.
pub fn is_odd_space(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2060}')
}

pub fn odd_space_name(space: char) -> String {
    let name = if space == '\u{a0}' { "a no-break space" } else { "a Unicode space" };
    format!("{name} (U+{:04X})", u32::from(space))
}

/// The first odd space of a line, if it stands in the indentation, after a list's dash, or around the first key.
fn odd_space_in_syntax(line: &str) -> Option<(usize, char)> {
    let (at, space) = line.char_indices().find(|(_, c)| is_odd_space(*c))?;
    let before = line[..at].trim_start_matches([' ', '-']).trim_end_matches(' ');
    let after = line[at..].trim_start_matches(|c| c == ' ' || is_odd_space(c));
    let is_word = !before.contains([' ', '#']);
    let ends_key = before.ends_with(':') || after.is_empty() || after.starts_with(':');
    (before.is_empty() || (is_word && ends_key)).then_some((at, space))
}

fn is_foreign(tag: Option<&Tag>) -> bool {
    tag.is_some_and(|tag| !matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "null" | "map" | "seq")))
}

fn too_deep(span: Span) -> Stop {
    stop(Code::TooLarge, span, "the file is nested deeper than 64 levels", "flatten it")
}

fn stop(code: Code, span: Span, message: &str, help: &str) -> Stop {
    Box::new(Finding::error(code, &Path::default(), message, help).at(span))
}
