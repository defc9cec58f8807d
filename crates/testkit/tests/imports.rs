//! Holds the workspace to one rule: imports point down, between crates and inside each of them.
//!
//! A file depends on every file whose items it names. `mod` and `pub use` lines only arrange names,
//! so they are followed and not counted. A file that adds methods to another file's type counts as
//! a circle too, since the type's own file can call them without an import.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, Type, UseTree, Visibility};

/// The names from a crate's root to a module, or to an item in one.
type ItemPath = Vec<String>;
type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    /// What each name that is imported or re-exported stands for, as it was written.
    imports: BTreeMap<String, ItemPath>,
    /// Every path that the code names, as it was written.
    mentions: Vec<ItemPath>,
    /// The types that it has an inherent `impl` of.
    extended: Vec<ItemPath>,
}

struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    /// `read` gives the text of the module at a path.
    fn parse(read: &dyn Fn(&[String]) -> String) -> Self {
        let mut modules = BTreeMap::new();
        let mut unread = vec![ItemPath::new()];
        while let Some(path) = unread.pop() {
            let mut module = Module::default();
            for item in syn::parse_file(&read(&path)).expect("the source parses").items {
                match item {
                    Item::Mod(child) if is_for_tests(&child.attrs) => {}
                    Item::Mod(child) if child.content.is_none() => {
                        unread.push([path.clone(), vec![child.ident.to_string()]].concat());
                    }
                    item => module.add(&item),
                }
            }
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` means in the module `from`, unless another crate does.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ItemPath> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let child = [from, std::slice::from_ref(first)].concat();
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => from.to_vec(),
            "super" => from.split_last()?.1.to_vec(),
            _ if self.0.contains_key(&child) => child,
            name => match self.0[from].imports.get(name) {
                Some(target) if target[0] == name => return None,
                Some(target) => return self.resolve(from, &[target, rest].concat()),
                None => return Some(from.to_vec()),
            },
        };
        self.resolve(&next, rest)
    }

    fn graph(&self) -> Graph {
        let name = |path: &[String]| [&["crate".to_owned()], path].concat().join("::");
        let mut graph = Graph::new();
        for (path, module) in &self.0 {
            let others = |paths: &[ItemPath]| -> Vec<_> {
                let owners = paths.iter().filter_map(|named| self.resolve(path, named));
                owners.filter(|owner| owner != path).map(|owner| name(&owner)).collect()
            };
            graph.entry(name(path)).or_default().extend(others(&module.mentions));
            for owner in others(&module.extended) {
                graph.entry(owner).or_default().insert(name(path));
            }
        }
        graph
    }
}

impl Module {
    fn add(&mut self, item: &Item) {
        if let Item::Use(import) = item {
            let is_private = matches!(import.vis, Visibility::Inherited);
            return self.add_import(&import.tree, Vec::new(), is_private);
        }
        if let Item::Impl(block) = item
            && block.trait_.is_none()
            && let Type::Path(owner) = &*block.self_ty
        {
            let segments = owner.path.segments.iter();
            self.extended.push(segments.map(|segment| segment.ident.to_string()).collect());
        }
        self.add_mentions(item.to_token_stream());
    }

    fn add_import(&mut self, tree: &UseTree, mut path: ItemPath, is_private: bool) {
        let (ident, name) = match tree {
            UseTree::Path(prefix) => {
                path.push(prefix.ident.to_string());
                return self.add_import(&prefix.tree, path, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_import(tree, path.clone(), is_private);
                }
                return;
            }
            UseTree::Glob(_) => {
                assert!(is_private, "`pub use {}::*` hides who needs whom", path.join("::"));
                return self.mentions.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        let name = if name == "self" { path[path.len() - 1].clone() } else { name.to_string() };
        if is_private {
            self.mentions.push(path.clone());
        }
        self.imports.insert(name, path);
    }

    /// Reads tokens and not syntax, so that the paths in a macro's arguments are found too.
    fn add_mentions(&mut self, tokens: TokenStream) {
        let mut paths: Vec<ItemPath> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match &token {
                TokenTree::Group(group) => self.add_mentions(group.stream()),
                TokenTree::Ident(ident) => match paths.last_mut().filter(|_| colons == 2) {
                    Some(path) => path.push(ident.to_string()),
                    None => paths.push(vec![ident.to_string()]),
                },
                _ => {}
            }
            let is_colon = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        // A single word in lower case may be a variable with a module's name.
        paths.retain(|path| path.len() > 1 || path[0].starts_with(char::is_uppercase));
        self.mentions.extend(paths);
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let condition = |attribute: &syn::Attribute| attribute.parse_args::<syn::Ident>().ok();
    attributes.iter().filter_map(condition).any(|condition| condition == "test")
}

/// The shortest circle through each node, each circle once.
fn circles(graph: &Graph) -> BTreeSet<String> {
    let shortest = |start: &String| {
        let mut seen = BTreeSet::new();
        let mut routes = std::collections::VecDeque::from([vec![start.clone()]]);
        while let Some(route) = routes.pop_front() {
            for next in graph.get(&route[route.len() - 1]).into_iter().flatten() {
                if next == start {
                    return Some(route);
                }
                if seen.insert(next) {
                    routes.push_back([route.as_slice(), std::slice::from_ref(next)].concat());
                }
            }
        }
        None
    };
    let describe = |mut circle: Vec<String>| {
        let first = (0..circle.len()).min_by_key(|index| &circle[*index]).unwrap_or(0);
        circle.rotate_left(first);
        format!("{} -> {}", circle.join(" -> "), circle[0])
    };
    graph.keys().filter_map(shortest).map(describe).collect()
}

fn crate_folders() -> Vec<PathBuf> {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = std::fs::read_dir(crates).expect("the crates can be listed");
    entries.flatten().map(|entry| entry.path()).collect()
}

fn read_module(src: &Path, path: &[String]) -> String {
    let base = src.join(path.join("/"));
    let files = ["lib.rs", "main.rs", "mod.rs"].map(|name| base.join(name));
    let file = files.into_iter().find(|file| file.exists());
    let file = file.unwrap_or_else(|| base.with_extension("rs"));
    std::fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

#[test]
fn no_crate_has_an_import_circle() {
    let mut found = Vec::new();
    for folder in crate_folders() {
        let graph = Crate::parse(&|path| read_module(&folder.join("src"), path)).graph();
        let name = folder.file_name().unwrap().to_string_lossy();
        found.extend(circles(&graph).iter().map(|circle| format!("{name}: {circle}")));
    }
    assert!(found.is_empty(), "these files depend on each other:\n{}", found.join("\n"));
}

/// Cargo forbids a circle of ordinary dependencies, and allows one through those of tests.
#[test]
fn crates_do_not_depend_on_each_other_in_a_circle() {
    let mut graph = Graph::new();
    for folder in crate_folders() {
        let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let names = manifest.lines().filter_map(|line| line.strip_prefix("wakeline-"));
        let names = names.filter_map(|rest| rest.split(['.', ' ']).next()).map(str::to_owned);
        graph.insert(folder.file_name().unwrap().to_string_lossy().into(), names.collect());
    }
    assert!(graph["controller"].contains("core"), "the manifests were not understood");
    assert_eq!(circles(&graph), BTreeSet::new());
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let circles_with = |second: &str| {
        let read = |path: &[String]| match path.join("::").as_str() {
            "" => "mod a; mod b; pub use a::First; pub use b::Second;".to_owned(),
            "a" => "use crate::Second; pub struct First(Second);".to_owned(),
            _ => second.to_owned(),
        };
        Vec::from_iter(circles(&Crate::parse(&read).graph()))
    };
    assert_eq!(circles_with("#[cfg(test)] mod tests { use crate::First; }"), [""; 0]);
    for second in [
        "use crate::First;",
        "use super::{a::{self}};",
        "use crate::a::*;",
        "fn make() -> crate::a::First {}",
        "fn show() { println!(\"{}\", super::First::NAME) }",
    ] {
        assert_eq!(circles_with(second), ["crate::a -> crate::b -> crate::a"], "{second}");
    }

    let read = |path: &[String]| match path {
        [] => "mod child; pub struct Parent;".to_owned(),
        _ => "use super::Parent; impl Parent { fn more() {} }".to_owned(),
    };
    let found = Vec::from_iter(circles(&Crate::parse(&read).graph()));
    assert_eq!(found, ["crate -> crate::child -> crate"]);
}
