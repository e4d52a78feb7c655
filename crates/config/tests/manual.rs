//! The documentation is generated from the types, and must be complete.

use seatrial_config::shape::{Field, INSTALL_CONFIG, Shape};
use seatrial_config::{Code, Document, manual, read_file};

fn all_fields<'f>(field: &'f Field, above: &[&'f Field], found: &mut Vec<Vec<&'f Field>>) {
    for inner in field.shape.fields() {
        let chain = [above, &[inner]].concat();
        all_fields(inner, &chain, found);
        found.push(chain);
    }
}

#[test]
fn every_field_has_its_text_and_an_example_that_is_read() {
    let mut chains = Vec::new();
    all_fields(&INSTALL_CONFIG, &[], &mut chains);
    for chain in chains {
        let (field, above) = chain.split_last().unwrap();
        let name = chain.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(".");
        assert!(field.description.ends_with('.'), "{name} has no text");
        assert!(
            ["in place", "restarts", "replaces machines", "cannot change"].contains(&field.change.as_str()),
            "{name}"
        );
        assert!(manual::explain(&format!("installconfig.{name}")).unwrap().contains(&field.change));

        let example = format!(
            "{{{}: {}}}",
            field.name,
            field.example.as_ref().unwrap_or_else(|| panic!("{name} has no example"))
        );
        let file = above.iter().rev().fold(example, |inner, field| match field.shape {
            Shape::List(_) => format!("{{{}: [{inner}]}}", field.name),
            _ => format!("{{{}: {inner}}}", field.name),
        });
        let mut document = Document::default();
        assert!(read_file(&mut document, "example.yaml", file.clone().into_bytes()).is_some());
        let findings = document.findings();
        assert!(
            findings.iter().all(|it| matches!(it.code, Code::MissingField | Code::Unreadable)),
            "{file}: {findings:#?}"
        );
    }
}

#[test]
fn every_field_that_names_something_existing_says_what_destroy_does() {
    let mut chains = Vec::new();
    all_fields(&INSTALL_CONFIG, &[], &mut chains);
    let borrows = |field: &&Field| {
        ["existing", "your own key in", "borrowed"].iter().any(|it| field.description.to_lowercase().contains(it))
    };
    let fields =
        chains.iter().filter(|chain| chain.iter().any(|it| it.name == "platform")).map(|chain| chain[chain.len() - 1]);
    let borrowers: Vec<_> = fields.filter(borrows).collect();
    assert!(borrowers.len() > 12);
    borrowers.iter().for_each(|it| assert!(it.description.to_lowercase().contains("destroy "), "{}", it.name));
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
    if std::env::var_os("SEATRIAL_WRITE_REFERENCE").is_some() {
        std::fs::write(path, manual::reference()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == manual::reference(), "run `make reference`");
}
