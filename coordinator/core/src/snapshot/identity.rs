//! What tells one object from another.

use std::{
    cmp::Ordering,
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

use foldhash::quality::RandomState;
use jiff::Timestamp;
use kube_core::ObjectMeta;

use super::names::shared;

/// For hashes that are kept.
pub(super) static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// It carries its hash, since a large plan would otherwise spend most of its time fetching the text from memory.
#[derive(Clone)]
pub struct Uid {
    text: Arc<str>,
    hash: u64,
}

impl Uid {
    fn new(text: Arc<str>) -> Self {
        let hash = HASHER.hash_one(&text);
        Self { text, hash }
    }

    /// For one that many rows name.
    pub(super) fn shared(text: &str) -> Self {
        Self::new(shared(text))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self::new(text.into())
    }
}

impl Default for Uid {
    fn default() -> Self {
        "".into()
    }
}

impl PartialEq for Uid {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (Arc::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Eq for Uid {}

impl Hash for Uid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

/// By the text, so that plans are repeatable.
impl Ord for Uid {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl PartialOrd for Uid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            namespace: shared(meta.namespace.as_deref().unwrap_or_default()),
            name: meta.name.as_deref().unwrap_or_default().into(),
        }
    }

    pub(super) fn parts(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &*self.namespace {
            "" => formatter.write_str(&self.name),
            namespace => write!(formatter, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: Uid,
    /// The `resourceVersion`.
    pub version: u64,
    pub created: Timestamp,
    /// When the object's grace period ends, once it is being deleted.
    pub deleting: Option<Timestamp>,
}

impl Meta {
    /// For a node or an owner, which many pods name.
    pub(super) fn shared(meta: &ObjectMeta) -> Self {
        let mut meta = Self::from(meta);
        meta.key.name = shared(&meta.key.name);
        meta.uid = Uid::shared(meta.uid.as_str());
        meta
    }
}

impl From<&ObjectMeta> for Meta {
    fn from(meta: &ObjectMeta) -> Self {
        Self {
            key: Key::of(meta),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            version: meta
                .resource_version
                .as_deref()
                .and_then(|version| version.parse().ok())
                .unwrap_or(0),
            created: meta
                .creation_timestamp
                .as_ref()
                .map(|time| time.0)
                .unwrap_or_default(),
            deleting: meta.deletion_timestamp.as_ref().map(|time| time.0),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub api_version: Arc<str>,
    pub kind: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
}

impl Owner {
    pub fn controlling(meta: &ObjectMeta) -> Option<Self> {
        let owner = meta
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))?;
        Some(Self {
            api_version: shared(&owner.api_version),
            kind: shared(&owner.kind),
            name: shared(&owner.name),
            uid: Uid::shared(&owner.uid),
        })
    }
}
