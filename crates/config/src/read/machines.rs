//! Files of MachineSets and Machines, as they are written by hand or printed by `kubectl get -o yaml`.

use std::sync::Arc;

use serde_json::Value;

use super::reader::Reader;
use crate::document::Origin;
use crate::model::{CloudKind, MachineSpec, ProviderSpec, Selector};
use crate::shape::MachineKind;
use crate::yaml::Node;
use crate::{Code, Document, Finding, Path, Step};

/// One Machine, or one MachineSet's template.
pub struct MachineDocument {
    /// The path of the Machine's `spec`.
    pub path: Path,
    pub spec: MachineSpec,
    pub provider: ProviderSpec,
    /// A MachineSet's selector and its template's labels. `None` for a Machine.
    pub selection: Option<(Selector, indexmap::IndexMap<String, String>)>,
}

fn kind(node: &Node) -> &str {
    node.get("kind").and_then(|kind| kind.text()).unwrap_or_default()
}

pub(super) fn are_machines(roots: &[Arc<Node>]) -> bool {
    roots.iter().any(|root| {
        let version = root.get("apiVersion").and_then(|version| version.text()).unwrap_or_default();
        let is_named = matches!(kind(root).trim_end_matches("List"), "Machine" | "MachineSet") || kind(root) == "List";
        is_named || version.starts_with("machine.openshift.io/")
    })
}

pub(super) fn read(document: &mut Document, name: &str, roots: &[Arc<Node>]) -> Vec<MachineDocument> {
    let mut objects = Vec::new();
    for (index, root) in roots.iter().enumerate() {
        let path = if roots.len() > 1 { Path::default().index(index) } else { Path::default() };
        match root.get("items").filter(|_| kind(root).ends_with("List")) {
            Some(list) => {
                objects.extend(list.items().iter().enumerate().map(|(at, it)| (path.key("items").index(at), it)))
            }
            None => objects.push((path, root)),
        }
    }
    let (mut reader, mut top, mut found) = (Reader::new(document, name), Origin::default(), Vec::new());
    reader.is_install_config = false;
    for (path, node) in objects {
        let (machine, origin) = one(&mut reader, node, &path);
        found.extend(machine);
        *path.0.iter().fold(&mut top, |above, step: &Step| above.inner.entry(step.clone()).or_default()) = origin;
    }
    reader.finish(top);
    found
}

fn one(reader: &mut Reader<'_>, node: &Node, path: &Path) -> (Option<MachineDocument>, Origin) {
    let mut refuse = |holder: &Node, message: String, help: &str| {
        let at = holder.get("kind").map_or(Origin::of(holder).start, |kind| kind.span);
        reader.document.push(Finding::error(Code::Unsupported, path, message, help).at(at));
        (None, Origin::of(node))
    };
    let Some(machine_kind) = MachineKind::named(kind(node)).filter(|it| it.name() == kind(node)) else {
        let message = match kind(node) {
            "" => "`kind` is missing".into(),
            other => format!("this is a `{other}`, not a `Machine` or a `MachineSet`"),
        };
        return refuse(node, message, "write `kind: Machine` or `kind: MachineSet`, or move it to another file");
    };
    let keys = machine_kind.spec_keys();
    let value =
        keys.split('.').chain(["providerSpec", "value"]).try_fold(node, |node, key| node.get(key).map(|it| &**it));
    let clouds = || CloudKind::ALL.iter().copied();
    let cloud = match value.map(kind).unwrap_or_default() {
        "" => {
            let is_identified =
                |cloud: &CloudKind| value.is_some_and(|value| value.get(cloud.identifying_field()).is_some());
            clouds().rfind(is_identified).unwrap_or_default()
        }
        written => match clouds().find(|cloud| cloud.provider_spec_kind() == written) {
            Some(cloud) => cloud,
            None => {
                let known: Vec<_> = clouds().map(CloudKind::provider_spec_kind).collect();
                let help = format!("seatrial knows `{}`", known.join("` and `"));
                return refuse(value.unwrap_or(node), format!("`{written}` is not supported"), &help);
            }
        },
    };
    let (object, origin) = reader.read(node, &machine_kind.field(cloud).shape, path);
    if value.is_none() && node.get("spec").is_some() {
        let missing = path.keys(keys).keys("providerSpec.value");
        let finding = Finding::error(
            Code::MissingField,
            &missing,
            format!("`{missing}` is missing"),
            "describe the instance there",
        );
        reader.missing.push(finding);
    }
    let typed = |object: Value| {
        let spec: MachineSpec = serde_json::from_value(Path::of(keys).find(&object)?.clone()).ok()?;
        let value = Value::from(spec.provider_spec.value.clone());
        let provider = ProviderSpec::parse(cloud, value).ok()?;
        let selection = (machine_kind == MachineKind::Set).then(|| {
            let (selector, labels) = (&object["spec"]["selector"], &object["spec"]["template"]["metadata"]["labels"]);
            (
                serde_json::from_value(selector.clone()).unwrap_or_default(),
                serde_json::from_value(labels.clone()).unwrap_or_default(),
            )
        });
        Some(MachineDocument { path: path.keys(keys), spec, provider, selection })
    };
    (object.filter(|_| value.is_some()).and_then(typed), origin)
}
