//! Renders systemd unit and environment files, escaping the user's text so that systemd does not interpret it.

use seatrial_base::Unit;
use std::fmt::Write;

use indexmap::IndexMap;

/// How each of seatrial's unit files starts.
pub const UNIT_HEADER: &str = "# Written by seatrial.";

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub program: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
}

#[derive(Default)]
pub(crate) struct UnitFile<'a> {
    pub description: &'a str,
    /// The process does its work and exits.
    pub one_shot: bool,
    /// Further lines for `[Service]`, which may override the defaults.
    pub lines: &'a [&'a str],
}

impl UnitFile<'_> {
    pub(crate) fn render(&self, process: &Process, after: &[Unit], environment: Option<&str>) -> String {
        let after: String = after.iter().map(|service| format!(" {service}.service")).collect();
        let kind = if self.one_shot {
            "Type=oneshot\nRemainAfterExit=yes\nRestart=on-failure"
        } else {
            "Type=exec\nRestart=always"
        };
        let mut text = format!(
            "{UNIT_HEADER} Change install-config.yaml instead: `seatrial apply` restores this file.\n\
             [Unit]\nDescription={}\nWants=network-online.target\nAfter=network-online.target{after}\n\
             StartLimitIntervalSec=0\n\n[Service]\n{kind}\nRestartSec=1\nLimitNOFILE=1048576\n",
            self.description
        );
        for line in
            self.lines.iter().copied().chain(environment.map(|path| format!("EnvironmentFile={path}")).as_deref())
        {
            let _ = writeln!(text, "{line}");
        }
        let _ = write!(text, "ExecStart={}", process.program);
        for arg in &process.args {
            let _ = write!(text, " \\\n  {}", word(arg));
        }
        text + "\n\n[Install]\nWantedBy=multi-user.target\n"
    }
}

/// Quotes one argument of `ExecStart`, where `%` starts a specifier and `$` a variable even between quotes.
fn word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:".contains(c)) {
        return text.into();
    }
    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("\t", "\\t"), ("%", "%%"), ("$", "$$")];
    quoted(text, &escapes)
}

/// An `EnvironmentFile`, whose double quotes work as a shell's do.
pub(crate) fn environment(variables: &IndexMap<String, String>) -> String {
    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("$", "\\$"), ("`", "\\`")];
    variables.iter().map(|(name, value)| format!("{name}={}\n", quoted(value, &escapes))).collect()
}

fn quoted(text: &str, escapes: &[(&str, &str)]) -> String {
    format!("\"{}\"", escapes.iter().fold(text.to_owned(), |text, (plain, escaped)| text.replace(plain, escaped)))
}
