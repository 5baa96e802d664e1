//! Which files of a crate import which. Test code is left out, and a re-export leads to the file that defines the item.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

/// A path from the crate's root, such as `["planner", "surge"]`.
pub type Module = Vec<String>;

#[derive(Default)]
struct File {
    children: Vec<String>,
    /// The path that each `use` gives a name to.
    aliases: BTreeMap<String, Vec<String>>,
    /// The paths in the code and in private `use` items.
    paths: Vec<Vec<String>>,
}

pub fn of_crate(source: &Path) -> BTreeSet<(Module, Module)> {
    let mut files = BTreeMap::new();
    read(&source.join("lib.rs"), Module::new(), &mut files);
    let mut imports = BTreeSet::new();
    for (module, file) in &files {
        let targets = file.paths.iter();
        let targets = targets.filter_map(|path| defining_file(&files, module, path));
        imports.extend(targets.map(|target| (module.clone(), target)));
    }
    imports.retain(|(from, to)| from != to);
    imports
}

fn read(path: &Path, module: Module, files: &mut BTreeMap<Module, File>) {
    let mut file = File::default();
    file.visit_file(&syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap());
    for child in &file.children {
        let single = path.with_file_name(format!("{child}.rs"));
        let folder = path.with_file_name(child).join("mod.rs");
        let path = if single.exists() { single } else { folder };
        read(&path, [&module[..], &[child.into()]].concat(), files);
    }
    files.insert(module, file);
}

/// `None` for another crate's item, and for a path that names a module only.
fn defining_file(files: &BTreeMap<Module, File>, from: &Module, path: &[String]) -> Option<Module> {
    let (first, rest) = path.split_first()?;
    let file = &files[from];
    let next = match first.as_str() {
        "crate" => Module::new(),
        "self" => from.clone(),
        "super" => from.split_last()?.1.to_vec(),
        _ if file.children.contains(first) => [from, &path[..1]].concat(),
        _ => {
            return match file.aliases.get(first) {
                Some(alias) if alias[0] == *first => None,
                Some(alias) => defining_file(files, from, &[alias, rest].concat()),
                None if first == "predrain_core" => None,
                None => Some(from.clone()),
            };
        }
    };
    defining_file(files, &next, rest)
}

impl File {
    fn add_use(&mut self, tree: &syn::UseTree, mut path: Vec<String>, is_private: bool) {
        let (item, name) = match tree {
            syn::UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(&it.tree, path, is_private);
            }
            syn::UseTree::Group(group) => {
                let items = group.items.iter();
                return items.for_each(|it| self.add_use(it, path.clone(), is_private));
            }
            syn::UseTree::Glob(_) => {
                assert!(
                    is_private,
                    "name what {path:?} re-exports, or its imports cannot be followed"
                );
                return self.paths.push([path, vec!["*".into()]].concat());
            }
            syn::UseTree::Name(it) => (&it.ident, None),
            syn::UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((item != "self").then(|| item.to_string()));
        self.paths.extend(is_private.then(|| path.clone()));
        let name = name.unwrap_or_else(|| path[path.len() - 1].clone());
        self.aliases.insert(name, path);
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_test = |it: &syn::Attribute| {
            let list = it.meta.require_list();
            list.is_ok_and(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
        };
        match item.content {
            _ if item.attrs.iter().any(is_test) => {}
            Some(_) => visit::visit_item_mod(self, item),
            None => self.children.push(item.ident.to_string()),
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_private = matches!(item.vis, syn::Visibility::Inherited);
        self.add_use(&item.tree, Vec::new(), is_private);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.push(segments.collect());
        visit::visit_path(self, path);
    }

    /// Most macros take expressions, as `format!` and `vec!` do.
    fn visit_macro(&mut self, call: &syn::Macro) {
        type Arguments = syn::punctuated::Punctuated<syn::Expr, syn::Token![,]>;
        let arguments = call.parse_body_with(Arguments::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
    }
}
