//! How the search for dead values does on other people's charts.

use std::path::PathBuf;

use seatrial_config::Path;
use serde_json::{Value, json};

use crate::support::*;

const TYPOS_PER_CHART: usize = 20;

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let mut all: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    all.sort();
    all
}

/// A letter swapped with the next, dropped, or doubled.
fn misspelt(key: &str, kind: usize) -> String {
    let (mut letters, middle): (Vec<_>, _) = (key.chars().collect(), key.len() / 2);
    match kind % 3 {
        0 if letters[middle] != letters[middle - 1] => letters.swap(middle, middle - 1),
        1 => drop(letters.remove(middle)),
        _ => letters.insert(middle, letters[middle]),
    }
    letters.into_iter().collect()
}

/// Keys at even steps through the chart's defaults, each misspelt.
fn planted(defaults: &Value) -> Vec<(Path, Value)> {
    let mut leaves = Path::default().leaves(defaults);
    leaves.retain(|(path, value)| {
        path.key_names().count() == path.0.len() && path.last_key().len() > 3 && !value.is_null()
    });
    let chosen = leaves.iter().step_by((leaves.len() / TYPOS_PER_CHART).max(1)).take(TYPOS_PER_CHART).enumerate();
    chosen.map(|(at, (path, value))| (path.parent().key(&misspelt(path.last_key(), at)), (*value).clone())).collect()
}

#[test]
#[ignore = "needs a folder of unpacked charts in CHARTS; `make public-charts` runs it"]
fn their_own_values_pass_and_planted_typos_are_found() {
    let _turn = isolate();
    let (project, mut false_errors, mut all, mut found) = (Project::new(""), Vec::new(), 0, 0);
    let charts = entries(std::env::var("CHARTS").unwrap().into());
    for chart in charts.iter().filter(|chart| chart.join("Chart.yaml").exists()) {
        let check = |file: &std::path::Path| {
            project.findings(&format!("--chart '{}' -f '{}'", chart.display(), file.display()))
        };
        let own = [vec![chart.join("values.yaml")], entries(chart.join("ci"))].concat();
        let before = false_errors.len();
        false_errors.extend(own.iter().flat_map(|file| check(file)).filter(|it| it["severity"] == "error"));

        let typos = planted(&serde_saphyr::from_str(&std::fs::read_to_string(&own[0]).unwrap()).unwrap());
        let mut values = json!({});
        for (path, value) in &typos {
            *path.key_names().fold(&mut values, |parent, key| &mut parent[key]) = value.clone();
        }
        project.write("typos.yaml", format!("{values:#}"));
        let findings = check(&project.path("typos.yaml"));
        let reported = |severity: &str| {
            let is_at = |it: &Value, path: &Path| {
                it["severity"] == severity && it["path"] == Path::of("values").join(path).to_string()
            };
            typos.iter().filter(|(path, _)| findings.iter().any(|it| is_at(it, path))).count()
        };
        let (errors, warnings) = (reported("error"), reported("warning"));
        println!(
            "{}: {} errors in {} files of its own; of {} typos, {errors} are errors and {warnings} warnings",
            chart.display(),
            false_errors.len() - before,
            own.len(),
            typos.len()
        );
        (all, found) = (all + typos.len(), found + errors + warnings);
    }
    false_errors.iter().for_each(|it| println!("{}:{}: {} ({})", it["file"], it["line"], it["message"], it["help"]));
    assert!(false_errors.is_empty() && all > 0 && found * 10 >= all * 9, "{found} of {all} typos were found");
}
