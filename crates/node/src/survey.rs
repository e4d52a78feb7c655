//! Reads a machine's state. This needs no agent on the machine, and changes nothing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use seatrial_agent::protocol::{RECORDS, Record};
use seatrial_render::NodeUnit;
use seatrial_render::{Facts, Node, paths};

use crate::Shell;

const CAP_SYS_RESOURCE: u32 = 24;

/// This folder caches the digests of large files by size and mtime, so that an unchanged binary is not read again.
pub(crate) const DIGESTS: &str = "/var/lib/seatrial/digests";

#[derive(Default)]
pub(crate) struct Survey {
    pub owner: Option<String>,
    /// `SHA256 MODE` by path.
    pub files: HashMap<String, String>,
    pub records: HashMap<String, Record>,
    pub running: HashSet<String>,
    pub enabled: HashSet<String>,
    pub installer: Option<String>,
}

pub(crate) fn file_digest(sha256: &str, mode: u32) -> String {
    format!("{sha256} {mode:o}")
}

pub(crate) async fn facts(shell: &Shell, node: &Node) -> Result<Facts> {
    let output = shell.run(include_str!("facts.sh"), &[&node.address.to_string()]).await?;
    let fact = |key: &str| output.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')).map(str::trim);
    let capabilities =
        u64::from_str_radix(fact("capabilities").unwrap_or_default(), 16).context("cannot read init's capabilities")?;
    Ok(Facts {
        container: fact("container").is_some(),
        can_lower_oom_score: capabilities >> CAP_SYS_RESOURCE & 1 == 1 && fact("user-namespace").is_none(),
        cgroup_v1: fact("cgroup-v2").is_none(),
        resolv_conf: fact("resolver").map(Into::into),
        mtu: fact("mtu")
            .and_then(|mtu| mtu.parse().ok())
            .with_context(|| format!("no interface has the address {}", node.address))?,
        login_user: fact("user").unwrap_or("root").into(),
        containerd: fact("containerd").and_then(|line| {
            let (digest, encoded) = line.split_once(' ')?;
            Some((String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?, digest.into()))
        }),
    })
}

/// `artifacts` has each binary's path on the node, and its digest.
pub(crate) async fn take(shell: &Shell, units: &[NodeUnit], artifacts: &[(&str, &str)]) -> Result<Survey> {
    let mut wanted = String::new();
    for file in units.iter().flat_map(|unit| &unit.files) {
        wanted += &format!("small {}\n", file.path);
    }
    for (path, sha256) in artifacts {
        wanted += &format!("large {path}\nlarge {}/{sha256}\n", paths::STORE);
    }
    let units: Vec<_> = units.iter().filter(|unit| unit.process.is_some()).map(|unit| unit.name.name()).collect();
    let args = [&[paths::OWNER, RECORDS, DIGESTS, paths::INSTALLER], &units[..]].concat();
    let output = shell.feed(include_str!("survey.sh"), &args, wanted.as_bytes()).await?;

    let (mut survey, mut modes, mut sums) = (Survey::default(), HashMap::new(), Vec::new());
    let (lines, records) = output.split_once("\nrecords\n").context("the survey was cut short")?;
    for (kind, rest) in lines.lines().filter_map(|line| line.split_once(' ')) {
        match (kind, rest.split_once(' ')) {
            ("owner", _) => survey.owner = Some(rest.into()),
            ("installer", _) => survey.installer = Some(rest.into()),
            ("running", _) => drop(survey.running.insert(rest.into())),
            ("frozen", _) => drop(survey.running.remove(rest)),
            ("enabled", _) => drop(survey.enabled.insert(rest.into())),
            ("mode", Some((mode, path))) => drop(modes.insert(path, u32::from_str_radix(mode, 8)?)),
            (sha256, _) => sums.push((rest.trim_start(), sha256)),
        }
    }
    survey.files = sums
        .into_iter()
        .filter_map(|(path, sha256)| Some((path.into(), file_digest(sha256, *modes.get(path)?))))
        .collect();
    for record in serde_json::Deserializer::from_str(records).into_iter::<Record>() {
        let record = record.with_context(|| format!("a file in {RECORDS} is damaged"))?;
        survey.records.insert(record.name.clone(), record);
    }
    Ok(survey)
}
