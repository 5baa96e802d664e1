//! Filling the cache: one paged list for each kind, then a watch.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::{
        apps::v1 as apps, batch::v1 as batch, core::v1 as core, policy::v1 as policy,
        storage::v1 as storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceSubresources,
    },
};
use kube::{
    Client, Resource,
    core::{ApiResource, GroupVersionKind, ObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::Deserialize;
use tokio::{sync::mpsc, task::JoinSet};
use tracing::warn;

use super::{
    cache::Cache,
    read::{self, Api, Object},
};
use crate::{
    api::{Interruption, Surge},
    snapshot::{Budget, Key, Meta, Node, OwnerKind, Row, Snapshot, Table, Workload},
};

/// Whole objects are many times the size of their rows, and a page of them sets the peak of memory use.
const PAGE_SIZE: u32 = 200;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A kind that a drain can do without must not keep the controller from draining, if it cannot be listed.
const OPTIONAL_KIND_TIMEOUT: Duration = Duration::from_secs(10);

/// Each watch drops its sender when its initial list is cached. The channel closes when all have synced.
type Listing = mpsc::Sender<()>;

/// A custom resource with `/scale` that owns pods or ReplicaSets.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtraOwner {
    pub group: String,
    pub resource: String,
}

/// Returns once the cache is filled. Of a Node's conditions, it keeps those of the given types.
/// The watches stop when the result is dropped.
pub async fn start(
    client: &Client,
    cache: &Cache,
    extra_owners: &[ExtraOwner],
    condition_types: Vec<String>,
) -> JoinSet<()> {
    let (listing, mut all_listed) = mpsc::channel(1);
    let mut watches = Watches {
        client: client.clone(),
        cache: cache.clone(),
        listing,
        tasks: JoinSet::new(),
    };
    watches.kind::<Interruption, _>(|snapshot| &mut snapshot.interruptions);
    watches.kind::<Surge, _>(|snapshot| &mut snapshot.surges);
    watches.nodes(condition_types);
    watches.kind::<core::Pod, _>(|snapshot| &mut snapshot.pods);
    watches.kind::<core::Service, _>(|snapshot| &mut snapshot.services);
    watches.kind::<core::PersistentVolumeClaim, _>(|snapshot| &mut snapshot.claims);
    watches.kind::<storage::VolumeAttachment, _>(|snapshot| &mut snapshot.attachments);
    watches.kind::<apps::Deployment, _>(|snapshot| snapshot.workloads_mut("apps", "Deployment"));
    watches.kind::<apps::ReplicaSet, _>(|snapshot| snapshot.workloads_mut("apps", "ReplicaSet"));
    watches.kind::<apps::StatefulSet, _>(|snapshot| snapshot.workloads_mut("apps", "StatefulSet"));
    watches.kind::<apps::DaemonSet, _>(|snapshot| snapshot.workloads_mut("apps", "DaemonSet"));
    watches.kind::<batch::Job, _>(|snapshot| snapshot.workloads_mut("batch", "Job"));
    watches.kind::<core::Namespace, _>(|snapshot| &mut snapshot.namespaces);
    watches.budgets();

    let (optional_listing, mut optional_listed) = mpsc::channel(1);
    drop(std::mem::replace(&mut watches.listing, optional_listing));
    // The hook before an upgrade runs with the installed release's rights, which may not include this one.
    watches.kind::<core::ResourceQuota, _>(|snapshot| &mut snapshot.quotas);
    for owner in extra_owners {
        watches.custom_owner(format!("{}.{}", owner.resource, owner.group));
    }

    let Watches { tasks, listing, .. } = watches;
    drop(listing);
    all_listed.recv().await;
    if tokio::time::timeout(OPTIONAL_KIND_TIMEOUT, optional_listed.recv())
        .await
        .is_err()
    {
        warn!("going on without ResourceQuotas or some of extraOwners, which cannot be listed yet");
    }
    tasks
}

struct Watches {
    client: Client,
    cache: Cache,
    listing: Listing,
    tasks: JoinSet<()>,
}

impl Watches {
    fn spawn<K: Object<DynamicType = ()>, R: Row + Send + 'static>(
        &mut self,
        convert: impl Fn(K) -> R + Send + 'static,
        table: fn(&mut Snapshot) -> &mut Table<R>,
    ) {
        let api = Api::all(self.client.clone());
        self.tasks.spawn(fill(
            api,
            self.cache.clone(),
            Some(self.listing.clone()),
            convert,
            table,
        ));
    }

    fn kind<K: Object<DynamicType = ()>, R: Row + From<K> + Send + 'static>(
        &mut self,
        table: fn(&mut Snapshot) -> &mut Table<R>,
    ) {
        self.spawn(R::from, table);
    }

    fn nodes(&mut self, condition_types: Vec<String>) {
        let convert = move |node: core::Node| {
            let mut node = Node::from(node);
            node.conditions
                .retain(|condition| condition_types.contains(&condition.type_));
            node.conditions.shrink_to_fit();
            node
        };
        self.spawn(convert, |snapshot| &mut snapshot.nodes);
    }

    fn budgets(&mut self) {
        let cache = self.cache.clone();
        let convert = move |budget: policy::PodDisruptionBudget| {
            let budget = Budget::from(budget);
            if budget.disruptions_allowed > 0 {
                cache.budget_opened_in(budget.meta.key.namespace.clone());
            }
            budget
        };
        self.spawn(convert, |snapshot| &mut snapshot.budgets);
    }

    /// Watches a custom kind of owner for as long as it is installed, which may begin at any time.
    fn custom_owner(&mut self, name: String) {
        let (client, cache) = (self.client.clone(), self.cache.clone());
        let watch = move |kind: Arc<OwnerKind>, listing| {
            let resource = kind.resource.clone();
            let api = Api::all_with(client.clone(), &resource);
            let convert = move |object| Workload::custom(kind.clone(), object);
            fill(api, cache.clone(), listing, convert, move |it| {
                it.workloads_mut(&resource.group, &resource.kind)
            })
        };
        let api = Api::<Definition>::all(self.client.clone());
        let mut listing = Some(self.listing.clone());
        self.tasks.spawn(async move {
            let mut events = pin!(read::events(
                api,
                watcher::Config::default().fields(&format!("metadata.name={name}"))
            ));
            let (mut current, mut running) = (None, JoinSet::new());
            while let Some(event) = events.next().await {
                let kind = match event {
                    Ok(Event::Apply(definition) | Event::InitApply(definition)) => {
                        definition.get().ok().and_then(Definition::kind)
                    }
                    Ok(Event::Delete(_)) => None,
                    Ok(Event::Init) => continue,
                    Ok(Event::InitDone) => {
                        drop(listing.take());
                        continue;
                    }
                    Err(error) => {
                        pause_after(&name, &error).await;
                        continue;
                    }
                };
                if kind != current {
                    running.shutdown().await;
                    if let Some(kind) = &kind {
                        running.spawn(watch(kind.clone(), listing.take()));
                    }
                    current = kind;
                }
            }
        });
    }
}

async fn fill<K: Object, R: Row>(
    api: Api<K>,
    cache: Cache,
    mut listing: Option<Listing>,
    convert: impl Fn(K) -> R,
    table: impl Fn(&mut Snapshot) -> &mut Table<R>,
) {
    let url = api.resource_url().to_owned();
    let mut events = pin!(read::events(
        api,
        watcher::Config::default().page_size(PAGE_SIZE)
    ));
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                // An object that has become unreadable keeps its last row, and does not count as deleted.
                listed.insert(Key::of(object.meta()));
                if let Ok(row) = object.read().map(&convert) {
                    cache.update(|snapshot| table(snapshot).overwrite(row));
                }
            }
            Ok(Event::InitDone) => {
                let listed = std::mem::take(&mut listed);
                cache.update(|snapshot| table(snapshot).retain(|key| listed.contains(key)));
                drop(listing.take());
            }
            Ok(Event::Apply(object)) => {
                if let Ok(row) = object.read().map(&convert) {
                    cache.update(|snapshot| table(snapshot).put(row));
                }
            }
            Ok(Event::Delete(object)) => {
                let Meta { key, uid, .. } = object.meta().into();
                cache.update(|snapshot| table(snapshot).remove(&key, &uid));
            }
            Err(error) => pause_after(&url, &error).await,
        }
    }
}

/// No exponential backoff: a cache that is slow to recover would delay the response to a notice.
async fn pause_after(watched: &str, error: &watcher::Error) {
    if !matches!(error, watcher::Error::WatchError(status) if status.code == 410) {
        warn!(watched, %error, "a watch failed; trying again");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// A CustomResourceDefinition without its schema, which can run to megabytes.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = CustomResourceDefinition)]
pub struct Definition {
    metadata: ObjectMeta,
    spec: DefinitionSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct DefinitionSpec {
    group: String,
    names: CustomResourceDefinitionNames,
    versions: Vec<DefinitionVersion>,
}

#[derive(Clone, Debug, Deserialize)]
struct DefinitionVersion {
    name: String,
    served: bool,
    storage: bool,
    subresources: Option<CustomResourceSubresources>,
}

impl Definition {
    pub fn kind(&self) -> Option<Arc<OwnerKind>> {
        let DefinitionSpec {
            group,
            names,
            versions,
        } = &self.spec;
        let version = versions
            .iter()
            .filter(|version| version.served)
            .max_by_key(|version| version.storage)?;
        let scale = version
            .subresources
            .as_ref()
            .and_then(|subresources| subresources.scale.as_ref());
        let path = scale
            .iter()
            .flat_map(|scale| scale.spec_replicas_path.split('.'))
            .filter(|name| !name.is_empty());
        Some(Arc::new(OwnerKind {
            resource: ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, &version.name, &names.kind),
                &names.plural,
            ),
            replicas_path: path.map(Into::into).collect(),
        }))
    }
}
