//! Tolerant deserialization, so that one odd object cannot break a whole list or watch.
//!
//! Kubernetes accepts timestamps and nesting depths that our types cannot hold. Skipping such a pod would make its node
//! look drained, so only those values are dropped. An object that still fails to parse is skipped. Both cases are logged.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    fmt::Debug,
    future::ready,
};

use futures::{Stream, StreamExt, TryStreamExt};

use kube::{
    Resource, ResourceExt,
    api::{Evict, ListParams},
    core::ObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser,
};
use serde_json::{Value, value::RawValue};
use tracing::warn;

use crate::{snapshot::Key, time::with_times_in_range};

/// Much deeper than any field that predrain reads. serde_json gives up at 128.
const MAX_DEPTH: usize = 32;

/// Use this in place of kube's, for every kind that someone else may write.
pub type Api<K> = kube::Api<Guarded<K>>;

pub trait Object: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Object for K {}

/// What could be read of an object. Unlike kube's `DeserializeGuard`, it survives bad metadata.
#[derive(Clone, Debug)]
pub struct Guarded<K> {
    /// The object, or only its identifying metadata if it is unreadable.
    object: Result<K, Box<ObjectMeta>>,
    /// The error from parsing the unmodified JSON.
    error: Option<String>,
}

impl<K: Resource> Guarded<K> {
    pub fn get(&self) -> kube::Result<&K> {
        self.object
            .as_ref()
            .map_err(|meta| unreadable(meta, &self.error))
    }

    pub fn read(self) -> kube::Result<K> {
        self.object.map_err(|meta| unreadable(&meta, &self.error))
    }

    /// A warning that names the object, unless all of it was read. `path` is its collection's.
    pub fn warning(&self, path: &str) -> Option<String> {
        let error = self.error.as_ref()?;
        let (plural, key) = (path.rsplit('/').next()?, Key::of(self.meta()));
        let what = if self.object.is_ok() {
            "a value of "
        } else {
            ""
        };
        Some(format!(
            "skipping {what}{plural} {key}, which cannot be read: {error}"
        ))
    }
}

fn unreadable(meta: &ObjectMeta, error: &Option<String>) -> kube::Error {
    let (key, error) = (Key::of(meta), error.as_deref().unwrap_or_default());
    kube::Error::SerdeError(de::Error::custom(format!("{key} cannot be read: {error}")))
}

/// The readable objects of a short list. The others are logged.
pub async fn list<K: Object>(api: &Api<K>, params: &ListParams) -> kube::Result<Vec<K>> {
    let list = api.list(params).await?;
    for warning in list.iter().filter_map(|it| it.warning(api.resource_url())) {
        warn!("{warning}");
    }
    Ok(list.into_iter().flat_map(Guarded::read).collect())
}

/// kube's watcher. It logs once each object that cannot be read in full.
pub fn events<K: Object>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<Guarded<K>>>> + Send {
    let (path, mut named) = (api.resource_url().to_owned(), HashSet::new());
    watcher(api, config).inspect_ok(move |event| match event {
        watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
            if let Some(warning) = object.warning(&path)
                && named.insert((object.uid(), object.object.is_ok()))
            {
                warn!("{warning}");
            }
        }
        watcher::Event::Delete(object) => named.retain(|(uid, _)| *uid != object.meta().uid),
        watcher::Event::Init => named.clear(),
        watcher::Event::InitDone => {}
    })
}

/// `None` for an event about an object that is skipped.
pub fn readable<K>(event: watcher::Event<Guarded<K>>) -> Option<watcher::Event<K>> {
    match event {
        watcher::Event::Apply(it) => it.object.ok().map(watcher::Event::Apply),
        watcher::Event::InitApply(it) => it.object.ok().map(watcher::Event::InitApply),
        watcher::Event::Delete(it) => it.object.ok().map(watcher::Event::Delete),
        watcher::Event::Init => Some(watcher::Event::Init),
        watcher::Event::InitDone => Some(watcher::Event::InitDone),
    }
}

/// Follows the readable objects for ever, and logs its failures.
pub fn watch<K: Object>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Event<K>> + Send {
    let watched = api.resource_url().to_owned();
    events(api, config)
        .default_backoff()
        .filter_map(move |event| {
            let event =
                event.inspect_err(|error| warn!(watched, %error, "a watch failed; trying again"));
            ready(event.ok().and_then(readable))
        })
}

/// Each version of one object, or `None` while there is none. A version that cannot be read is an error.
pub fn watch_object<K: Object>(
    api: Api<K>,
    name: &str,
) -> impl Stream<Item = watcher::Result<Option<K>>> + Send + use<K> {
    watcher::watch_object(api, name).and_then(|version| {
        let version = version.map(Guarded::read).transpose();
        ready(version.map_err(watcher::Error::WatchFailed))
    })
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str::<K>(json.get()) {
            Ok(object) => return Ok(object.into()),
            Err(error) => Some(format!("{:.300}", error.to_string())),
        };
        let json = with_times_in_range(cut_to_depth(&json, MAX_DEPTH));
        let field = |name| json["metadata"][name].as_str().map(String::from);
        let object = K::deserialize(&json).map_err(|_| {
            Box::new(ObjectMeta {
                namespace: field("namespace"),
                name: field("name"),
                uid: field("uid"),
                resource_version: field("resourceVersion"),
                ..ObjectMeta::default()
            })
        });
        Ok(Self { object, error })
    }
}

/// The same value, with null for anything that is nested too deep or fails to parse.
fn cut_to_depth(json: &RawValue, depth: usize) -> Value {
    let (text, inner) = (json.get(), |json| cut_to_depth(json, depth - 1));
    let value = match text.chars().next() {
        _ if depth == 0 => Ok(Value::Null),
        Some('[') => serde_json::from_str::<Vec<&RawValue>>(text)
            .map(|items| items.into_iter().map(inner).collect()),
        Some('{') => serde_json::from_str::<BTreeMap<String, &RawValue>>(text).map(|fields| {
            fields
                .into_iter()
                .map(|(key, json)| (key, inner(json)))
                .collect()
        }),
        _ => serde_json::from_str(text),
    };
    value.unwrap_or_default()
}

impl<K> From<K> for Guarded<K> {
    fn from(object: K) -> Self {
        let (object, error) = (Ok(object), None);
        Self { object, error }
    }
}

impl<K: Resource + Serialize> Serialize for Guarded<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get()
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<K: Evict> Evict for Guarded<K> {}

impl<K: Resource> Resource for Guarded<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.as_ref().map_or_else(|meta| &**meta, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object
            .as_mut()
            .map_or_else(|meta| &mut **meta, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::core::{ObjectList, WatchEvent};
    use proptest::prelude::*;

    use super::*;
    use crate::api::Interruption;

    fn pod(time: &str, depth: usize) -> String {
        let fields = r#"{"f":"#.repeat(depth) + "{}" + &"}".repeat(depth);
        let entry = format!(r#"{{"time": "{time}", "fieldsV1": {fields}}}"#);
        let metadata =
            format!(r#"{{"namespace": "shop", "name": "web", "managedFields": [{entry}]}}"#);
        format!(r#"{{"metadata": {metadata}, "spec": {{"nodeName": "n1"}}}}"#)
    }

    #[test]
    fn only_an_object_that_was_not_read_in_full_is_named() {
        for (time, depth, is_named) in [
            ("9999-12-30T00:00:00Z", 100, false),
            ("9999-12-31T23:59:59Z", 0, true),
            ("10000-01-01T09:59:59Z", 0, true),
            ("-0001-12-31T23:00:00Z", 0, true),
            ("2027-03-02T10:00:00Z", 9000, true),
        ] {
            let event = format!(r#"{{"type": "ADDED", "object": {}}}"#, pod(time, depth));
            let WatchEvent::<Guarded<Pod>>::Added(pod) = serde_json::from_str(&event).unwrap()
            else {
                panic!("{time}");
            };
            let warning = pod.warning("/api/v1/pods").unwrap_or_default();
            assert_eq!(
                warning.starts_with("skipping a value of pods shop/web"),
                is_named,
                "{time}"
            );
            assert_eq!(pod.read().unwrap().spec.unwrap().node_name.unwrap(), "n1");
        }
    }

    #[test]
    fn an_object_of_which_nothing_can_be_made_leaves_its_list_readable() {
        let item = |name, cause| {
            let metadata = serde_json::json!({"name": name, "resourceVersion": "7"});
            serde_json::json!({"metadata": metadata, "spec": {"nodeName": "n1", "cause": cause}})
        };
        let list = serde_json::json!({"metadata": {}, "items": [item("odd", "Meteor"), item("plain", "Drain")]});
        let list: ObjectList<Guarded<Interruption>> =
            serde_json::from_str(&list.to_string()).unwrap();
        let [odd, plain] = &list.items[..] else {
            panic!("{list:?}")
        };
        assert!(
            odd.warning("/interruptions")
                .unwrap()
                .starts_with("skipping interruptions odd")
        );
        // A watch resumes from this version.
        assert_eq!(odd.resource_version().unwrap(), "7");
        assert!(odd.get().is_err() && plain.get().is_ok());
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn no_time_that_go_writes_and_no_depth_hides_a_pod(
            time in "(-0001|0000|1970|9998|9999|10000)-(01-01|12-30|12-31)T(00|22|23):[0-5][0-9]:[0-5][0-9]Z",
            depth in 0..300usize,
        ) {
            let pod: Guarded<Pod> = serde_json::from_str(&pod(&time, depth)).unwrap();
            prop_assert_eq!(pod.read().unwrap().spec.unwrap().node_name.unwrap(), "n1");
        }
    }
}
