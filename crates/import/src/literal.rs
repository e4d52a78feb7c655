//! Parses Python literals, which is how Ansible reads the values of an INI inventory.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;

/// Returns `None` if the text is not a literal, in which case Ansible keeps it as text.
pub(crate) fn parse(text: &str) -> Option<Value> {
    let mut reader = Reader { rest: text, depth: 0 };
    let (mut items, has_comma) = reader.items(None)?;
    if has_comma { Some(items.into()) } else { items.pop() }
}

struct Reader<'t> {
    rest: &'t str,
    depth: usize,
}

impl Reader<'_> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next().filter(|&c| c != '#')
    }

    fn eat(&mut self, wanted: char) -> bool {
        let is_there = self.peek() == Some(wanted);
        self.rest = &self.rest[usize::from(is_there)..];
        is_there
    }

    fn closes(&mut self, end: Option<char>) -> bool {
        match end {
            Some(end) => self.eat(end),
            None => self.peek().is_none(),
        }
    }

    /// Reads values up to `end`, and returns whether a comma made them a tuple.
    fn items(&mut self, end: Option<char>) -> Option<(Vec<Value>, bool)> {
        let mut items = Vec::new();
        let mut has_comma = false;
        while !self.closes(end) {
            items.push(self.value()?);
            if !self.eat(',') {
                return self.closes(end).then_some((items, has_comma));
            }
            has_comma = true;
        }
        Some((items, has_comma))
    }

    fn value(&mut self) -> Option<Value> {
        self.depth += 1;
        let value = match self.peek().filter(|_| self.depth <= MAX_DEPTH)? {
            '[' if self.eat('[') => self.items(Some(']'))?.0.into(),
            '(' if self.eat('(') => match self.items(Some(')'))? {
                (mut items, false) if items.len() == 1 => items.remove(0),
                (items, _) => items.into(),
            },
            '{' if self.eat('{') => self.mapping()?,
            _ if self.starts_text() => {
                let mut text = String::new();
                while self.starts_text() {
                    text += &self.text()?;
                }
                text.into()
            }
            _ => self.word()?,
        };
        self.depth -= 1;
        Some(value)
    }

    fn mapping(&mut self) -> Option<Value> {
        let mut map = Map::new();
        while !self.eat('}') {
            let key = self.value().filter(|key| !key.is_array() && !key.is_object())?;
            let value = self.eat(':').then(|| self.value())??;
            map.insert(key.as_str().map_or_else(|| key.to_string(), Into::into), value);
            if !self.eat(',') && self.peek() != Some('}') {
                return None;
            }
        }
        Some(map.into())
    }

    fn starts_text(&mut self) -> bool {
        self.peek();
        self.rest.strip_prefix(['u', 'U', 'r', 'R', 'b', 'B']).unwrap_or(self.rest).starts_with(['\'', '"'])
    }

    fn text(&mut self) -> Option<String> {
        let is_raw = self.rest.starts_with(['r', 'R']);
        let mut chars = self.rest.trim_start_matches(char::is_alphabetic).chars();
        let quote = chars.next()?;
        let mut text = String::new();
        loop {
            match chars.next()? {
                c if c == quote => break,
                '\\' => match chars.next()? {
                    c if is_raw => text.extend(['\\', c]),
                    c @ ('\\' | '\'' | '"') => text.push(c),
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    c @ ('x' | 'u') => {
                        let digits: String = chars.by_ref().take(if c == 'x' { 2 } else { 4 }).collect();
                        text.push(char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?);
                    }
                    c => text.extend(['\\', c]),
                },
                c => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Some(text)
    }

    fn word(&mut self) -> Option<Value> {
        let length =
            self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        match word {
            "True" | "False" => Some((word == "True").into()),
            "None" => Some(Value::Null),
            _ => number(word),
        }
    }
}

fn number(word: &str) -> Option<Value> {
    let (sign, unsigned) =
        word.strip_prefix('-').map_or((1, word.strip_prefix('+').unwrap_or(word)), |rest| (-1, rest));
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        || unsigned.contains("__")
        || unsigned.ends_with('_')
    {
        return None;
    }
    let digits = unsigned.replace('_', "").to_lowercase();
    let whole = |digits: &str, radix| {
        i64::from_str_radix(digits, radix).ok().filter(|_| !digits.contains(['+', '-'])).map(|it| (sign * it).into())
    };
    match digits.split_at_checked(2) {
        Some(("0x", rest)) => whole(rest, 16),
        Some(("0o", rest)) => whole(rest, 8),
        Some(("0b", rest)) => whole(rest, 2),
        _ if digits.contains(['.', 'e']) => digits.parse::<f64>().ok().map(|it| (sign as f64 * it).into()),
        // A leading zero is a syntax error in Python 3.
        _ if digits.starts_with('0') && !digits.trim_start_matches('0').is_empty() => None,
        _ => whole(&digits, 10),
    }
}
