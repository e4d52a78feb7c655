//! Preflight checks for objects in the running cluster that conflict with the file's add-ons.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume};
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use seatrial_api::ObjectExt;
use seatrial_api::volumes::csi_driver;
use seatrial_config::{Code, Document, Finding, Path};
use seatrial_spec::{Driver, Spec};

use super::class::{is_default, is_in_the_way};
use super::context::Addons;
use super::history::history;
use super::release::POD_SECURITY;

/// Reports the conflicts. Returns false if the cluster has its own default class and the file does not ask for one.
pub(crate) async fn preflight(addons: &Addons, spec: &Spec, document: &mut Document) -> Result<bool> {
    for release in &spec.releases {
        let name = &release.namespace;
        if release.privileged
            && name != "kube-system"
            && let Some(live) = addons.api.all::<Namespace>().get(name).await?
            && !addons.owns(&live)
            && live.label(POD_SECURITY) != Some("privileged")
        {
            let message = format!(
                "the release's pods are privileged, and the namespace {name}, which is not seatrial's, does not say so"
            );
            let help = format!("run `kubectl label --overwrite namespace {name} {POD_SECURITY}=privileged`");
            document.report(Finding::error(Code::BreaksCluster, &release.chart_path, message, help));
        }
        let revisions = history(&addons.api, &release.namespace, &release.name).await?;
        if revisions.last().is_some_and(|revision| !addons.owns(revision)) {
            let message = format!(
                "the release `{}` exists in the namespace {}, and seatrial did not make it",
                release.name, release.namespace
            );
            document.report(Finding::error(
                Code::NotOurs,
                &release.chart_path,
                message,
                "seatrial takes nothing over; uninstall it first, or choose another name",
            ));
        }
    }
    document.report_all(Vec::from_iter(driver_in_use(addons, spec).await?));
    class(addons, spec, document).await
}

async fn class(addons: &Addons, spec: &Spec, document: &mut Document) -> Result<bool> {
    let section = Path::of("storage.defaultClass");
    let is_asked_for = document.has(&section);
    let Some(class) = &spec.storage else {
        if is_asked_for && !spec.platform.has_nodes() && !document.has(&section.key("enabled")) {
            let message = "the nodes' provider ids name no cloud that seatrial has a default class for";
            document.report(
                Finding::error(Code::MissingField, &section, message, "set `provisioner`, or remove this").at_key(),
            );
        }
        return Ok(true);
    };
    let classes = addons.api.all::<StorageClass>().list().await?;
    match classes.iter().find(|other| is_in_the_way(addons, other, &class.name)) {
        Some(other) if is_default(other) && !is_asked_for => {
            addons
                .progress
                .note(&format!("the cluster has a default class of its own, {}, so seatrial makes none", other.name()));
            return Ok(false);
        }
        Some(other) => {
            let what = if is_default(other) { "is the cluster's default already" } else { "exists already" };
            let help =
                "seatrial takes nothing over; change that class, give this one another `name`, or set `enabled: false`";
            document.report(
                Finding::error(Code::NotOurs, &section, format!("the class `{}` {what}", other.name()), help).at_key(),
            );
        }
        None => {}
    }
    let driver = class.driver.provisioner();
    if !spec.platform.has_nodes() && addons.api.all::<CSIDriver>().get(driver).await?.is_none() {
        let help = "install it, or set `storage.defaultClass.enabled: false`; if one of `charts` brings it, allow this finding";
        document.report(
            Finding::error(
                Code::MissingKind,
                &section,
                format!("the cluster lacks the CSI driver {driver}, so no claim would bind"),
                help,
            )
            .at_key(),
        );
    }
    Ok(true)
}

/// Finds a CSI driver that would be removed while in use. Its volumes could no longer be attached or detached.
pub(crate) async fn driver_in_use(addons: &Addons, spec: &Spec) -> Result<Option<Finding>> {
    if !spec.platform.has_nodes() {
        return Ok(None);
    }
    let classes = addons.api.all::<StorageClass>().list().await?;
    let goes = |driver: &Driver| {
        let was_ours = classes.iter().any(|class| addons.owns(class) && class.provisioner == driver.provisioner());
        was_ours && *driver != Driver::Local && spec.storage.as_ref().is_none_or(|class| class.driver != *driver)
    };
    let Some(driver) = Driver::ALL.into_iter().find(goes).map(Driver::provisioner) else { return Ok(None) };
    let volumes = addons.api.all::<PersistentVolume>().list().await?;
    let Some(volume) = volumes.iter().find(|volume| csi_driver(volume) == Some(driver)) else { return Ok(None) };
    let message = format!("this would remove the driver {driver}, which the volume {} needs", volume.name());
    let help = "keep the provisioner until its volumes are gone";
    Ok(Some(Finding::error(Code::CannotChange, &Path::of("storage.defaultClass"), message, help).at_key()))
}
