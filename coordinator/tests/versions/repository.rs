//! The repository's text files in memory, so that a test can try out an edit.

use std::{collections::BTreeMap, fs, path::Path};

const READ: [&str; 8] = [
    ".github",
    "CHANGELOG.md",
    "README.md",
    "charts",
    "coordinator",
    "docs",
    "examples",
    "sidecar",
];

/// Each file's text, by its path from the root.
#[derive(Clone)]
pub struct Repository(BTreeMap<String, String>);

impl Repository {
    pub fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let mut files = BTreeMap::new();
        let mut paths = READ.map(String::from).to_vec();
        while let Some(path) = paths.pop() {
            if let Ok(entries) = fs::read_dir(root.join(&path)) {
                paths.extend(
                    entries.map(|it| format!("{path}/{}", it.unwrap().file_name().display())),
                );
            } else if let Ok(text) = fs::read_to_string(root.join(&path)) {
                files.insert(path, text);
            }
        }
        Self(files)
    }

    pub fn get(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    pub fn file(&self, path: &str) -> &str {
        self.get(path)
            .unwrap_or_else(|| panic!("{path} is missing"))
    }

    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let files = self.0.iter().map(|(path, text)| (&**path, &**text));
        files.filter(move |(path, _)| path.starts_with(prefix))
    }

    pub fn with_file(&self, path: &str, text: String) -> Self {
        let mut copy = self.clone();
        copy.0.insert(path.into(), text);
        copy
    }

    pub fn with_edit(&self, path: &str, from: &str, to: &str) -> Self {
        let text = self.file(path);
        assert!(text.contains(from), "{path} has no {from:?}");
        self.with_file(path, text.replacen(from, to, 1))
    }
}
