//! The rules for a pool's dedicated hosts, and for an `IBMCloudMachineProviderSpec`.

use seatrial_base::count;
use seatrial_config::model::{CloudKind, IbmMachine, IbmPool, VolumeProfile};
use seatrial_config::{Code, Document, Finding, Path, PoolAt};

pub(crate) fn check_pool(pool: &IbmPool, at: &PoolAt<'_>, document: &mut Document) {
    let [hosts, zones, profile] =
        ["dedicatedHosts", "zones", "type"].map(|keys| at.place_of(CloudKind::IbmCloud, keys, document));
    if !pool.dedicated_hosts.is_empty() && pool.dedicated_hosts.len() != pool.zones.len() {
        let (have, want) = (count(pool.dedicated_hosts.len(), "dedicated host"), count(pool.zones.len(), "zone"));
        let help = "list the `zones`, and give one host for each, in the same order";
        document.report(
            Finding::error(Code::Conflict, &hosts, format!("the pool has {have} for {want}"), help).given(&zones),
        );
    }
    let class = |name: &str| name.split('-').next().unwrap_or_default().to_owned();
    let wanted = class(pool.r#type.as_deref().unwrap_or_default());
    for (index, host) in pool.dedicated_hosts.iter().enumerate() {
        let path = hosts.index(index);
        document.report(match (&host.name, &host.profile) {
            (None, None) => {
                let help = "set `name` to borrow a host, or `profile` to have one made";
                Finding::error(Code::MissingField, &path, "the host has neither `name` nor `profile`", help)
                    .given(&path)
            }
            (Some(_), Some(_)) => Finding::warning(
                Code::NoEffect,
                &path.key("profile"),
                "beside `name`, no host is made",
                "remove one of the two",
            ),
            (None, Some(own)) if class(own) != wanted => {
                let message = format!("a `{}` host takes no `{wanted}` instances", class(own));
                let help = "give `type` and `profile` the same class";
                Finding::error(Code::Conflict, &path.key("profile"), message, help).given(&profile)
            }
            _ => continue,
        });
    }
}

pub(crate) fn check_provider_spec(machine: &IbmMachine, path: &Path, document: &mut Document) {
    let volume = &machine.boot_volume;
    if volume.profile == Some(VolumeProfile::Sdp) {
        return;
    }
    let mut refuse = |key: &str, message: &str| {
        let path = path.key("bootVolume").key(key);
        document.report(Finding::error(Code::Conflict, &path, message, "change or remove it"));
    };
    if volume.size_gib > Some(250) {
        refuse("sizeGiB", "more than 250 GiB need the profile `sdp`");
    }
    if volume.bandwidth.is_some() {
        refuse("bandwidth", "this is read only with the profile `sdp`");
    }
    if volume.iops.is_some() && volume.profile != Some(VolumeProfile::Custom) {
        refuse("iops", "this is read only with the profile `custom` or `sdp`");
    }
}
