//! Reads Kubernetes manifests from files, directories or standard input, keeping each value's line.

mod document;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use self::document::Node;
use crate::{
    api::marks,
    forecast::{Origin, Place},
};

const MAX_FILE_MIB: u64 = 128;
/// Each unquoted value costs one more pass over its object.
const MAX_UNQUOTED_VALUES: usize = 200;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// The paths whose `metadata` may have predrain's keys, innermost first.
const METADATA_PARENTS: [&[&str]; 4] = [
    &["spec", "template"],
    &["spec", "jobTemplate", "spec", "template"],
    &["spec", "jobTemplate"],
    &[],
];

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Fault {
    place: Place,
    cause: String,
}

impl Fault {
    fn new(file: &Arc<str>, line: Option<u64>, cause: impl fmt::Display) -> Self {
        let (file, cause) = (file.clone(), cause.to_string());
        Self {
            place: Place { file, line },
            cause,
        }
    }
}

/// One Kubernetes object, of any kind.
#[derive(Debug)]
pub struct Manifest {
    file: Arc<str>,
    root: Node,
}

/// Receives each object as it is parsed, so that a file's objects are never all in memory.
pub type Take<'a> = dyn FnMut(Manifest) -> Result<(), Fault> + 'a;

/// Reads each path: `-` is standard input, and a directory is searched with all below it.
pub fn read(paths: &[PathBuf], take: &mut Take) -> Vec<Fault> {
    paths
        .iter()
        .flat_map(|path| read_path(path, take))
        .collect()
}

fn read_path(path: &Path, take: &mut Take) -> Vec<Fault> {
    let read = match path.is_dir() {
        true => manifests_in(path).map(|entries| read(&entries, take)),
        false => open(path).map(|source| parse(name_of(path), source, take)),
    };
    read.unwrap_or_else(|error| vec![Fault::new(&name_of(path), None, error)])
}

/// A chart's values: the documents of these files, merged as Helm does.
pub fn read_values(paths: &[PathBuf]) -> Result<Value, Fault> {
    let mut values = Value::Object(Default::default());
    for path in paths {
        let (file, mut documents) = (name_of(path), Vec::new());
        let source = open(path).map_err(|error| Fault::new(&file, None, error))?;
        document::parse(&decode(&file, source)?, |node| documents.push(node))
            .map_err(|error| Fault::new(&file, error.line, error.cause))?;
        for node in documents {
            let document = node.to_json();
            if !document.is_object() || node.get("apiVersion").is_some() {
                let cause = "this is not a map of the chart's values; manifests go after -f";
                return Err(Fault::new(&file, Some(node.line), cause));
            }
            json_patch::merge(&mut values, &document);
        }
    }
    Ok(values)
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(match path == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(File::open(path)?),
    })
}

fn name_of(path: &Path) -> Arc<str> {
    match path == Path::new("-") {
        true => "<stdin>".into(),
        false => path.display().to_string().into(),
    }
}

/// Links to directories are not followed, so the walk always ends.
fn manifests_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let path = entry.path();
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let named_as_manifest = path.extension().is_some_and(|found| {
            EXTENSIONS
                .iter()
                .any(|known| found.eq_ignore_ascii_case(known))
        });
        if !hidden && (entry.file_type()?.is_dir() || (named_as_manifest && path.is_file())) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

pub fn parse(file: Arc<str>, source: impl Read, take: &mut Take) -> Vec<Fault> {
    let mut faults = Vec::new();
    let parsed = decode(&file, source).and_then(|text| {
        document::parse(&text, |node| {
            faults.extend(collect(&file, node, take).err())
        })
        .map_err(|error| Fault::new(&file, error.line, error.cause))
    });
    faults.extend(parsed.err());
    faults
}

fn decode(file: &Arc<str>, source: impl Read) -> Result<String, Fault> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source)
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Fault::new(file, None, error))?;
    if bytes.len() as u64 > limit {
        return Err(Fault::new(
            file,
            None,
            format!("larger than the limit of {MAX_FILE_MIB} MiB; split it"),
        ));
    }
    let not_text = |before: &[u8]| {
        let line = before.iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
        Fault::new(
            file,
            Some(line),
            "neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8",
        )
    };
    if let Some(nul) = bytes.iter().position(|byte| *byte == 0) {
        return Err(not_text(&bytes[..nul]));
    }
    String::from_utf8(bytes)
        .map_err(|error| not_text(&error.as_bytes()[..error.utf8_error().valid_up_to()]))
}

/// Unpacks lists, and skips documents that are not Kubernetes objects, such as a chart's values.
fn collect(file: &Arc<str>, node: Node, take: &mut Take) -> Result<(), Fault> {
    if let Some(line) = node.second_object() {
        let cause =
            "a second object begins within the one before it; put a line with --- between them";
        return Err(Fault::new(file, Some(line), cause));
    }
    let is_list = node.text("kind").is_some() && node.get("items").is_some_and(Node::is_sequence);
    if is_list || node.is_sequence() {
        return node
            .into_items()
            .into_iter()
            .try_for_each(|item| collect(file, item, take));
    }
    match ["apiVersion", "kind"]
        .into_iter()
        .find(|key| node.text(key).is_none())
    {
        None => {
            let manifest = Manifest {
                file: file.clone(),
                root: node,
            };
            // Skipping it as an unknown kind could hide a workload.
            if !manifest
                .kind()
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || character == '-')
            {
                return Err(manifest.fault(
                    &["kind"],
                    format!("{:?} is not the name of a kind", manifest.kind()),
                ));
            }
            take(manifest)?;
        }
        Some(missing) if node.get("metadata").is_some() && node.get("spec").is_some() => {
            return Err(Fault::new(
                file,
                Some(node.line),
                format!("this object has no `{missing}`"),
            ));
        }
        Some(_) => {}
    }
    Ok(())
}

impl Manifest {
    pub fn api_version(&self) -> &str {
        self.root.text("apiVersion").unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.root.text("kind").unwrap_or_default()
    }

    pub fn has(&self, path: &[&str]) -> bool {
        self.root.at(path).is_some()
    }

    pub fn origin(&self) -> Origin {
        let mut keys = Vec::new();
        for metadata in METADATA_PARENTS
            .iter()
            .filter_map(|path| self.root.at(path)?.get("metadata"))
        {
            for field in ["annotations", "labels"] {
                let entries = metadata.get(field).into_iter().flat_map(Node::entries);
                let ours = entries.filter(|(key, _)| key.starts_with(marks::PREFIX));
                keys.extend(ours.map(|(key, node)| (field, key.clone(), node.line)));
            }
        }
        keys.shrink_to_fit();
        let line = self.root.get("kind").unwrap_or(&self.root).line;
        Origin {
            file: self.file.clone(),
            line,
            keys,
        }
    }

    /// A fault at the value at `path`, or else at the nearest one above it.
    pub fn fault(&self, path: &[impl AsRef<str>], cause: impl fmt::Display) -> Fault {
        let mut node = &self.root;
        for key in path {
            let Some(child) = node.get(key.as_ref()) else {
                break;
            };
            node = child;
        }
        Fault::new(&self.file, Some(node.line), cause)
    }

    /// Decodes the object. In a string field, an unquoted `true` or `2` is read as if it were quoted, and
    /// gives a warning, because the API server is not so lenient.
    pub fn decode<T: DeserializeOwned>(&self, warnings: &mut Vec<Fault>) -> Result<T, Fault> {
        let mut object = self.root.to_json();
        // The fields that are read are the same in each version of a kind.
        object
            .as_object_mut()
            .and_then(|fields| fields.remove("apiVersion"));
        let mut previous: Option<(Vec<String>, Fault)> = None;
        let mut unquoted = Vec::new();
        for _ in 0..=MAX_UNQUOTED_VALUES {
            let error = match serde_path_to_error::deserialize(&object) {
                Ok(decoded) => {
                    warnings.append(&mut unquoted);
                    return Ok(decoded);
                }
                Err(error) => error,
            };
            let path: Vec<String> = error.path().iter().map(key_of).collect();
            // Quoting did not help, so report the original error.
            if let Some((_, fault)) = previous.take().filter(|(repaired, _)| *repaired == path) {
                return Err(fault);
            }
            let fault = self.fault(&path, format!("{}: {}", error.path(), error.inner()));
            match value_at(&mut object, &path) {
                Some(value @ Value::Null) => *value = Value::from(""),
                Some(value @ (Value::Bool(_) | Value::Number(_))) => {
                    if !is_quantity(&path) {
                        let advice = format!(
                            "{}: Kubernetes wants text here; write \"{value}\"",
                            error.path()
                        );
                        unquoted.push(self.fault(&path, advice));
                    }
                    *value = Value::from(value.to_string());
                }
                _ => return Err(fault),
            }
            previous = Some((path, fault));
        }
        Err(self.fault(
            &["kind"],
            format!("more than {MAX_UNQUOTED_VALUES} values in this object lack quotes"),
        ))
    }
}

fn key_of(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        Segment::Map { key } | Segment::Enum { variant: key } => key.clone(),
        Segment::Unknown => String::new(),
    }
}

fn value_at<'a>(object: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(object, |value, key| match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    })
}

/// Kubernetes takes a bare number for a quantity, as in `cpu: 0.5`.
fn is_quantity(path: &[String]) -> bool {
    const PARENTS: [&str; 8] = [
        "requests",
        "limits",
        "overhead",
        "hard",
        "sizeLimit",
        "divisor",
        "target",
        "capacity",
    ];
    path.iter()
        .rev()
        .take(2)
        .any(|key| PARENTS.contains(&key.as_str()))
}
