use std::collections::HashMap;

/// The longest chains of operations that had to follow one another, as the requests' own references show.
#[derive(Default)]
pub struct CriticalPath {
    made: HashMap<String, u32>,
    removed: HashMap<String, u32>,
    references: HashMap<String, Vec<String>>,
    pub longest_creation: u32,
    pub longest_deletion: u32,
}

impl CriticalPath {
    /// `operations` is 0 for what is ready at once.
    pub(crate) fn made(&mut self, resource: &str, references: Vec<String>, operations: u32) {
        let length = operations + references.iter().filter_map(|other| self.made.get(other)).max().unwrap_or(&0);
        self.longest_creation = self.longest_creation.max(length);
        self.made.insert(resource.into(), length);
        self.references.insert(resource.into(), references);
    }

    pub(crate) fn removed(&mut self, resource: &str, operations: u32) {
        let holders = self.references.iter().filter(|(_, references)| references.iter().any(|it| it == resource));
        let length = operations + holders.filter_map(|(holder, _)| self.removed.get(holder)).max().unwrap_or(&0);
        self.longest_deletion = self.longest_deletion.max(length);
        self.removed.insert(resource.into(), length);
    }
}
