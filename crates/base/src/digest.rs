//! SHA-256, as lower-case hexadecimal.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};

pub fn of(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes.as_ref()))
}

pub fn of_file(path: &Path) -> io::Result<String> {
    let mut hasher = Hashing::new(io::sink());
    io::copy(&mut BufReader::with_capacity(1 << 18, File::open(path)?), &mut hasher)?;
    Ok(hasher.finish())
}

/// A writer that hashes what passes through it.
pub struct Hashing<W> {
    inner: W,
    context: Context,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, context: Context::new(&SHA256) }
    }

    pub fn finish(self) -> String {
        hex::encode(self.context.finish())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.context.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// `N` bytes from the system's secure generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator works");
    bytes
}
