//! Implements `check --fix`, which edits single keys and values and keeps comments and formatting.
//!
//! The edited text is parsed again, and is used only if its data differs by exactly the intended changes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use seatrial_config::yaml::{Kind, Node};
use seatrial_config::{Document, Fix, Path, Source, Span};

/// A file with its fixes made.
pub struct Fixed<'d> {
    pub source: &'d Source,
    pub text: String,
    /// The keys and values that were fixed.
    pub spans: Vec<Span>,
}

type Fixes<'d> = BTreeMap<Span, &'d Fix>;

/// Returns the new text of each file that has safe fixes.
pub fn fixed_files(document: &Document) -> Vec<Fixed<'_>> {
    let mut files: BTreeMap<u32, Vec<(Span, &Path, &Fix)>> = BTreeMap::new();
    for (span, path, fix) in document.fixes() {
        files.entry(span.file).or_default().push((span, path, fix));
    }
    let mut fixed = Vec::new();
    for (number, wanted) in files {
        let Some(file) = File::read(&document.sources[number as usize], number) else { continue };
        let candidates = Vec::from_iter(file.unambiguous(&wanted));
        let mut made = Fixes::new();
        if let Some(text) = file.add_safe(&candidates, &mut made) {
            fixed.push(Fixed { source: file.source, text, spans: made.into_keys().collect() });
        }
    }
    fixed
}

struct File<'d> {
    source: &'d Source,
    number: u32,
    roots: Vec<Arc<Node>>,
    /// Each key and scalar, with its text and how often it occurs once aliases are expanded.
    words: HashMap<Span, (String, usize)>,
}

impl<'d> File<'d> {
    fn read(source: &'d Source, number: u32) -> Option<Self> {
        let roots = source.format.parse(&source.text, number)?;
        let mut words = HashMap::new();
        let mut count = |span, text: &str| words.entry(span).or_insert_with(|| (text.to_owned(), 0)).1 += 1;
        let mut open: Vec<_> = roots.iter().collect();
        while let Some(node) = open.pop() {
            if let Some(text) = node.text() {
                count(node.span, text);
            }
            open.extend(node.items());
            for entry in node.entries() {
                count(entry.key_span, &entry.key);
                open.push(&entry.value);
            }
        }
        Some(Self { source, number, roots, words })
    }

    /// Returns the fixes on which all aliases of a word agree, and that create no duplicate key.
    fn unambiguous(&self, wanted: &[(Span, &Path, &'d Fix)]) -> Fixes<'d> {
        let mut fixes = Fixes::new();
        for &(span, _, fix) in wanted {
            let Some((_, uses)) = self.words.get(&span) else { continue };
            let agreeing: HashSet<_> =
                wanted.iter().filter(|other| other.0 == span && other.2 == fix).map(|other| other.1).collect();
            if agreeing.len() >= *uses {
                fixes.insert(span, fix);
            }
        }
        let (_, duplicates) = data(&self.roots, &fixes);
        fixes.retain(|span, _| !duplicates.contains(span));
        fixes
    }

    /// Adds each candidate that parses back as intended to `made`. Returns the new text if any was added.
    fn add_safe(&self, candidates: &[(Span, &'d Fix)], made: &mut Fixes<'d>) -> Option<String> {
        if candidates.is_empty() {
            return None;
        }
        let mut all = made.clone();
        all.extend(candidates.iter().copied());
        if let Some(text) = self.verified(&all) {
            *made = all;
            return Some(text);
        }
        if candidates.len() == 1 {
            return None;
        }
        let (first, second) = candidates.split_at(candidates.len() / 2);
        let after_first = self.add_safe(first, made);
        self.add_safe(second, made).or(after_first)
    }

    /// Returns the text with `fixes` applied, or `None` if they changed anything else.
    fn verified(&self, fixes: &Fixes<'_>) -> Option<String> {
        let mut text = String::new();
        let mut copied = 0;
        for (span, fix) in fixes {
            let (range, new) = self.edit(*span, fix)?;
            text += self.source.text.get(copied..range.start)?;
            text += &new;
            copied = range.end;
        }
        text += &self.source.text[copied..];
        let (intended, duplicates) = data(&self.roots, fixes);
        let (found, _) = data(&self.source.format.parse(&text, self.number)?, &Fixes::new());
        (duplicates.is_empty() && found == intended).then_some(text)
    }

    /// Returns the byte range that a fix replaces, and the replacement.
    fn edit(&self, span: Span, fix: &Fix) -> Option<(Range<usize>, String)> {
        let text = &self.source.text;
        // Only the word is replaced, which keeps its quotes and a block scalar's line ending.
        let old = &self.words.get(&span)?.0;
        let start = span.range().start + text.get(span.range())?.rfind(old.as_str())?;
        let word = start..start + old.len();
        match fix {
            Fix::Replace(new) => Some((word, new.clone())),
            Fix::Quote => Some((word, format!("\"{old}\""))),
            Fix::InsertBefore { key, value } => {
                let line = self.source.line(self.source.position(span.start).0);
                let indent = text.get(line.start..span.range().start).filter(|it| it.trim().is_empty())?;
                let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| text[..line.start].ends_with(end))?;
                Some((line.start..line.start, format!("{indent}{key}: {value}{line_end}")))
            }
        }
    }
}

/// The data in a text, without its formatting.
#[derive(PartialEq)]
enum Data {
    Scalar { text: String, plain: bool },
    List(Vec<Self>),
    Map(BTreeMap<String, Self>),
}

/// Returns the data that `fixes` should produce, and the keys that would then be duplicates.
fn data(roots: &[Arc<Node>], fixes: &Fixes<'_>) -> (Vec<Data>, BTreeSet<Span>) {
    let mut duplicates = BTreeSet::new();
    (roots.iter().map(|root| data_of(root, fixes, &mut duplicates)).collect(), duplicates)
}

fn data_of(node: &Node, fixes: &Fixes<'_>, duplicates: &mut BTreeSet<Span>) -> Data {
    match &node.kind {
        Kind::Scalar { text, plain } => match fixes.get(&node.span) {
            Some(Fix::Replace(new)) => Data::Scalar { text: new.clone(), plain: *plain },
            Some(Fix::Quote) => Data::Scalar { text: text.clone(), plain: false },
            _ => Data::Scalar { text: text.clone(), plain: *plain },
        },
        Kind::List(items) => Data::List(items.iter().map(|item| data_of(item, fixes, duplicates)).collect()),
        Kind::Map(entries) => {
            let mut map = BTreeMap::new();
            let mut places = HashMap::new();
            let mut insert = |key: &str, span: Span, value: Data, duplicates: &mut BTreeSet<Span>| {
                map.insert(key.to_owned(), value);
                if let Some(other) = places.insert(key.to_owned(), span) {
                    duplicates.extend([span, other]);
                }
            };
            for entry in entries {
                let mut name = &entry.key;
                match fixes.get(&entry.key_span) {
                    Some(Fix::Replace(new)) => name = new,
                    Some(Fix::InsertBefore { key, value }) => {
                        insert(key, entry.key_span, Data::Scalar { text: value.clone(), plain: true }, duplicates);
                    }
                    _ => {}
                }
                let value = data_of(&entry.value, fixes, duplicates);
                insert(name, entry.key_span, value, duplicates);
            }
            Data::Map(map)
        }
    }
}
