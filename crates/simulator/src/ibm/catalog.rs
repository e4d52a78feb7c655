//! What the region offers. `blanks.json` has the fields that IBM's models require, with nothing in them.

use std::sync::LazyLock;

use serde_json::{Value, json};

pub(super) const ZONES: [&str; 3] = ["eu-de-1", "eu-de-2", "eu-de-3"];
const PROFILES: [&str; 7] = ["cx2-2x4", "bx2-2x8", "bx2-4x16", "bx2-8x32", "bx2-48x192", "mx2-4x32", "gx3-16x80x1l4"];
const HOST_PROFILES: [&str; 2] = ["bx2-host-152x608", "mx2-host-152x1216"];

/// `fields` over the blank of a model.
pub(super) fn filled(model: &str, fields: Value) -> Value {
    static BLANKS: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(include_str!("blanks.json")).expect("it is JSON"));
    let mut resource = BLANKS.get(model).cloned().unwrap_or(json!({}));
    merge(&mut resource, fields);
    resource
}

pub(super) fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(map) if base.is_object() => {
            map.into_iter().filter(|(_, it)| !it.is_null()).for_each(|(key, it)| merge(&mut base[key], it))
        }
        other => *base = other,
    }
}

/// vCPUs, memory and GPUs.
pub(super) fn size(profile: &str) -> [u64; 3] {
    let mut numbers =
        profile.rsplit('-').next().unwrap_or_default().split(['x', 'l']).map(|number| number.parse().unwrap_or(0));
    [(); 3].map(|()| numbers.next().unwrap_or(0))
}

pub(super) fn class(profile: &str) -> &str {
    profile.split('-').next().unwrap_or_default()
}

pub(super) fn family(class: &str) -> &'static str {
    if class == "mx2" { "memory" } else { "balanced" }
}

pub(super) fn supported(host_class: &str) -> Value {
    let of_class = PROFILES.iter().filter(|name| class(name) == host_class);
    of_class.map(|name| json!({"name": name, "href": "", "resource_type": "instance_profile"})).collect()
}

pub(super) fn profile(name: &str, of_host: bool) -> Option<Value> {
    let [cpus, memory, gpus] = size(name).map(|value| json!({"type": "fixed", "value": value}));
    let mut fields = json!({"name": name, "vcpu_count": cpus, "memory": memory});
    if of_host {
        merge(
            &mut fields,
            json!({"class": class(name), "family": family(class(name)), "supported_instance_profiles": supported(class(name))}),
        );
        return HOST_PROFILES.contains(&name).then(|| filled("host_profiles", fields));
    }
    let zones =
        ZONES.iter().take(if name.starts_with("gx") { 1 } else { 3 }).map(|zone| json!({"name": zone, "href": ""}));
    merge(&mut fields, json!({"gpu_count": name.starts_with("gx").then_some(gpus), "zones": zones.collect::<Value>()}));
    PROFILES.contains(&name).then(|| filled("instance_profiles", fields))
}

pub(super) fn images() -> Vec<Value> {
    let image = |(name, family, version, made): (&str, &str, &str, &str)| {
        let system = json!({"family": family, "version": version, "architecture": "amd64"});
        let fields = json!({"id": format!("image-{name}"), "name": name, "created_at": format!("{made}T00:00:00Z"), "operating_system": system});
        filled("images", fields)
    };
    let noble = "24.04 LTS Noble Numbat Minimal Install";
    [
        ("ibm-debian-13-1-minimal-amd64-2", "Debian GNU/Linux", "13.x Trixie/Stable - Minimal Install", "2026-11-01"),
        (
            "ibm-ubuntu-22-04-5-minimal-amd64-9",
            "Ubuntu Linux",
            "22.04 LTS Jammy Jellyfish Minimal Install",
            "2026-10-01",
        ),
        ("ibm-ubuntu-24-04-3-minimal-amd64-9", "Ubuntu Linux", noble, "2026-03-01"),
        ("ibm-ubuntu-24-04-4-minimal-amd64-1", "Ubuntu Linux", noble, "2026-09-01"),
        ("ibm-ubuntu-24-04-2-minimal-amd64-1", "Ubuntu Linux", noble, "2025-04-01"),
    ]
    .map(image)
    .into()
}
