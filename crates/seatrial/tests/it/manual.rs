//! Every example in the manual and in `examples/` is one that works.

use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn entries(folder: &str) -> Vec<PathBuf> {
    std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each page, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let paths = entries("docs")
        .into_iter()
        .chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|it| Path::new(ROOT).join(it)));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// The fenced blocks of a language.
fn blocks<'t>(text: &'t str, language: &str) -> Vec<&'t str> {
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(own, _)| *own == language).map(|(_, content)| content).collect()
}

#[test]
fn every_file_passes_the_check() {
    let examples =
        entries("examples").into_iter().map(|it| std::fs::read_to_string(it.join("install-config.yaml")).unwrap());
    let pages = pages();
    let shown = pages.iter().flat_map(|(_, text)| blocks(text, "yaml"));
    // A block that begins with a comment is another program's file.
    let all: Vec<_> = shown.filter(|it| !it.starts_with('#')).map(String::from).chain(examples).collect();
    assert!(all.len() > 10);
    for text in all {
        let project = Project::new(&if text.contains("apiVersion") { text.clone() } else { format!("{LOCAL}{text}") });
        for name in ["scheduler.yaml", "kubeconfig", "all.bundle", "charts/web/Chart.yaml"] {
            project.write(name, "{}");
        }
        assert_eq!(project.findings("--depth file"), [serde_json::Value::Null; 0], "{text}");
    }
}

#[test]
fn every_command_and_flag_is_in_the_help() {
    let (project, mut checked) = (Project::new(""), 0);
    for (page, text) in pages() {
        let inline = text.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        let lines = blocks(&text, "").into_iter().flat_map(str::lines).chain(inline);
        for line in
            lines.filter_map(|line| line.trim_start_matches("$ ").trim_start_matches("sudo ").strip_prefix("seatrial "))
        {
            let words: Vec<_> = line.split_whitespace().take_while(|word| !["--", "#"].contains(word)).collect();
            let is_command = |count: &usize| project.run(&format!("help {}", words[..*count].join(" "))).code == 0;
            let count = (1..=words.len().min(2)).rev().find(is_command).unwrap_or_else(|| panic!("{page:?}: {line}"));
            let help = project.ok(&format!("help {}", words[..count].join(" ")));
            assert_has(&help, &words.into_iter().filter(|word| word.starts_with('-')).collect::<Vec<_>>());
            checked += 1;
        }
    }
    assert!(checked > 20);
}

#[test]
fn every_link_leads_somewhere() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?}: {link}");
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['\'', '`'], "")
            };
            let has_heading = || {
                std::fs::read_to_string(&target).unwrap().lines().any(|it| it.starts_with('#') && slug(it) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{page:?}: {link}");
        }
    }
}

#[test]
fn the_report_in_the_readme_is_the_real_one() {
    let _turn = isolate();
    let readme = std::fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let shown = blocks(&readme, "").into_iter().find_map(|block| block.strip_prefix("$ seatrial check\n")).unwrap();
    Project::new(blocks(&readme, "yaml")[0]).run("check").fails(3, &[shown]);
}
