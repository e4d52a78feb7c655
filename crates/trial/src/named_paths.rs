//! The files that a program might read because its settings name them. In doubt, a file counts as named.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use seatrial_render::{NodeUnit, paths};

#[derive(Default)]
pub(crate) struct NamedPaths {
    /// A relative path may start at any folder, so a matching file name alone counts too.
    file_names: HashSet<OsString>,
    absolute: HashSet<PathBuf>,
}

impl NamedPaths {
    /// Takes each word of a unit's flags, environment and files for a path.
    pub fn of(unit: &NodeUnit) -> Self {
        let mut named = Self::default();
        if let Some(process) = &unit.process {
            for value in process.args.iter().chain(process.env.values()) {
                named.add(value);
            }
        }
        // Only systemd reads the unit file.
        for file in unit.files.iter().filter(|file| file.path != paths::unit(unit.name.name())) {
            named.add(&String::from_utf8_lossy(&file.content));
        }
        named
    }

    pub fn add(&mut self, text: &str) {
        let words = text.split(|c: char| {
            c.is_whitespace() || matches!(c, '"' | '\'' | '=' | ',' | ':' | ';' | '[' | ']' | '{' | '}' | '\\')
        });
        for word in words.filter(|word| !word.is_empty()) {
            self.file_names.extend(Path::new(word).file_name().map(Into::into));
            // A glob pattern counts as the folder in which it searches.
            let literal = match word.split_once(['*', '?']) {
                Some((before, _)) => before.rfind('/').map(|end| &before[..=end]),
                None => Some(word),
            };
            self.absolute.extend(literal.map(from_root));
        }
    }

    /// Whether a word names the file, or a folder above it.
    pub fn may_refer_to(&self, file: &str) -> bool {
        let file = Path::new(file);
        file.file_name().is_some_and(|name| self.file_names.contains(name))
            || file.ancestors().any(|path| self.absolute.contains(path))
    }
}

/// Resolves a path against `/`, which is the programs' working directory.
fn from_root(path: &str) -> PathBuf {
    let mut absolute = PathBuf::from("/");
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir => drop(absolute.pop()),
            part => absolute.push(part),
        }
    }
    absolute
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_refers_to_a_file_by_its_path_its_name_a_folder_or_a_pattern() {
        let refers = |word| {
            let mut named = NamedPaths::default();
            named.add(&format!("--flag=other,{word}"));
            named.may_refer_to("/etc/seatrial/a.yaml")
        };
        for word in ["/etc/seatrial/a.yaml", "../a.yaml", "/etc/", "etc/seatrial", "/var/../etc", "/etc/s*/a.y?ml", "/"]
        {
            assert!(refers(word), "{word}");
        }
        for word in ["/etc/seatrial/b.yaml", "/etc/sea", "*", "pods/*", "//example.test/etc"] {
            assert!(!refers(word), "{word}");
        }
    }
}
