//! Redacts a release, so that `plan` can show it and the ledger can store it.

use base64::prelude::{BASE64_STANDARD, Engine};
use seatrial_config::{HIDDEN, Path};
use seatrial_helm::Manifest;
use serde_json::Value;

/// Hides each value that the chart puts into a Secret, whatever its key is called.
pub(super) fn hide_secret_content(values: &mut Value, objects: &[Manifest]) {
    let mut content = String::new();
    for secret in
        objects.iter().filter(|it| it.kind == "Secret").filter_map(|it| serde_saphyr::from_str::<Value>(&it.text).ok())
    {
        let texts =
            |key: &str| secret[key].as_object().into_iter().flat_map(|map| map.values()).filter_map(Value::as_str);
        for text in texts("data").chain(texts("stringData")) {
            content += text;
            content += &String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default());
        }
    }
    let is_secret = |leaf: &Value| leaf.as_str().is_some_and(|text| text.len() > 2 && content.contains(text.trim()));
    let leaves = Path::default().leaves(values).into_iter().filter(|(_, leaf)| is_secret(leaf));
    for path in leaves.map(|(path, _)| path).collect::<Vec<_>>() {
        if let Some(leaf) = path.find_mut(values) {
            *leaf = HIDDEN.into();
        }
    }
}

pub(super) fn objects(all: Vec<Manifest>) -> String {
    let is_shown =
        |it: &Manifest| it.kind != "Secret" && !it.is_crd() && !it.is_test && !it.text.contains("PRIVATE KEY");
    all.into_iter().filter(is_shown).map(|it| it.text).collect()
}
