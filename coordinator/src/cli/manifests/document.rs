//! Parses YAML or JSON, one object at a time, into trees that keep line numbers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::mpsc::{self, SyncSender};
use std::{fmt, panic, thread};

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned};

const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded, so that a small file cannot expand into a huge one.
const MAX_VALUES: usize = 50_000_000;
const MAX_VALUES_IN_OBJECT: usize = 2_000_000;
const MAX_ANCHORED_VALUES: usize = 100_000;
/// The parser recurses, and [`MAX_DEPTH`] levels outgrow the stack that some platforms give.
const STACK_BYTES: usize = 16 << 20;

// The YAML library passes no state to a visitor, so the state is thread-local.
thread_local! {
    static READER: RefCell<Option<SyncSender<Node>>> = const { RefCell::new(None) };
    static VALUES_HELD: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct Node {
    pub line: u64,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Scalar(Value),
    Sequence(Vec<Node>),
    Mapping(BTreeMap<String, Node>),
    /// A mapping that repeats both `kind` and `metadata`, from this line on.
    TwoObjects(u64),
}

pub struct SyntaxError {
    pub line: Option<u64>,
    pub cause: String,
}

/// Calls `take` for each document. A List's items are passed first, and removed from the List.
pub fn parse(text: &str, take: impl FnMut(Node)) -> Result<(), SyntaxError> {
    thread::scope(|scope| {
        let (sender, nodes) = mpsc::sync_channel(64);
        let parser = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || {
                READER.set(Some(sender));
                let result = parse_here(text);
                READER.take();
                result
            });
        let parser = parser.map_err(|error| SyntaxError {
            line: None,
            cause: error.to_string(),
        })?;
        nodes.into_iter().for_each(take);
        parser
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn send_to_reader(node: Node) {
    VALUES_HELD.set(0);
    // Sending fails only if the reader has panicked.
    READER.with_borrow(|reader| reader.as_ref().map(|it| it.send(node).is_ok()));
}

fn parse_here(text: &str) -> Result<(), SyntaxError> {
    let stream = json_stream_as_yaml(text);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_recorded_anchor_events: MAX_ANCHORED_VALUES,
            max_documents: MAX_VALUES,
            max_total_scalar_bytes: 2 * text.len() + (64 << 20),
            enforce_alias_anchor_ratio: false,
        },
        // These three read a file as kubectl does: charts often repeat a label, and modes are written 0644.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options::<Document>(stream.as_deref().unwrap_or(text), options)
        .map(drop)
        .map_err(|error| explain(&error, text))
}

/// `jq` prints objects one after another, which kubectl takes. As one sequence they keep their lines.
fn json_stream_as_yaml(text: &str) -> Option<String> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    (parts.len() > 1).then(|| format!("[{}]", parts.join(",")))
}

fn explain(error: &Error, text: &str) -> SyntaxError {
    let line = error.location().map(|location| location.line());
    let source = line.and_then(|line| {
        text.lines()
            .nth(usize::try_from(line).ok()?.checked_sub(1)?)
    });
    let message = error.to_string();
    let cause = match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("more than the limit of {MAX_VALUES} values, with aliases expanded")
        }
        _ if source.is_some_and(|source| source.contains("{{")) => {
            "this looks like a template; render it first, as in `helm template CHART | predrain check -f -`"
                .into()
        }
        _ if message.contains("RecordedAnchorEvents") => {
            format!("anchors hold more than the limit of {MAX_ANCHORED_VALUES} values, with aliases expanded")
        }
        _ => message,
    };
    SyntaxError { line, cause }
}

impl Node {
    /// The value under a mapping's key, or at a sequence's index.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.content {
            Content::Mapping(entries) => entries.get(key),
            Content::Sequence(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Node)> {
        let entries = match &self.content {
            Content::Mapping(entries) => Some(entries),
            _ => None,
        };
        entries.into_iter().flatten()
    }

    /// The line where a second object starts without a `---` separator.
    pub fn second_object(&self) -> Option<u64> {
        match self.content {
            Content::TwoObjects(line) => Some(line),
            _ => None,
        }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match &self.get(key)?.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn is_sequence(&self) -> bool {
        matches!(self.content, Content::Sequence(_))
    }

    /// The members of a sequence, or of a Kubernetes list.
    pub fn into_items(self) -> Vec<Node> {
        // The API server leaves the kind off the items of a typed list.
        let kind = self
            .text("kind")
            .and_then(|kind| kind.strip_suffix("List"))
            .filter(|kind| !kind.is_empty());
        let inherited = kind.zip(self.text("apiVersion")).map(|(kind, version)| {
            [
                ("kind", Value::from(kind)),
                ("apiVersion", Value::from(version)),
            ]
        });
        let mut items = match self.content {
            Content::Sequence(items) => items,
            Content::Mapping(mut entries) => entries
                .remove("items")
                .map(Node::into_items)
                .unwrap_or_default(),
            _ => Vec::new(),
        };
        for Node { line, content } in &mut items {
            let Content::Mapping(entries) = content else {
                continue;
            };
            for (key, value) in inherited.iter().flatten() {
                let content = Content::Scalar(value.clone());
                entries.entry((*key).into()).or_insert(Node {
                    line: *line,
                    content,
                });
            }
        }
        items
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::TwoObjects(_) => Value::Null,
            Content::Sequence(items) => items.iter().map(Node::to_json).collect(),
            Content::Mapping(entries) => entries
                .iter()
                .map(|(key, node)| (key.clone(), node.to_json()))
                .collect(),
        }
    }
}

/// A marker: deserializing it sends the document to the reader.
struct Document;

/// A value's position: the document's root, the root's `items`, or deeper.
const TOP: u8 = 0;
const ITEMS: u8 = 1;
const DEEPER: u8 = 2;

struct At<const PLACE: u8>(Content);

impl<const PLACE: u8> From<Spanned<At<PLACE>>> for Node {
    fn from(spanned: Spanned<At<PLACE>>) -> Self {
        Self {
            line: spanned.defined.line(),
            content: spanned.value.0,
        }
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        send_to_reader(Spanned::<At<TOP>>::deserialize(deserializer)?.into());
        Ok(Self)
    }
}

impl<'de, const PLACE: u8> Deserialize<'de> for At<PLACE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if VALUES_HELD.replace(VALUES_HELD.get() + 1) > MAX_VALUES_IN_OBJECT {
            let cause =
                format!("an object has more than the limit of {MAX_VALUES_IN_OBJECT} values");
            return Err(de::Error::custom(cause));
        }
        deserializer
            .deserialize_any(ContentVisitor { place: PLACE })
            .map(Self)
    }
}

struct ContentVisitor {
    place: u8,
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element::<Spanned<At<DEEPER>>>()? {
            let item = Node::from(item);
            // Keep an item that has no kind. It inherits the List's, which may come later in the file.
            if self.place != DEEPER && item.text("kind").and(item.text("apiVersion")).is_some() {
                send_to_reader(item);
            } else {
                items.push(item);
            }
        }
        Ok(Content::Sequence(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Content, A::Error> {
        let (mut entries, mut repeated) = (BTreeMap::new(), Vec::new());
        while let Some(key) = mapping.next_key::<Option<String>>()? {
            let key = key.unwrap_or_default();
            let value: Node = match (self.place, &*key) {
                (TOP, "items") => mapping.next_value::<Spanned<At<ITEMS>>>()?.into(),
                _ => mapping.next_value::<Spanned<At<DEEPER>>>()?.into(),
            };
            if entries.contains_key(&key) {
                repeated.push((key.clone(), value.line));
            }
            entries.insert(key, value);
        }
        let has = |wanted| repeated.iter().any(|(key, _)| key == wanted);
        Ok(match repeated.first() {
            Some((_, line)) if has("kind") && has("metadata") => Content::TwoObjects(*line),
            _ => Content::Mapping(entries),
        })
    }
}
