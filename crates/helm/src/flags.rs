//! Handles `-f` and `--set` for `check --chart`. Helm itself parses them, so they mean exactly what they mean to Helm.

use std::path::{Path as FilePath, PathBuf};

use anyhow::{Context, Result};
use seatrial_config::yaml::{Kind, Node};
use seatrial_config::{Code, Document, Finding, Path, Secrets, Span, read_limited};
use seatrial_spec::{ChartSource, Release};
use serde_json::Value;

use crate::Helm;

/// A chart that prints the values that it is given.
const ECHO: [(&str, &str); 2] = [
    ("Chart.yaml", "apiVersion: v2\nname: echo\nversion: 1.0.0\n"),
    ("templates/a.yaml", "v: {{ toJson .Values | b64enc }}\n"),
];

#[derive(Clone, Debug, Default)]
pub struct ValueFlags {
    pub chart: String,
    pub repo: Option<String>,
    pub version: Option<String>,
    pub namespace: String,
    pub files: Vec<PathBuf>,
    /// Each flag's name and its value, in the order in which Helm applies them.
    pub sets: Vec<(&'static str, String)>,
}

/// Returns the release that the flags describe, or `None` after reporting an error. Its values go into `document`.
pub async fn release_from_flags(flags: &ValueFlags, helm: &Helm, document: &mut Document) -> Result<Option<Release>> {
    let source = match ChartSource::of(&flags.chart, flags.repo.as_deref(), FilePath::new("")) {
        // A name such as `bitnami/nginx` refers to a repository that the user has added to Helm.
        ChartSource::Local(path) if !path.exists() && !flags.chart.starts_with(['.', '/']) => {
            ChartSource::Remote { chart: flags.chart.clone(), repo: None }
        }
        source => source,
    };
    let mut release = Release::new("release-name", &flags.namespace, source, &Path::default());
    (release.version, release.values_path) = (flags.version.clone(), Path::of("values"));

    let lines = flags.sets.iter().map(|(name, value)| format!("--{name} {}", value.replace(['\n', '\r'], " ")));
    let lines: Vec<_> = [format!("--chart {}", flags.chart)].into_iter().chain(lines).collect();
    let file = document.add_source("command line", lines.join("\n").into_bytes()).context("the flags are not text")?;
    let line = |document: &Document, number: usize| Span::new(file, document.sources[file as usize].line(number));
    document.place(&Path::default(), line(document, 1));

    let echo = Echo::new(helm)?;
    let mut args = Vec::new();
    for (number, path) in flags.files.iter().enumerate() {
        let name = path.display().to_string();
        let root = match read_limited(path) {
            Ok(bytes) => {
                // The file may be a pipe, which can be read only once.
                let copy = echo.folder.path().join(format!("values-{number}"));
                std::fs::write(&copy, &bytes)?;
                args.push(format!("--values={}", copy.display()));
                document.parse(&name, bytes)
            }
            Err(error) => {
                document.unreadable(&name, &error, "name a file of values");
                None
            }
        };
        let Some(root) = root else { return Ok(None) };
        document.place_tree(&release.values_path, &root);
        changed_numbers(&root, &release.values_path, document);
    }
    for (at, (name, value)) in flags.sets.iter().enumerate() {
        let arg = format!("--{name}={value}");
        let span = line(document, at + 2);
        if Secrets::looks_secret(value) {
            document.hide(Span { start: span.start + name.len() as u32 + 3, ..span });
        }
        let alone = match echo.values(std::slice::from_ref(&arg)).await {
            Ok(alone) => alone,
            Err(error) => {
                let help = r"a comma separates settings, so write `\,` for one inside a value";
                let reason = if Secrets::looks_secret(value) { String::new() } else { format!(": {error}") };
                document.report(
                    Finding::error(Code::Syntax, &Path::default(), format!("Helm cannot read this flag{reason}"), help)
                        .at(span),
                );
                continue;
            }
        };
        // An index makes Helm fill the list up to there with nulls.
        let is_filler = |path: &Path, value: &Value| {
            value.is_null() && matches!(path.0.last(), Some(seatrial_config::Step::Index(_)))
        };
        for (path, leaf) in Path::default()
            .leaves(&alone)
            .into_iter()
            .filter(|(path, leaf)| !path.0.is_empty() && !is_filler(path, leaf))
        {
            document.place(&release.values_path.join(&path), span);
            leaf.as_str()
                .filter(|_| Secrets::is_secret_name(path.last_key()))
                .inspect(|text| document.secrets.add(text));
            release.integers.extend((*name == "set" && leaf.is_i64()).then_some(path));
        }
        args.push(arg);
    }
    match echo.values(&args).await {
        Ok(values) => release.values = values,
        Err(error) => {
            document.report(Finding::error(
                Code::Syntax,
                &Path::default(),
                format!("Helm cannot read the values: {error}"),
                "they must be a mapping",
            ));
            return Ok(None);
        }
    }
    Ok(Some(release))
}

/// Warns of unquoted numbers that Helm changes. For example, `580.10` reaches the chart as 580.1.
fn changed_numbers(node: &Node, path: &Path, document: &mut Document) {
    match &node.kind {
        Kind::Scalar { text, plain: true } if text.contains('.') && text.ends_with('0') && !text.ends_with(".0") => {
            if let Ok(number) = text.parse::<f64>() {
                let finding = Finding::warning(
                    Code::AmbiguousValue,
                    path,
                    format!("Helm reads `{text}` as the number {number}"),
                    "quote it if it is a version",
                );
                document.report(finding.at(node.span));
            }
        }
        Kind::Scalar { .. } => {}
        Kind::List(items) => {
            items.iter().enumerate().for_each(|(at, item)| changed_numbers(item, &path.index(at), document))
        }
        Kind::Map(entries) => {
            entries.iter().for_each(|entry| changed_numbers(&entry.value, &path.key(&entry.key), document))
        }
    }
}

struct Echo<'h> {
    helm: &'h Helm,
    folder: tempfile::TempDir,
}

impl<'h> Echo<'h> {
    fn new(helm: &'h Helm) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::create_dir_all(folder.path().join("echo/templates"))?;
        ECHO.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join("echo").join(name), text))?;
        Ok(Self { helm, folder })
    }

    async fn values(&self, flags: &[String]) -> Result<Value> {
        use base64::Engine;
        let chart = self.folder.path().join("echo").display().to_string();
        let args: Vec<_> = ["template", &chart].into_iter().chain(flags.iter().map(String::as_str)).collect();
        let output = self.helm.run(&args, &[]).await?;
        let encoded = output.rsplit("v: ").next().unwrap_or_default().trim();
        Ok(serde_json::from_slice(&base64::prelude::BASE64_STANDARD.decode(encoded)?)?)
    }
}
