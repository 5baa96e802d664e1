//! Every version of the objects that matter, recorded from watches.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::Value;

use super::api::{Api, resource_path};
use super::is_of_another_scenario;
use super::object::Object;
use super::wait::{secs, until};

pub(crate) const WATCHED: [(&str, &str); 9] = [
    ("v1", "pods"),
    ("v1", "nodes"),
    ("v1", "events"),
    ("apps/v1", "deployments"),
    ("apps/v1", "replicasets"),
    ("apps/v1", "statefulsets"),
    ("policy/v1", "poddisruptionbudgets"),
    ("predrain.dev/v1alpha1", "interruptions"),
    ("predrain.dev/v1alpha1", "surges"),
];

/// One version of one object.
#[derive(Clone, Debug)]
pub struct Change {
    /// In the plural, such as `pods`.
    pub resource: &'static str,
    /// Orders changes exactly, across all kinds.
    pub revision: u64,
    /// When the lab heard of it.
    pub at: Timestamp,
    pub deleted: bool,
    pub object: Arc<Value>,
}

/// A node lost power, some time after the write with this revision.
#[derive(Clone, Debug)]
pub struct PowerCut {
    pub node: String,
    pub revision: u64,
    pub at: Timestamp,
    /// A cloud's deadline, and not the scenario's own doing.
    pub announced: bool,
}

#[derive(Clone, Default)]
pub struct History {
    own_namespace: String,
    changes: Arc<Mutex<Vec<Change>>>,
    power_cuts: Arc<Mutex<Vec<PowerCut>>>,
    watches: Arc<Mutex<Vec<tokio::task::AbortHandle>>>,
}

impl History {
    /// Records what `api` can see, for as long as the process runs.
    pub async fn record(api: &Api, own_namespace: &str) -> Result<Self> {
        let history = Self {
            own_namespace: own_namespace.to_owned(),
            ..Self::default()
        };
        for (api_version, resource) in WATCHED {
            let scope = if ["nodes", "interruptions"].contains(&resource) {
                ""
            } else {
                &api.namespace
            };
            let path = resource_path(api_version, scope, resource, "");
            let mut watch = Watch {
                api: api.clone(),
                history: history.clone(),
                resource,
                path,
                from: None,
            };
            // predrain's own kinds are missing until it is installed.
            let listed = watch.list().await;
            if !api_version.starts_with("predrain.dev") {
                listed?;
            }
            history
                .watches
                .lock()
                .unwrap()
                .push(tokio::spawn(watch.run()).abort_handle());
        }
        Ok(history)
    }

    /// In the order in which they were written.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = self.changes.lock().unwrap().clone();
        changes.sort_by_key(|change| change.revision);
        changes
    }

    /// The first version of any object of a resource that passes a test.
    pub fn first(&self, resource: &str, test: impl Fn(&Value) -> bool) -> Option<Change> {
        let changes = self.changes.lock().unwrap();
        let passing = changes
            .iter()
            .filter(|change| change.resource == resource && test(&change.object));
        passing.min_by_key(|change| change.revision).cloned()
    }

    /// Waits for `first`.
    pub async fn when(
        &self,
        what: &str,
        resource: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Result<Change> {
        until(what, async || {
            self.first(resource, &test)
                .context("the watch has shown no such change")
        })
        .await
    }

    fn ignores(&self, object: &Value) -> bool {
        is_of_another_scenario(object.namespace(), &self.own_namespace)
    }

    pub(crate) fn stop(&self) {
        self.watches
            .lock()
            .unwrap()
            .iter()
            .for_each(|watch| watch.abort());
    }

    pub(crate) fn keep_only_the_present(&self) {
        let mut changes = self.changes.lock().unwrap();
        *changes = present(&changes);
        self.power_cuts.lock().unwrap().clear();
    }

    pub fn power_cuts(&self) -> Vec<PowerCut> {
        self.power_cuts.lock().unwrap().clone()
    }

    pub(crate) fn note_power_cut(&self, node: &str, announced: bool) {
        let revision = self
            .changes
            .lock()
            .unwrap()
            .iter()
            .map(|change| change.revision)
            .max()
            .unwrap_or(0);
        let cut = PowerCut {
            node: node.to_owned(),
            revision,
            at: Timestamp::now(),
            announced,
        };
        self.power_cuts.lock().unwrap().push(cut);
    }

    /// Waits until the watches have delivered all that the API server holds now.
    pub async fn catch_up(&self, api: &Api) -> Result<()> {
        let mut current = Vec::new();
        for (api_version, resource) in WATCHED {
            let list = api
                .request(
                    "GET",
                    &resource_path(api_version, "", resource, ""),
                    &Value::Null,
                )
                .await?;
            current.extend(
                list.body
                    .items("/items")
                    .iter()
                    .filter(|object| !self.ignores(object))
                    .map(|object| (resource, object.revision())),
            );
        }
        until("the watches to catch up", async || {
            let newest = |resource| {
                let changes = self.changes.lock().unwrap();
                changes
                    .iter()
                    .filter(|change| change.resource == resource)
                    .map(|change| change.revision)
                    .max()
            };
            for (_, resource) in WATCHED {
                let wanted = current
                    .iter()
                    .filter(|(of, _)| *of == resource)
                    .map(|(_, revision)| *revision)
                    .max();
                ensure!(
                    newest(resource) >= wanted,
                    "the watch of {resource} is behind"
                );
            }
            Ok(())
        })
        .await
    }
}

/// The last version of each object that still exists.
fn present(changes: &[Change]) -> Vec<Change> {
    let last: HashMap<_, _> = changes
        .iter()
        .map(|change| (change.object.uid(), change))
        .collect();
    last.into_values()
        .filter(|change| !change.deleted)
        .cloned()
        .collect()
}

struct Watch {
    api: Api,
    history: History,
    resource: &'static str,
    path: String,
    from: Option<u64>,
}

impl Watch {
    async fn run(mut self) {
        loop {
            if self.follow().await.is_err() {
                tokio::time::sleep(secs(1) / 2).await;
            }
        }
    }

    async fn list(&mut self) -> Result<u64> {
        let list = self
            .api
            .request("GET", &self.path, &Value::Null)
            .await?
            .success()?;
        let known: HashSet<_> = self
            .history
            .changes()
            .iter()
            .map(|change| change.revision)
            .collect();
        for object in list
            .items("/items")
            .iter()
            .filter(|object| !known.contains(&object.revision()))
        {
            self.push(object.clone(), false);
        }
        // What went while the watch was down.
        let listed: HashSet<_> = list.items("/items").iter().map(Object::uid).collect();
        let mut changes = self.history.changes.lock().unwrap();
        for last in present(&changes) {
            if last.resource == self.resource && !listed.contains(last.object.uid()) {
                changes.push(Change {
                    revision: list.revision(),
                    at: Timestamp::now(),
                    deleted: true,
                    ..last
                });
            }
        }
        Ok(*self.from.insert(list.revision()))
    }

    async fn follow(&mut self) -> Result<()> {
        let from = match self.from {
            Some(from) => from,
            None => self.list().await?,
        };
        let request =
            http::Request::get(format!("{}?watch=true&resourceVersion={from}", self.path));
        let stream = self
            .api
            .client
            .request_stream(request.body(Vec::new())?)
            .await?;
        let mut lines = std::pin::pin!(stream.lines());
        while let Some(line) = lines.try_next().await? {
            let mut event: Value = line.parse()?;
            if event["type"] == "ERROR" {
                self.from = self.from.filter(|_| event["object"]["code"] != 410);
                anyhow::bail!("the watch failed: {line}");
            }
            self.from = Some(event["object"].revision());
            self.push(event["object"].take(), event["type"] == "DELETED");
        }
        Ok(())
    }

    fn push(&self, object: Value, deleted: bool) {
        if self.history.ignores(&object) {
            return;
        }
        let (resource, revision, at) = (self.resource, object.revision(), Timestamp::now());
        let change = Change {
            resource,
            revision,
            at,
            deleted,
            object: Arc::new(object),
        };
        self.history.changes.lock().unwrap().push(change);
    }
}
