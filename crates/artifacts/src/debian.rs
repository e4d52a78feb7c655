//! Reads Debian's archive through mmdebstrap, which knows the mirrors and has apt check their signatures.

use anyhow::{Context, Result};
use seatrial_base::{Arch, ExitCode, Failure, process};
use tokio::process::Command;

use crate::download::{Downloader, network_failure};
use crate::offer::{Offer, is_sha256};

pub const SUITE: &str = "trixie";

/// Rewrites `http://HOST/PATH` in apt's sources to `$MIRROR/HOST/PATH`, and back when the work is done.
const USE_MIRROR: &str = r#"--setup-hook=list="$1/etc/apt/sources.list"; mv "$list" "$list.real"
    while IFS= read -r line; do printf '%s\n' "${line%%http://*}$MIRROR/${line#*http://}"; done <"$list.real" >"$list""#;
const RESTORE_SOURCES: &str = r#"--customize-hook=mv "$1/etc/apt/sources.list.real" "$1/etc/apt/sources.list""#;

/// Builds an mmdebstrap command that runs under `wrapper`. The caller adds a variant, [`SUITE`] and a target.
pub fn mmdebstrap(wrapper: &[&str], arch: Arch, mirror: Option<&str>) -> Result<Command> {
    if process::find("mmdebstrap").is_none() {
        let failure = Failure::new(
            ExitCode::Infrastructure,
            "Debian's packages are fetched with mmdebstrap, which is not installed",
        );
        return Err(failure.help("run `sudo apt-get install mmdebstrap debian-archive-keyring`").into());
    }
    let words: Vec<_> = wrapper.iter().chain(&["mmdebstrap"]).collect();
    let mut command = process::command(words[0]);
    command.args(&words[1..]).args(["--aptopt=Acquire::Retries \"3\"", &format!("--architectures={arch}")]);
    if let Some(mirror) = mirror {
        command.env("MIRROR", mirror.trim_end_matches('/')).args([USE_MIRROR, RESTORE_SOURCES]);
    }
    Ok(command)
}

/// Runs mmdebstrap. If it fails, the error has only the lines that say why.
pub async fn run(command: &mut Command) -> Result<String> {
    // mmdebstrap leaves its temporary files when it is killed.
    let scratch = tempfile::tempdir()?;
    process::run(command.env("TMPDIR", scratch.path())).await.map_err(|error| {
        let text = error.to_string();
        if let Some((_, what)) = text.lines().find_map(|line| line.split_once(": Failed to fetch ")) {
            // The URL is left out, as a mirror's may hold a password.
            let cause = what.split_once(' ').map_or("", |(_, cause)| cause.trim());
            return network_failure(format!("cannot fetch from Debian's archive: {cause}")).into();
        }
        let reasons: Vec<_> =
            text.lines().filter(|line| line.starts_with('E') || line.starts_with("  ")).take(8).collect();
        if reasons.is_empty() { error } else { anyhow::anyhow!("{}", reasons.join("\n")) }
    })
}

pub(crate) async fn offers(names: &[&str], arch: Arch, downloader: &Downloader) -> Result<Vec<Offer>> {
    let task = downloader.progress.begin("download", "index of Debian", None);
    let scratch = tempfile::tempdir()?;
    let list = format!(
        r#"--extract-hook=cd "$1" && APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get download --print-uris {} >uris"#,
        names.join(" ")
    );
    let mut command = mmdebstrap(&[], arch, downloader.mirror.as_deref())?;
    // Nothing is installed, so the warning about installing without a chroot does not apply.
    command
        .args(["--mode=chrootless", "--skip=check/chrootless", "--variant=extract", &list, SUITE])
        .arg(scratch.path());
    run(&mut command).await.context("cannot read the index of Debian")?;
    let offer = |line: &str| {
        let [url, file, _size, sum] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [name, version, _arch] = file.split('_').collect::<Vec<_>>()[..] else { return None };
        let url = url.trim_matches('\'');
        let url = downloader
            .mirror
            .as_ref()
            .and_then(|it| url.strip_prefix(it))
            .map_or(url.into(), |rest| format!("http:/{rest}"));
        let sha256 = sum.strip_prefix("SHA256:").filter(|it| is_sha256(it))?.into();
        Some(Offer { name: name.into(), version: version.replace("%3a", ":"), url, sha256 })
    };
    let offers = std::fs::read_to_string(scratch.path().join("uris"))?.lines().filter_map(offer).collect();
    task.finish();
    Ok(offers)
}
