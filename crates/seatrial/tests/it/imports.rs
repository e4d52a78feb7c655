//! No source files of one crate import each other in a circle.
//!
//! A file imports the file that defines a name it uses, through any re-exports. A `mod` line, a root's `pub use` and
//! code under `#[cfg(test)]` import nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The segments of a Rust path. The crate's root module has none.
type Name = Vec<String>;
/// Each file, and the files that it imports.
type Imports = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The names that `use` lines bring in, and their paths.
    aliases: BTreeMap<String, Name>,
    globs: Vec<Name>,
    defined: BTreeSet<String>,
    used: Vec<Name>,
    /// It is a `lib.rs` or a `mod.rs`.
    is_root: bool,
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read_file(&mut self, name: Name, file: &Path, folder: &Path) {
        let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.read_items(name, file, folder, &parsed.items);
    }

    /// `folder` holds the files of the module's children.
    fn read_items(&mut self, name: Name, file: &Path, folder: &Path, items: &[syn::Item]) {
        let is_root = file.ends_with("lib.rs") || file.ends_with("mod.rs");
        let mut module = Module { file: file.into(), is_root, ..Module::default() };
        for item in items {
            let syn::Item::Mod(child) = item else {
                module.defined.extend(defined_name(item).map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            if is_for_tests(&child.attrs) {
                continue;
            }
            let child_name = [&name[..], &[child.ident.to_string()]].concat();
            let child_folder = folder.join(child.ident.to_string());
            let flat = child_folder.with_extension("rs");
            match &child.content {
                Some((_, items)) => self.read_items(child_name, file, &child_folder, items),
                None if flat.exists() => self.read_file(child_name, &flat, &child_folder),
                None => self.read_file(child_name, &child_folder.join("mod.rs"), &child_folder),
            }
        }
        self.0.insert(name, module);
    }

    /// Returns the module that defines `path`, which is written in `scope`, or `None` for a name from outside.
    /// `depth` ends the search where globs lead back to where they started.
    fn resolve(&self, scope: &[String], path: &[String], depth: usize) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else { return Some(scope.to_vec()) };
        let depth = depth.checked_sub(1)?;
        let module = &self.0[scope];
        let child = [scope, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => return self.resolve(&[], rest, depth),
            "super" => return self.resolve(scope.split_last()?.1, rest, depth),
            "self" => return self.resolve(scope, rest, depth),
            _ => {}
        }
        let alias = module.aliases.get(first);
        if self.0.contains_key(&child) && (alias.is_none() || !rest.is_empty()) {
            return self.resolve(&child, rest, depth);
        }
        if module.defined.contains(first) {
            return Some(scope.to_vec());
        }
        if let Some(alias) = alias {
            return self.resolve(scope, &[alias, rest].concat(), depth);
        }
        let mut globs = module.globs.iter().filter(|glob| glob[0] != *first);
        globs.find_map(|glob| self.resolve(scope, &[glob, path].concat(), depth / 2))
    }

    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (name, module) in &self.0 {
            let imported = imports.entry(module.file.clone()).or_default();
            for path in &module.used {
                // A single word that is also a module's name is a variable.
                let is_variable = path.len() == 1 && !module.aliases.contains_key(&path[0]);
                if !is_variable && let Some(target) = self.resolve(name, path, 32) {
                    imported.insert(self.0[&target].file.clone());
                }
            }
            imported.remove(&module.file);
        }
        imports
    }
}

fn defined_name(item: &syn::Item) -> Option<&syn::Ident> {
    match item {
        syn::Item::Const(item) => Some(&item.ident),
        syn::Item::Enum(item) => Some(&item.ident),
        syn::Item::Fn(item) => Some(&item.sig.ident),
        syn::Item::Macro(item) => item.ident.as_ref(),
        syn::Item::Static(item) => Some(&item.ident),
        syn::Item::Struct(item) => Some(&item.ident),
        syn::Item::Trait(item) => Some(&item.ident),
        syn::Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test")
    })
}

impl Module {
    fn add_use(&mut self, mut path: Name, tree: &syn::UseTree, is_import: bool) {
        let (last, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_import);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree, is_import));
            }
            syn::UseTree::Glob(_) => {
                self.used.extend(is_import.then(|| [&path[..], &["self".into()]].concat()));
                return self.globs.push(path);
            }
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(&rename.rename)),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let alias = alias.map_or_else(|| path[path.len() - 1].clone(), ToString::to_string);
        self.used.extend(is_import.then(|| path.clone()));
        self.aliases.insert(alias, path);
    }

    /// syn does not parse a macro's arguments, so their paths are picked from the tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Name::new();
        let mut colons = 0;
        for token in tokens {
            match &token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 => path.push(word.to_string()),
                TokenTree::Ident(word) => self.used.push(std::mem::replace(&mut path, vec![word.to_string()])),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        self.used.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_export = self.is_root && !matches!(item.vis, syn::Visibility::Inherited);
        if !is_for_tests(&item.attrs) {
            self.add_use(Name::new(), &item.tree, !is_export);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// `pub(crate)` and `pub(super)` are paths too, but import nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Returns the files on the shortest way from `start` back to itself.
fn shortest_cycle<'i>(imports: &'i Imports, start: &'i PathBuf) -> Option<Vec<&'i PathBuf>> {
    let mut seen = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for next in &imports[way[way.len() - 1]] {
            if next == start {
                return Some(way);
            }
            if seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

/// Returns the shortest cycle through each file of each crate in `crates`, as a line of text.
fn cycles(crates: &Path) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for entry in std::fs::read_dir(crates).unwrap() {
        let source = entry.unwrap().path().join("src");
        for root in [source.join("lib.rs"), source.join("main.rs")].iter().filter(|root| root.exists()) {
            let mut parsed = Crate::default();
            parsed.read_file(Name::new(), root, &source);
            let imports = parsed.imports();
            for mut cycle in imports.keys().filter_map(|file| shortest_cycle(&imports, file)) {
                let first = (0..cycle.len()).min_by_key(|at| cycle[*at]).unwrap();
                cycle.rotate_left(first);
                cycle.push(cycle[0]);
                let names: Vec<_> = cycle.iter().map(|file| relative(file, &source)).collect();
                lines.insert(format!("{}: {}", relative(&source, crates), names.join(" -> ")));
            }
        }
    }
    lines
}

fn relative(path: &Path, base: &Path) -> String {
    path.strip_prefix(base).unwrap().display().to_string()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let cycles = Vec::from_iter(cycles(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()));
    assert!(cycles.is_empty(), "these files import each other in a circle:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_re_exports_and_macros_but_not_in_tests() {
    let crates = tempfile::tempdir().unwrap();
    let source = crates.path().join("sample/src");
    std::fs::create_dir_all(source.join("inner")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod inner; mod leaf; pub use a::A; pub use inner::*; pub use leaf::Leaf;"),
        ("a.rs", "use crate::{B, Leaf}; pub struct A(B, Leaf);"),
        ("inner/mod.rs", "mod b; mod c; pub use b::B;"),
        ("inner/b.rs", "pub struct B(super::c::C);"),
        ("inner/c.rs", "pub struct C; fn size() { dbg!(size_of::<crate::A>()); }"),
        ("leaf.rs", "pub(crate) struct Leaf; #[cfg(test)] mod tests { use crate::A; }"),
    ] {
        std::fs::write(source.join(file), text).unwrap();
    }
    assert_eq!(Vec::from_iter(cycles(crates.path())), ["sample/src: a.rs -> inner/b.rs -> inner/c.rs -> a.rs"]);
}
