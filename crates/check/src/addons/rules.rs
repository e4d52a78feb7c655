//! Checks the add-on sections without opening any chart.

use std::collections::HashMap;

use seatrial_config::syntax::{DNS_LABEL_RULE, is_dns_label, is_web_url};
use seatrial_config::{Code, Document, Finding, Path, Secrets};
use seatrial_spec::ChartSource;
use seatrial_spec::gpu::NAME as GPU_OPERATOR;

use super::releases::built_in_names;
use super::{gpu, storage};
use crate::Input;

/// Helm reserves 10 of a label's 63 characters.
const LONGEST_RELEASE_NAME: usize = 53;

pub(crate) fn check(input: &Input, document: &mut Document) {
    storage::check(input, document);
    let mut taken = HashMap::new();
    if let Some(operator) = input.config.gpu_operator.as_ref() {
        let section = Path::of("gpuOperator");
        operator.chart.iter().for_each(|chart| source(input, chart, None, &section, document));
        gpu::check_section(operator, input, document);
        taken.extend(operator.enabled.then_some(((GPU_OPERATOR, GPU_OPERATOR), section)));
    }
    for (index, chart) in input.config.charts.iter().enumerate() {
        let section = Path::of("charts").index(index);
        let (name, name_path) = (chart.name.as_str(), section.key("name"));
        if !is_dns_label(name) || name.len() > LONGEST_RELEASE_NAME {
            let help = "use at most 53 lower-case letters, digits and hyphens";
            document.report(Finding::error(
                Code::InvalidName,
                &name_path,
                format!("`{name}` is not a release's name"),
                help,
            ));
        } else if let Some(first) = taken.insert((name, chart.namespace.as_deref().unwrap_or(name)), name_path.clone())
        {
            let message = format!("the release `{name}` stands twice");
            document.report(
                Finding::error(Code::Conflict, &name_path, message, "rename or remove one")
                    .given(&first.parent().key("name")),
            );
        }
        if let Some(namespace) = chart.namespace.as_ref().filter(|namespace| !is_dns_label(namespace)) {
            let message = format!("`{namespace}` is not a namespace's name");
            document.report(Finding::error(Code::InvalidName, &section.key("namespace"), message, DNS_LABEL_RULE));
        }
        match &chart.chart {
            Some(reference) => source(input, reference, chart.repo.as_deref(), &section, document),
            None if chart.repo.is_none() && built_in_names(input).contains(&name) => {}
            None => {
                let help = "name a folder, an archive, an oci:// reference, or a chart in `repo`";
                document.report(
                    Finding::error(Code::MissingField, &section.key("chart"), "`chart` is missing", help)
                        .given(&name_path),
                );
            }
        }
    }
}

fn source(input: &Input, reference: &str, repo: Option<&str>, section: &Path, document: &mut Document) {
    let (chart_path, repo_path) = (section.key("chart"), section.key("repo"));
    for (text, path) in [(Some(reference), &chart_path), (repo, &repo_path)] {
        if text.is_some_and(Secrets::looks_secret) {
            let help = "take the password out, and log in with `helm repo add` or `helm registry login`";
            document.report(Finding::error(
                Code::InvalidValue,
                path,
                "the password would stand on helm's command line",
                help,
            ));
        }
    }
    let finding = match ChartSource::of(reference, repo, &input.folder) {
        ChartSource::Local(path) if !path.is_file() && !path.join("Chart.yaml").is_file() => {
            let help = "a path starts at the folder of this file; for a chart in a repository, add `repo`";
            Finding::error(
                Code::Unreadable,
                &chart_path,
                format!("`{reference}` is neither a chart's folder nor an archive"),
                help,
            )
        }
        ChartSource::Remote { repo: Some(repo), .. } if !is_web_url(&repo) => {
            let help = "write an HTTP URL; for a registry, put the whole oci:// reference in `chart`";
            Finding::error(Code::InvalidValue, &repo_path, "this is not a repository's URL", help)
        }
        ChartSource::Remote { repo: Some(_), .. } if reference.contains('/') => Finding::error(
            Code::Conflict,
            &chart_path,
            "with `repo`, this is only the chart's name",
            "remove the path, or `repo`",
        ),
        _ => return,
    };
    document.report(finding);
}
