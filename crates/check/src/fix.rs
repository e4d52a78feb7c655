//! `check --fix`: edits of single keys and values, which leave comments and layout as they are.

use seatrial_config::{Document, Edit};

/// A file with its fixes made.
pub struct Fixed {
    pub name: String,
    pub text: String,
    pub fixes: usize,
}

pub fn fixed_files(document: &Document) -> Vec<Fixed> {
    let mut edits: Vec<Edit> = document.findings().into_iter().filter_map(|it| document.edit_for(it)).collect();
    edits.sort_by_key(|edit| edit.span);
    edits.dedup_by(|later, earlier| later.span.file == earlier.span.file && later.span.start < earlier.span.end);
    let fix = |edits: &[Edit]| {
        let source = &document.sources[edits[0].span.file as usize];
        let mut text = source.text.clone();
        for edit in edits.iter().rev() {
            let old = &source.text[edit.span.range()];
            // A quoted word keeps its quotes, so JSON stays JSON.
            let quote = if old.starts_with(['"', '\'']) && !edit.text.starts_with('"') { &old[..1] } else { "" };
            text.replace_range(edit.span.range(), &format!("{quote}{}{quote}", edit.text));
        }
        Fixed { name: source.name.clone(), text, fixes: edits.len() }
    };
    edits.chunk_by(|a, b| a.span.file == b.span.file).map(fix).collect()
}
