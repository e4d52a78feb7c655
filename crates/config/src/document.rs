use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::secrets::without_quotations;
use crate::yaml::{self, Kind, Node};
use crate::{At, Code, Finding, Fix, Path, Secrets, Severity, Source, Span, Step};

/// More findings than this would not help the user, and only cost time.
const MAX_FINDINGS: usize = 1000;

/// Where a value was written, and the values inside it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub key: Option<Span>,
    /// `None` for a list or mapping, whose findings point at its key.
    pub scalar: Option<Span>,
    pub start: Span,
    pub inner: HashMap<Step, Origin>,
}

/// The files that were read, the position of each value in them, and the findings so far.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub sources: Vec<Source>,
    pub secrets: Secrets,
    pub(crate) origin: Origin,
    /// Spans of source text that a report must not quote.
    hidden: BTreeSet<Span>,
    /// The values that came from `fromFile` or `fromEnv`.
    referenced: HashMap<Path, String>,
    doubts: BTreeSet<Path>,
    findings: Vec<Finding>,
    allowed: Vec<(Code, String, bool)>,
    /// The number of findings passed to `report`, including those dropped as allowed or as follow-on errors.
    pub offered: usize,
    /// Some sources are not the user's own files, so `--fix` must change nothing.
    pub is_read_only: bool,
}

impl Document {
    /// Adds a finding, unless it is allowed or follows from an earlier one. An error puts its value in doubt.
    pub fn report(&mut self, mut finding: Finding) {
        self.offered += 1;
        let echoes = self.is_in_doubt(&finding.path) || finding.given.iter().any(|path| self.has_doubts(path));
        if echoes || self.findings.len() >= MAX_FINDINGS && finding.severity == Severity::Warning {
            return;
        }
        let matches =
            |(code, path, _): &&mut (Code, String, bool)| *code == finding.code && finding.path.is_within(path);
        if let Some((_, _, used)) = self.allowed.iter_mut().find(matches) {
            *used = true;
            return;
        }
        if finding.severity == Severity::Error && !finding.path.0.is_empty() {
            self.doubt(&finding.path);
        }
        // A message may quote a part of a secret value, which no later redaction would recognise.
        if let Some(secret) = self.referenced.get(&finding.path) {
            finding.message = without_quotations(&finding.message, secret);
            finding.help = without_quotations(&finding.help, secret);
            finding.fix = None;
        }
        self.push(finding);
    }

    /// Adds independent findings, which must not suppress each other even if they have the same path.
    pub fn report_all(&mut self, findings: Vec<Finding>) {
        let (before, mut after) = (self.doubts.clone(), self.doubts.clone());
        for finding in findings {
            let path = finding.path.clone();
            self.report(finding);
            if !before.contains(&path) && self.doubts.remove(&path) {
                after.insert(path);
            }
        }
        self.doubts = after;
    }

    /// Adds a finding without putting anything in doubt.
    pub(crate) fn push(&mut self, finding: Finding) {
        if self.findings.len() < MAX_FINDINGS || !self.has_errors() {
            self.findings.push(finding);
        }
    }

    pub fn doubt(&mut self, path: &Path) {
        self.doubts.insert(path.clone());
    }

    /// Whether this value, or one that contains it, was reported.
    pub fn is_in_doubt(&self, path: &Path) -> bool {
        !self.doubts.is_empty() && (0..=path.0.len()).any(|length| self.doubts.contains(&path.prefix(length)))
    }

    /// Whether this value is in doubt, or lies in one of those that are `withheld`.
    pub fn is_out(&self, path: &Path, withheld: &[Path]) -> bool {
        self.is_in_doubt(path) || withheld.iter().any(|out| path.starts_with(out))
    }

    /// Like [`Self::is_in_doubt`], but also true if a value inside `path` was reported.
    pub fn has_doubts(&self, path: &Path) -> bool {
        self.is_in_doubt(path) || self.doubts.range(path..).next().is_some_and(|doubt| doubt.starts_with(path))
    }

    /// Overrules findings of `code` at or inside `path`. Returns a handle for [`Self::was_used`].
    pub fn allow(&mut self, code: Code, path: String) -> usize {
        self.allowed.push((code, path, false));
        self.allowed.len() - 1
    }

    pub fn was_used(&self, allowance: usize) -> bool {
        self.allowed[allowance].2
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    /// Returns the findings in source order. A mistake that an anchor brings to several paths is listed once.
    pub fn findings(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| self.span_of(finding));
        findings.dedup_by_key(|finding| (self.span_of(finding), finding.code, &finding.message));
        findings
    }

    /// Whether the user wrote this path.
    pub fn has(&self, path: &Path) -> bool {
        self.origin_of(path).is_some()
    }

    pub(crate) fn origin_of(&self, path: &Path) -> Option<&Origin> {
        path.0.iter().try_fold(&self.origin, |origin, step| origin.inner.get(step))
    }

    /// Returns the span that a finding points at. For an unwritten value, this is the nearest written ancestor's span.
    pub fn span_of(&self, finding: &Finding) -> Span {
        self.span_at(&finding.path, finding.at)
    }

    pub fn span_at(&self, path: &Path, at: At) -> Span {
        let written = (0..=path.0.len()).rev().find_map(|length| self.origin_of(&path.prefix(length)));
        let origin = written.unwrap_or(&self.origin);
        match at {
            At::Span(span) => span,
            At::Key => origin.key.or(origin.scalar).unwrap_or(origin.start),
            At::Value => origin.scalar.filter(|span| span.end > span.start).or(origin.key).unwrap_or(origin.start),
        }
    }

    /// Finds the first `key:` inside the text value at `path`, such as an inline file.
    pub fn key_inside(&self, path: &Path, key: &str) -> Option<Span> {
        let span = self.origin_of(path)?.scalar?;
        let text = &self.sources[span.file as usize].text[span.range()];
        let stands_alone = |at: &usize| {
            !text[..*at].ends_with(char::is_alphanumeric)
                && text[at + key.len()..].trim_start_matches('"').starts_with(':')
        };
        let start = span.range().start + text.match_indices(key).map(|(at, _)| at).find(stands_alone)?;
        Some(Span::new(span.file, start..start + key.len()))
    }

    /// Returns every finding's fix. A word under an anchor appears once for each path at which it is a mistake.
    pub fn fixes(&self) -> impl Iterator<Item = (Span, &Path, &Fix)> {
        self.findings.iter().filter(|_| !self.is_read_only).filter_map(|finding| {
            let span = match finding.at {
                At::Span(span) => span,
                At::Key => self.origin_of(&finding.path)?.key?,
                At::Value => self.origin_of(&finding.path)?.scalar?,
            };
            Some((span, &finding.path, finding.fix.as_ref().filter(|_| !self.is_hidden(span))?))
        })
    }

    pub(crate) fn mark_secret(&mut self, path: &Path, value: &str) {
        self.secrets.add(value);
        self.referenced.insert(path.clone(), value.into());
    }

    /// Whether the value came from `fromFile` or `fromEnv`.
    pub fn is_referenced(&self, path: &Path) -> bool {
        self.referenced.contains_key(path)
    }

    /// Records the position of a value from outside an install-config. A later call replaces an earlier one.
    pub fn place(&mut self, path: &Path, span: Span) {
        let spot = || Origin { start: span, ..Origin::default() };
        let origin =
            path.0.iter().fold(&mut self.origin, |above, step| above.inner.entry(step.clone()).or_insert_with(spot));
        *origin = spot();
    }

    /// Like [`Self::place`], for a whole values file. Mappings merge, as they do in Helm.
    pub fn place_tree(&mut self, path: &Path, node: &Node) {
        fn lay(origin: &mut Origin, node: &Node, key: Option<Span>) {
            let kept = std::mem::take(&mut origin.inner);
            *origin = Origin { key, ..Origin::of(node) };
            match &node.kind {
                Kind::Scalar { .. } => {}
                Kind::List(items) => {
                    items
                        .iter()
                        .enumerate()
                        .for_each(|(at, item)| lay(origin.inner.entry(Step::Index(at)).or_default(), item, None));
                }
                Kind::Map(entries) => {
                    origin.inner = kept;
                    for entry in entries {
                        lay(
                            origin.inner.entry(Step::Key(entry.key.clone())).or_default(),
                            &entry.value,
                            Some(entry.key_span),
                        );
                    }
                }
            }
        }
        lay(
            path.0.iter().fold(&mut self.origin, |above, step| above.inner.entry(step.clone()).or_default()),
            node,
            None,
        );
    }

    pub fn hide(&mut self, span: Span) {
        self.hidden.insert(span);
    }

    fn is_hidden(&self, span: Span) -> bool {
        self.hidden.contains(&span)
    }

    /// Returns a source line for a report. Secrets are replaced by asterisks, and the length in bytes is kept.
    pub fn quotable_line(&self, file: u32, number: usize) -> String {
        let source = &self.sources[file as usize];
        let line = source.line(number);
        let hidden: Vec<_> = (self.hidden.iter().filter(|span| span.file == file).map(|span| span.range()))
            .filter(|range| range.start < line.end && line.start < range.end)
            .collect();
        let mut quoted = String::new();
        for (offset, c) in source.text[line.clone()].char_indices() {
            let at = line.start + offset;
            let covering = hidden.iter().any(|range| range.contains(&at));
            if covering && c != ' ' {
                quoted.extend(std::iter::repeat_n('*', c.len_utf8()));
            } else {
                quoted.push(c);
            }
        }
        quoted
    }

    /// Returns the first file with secrets masked. Comments are removed too, since people keep old passwords in them.
    pub fn quotable_text(&self) -> String {
        let lines = (1..=self.sources[0].text.lines().count()).map(|number| self.quotable_line(0, number));
        let kept = lines.map(|line| {
            if line.trim_start().starts_with('#') {
                String::new()
            } else {
                line.split(" #").next().unwrap_or_default().into()
            }
        });
        kept.map(|line| line + "\n").collect()
    }

    /// Adds a file and parses its one YAML document. Returns `None` after reporting an error.
    pub fn parse(&mut self, name: &str, bytes: Vec<u8>) -> Option<Arc<Node>> {
        let roots = self.parse_all(name, bytes)?;
        self.only(roots)
    }

    pub(crate) fn parse_all(&mut self, name: &str, bytes: Vec<u8>) -> Option<Vec<Arc<Node>>> {
        let file = self.add_source(name, bytes)?;
        let parsed = match yaml::parse_strictly(&self.sources[file as usize].text, file) {
            Ok(parsed) => parsed,
            Err(finding) => {
                self.unparsed(*finding, file);
                return None;
            }
        };
        parsed.documents.iter().for_each(|root| self.find_secrets(root, false));
        parsed.dropped.iter().for_each(|entry| self.find_secrets(&entry.value, is_secret_key(&entry.key)));
        parsed.findings.into_iter().for_each(|finding| self.push(finding));
        Some(parsed.documents)
    }

    /// Returns the only document of the file that was added last, and reports a second one.
    pub(crate) fn only(&mut self, roots: Vec<Arc<Node>>) -> Option<Arc<Node>> {
        if let Some(second) = roots.get(1) {
            let message = "a second YAML document starts here, but the file must hold only one";
            let help = "remove the `---` above, or move this document to a file of its own";
            self.push(Finding::error(Code::Syntax, &Path::default(), message, help).at(second.span));
            return None;
        }
        let empty = || Node::new(Span::new(self.sources.len() as u32 - 1, 0..0), Kind::Map(Vec::new()));
        Some(roots.into_iter().next().unwrap_or_else(empty))
    }

    pub fn add_source(&mut self, name: &str, bytes: Vec<u8>) -> Option<u32> {
        let file = self.sources.len() as u32;
        let (text, is_whole) = match String::from_utf8(bytes) {
            Ok(text) => (text, true),
            Err(error) => {
                (String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]).into(), false)
            }
        };
        let end = text.len();
        // An indentation mistake can scatter a private key's lines over several values, so keys are
        // hidden in the raw text.
        for (start, mark) in text.match_indices("PRIVATE KEY-----") {
            let (before, start) = (text[..start].rsplit("-----").next().unwrap_or_default(), start + mark.len());
            if before.starts_with("BEGIN") {
                self.hide(Span::new(file, start..text[start..].find("-----").map_or(end, |length| start + length)));
            }
        }
        self.sources.push(Source::new(name.into(), text));
        if !is_whole {
            let finding =
                Finding::error(Code::Unreadable, &Path::default(), "not UTF-8 text", "save the file as UTF-8");
            self.unparsed(finding.at(Span::new(file, end..end)), file);
        }
        is_whole.then_some(file)
    }

    /// Reports a file that does not parse. Its secrets cannot be located, so if it may have any, none of it is quoted.
    pub(crate) fn unparsed(&mut self, finding: Finding, file: u32) {
        let text = &self.sources[file as usize].text;
        if Secrets::looks_secret(text) || text.to_ascii_lowercase().contains("secret") {
            self.hide(Span::new(file, 0..text.len()));
        }
        self.push(finding);
    }

    /// Reports a file that could not be opened.
    pub fn unreadable(&mut self, name: &str, error: &std::io::Error, help: &str) {
        let too_large = error.kind() == std::io::ErrorKind::FileTooLarge;
        let (code, help) = if too_large { (Code::TooLarge, "make it smaller") } else { (Code::Unreadable, help) };
        let span = Span::new(self.sources.len() as u32, 0..0);
        self.sources.push(Source::new(name.into(), String::new()));
        self.push(Finding::error(code, &Path::default(), format!("cannot read {name}: {error}"), help).at(span));
    }

    /// Finds secrets in the raw tree, so that they stay hidden under a misspelt or misplaced key too.
    pub(crate) fn find_secrets(&mut self, node: &Node, announced: bool) {
        match &node.kind {
            Kind::Scalar { text, .. } => {
                let is_switch = matches!(text.as_str(), "true" | "false") || node.is_null();
                if (announced && !is_switch) || Secrets::looks_secret(text) {
                    self.secrets.add(text);
                    self.hide(node.span);
                }
            }
            Kind::List(items) => items.iter().for_each(|item| self.find_secrets(item, announced)),
            Kind::Map(entries) => {
                // Kubernetes writes an environment as a list of `name` and `value`.
                let named = node.get("name").and_then(|name| name.text()).is_some_and(Secrets::is_secret_name);
                for entry in entries.iter().filter(|entry| !matches!(entry.key.as_str(), "fromFile" | "fromEnv")) {
                    // Without its colon or the space after it, a secret becomes a part of its key.
                    let swallowed = entry.key.split_once([' ', '=', ':']);
                    if let Some((_, rest)) =
                        swallowed.filter(|(name, _)| Secrets::looks_secret(&entry.key) || Secrets::is_mentioned(name))
                    {
                        rest.split([' ', ':', '@', '"', '\''])
                            .filter(|piece| !piece.starts_with('/'))
                            .for_each(|piece| self.secrets.add(piece));
                        self.hide(entry.key_span);
                    }
                    // A mistyped URL no longer looks like one with a password.
                    let is_url = ["proxy", "mirror"].iter().any(|end| entry.key.to_ascii_lowercase().ends_with(end));
                    let has_login = is_url && entry.value.text().is_some_and(|text| text.contains('@'));
                    let announced = is_secret_key(&entry.key) || (named && entry.key == "value") || has_login;
                    self.find_secrets(&entry.value, announced);
                }
            }
        }
    }
}

fn is_secret_key(key: &str) -> bool {
    Secrets::is_secret_name(key)
        || (key.starts_with(['p', 'P']) && crate::nearest::certain(key, ["pullSecret"]).is_some())
}
