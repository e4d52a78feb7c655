use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The most that seatrial reads from one of the user's files.
pub const MAX_BYTES: usize = 8 << 20;

/// A byte range in one of a document's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The offsets fit in a `u32`, as files are at most [`MAX_BYTES`] long.
    pub fn new(file: u32, range: Range<usize>) -> Self {
        Self { file, start: range.start as u32, end: range.end.max(range.start) as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Toml,
}

/// A file that findings can point into.
#[derive(Clone, Debug)]
pub struct Source {
    /// The path as the user would type it.
    pub name: String,
    pub text: String,
    pub format: Format,
    line_starts: Vec<u32>,
}

impl Source {
    pub fn new(name: String, text: String) -> Self {
        let first = if text.starts_with('\u{feff}') { 3 } else { 0 };
        let breaks = text
            .bytes()
            .enumerate()
            .filter(|&(at, byte)| byte == b'\n' || (byte == b'\r' && text.as_bytes().get(at + 1) != Some(&b'\n')));
        let line_starts = [first].into_iter().chain(breaks.map(|(at, _)| at as u32 + 1)).collect();
        Self { name, text, format: Format::Yaml, line_starts }
    }

    /// The line and column of a byte, counted from 1.
    pub fn position(&self, offset: u32) -> (usize, usize) {
        let line = self.line_starts.partition_point(|&start| start <= offset).max(1);
        let before = self.text.get(self.line_starts[line - 1] as usize..offset as usize).unwrap_or_default();
        (line, before.chars().count() + 1)
    }

    /// Returns the byte range of a line, without its line ending.
    pub fn line(&self, number: usize) -> Range<usize> {
        let start = self.line_starts[number - 1] as usize;
        let end = self.line_starts.get(number).map_or(self.text.len(), |&next| next as usize);
        start..start + self.text[start..end].trim_end_matches(['\r', '\n']).len()
    }
}

/// Resolves a user's path against `folder`, or against the home folder if it starts with `~/`.
pub fn resolve_path(folder: &Path, written: &str) -> PathBuf {
    match written.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(written),
    }
}

/// Reads a file of at most [`MAX_BYTES`].
pub fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 8 MiB"));
    }
    Ok(bytes)
}
