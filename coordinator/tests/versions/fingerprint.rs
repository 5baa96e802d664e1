//! Digests of what a version must not change. Comments, formatting and the names of Rust types don't affect them.

use std::collections::BTreeSet;

use serde_json::Value;
use sha2::{Digest, Sha256};
use syn::{Attribute, Expr, Fields, Item, Lit, visit::Visit};

use crate::repository::Repository;

const MARKS: &str = "coordinator/core/src/api/marks.rs";

/// The types that a field's JSON is made of. Any other name in a field's type is ours, and may be renamed.
const JSON_TYPES: &str =
    "Option Vec BTreeSet BTreeMap String Timestamp bool i32 i64 u16 u32 u64 usize f64";

type Facts = BTreeSet<String>;

/// The CRDs, the keys of the marks on other objects, and the fields of the JSON in those marks.
pub fn stored_format(repository: &Repository) -> String {
    let mut facts = Facts::new();
    for (path, text) in repository.under("charts/predrain/crds/") {
        add_leaves(path, &parse(text), &mut facts);
    }
    let sources = ["coordinator/src/", "coordinator/core/src/", "sidecar/src/"]
        .into_iter()
        .flat_map(|folder| repository.under(folder))
        .filter(|(path, _)| path.ends_with(".rs") && !path.contains("/tests"));
    for (path, text) in sources {
        // Most files are skipped unparsed, because the tests take many fingerprints.
        if !text.contains("predrain.dev/") && !text.contains("Serialize") {
            continue;
        }
        let file = syn::parse_file(text).unwrap_or_else(|error| panic!("{path}: {error}"));
        for item in &file.items {
            add_item(item, path == MARKS, &mut facts);
        }
    }
    digest_facts(facts)
}

/// The chart's defaults and their schema.
pub fn chart_values(repository: &Repository) -> String {
    let mut facts = Facts::new();
    for file in ["values.yaml", "values.schema.json"] {
        let text = repository.file(&format!("charts/predrain/{file}"));
        add_leaves(file, &parse(text), &mut facts);
    }
    digest_facts(facts)
}

pub fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes[..6].iter().map(|it| format!("{it:02x}")).collect()
}

fn digest_facts(facts: Facts) -> String {
    digest(&Vec::from_iter(facts).join("\n"))
}

fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

fn add_leaves(path: &str, value: &Value, facts: &mut Facts) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in fields {
                if !(key == "description" && value.is_string()) {
                    add_leaves(&format!("{path}/{key}"), value, facts);
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, value) in items.iter().enumerate() {
                add_leaves(&format!("{path}/{index}"), value, facts);
            }
        }
        _ => {
            facts.insert(format!("{path} = {value}"));
        }
    }
}

fn add_item(item: &Item, in_marks: bool, facts: &mut Facts) {
    let mut words = Words::default();
    match item {
        Item::Const(constant) if in_marks || is_mark_key(&constant.expr) => {
            words.visit_expr(&constant.expr);
        }
        // These hold the marks' plain values, such as a hook's outcome, and the marks that are maps.
        Item::Impl(_) | Item::Type(_) if in_marks => words.visit_item(item),
        Item::Struct(it) if is_mark_json(&it.attrs) => {
            words.add_attributes(&it.attrs);
            words.add_fields(&it.fields);
        }
        Item::Enum(it) if is_mark_json(&it.attrs) => {
            words.add_attributes(&it.attrs);
            for variant in &it.variants {
                words.0.push(variant.ident.to_string());
                words.add_attributes(&variant.attrs);
                words.add_fields(&variant.fields);
            }
        }
        _ => {}
    }
    if !words.0.is_empty() {
        facts.insert(words.0.join(" "));
    }
}

fn is_mark_key(value: &Expr) -> bool {
    let mut words = Words::default();
    words.visit_expr(value);
    let is_key = |key: &str| key.contains("predrain.dev/") || key.ends_with(".io/predrain");
    matches!(&words.0[..], [key] if is_key(key) && !key.contains(' '))
}

/// What is both written and read back is stored. The CRDs cover the types that have a schema.
fn is_mark_json(attributes: &[Attribute]) -> bool {
    let derives = arguments(attributes, "derive").join(" ");
    derives.contains("Serialize")
        && derives.contains("Deserialize")
        && !derives.contains("JsonSchema")
}

fn arguments(attributes: &[Attribute], name: &str) -> Vec<String> {
    let lists = attributes
        .iter()
        .filter_map(|it| it.meta.require_list().ok());
    lists
        .filter(|list| list.path.is_ident(name))
        .map(|list| list.tokens.to_string().replace(' ', ""))
        .collect()
}

/// The parts of an item that reach the API server.
#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    fn add_attributes(&mut self, attributes: &[Attribute]) {
        self.0.extend(arguments(attributes, "serde"));
    }

    fn add_fields(&mut self, fields: &Fields) {
        for field in fields {
            self.0.extend(field.ident.iter().map(ToString::to_string));
            self.add_attributes(&field.attrs);
            self.visit_type(&field.ty);
        }
    }
}

impl Visit<'_> for Words {
    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_lit(&mut self, literal: &Lit) {
        if let Lit::Str(text) = literal {
            self.0.push(text.value());
        }
    }

    fn visit_ident(&mut self, name: &syn::Ident) {
        if JSON_TYPES.split(' ').any(|it| name == it) {
            self.0.push(name.to_string());
        }
    }
}
