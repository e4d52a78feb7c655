//! The `files` of each component.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use seatrial_config::{Code, Document, Finding, Path, read_limited, resolve_path};
use seatrial_spec::{Component, managed};

use super::section::sections;
use crate::Input;

/// A file's content, and whether only its owner may read it.
type Copy = (Arc<[u8]>, bool);

/// Returns the content of each entry that has `from`.
pub(super) fn check(input: &Input, document: &mut Document) -> HashMap<Path, Copy> {
    let (mut copies, mut by_name) = (HashMap::new(), HashMap::<&str, Copy>::new());
    let mut owners: HashMap<&str, (Component, Path)> = HashMap::new();
    for section in sections(input) {
        for (index, file) in section.process.files.iter().enumerate() {
            let path = section.path.key("files").index(index);
            let target = path.key("path");
            target_path(&file.path, &target, document);
            // A pool's kubelet file may replace a file of the cluster-wide kubelet section. No
            // other files may share a path.
            if let Some((component, first)) = owners.insert(&file.path, (section.component, target.clone()))
                && (component != section.component || first.starts_with(&section.path))
            {
                let message = format!("`{}` is written twice", file.path);
                document
                    .report(Finding::error(Code::Conflict, &target, message, "give each its own path").given(&first));
            }
            match (&file.from, &file.content) {
                (Some(name), None) => {
                    let Some(copy) =
                        by_name.get(name.as_str()).cloned().or_else(|| read(input, name, &path.key("from"), document))
                    else {
                        continue;
                    };
                    by_name.insert(name, copy.clone());
                    copies.insert(path, copy);
                }
                (None, Some(_)) => {}
                (Some(_), Some(_)) => {
                    let message = "`from` and `content` are both set";
                    document.report(Finding::error(Code::Conflict, &path.key("from"), message, "keep one").at_key());
                }
                (None, None) => {
                    let help = "add `from` with a file on this computer, or `content` with the text";
                    document.report(
                        Finding::error(Code::MissingField, &path.key("from"), "the file has no content", help)
                            .given(&path),
                    );
                }
            }
        }
    }
    copies
}

fn target_path(text: &str, path: &Path, document: &mut Document) {
    let is_part = |part: &str| {
        !matches!(part, "" | "." | "..") && part.len() <= 200 && !part.contains(|c: char| c.is_control() || c == '\\')
    };
    if !text.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_part)) {
        let help = "write the file's whole path on the node, as in /etc/kubernetes/audit.yaml";
        document.report(Finding::error(
            Code::InvalidValue,
            path,
            format!("`{text}` is not a plain absolute path"),
            help,
        ));
    } else if managed::is_path(text) {
        let message = format!("`{text}` belongs to seatrial or to the system");
        document.report(Finding::error(
            Code::ManagedSetting,
            path,
            message,
            "choose another path, such as one in /etc/kubernetes",
        ));
    }
}

/// Reads a file that the value at `path` names.
pub(super) fn read(input: &Input, name: &str, path: &Path, document: &mut Document) -> Option<Copy> {
    let file = resolve_path(&input.folder, name);
    let read =
        read_limited(&file).and_then(|bytes| Ok((bytes.into(), file.metadata()?.permissions().mode() & 0o044 == 0)));
    read.inspect_err(|error| document.report(unreadable(name, path, error))).ok()
}

pub(super) fn unreadable(name: &str, path: &Path, error: &std::io::Error) -> Finding {
    let help = "a relative path starts at the folder of this file";
    Finding::error(Code::Unreadable, path, format!("cannot read `{name}`: {error}"), help)
}
