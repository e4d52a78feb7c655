use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::SecretText;

pub const HIDDEN: &str = "(hidden)";

/// A shorter secret is redacted only between quotes, since it would also match ordinary words in messages.
const SHORTEST_LOOSE_MATCH: usize = 4;

const SECRET_WORDS: &str = "secrets?|pass(w(or)?d|phrase)|token|credentials?|(api|access|private|client|secret|encryption|license|signing)[-_]?key(-data)?|auths?";

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| in_any_case(&format!("({SECRET_WORDS})$")));
static SECRET_WORD: LazyLock<Regex> = LazyLock::new(|| in_any_case(SECRET_WORDS));
static SECRET_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let assigned = r#"["']?[ \t]*[:=][ \t]*[^ \t\r\n]"#;
    in_any_case(&format!(r"PRIVATE KEY|://[^/ \t\r\n]*:[^ \t\r\n]*@|({SECRET_WORDS}){assigned}"))
});

fn in_any_case(source: &str) -> Regex {
    seatrial_base::pattern(&format!("(?i){source}"))
}

/// Redacts each piece of `message` in backticks that is a part of `secret`.
pub(crate) fn without_quotations(message: &str, secret: &str) -> String {
    let is_quotation = |position: usize, piece: &str| position % 2 == 1 && !piece.is_empty() && secret.contains(piece);
    let message = message.replace(&format!("`{secret}`"), HIDDEN);
    let pieces = message.split('`').enumerate().map(|(at, piece)| if is_quotation(at, piece) { HIDDEN } else { piece });
    pieces.collect::<Vec<_>>().join("`")
}

/// Values that must appear in no output.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Secrets(BTreeSet<SecretText>);

impl Secrets {
    /// Whether a key's name, such as `AWS_SECRET_ACCESS_KEY`, implies that its value is secret.
    pub fn is_secret_name(key: &str) -> bool {
        SECRET_NAME.is_match(key)
    }

    pub(crate) fn is_mentioned(text: &str) -> bool {
        SECRET_WORD.is_match(text)
    }

    /// Whether text holds a private key, a URL with a password, or an assignment to a secret name.
    pub fn looks_secret(text: &str) -> bool {
        SECRET_TEXT.is_match(text)
    }

    pub fn add(&mut self, value: &str) {
        if !value.trim().is_empty() {
            self.0.insert(value.into());
        }
    }

    /// Adds a file's content and each word in it that is long enough to be a key or token, since a log may quote one.
    pub fn add_pieces(&mut self, text: &str) {
        self.add(text);
        text.split(|c: char| c.is_whitespace() || ",:\"'".contains(c))
            .filter(|it| it.len() >= 12)
            .for_each(|it| self.add(it));
    }

    /// Like [`Self::redact`], but also hides unknown text that looks like a secret.
    pub fn scrub(&self, text: &str) -> String {
        static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
            let assigned = format!(
                r#"(?<kept>(?:{SECRET_WORDS})\\?["']?[ \t]*[:=][ \t]*\\?["']?|EnvVar\{{Name:[^,]*,Value:|bearer |://[^/:@\s]*:)"#
            );
            let whole = r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*|eyJ[\w-]+\.[\w-]+\.[\w-]*";
            in_any_case(&format!(r#"{whole}|{assigned}(?<value>[^\s"',\\]+)"#))
        });
        let hide = |found: &regex::Captures<'_>| {
            let (kept, value) =
                (found.name("kept").map_or("", |it| it.as_str()), found.name("value").map_or("", |it| it.as_str()));
            let is_port = kept.starts_with("://") && !value.contains('@');
            if is_port || matches!(value, "true" | "false") { found[0].to_owned() } else { format!("{kept}{HIDDEN}") }
        };
        SHAPES.replace_all(&self.redact(text), hide).into()
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, value: &str) -> bool {
        self.0.contains(value)
    }

    /// Hides every known secret in `text`, both as written and with the escapes that logs and systemd units use.
    pub fn redact(&self, text: &str) -> String {
        let mut longest_first: Vec<_> = self.0.iter().map(|secret| secret.expose().trim()).collect();
        longest_first.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        longest_first.into_iter().fold(text.to_owned(), |text, secret| {
            if secret.len() < SHORTEST_LOOSE_MATCH {
                return ['`', '"'].iter().fold(text, |text, q| text.replace(&format!("{q}{secret}{q}"), HIDDEN));
            }
            let escaped = serde_json::Value::from(secret).to_string();
            let escaped = &escaped[1..escaped.len() - 1];
            let in_unit = escaped.replace('%', "%%").replace('$', "$$");
            [&in_unit, escaped, secret].iter().fold(text, |text, spelling| text.replace(spelling, HIDDEN))
        })
    }
}
