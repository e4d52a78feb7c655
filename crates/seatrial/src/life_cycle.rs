//! `backup`, `restore`, `certs`, `bundle` and `gather`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use seatrial_base::{count, files};
use seatrial_cluster::{
    Approvals, Certificate, Certificates, Context, Folder, Installed, Restoration, Validation, format_time,
};
use seatrial_render::keys::now;

use crate::check;

pub async fn backup(folder: &Folder, context: &Context, file: &Path, recipients: &[String]) -> Result<String> {
    let _lock = folder.lock(false)?;
    let proof = Installed::open(folder, context)?.back_up(file, recipients).await?;
    let proved = match proof.secrets {
        Some(secrets) => {
            format!("An API server has read {} and {} from it.", count(proof.nodes, "node"), count(secrets, "Secret"))
        }
        None => "etcd has started on it. Its Secrets need your key service, so no API server has read them.".into(),
    };
    let care = if recipients.is_empty() { "It holds the cluster's keys, and is not encrypted.\n" } else { "" };
    Ok(format!("Wrote {}. {proved}\n{care}", file.display()))
}

pub async fn restore(
    folder: &Folder,
    context: &Context,
    file: &Path,
    identity: Option<&Path>,
    approvals: &Approvals,
) -> Result<String> {
    let restoration = Restoration::read(file, identity, folder, context).await?;
    files::make_folder(&folder.0, 0o755)?;
    let _lock = folder.lock(true)?;
    restoration.begin(folder, context, approvals)?;
    let validation = restoration.validation(folder, context).await?;
    context.progress.clear();
    let cluster = check::accepted(validation)?.cluster.context("the file describes no cluster that can be restored")?;
    let result = restoration.carry_out(cluster, approvals).await?;
    Ok(format!("{result}\n`seatrial plan` shows how it differs from the file.\n"))
}

fn left(certificate: &Certificate) -> String {
    match certificate.expires - now() {
        ..=0 => "expired".into(),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub async fn certificates(folder: &Folder, context: &Context) -> Result<String> {
    let _lock = folder.lock(false)?;
    let all = Installed::with_current_machines(folder, context).await?.certificates().await?;
    all.unasked.iter().for_each(|reason| context.progress.note(&format!("not listed: {reason}")));
    warn_of_certificates(&all, context);
    let width = all.listed.iter().map(|it| it.holder.len()).max().unwrap_or(0).max("HOLDER".len());
    let row = |[holder, name, expires, left, renewer]: [&str; 5]| {
        format!("{holder:width$}  {name:27}  {expires:23}  {left:9}  {renewer}\n")
    };
    let rows =
        all.listed.iter().map(|it| row([&it.holder, &it.name, &format_time(it.expires), &left(it), it.renewed_by]));
    Ok([row(["HOLDER", "CERTIFICATE", "EXPIRES", "LEFT", "RENEWED BY"])].into_iter().chain(rows).collect())
}

pub fn warn_of_certificates(all: &Certificates, context: &Context) {
    let overdue: Vec<_> = all.listed.iter().filter(|it| it.is_overdue).collect();
    let Some(first) = overdue.iter().min_by_key(|it| it.expires) else { return };
    let way_out = match first.renewed_by {
        "nothing" => "a CA cannot be renewed, so move to a new cluster before then",
        _ => "`seatrial certs renew` replaces them",
    };
    let (number, when) = (count(overdue.len(), "certificate"), format_time(first.expires));
    context.progress.note(&format!(
        "{number} past renewal; the first, {} on {}, expires at {when}; {way_out}",
        first.name, first.holder
    ));
}

pub async fn bundle(folder: &Folder, context: &Context, file: &Path) -> Result<String> {
    let _lock = folder.lock(false)?;
    let bundled = check::accepted(Validation::for_bundle(&folder.config(), context)?)?.write_bundle(file).await?;
    let images = match &bundled.images[..] {
        [] => "The cluster needs no image from a registry.".into(),
        images => {
            format!("These images are not in it; mirror them, or use `seatrial image load`:\n  {}", images.join("\n  "))
        }
    };
    Ok(format!("Wrote {} ({} MiB). Name it as `artifacts.bundle`.\n{images}\n", file.display(), bundled.bytes >> 20))
}

pub async fn gather(folder: &Folder, context: &Context, file: Option<PathBuf>) -> Result<String> {
    let stamp: String = format_time(now()).chars().filter(char::is_ascii_digit).collect();
    let file = file.unwrap_or_else(|| folder.0.join(format!("gather-{stamp}.tar.gz")));
    let gaps = Installed::open(folder, context)?.gather(&file).await?;
    gaps.iter().for_each(|gap| context.progress.note(&format!("not collected: {gap}")));
    Ok(format!("Wrote {}.\n", file.display()))
}
