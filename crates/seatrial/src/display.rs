//! Shows progress on standard error, with live lines on a terminal and plain ones in a pipe. Secrets are redacted.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use seatrial_base::Failure;
use seatrial_base::progress::{Progress, Task};
use seatrial_cluster::SharedSecrets;
use seatrial_node::Prompt;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::timings::Span;

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// Writes a result to standard output. A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        eprint(&format!("error: cannot write the result: {error}\n"));
        std::process::exit(1);
    }
}

/// Writes to standard error. A failure is ignored, since there is nowhere to report it.
pub fn eprint(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub struct Display {
    pub secrets: SharedSecrets,
    board: Arc<Board>,
    asking: Mutex<()>,
}

struct Board {
    level: LogLevel,
    began: Instant,
    /// The progress bars, which exist only on a terminal.
    bars: Option<MultiProgress>,
    groups: Mutex<BTreeMap<String, Group>>,
    finished: Mutex<Vec<Span>>,
}

/// One machine's line.
struct Group {
    bar: ProgressBar,
    active: Vec<String>,
    done: usize,
}

struct Step {
    board: Arc<Board>,
    group: String,
    title: String,
    began: Instant,
    download: Option<ProgressBar>,
}

impl Display {
    pub fn new(level: LogLevel) -> Self {
        let filter = [LevelFilter::ERROR, LevelFilter::WARN, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE]
            [level as usize];
        // Only seatrial's own logs are shown, since a library's debug lines may hold a request's credentials.
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time().with_target(false);
        tracing_subscriber::registry().with(logs).with(Targets::new().with_target("seatrial", filter)).init();
        let bars = Some(MultiProgress::new()).filter(|bars| !bars.is_hidden() && level == LogLevel::Info);
        let board = Board { level, began: Instant::now(), bars, groups: Mutex::default(), finished: Mutex::default() };
        Self { secrets: SharedSecrets::default(), board: Arc::new(board), asking: Mutex::default() }
    }

    pub fn finished(&self) -> Vec<Span> {
        self.board.finished.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn fail(&self, failure: &Failure) {
        let help = failure.help.as_ref().map(|help| format!("{} {help}\n", style("help:").for_stderr().cyan().bold()));
        let text = format!(
            "{} {}\n{}",
            style("error:").for_stderr().red().bold(),
            failure.message(),
            help.unwrap_or_default()
        );
        self.board.say(&self.secrets.redact(&text));
    }
}

impl Board {
    fn say(&self, text: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| eprint(text)),
            None => eprint(text),
        }
    }

    fn groups(&self) -> MutexGuard<'_, BTreeMap<String, Group>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log(&self, level: LogLevel, text: &str) {
        if self.bars.is_none() && self.level >= level {
            eprint(&format!("[{:6.1}s] {text}\n", self.began.elapsed().as_secs_f32()));
        }
    }
}

fn look(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}

impl Group {
    fn draw(&self) {
        let done = style(format!("{} done", self.done)).for_stderr().dim();
        self.bar.set_style(look(if self.active.is_empty() {
            "  {prefix:16.bold} {wide_msg}"
        } else {
            "{spinner:.cyan} {prefix:16.bold} {wide_msg}"
        }));
        self.bar.set_message(format!("{done}  {}", self.active.join(", ")));
    }
}

impl Progress for Display {
    fn begin(&self, group: &str, title: &str, bytes: Option<u64>) -> Box<dyn Task> {
        let (board, title) = (self.board.clone(), self.secrets.redact(title));
        board.log(LogLevel::Debug, &format!("{group}: begin {title}"));
        let mut download = None;
        match (&board.bars, bytes) {
            (Some(bars), Some(bytes)) => {
                let bar = ProgressBar::new(bytes).with_prefix(title.clone());
                download = Some(bars.add(bar.with_style(look("  {prefix:36!} [{bar:24.cyan}] {bytes}/{total_bytes}"))));
            }
            (Some(bars), None) => {
                let mut groups = board.groups();
                let new = || Group {
                    bar: bars.add(ProgressBar::new_spinner().with_prefix(group.to_owned())),
                    active: Vec::new(),
                    done: 0,
                };
                let group = groups.entry(group.into()).or_insert_with(new);
                group.active.push(title.clone());
                group.draw();
                group.bar.enable_steady_tick(Duration::from_millis(120));
            }
            (None, _) => {}
        }
        Box::new(Step { board, group: group.into(), title, began: Instant::now(), download })
    }

    fn note(&self, message: &str) {
        if self.board.level >= LogLevel::Warn {
            self.board.say(&format!("{} {}\n", style("note:").for_stderr().bold(), self.secrets.redact(message)));
        }
    }

    fn clear(&self) {
        std::mem::take(&mut *self.board.groups()).into_values().for_each(|group| group.bar.finish_and_clear());
    }
}

impl Task for Step {
    fn advance(&self, bytes: u64) {
        self.download.iter().for_each(|bar| bar.inc(bytes));
    }

    fn finish(self: Box<Self>) {
        let (start, end) = (self.began - self.board.began, self.board.began.elapsed());
        let span = Span { name: format!("{}: {}", self.group, self.title), start, end };
        self.board.finished.lock().unwrap_or_else(PoisonError::into_inner).push(span);
        self.board.log(
            LogLevel::Info,
            &format!("{}: {} ({:.1}s)", self.group, self.title, self.began.elapsed().as_secs_f32()),
        );
        self.board.groups().get_mut(&self.group).into_iter().for_each(|group| group.done += 1);
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.download.iter().for_each(ProgressBar::finish_and_clear);
        if let Some(group) = self.board.groups().get_mut(&self.group) {
            group.active.retain(|title| *title != self.title);
            group.draw();
        }
    }
}

impl Prompt for Display {
    fn confirm(&self, question: &str) -> Option<bool> {
        if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
            return None;
        }
        let _one_at_a_time = self.asking.lock();
        self.clear();
        Some(
            dialoguer::Confirm::new()
                .with_prompt(question)
                .default(false)
                .wait_for_newline(true)
                .interact()
                .unwrap_or(false),
        )
    }
}
