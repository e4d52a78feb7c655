//! The rules for Machines and MachineSets that hold on OpenShift too.

use seatrial_config::{Code, Document, Finding, MachineDocument};
use seatrial_spec::Registry;

use super::clouds::zone_in_region;

pub(crate) fn check(machine: &MachineDocument, registry: &dyn Registry, document: &mut Document) {
    if let Some((selector, labels)) = &machine.selection {
        let template = machine.path.parent();
        for (key, _) in selector.match_labels.iter().filter(|(key, value)| labels.get(*key) != Some(value)) {
            let path = template.parent().keys("selector.matchLabels").key(key);
            let message =
                format!("the template's labels do not match `{key}`, so the set would never find its Machines");
            let finding = Finding::error(Code::Conflict, &path, message, "give the template the same label");
            document.report(finding.given(&template.keys("metadata.labels")));
        }
    }
    let path = machine.path.keys("providerSpec.value");
    let spec = &machine.provider;
    zone_in_region(spec.zone(), spec.region(), &path.key("zone"), &path.key("region"), document);
    registry.cloud(spec.kind()).check_provider_spec(spec, &path, document);
}
