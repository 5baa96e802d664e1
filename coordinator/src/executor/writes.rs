//! Making one change. Every write names the UID or the version that the planner saw, and its answer goes into the cache.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1 as core, scheduling::v1::PriorityClass};
use kube::{
    Client, Resource,
    api::{DeleteParams, EvictParams, ListParams, Patch, PostParams, Preconditions},
    core::DynamicObject,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{events::Recorder, hook::Hooks};
use crate::{
    api::{
        Interruption, MANAGER, Surge,
        marks::{self, Detachment, HookOutcome},
    },
    cluster::{
        Cache,
        ownership::{self, patching, posting},
        read::{self, Api, Guarded},
    },
    headroom,
    planner::{self, Change, Event, HookCall, Recheck, Request, RequestError},
    quantity,
    snapshot::{Meta, OwnerKind, Pod, Uid, Workload},
    time::Moment,
};

/// An owner's status changes its version all the time, and such a conflict needs no new plan.
const SCALE_TRIES: usize = 3;
/// A process that was paused for longer may have lost the Lease meanwhile.
const RECHECK_HOLDS_FOR: Duration = Duration::from_secs(6);
/// An overdue eviction waits this long for its recheck, and again for its Event. Both fit the margin before a deadline.
const OVERDUE_TIMEOUT: Duration = Duration::from_millis(500);

type Done = anyhow::Result<()>;

pub struct Writer {
    client: Client,
    cache: Cache,
    hooks: Hooks,
    events: Recorder,
}

impl Writer {
    pub fn new(client: Client, cache: Cache, events: Recorder) -> anyhow::Result<Self> {
        Ok(Self {
            client,
            hooks: Hooks::new()?,
            cache,
            events,
        })
    }

    /// May return an Event on something that only the answer has shown.
    pub async fn make(&self, change: &Change) -> Result<Option<Event>, RequestError> {
        self.send(change)
            .await
            .map_err(|error| match error.downcast_ref() {
                Some(kube::Error::Api(status)) => {
                    RequestError::from_status(change.request.step(), status)
                }
                _ => error
                    .downcast()
                    .unwrap_or_else(|other| RequestError::Broken(format!("{other:#}"))),
            })
    }

    async fn send(&self, change: &Change) -> anyhow::Result<Option<Event>> {
        let Change {
            subject, request, ..
        } = change;
        match request {
            Request::MarkNode {
                marks: ours,
                unschedulable,
                taints,
                exclude_from_load_balancers,
            } => {
                let ours = ours.as_ref().map(serde_json::to_string).transpose()?;
                let mut patch = json!({
                    "metadata": {"resourceVersion": subject.version.to_string(), "annotations": {marks::NODE_MARKS: ours}},
                    "spec": {"unschedulable": unschedulable.then_some(true), "taints": (!taints.is_empty()).then_some(taints)},
                });
                if let Some(excluded) = exclude_from_load_balancers {
                    patch["metadata"]["labels"] =
                        json!({marks::EXCLUDE_FROM_LOAD_BALANCERS: excluded.then_some(MANAGER)});
                }
                let nodes = Api::<core::Node>::all(self.client.clone());
                let node = nodes
                    .patch(&subject.key.name, &patching(), &Patch::Merge(patch))
                    .await?
                    .read()?;
                self.cache
                    .update(|snapshot| snapshot.nodes.refresh(node.into()));
            }
            Request::MarkUnready(mark) => {
                self.set_ready(subject, Timestamp::now(), Some(mark))
                    .await?
            }
            Request::MarkReady { since } => self.set_ready(subject, *since, None).await?,
            Request::Annotate { annotations, .. } => {
                self.patch_pod(subject, json!({"annotations": annotations}))
                    .await?;
            }
            Request::CallHook(call) => {
                let (outcome, explanation) = call.judge(self.hooks.call(call).await);
                ensure!(outcome != call.known, RequestError::NotYet(explanation));
                let annotations = json!({marks::HOOK: outcome.map(HookOutcome::as_str)});
                self.patch_pod(subject, json!({"annotations": annotations}))
                    .await?;
                return Ok(HookCall::event(subject, outcome, &explanation));
            }
            Request::StopWaiting(call) => {
                let told = self.hooks.stop_waiting(call, &subject.uid).await;
                told.map_err(|error| RequestError::NotYet(format!("{error:#}")))?;
                let annotations = json!({marks::STOP_BY: call.by});
                self.patch_pod(subject, json!({"annotations": annotations}))
                    .await?;
            }
            Request::SaveSurge(surge) => self.save_surge(surge).await?,
            Request::DeleteSurge { surge, .. } => {
                self.surges(surge)
                    .delete(
                        &surge.key.name,
                        &only(surge, Some(surge.version.to_string())),
                    )
                    .await?;
                self.cache
                    .update(|snapshot| snapshot.surges.remove(&surge.key, &surge.uid));
            }
            Request::Scale {
                kind,
                generation,
                manager,
                replicas,
            } => {
                let is_as_seen = |owner: &Workload| {
                    (&owner.meta.uid, owner.generation, &owner.replicas_manager)
                        == (&subject.uid, *generation, manager)
                };
                self.scale(subject, kind, *replicas, is_as_seen).await?;
            }
            Request::ReleaseFields { kind } => self.release_fields(subject, kind).await?,
            Request::Detach { from, surge } => {
                self.patch_pod(subject, detaching(from, surge)?).await?
            }
            Request::Reattach { to, surge } => {
                self.patch_pod(subject, reattaching(to, surge.as_ref()))
                    .await?
            }
            Request::MarkRetry(mark) => {
                let kind = OwnerKind::built_in::<ReplicaSet>();
                let metadata =
                    json!({"uid": subject.uid.as_str(), "annotations": {marks::RETRY: mark}});
                let patch = Patch::Merge(json!({"metadata": metadata}));
                let sets = self.owners(subject, &kind);
                self.remember_owner(
                    &kind,
                    sets.patch(&subject.key.name, &patching(), &patch).await?,
                )?;
            }
            Request::MarkBoost(mark) => {
                let mark = mark.as_ref().map(serde_json::to_string).transpose()?;
                let metadata = json!({"resourceVersion": subject.version.to_string(), "annotations": {marks::BOOSTED: mark}});
                self.patch_pod(subject, metadata).await?;
            }
            Request::Boost(limits) => {
                self.respect_quotas(subject, planner::quota_obstacle)
                    .await?;
                self.resize(subject, limits).await?
            }
            Request::Resize(limits) => self.resize(subject, limits).await?,
            Request::CreatePlaceholder(pod) => self.create_placeholder(subject, pod).await?,
            Request::DeletePlaceholder { only_if_unchanged } => {
                let version = only_if_unchanged.then(|| subject.version.to_string());
                self.delete_pod(subject, version).await?;
            }
            Request::Evict(recheck) => self.evict(subject, recheck.as_ref()).await?,
            Request::DeletePod(recheck) => {
                self.confirm(recheck.as_ref()).await?;
                self.delete_pod(subject, None).await?;
            }
            Request::SaveStatus { before, status } => {
                let next = Interruption {
                    status: Some((**status).clone()),
                    ..(**before).clone()
                };
                let saved = Api::all(self.client.clone())
                    .replace_status(&subject.key.name, &posting(), &next.into())
                    .await?
                    .read()?;
                self.cache
                    .update(|snapshot| snapshot.interruptions.refresh(saved.into()));
            }
            Request::DeleteInterruption => {
                Api::<Interruption>::all(self.client.clone())
                    .delete(&subject.key.name, &only(subject, None))
                    .await?;
            }
        }
        Ok(None)
    }

    fn pods(&self, beside: &Meta) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &beside.key.namespace)
    }

    fn surges(&self, beside: &Meta) -> Api<Surge> {
        Api::namespaced(self.client.clone(), &beside.key.namespace)
    }

    fn owners(&self, beside: &Meta, kind: &OwnerKind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &beside.key.namespace, &kind.resource)
    }

    async fn patch_pod(&self, pod: &Meta, mut metadata: Value) -> Done {
        // A UID cannot be changed, so this fails on another pod of the same name.
        metadata["uid"] = pod.uid.as_str().into();
        let patched = self
            .pods(pod)
            .patch(
                &pod.key.name,
                &patching(),
                &Patch::Strategic(json!({"metadata": metadata})),
            )
            .await?
            .read()?;
        self.cache
            .update(|snapshot| snapshot.pods.refresh(patched.into()));
        Ok(())
    }

    async fn set_ready(
        &self,
        pod: &Meta,
        since: Timestamp,
        mark: Option<&marks::UnreadyMark>,
    ) -> Done {
        let ready = json!({
            "type": "Ready",
            "status": if mark.is_some() { "False" } else { "True" },
            "reason": mark.map(|_| marks::UNREADY_REASON),
            "message": mark.map(|it| format!("{}{}", marks::UNREADY_MESSAGE, it.boot)),
            "lastProbeTime": mark.map(|it| it.ready_since),
            "lastTransitionTime": since.whole_seconds(),
        });
        let patch = json!({"metadata": {"resourceVersion": pod.version.to_string()}, "status": {"conditions": [ready]}});
        let patched = self
            .pods(pod)
            .patch_status(&pod.key.name, &patching(), &Patch::Strategic(patch))
            .await?
            .read()?;
        self.cache
            .update(|snapshot| snapshot.pods.refresh(patched.into()));
        Ok(())
    }

    /// Read afresh, since these requests are rare, and the cache keeps no amounts.
    async fn respect_quotas(
        &self,
        beside: &Meta,
        obstacle: impl Fn(&core::ResourceQuota) -> Option<String>,
    ) -> Done {
        let quotas = Api::namespaced(self.client.clone(), &beside.key.namespace);
        let quotas = read::list(&quotas, &ListParams::default()).await?;
        match quotas.iter().find_map(obstacle) {
            Some(obstacle) => bail!(RequestError::Refused(obstacle)),
            None => Ok(()),
        }
    }

    async fn resize(&self, pod: &Meta, limits: &BTreeMap<String, i64>) -> Done {
        let container = |(name, limit): (&String, &i64)| json!({"name": name, "resources": {"limits": {"cpu": quantity::text(*limit)}}});
        let patch = Patch::Strategic(json!({
            "metadata": {"resourceVersion": pod.version.to_string()},
            "spec": {"containers": Vec::from_iter(limits.iter().map(container))},
        }));
        let resized = self
            .pods(pod)
            .patch_subresource("resize", &pod.key.name, &patching(), &patch)
            .await?
            .read()?;
        self.cache
            .update(|snapshot| snapshot.pods.refresh(resized.into()));
        Ok(())
    }

    /// Its PriorityClass owns it. So it goes when the chart takes that away, and `kubectl drain` finds a controller.
    async fn create_placeholder(&self, subject: &Meta, pod: &core::Pod) -> Done {
        let class = pod
            .spec
            .iter()
            .find_map(|it| it.priority_class_name.as_deref());
        let classes = Api::<PriorityClass>::all(self.client.clone());
        let class = classes.get(class.unwrap_or_default()).await?.read()?;
        let mut pod = pod.clone();
        pod.metadata.owner_references = Some(Vec::from_iter(class.controller_owner_ref(&())));
        let pods = self.pods(subject);
        // A LimitRange or a webhook may add to what it takes of a quota.
        let (pod, trial) = (
            pod.into(),
            PostParams {
                dry_run: true,
                ..posting()
            },
        );
        let admitted = pods.create(&trial, &pod).await?.read()?;
        self.respect_quotas(subject, |it| headroom::quota_obstacle(it, &admitted))
            .await?;
        let created = pods.create(&posting(), &pod).await?.read()?;
        // The watch may be seconds behind, and every plan until then would ask for the pod again.
        self.cache
            .update(|snapshot| snapshot.pods.add(created.into()));
        Ok(())
    }

    async fn save_surge(&self, surge: &Surge) -> Done {
        let meta = Meta::from(&surge.metadata);
        let body = &surge.clone().into();
        let saved = match surge.metadata.resource_version {
            Some(_) => {
                self.surges(&meta)
                    .replace(&meta.key.name, &posting(), body)
                    .await
            }
            None => self.surges(&meta).create(&posting(), body).await,
        };
        if surge.metadata.resource_version.is_some()
            && matches!(&saved, Err(kube::Error::Api(status)) if status.is_not_found())
        {
            self.cache
                .update(|snapshot| snapshot.surges.remove(&meta.key, &meta.uid));
        }
        let saved = saved?.read()?;
        self.cache
            .update(|snapshot| snapshot.surges.put(saved.into()));
        Ok(())
    }

    fn remember_owner(
        &self,
        kind: &Arc<OwnerKind>,
        object: Guarded<DynamicObject>,
    ) -> anyhow::Result<Workload> {
        let workload = Workload::of_kind(kind, object.read()?)?;
        self.cache
            .update(|snapshot| snapshot.table_for(&workload).refresh(workload.clone()));
        Ok(workload)
    }

    async fn read_owner(&self, owner: &Meta, kind: &Arc<OwnerKind>) -> anyhow::Result<Workload> {
        self.remember_owner(kind, self.owners(owner, kind).get(&owner.key.name).await?)
    }

    async fn scale(
        &self,
        owner: &Meta,
        kind: &Arc<OwnerKind>,
        replicas: u32,
        is_as_seen: impl Fn(&Workload) -> bool,
    ) -> Done {
        let mut version = owner.version;
        for _ in 0..SCALE_TRIES {
            let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "spec": {"replicas": replicas}});
            match self
                .owners(owner, kind)
                .patch_scale(&owner.key.name, &patching(), &Patch::Merge(patch))
                .await
            {
                Ok(_) => {
                    // The answer is only a Scale. If this read fails, the watch brings the same.
                    let _ = self.read_owner(owner, kind).await;
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    match self.read_owner(owner, kind).await? {
                        current if is_as_seen(&current) => version = current.meta.version,
                        _ => break,
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        bail!(RequestError::Outdated("the workload has changed".into()))
    }

    async fn release_fields(&self, owner: &Meta, kind: &Arc<OwnerKind>) -> Done {
        let api = self.owners(owner, kind);
        let object = api.get(&owner.key.name).await?;
        let patch = ownership::releasing(&object.get()?.metadata);
        self.remember_owner(kind, object)?;
        let Some(patch) = patch else { return Ok(()) };
        match api.patch(&owner.key.name, &patching(), &patch).await {
            Ok(patched) => self.remember_owner(kind, patched).map(drop),
            Err(error) if ownership::has_moved(&error) => {
                bail!(RequestError::Outdated(error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// What has to come before a pod is removed. Returns the version that the removal holds for, if only one.
    async fn confirm(&self, recheck: Option<&Recheck>) -> anyhow::Result<Option<String>> {
        if let Some(recheck) = recheck {
            let Some(warning) = &recheck.warning_if_failed else {
                return self.recheck(recheck).await;
            };
            let confirmed = timeout(OVERDUE_TIMEOUT, self.recheck(recheck)).await;
            if !matches!(confirmed, Ok(Ok(_))) {
                self.events.record_once(vec![(**warning).clone()]);
            }
        }
        // Once the pod is gone, no later leader could say why it went without a replacement.
        self.events.dips_are_explained(OVERDUE_TIMEOUT).await;
        Ok(None)
    }

    async fn evict(&self, pod: &Meta, recheck: Option<&Recheck>) -> Done {
        let version = self.confirm(recheck).await?;
        let params = EvictParams {
            delete_options: Some(only(pod, version)),
            ..EvictParams::default()
        };
        self.pods(pod).evict(&pod.key.name, &params).await?;
        self.mark_terminating(pod);
        Ok(())
    }

    async fn delete_pod(&self, pod: &Meta, version: Option<String>) -> Done {
        self.pods(pod)
            .delete(&pod.key.name, &only(pod, version))
            .await?;
        self.mark_terminating(pod);
        Ok(())
    }

    async fn recheck(&self, recheck: &Recheck) -> anyhow::Result<Option<String>> {
        let began = Instant::now();
        let versions = recheck.pods().map(|(seen, was_ready)| async move {
            let pod = Pod::from(self.pods(seen).get(&seen.key.name).await?.read()?);
            let is_as_seen = pod.is_ready() == was_ready && pod.meta.uid == seen.uid;
            let version = is_as_seen.then(|| pod.meta.version.to_string());
            self.cache.update(|snapshot| snapshot.pods.refresh(pod));
            anyhow::Ok(version)
        });
        let (owner, mut versions) = tokio::try_join!(
            self.read_owner(&recheck.workload, &recheck.kind),
            futures::future::try_join_all(versions)
        )?;
        ensure!(
            owner.generation == recheck.generation
                && !versions.contains(&None)
                && began.elapsed() < RECHECK_HOLDS_FOR,
            RequestError::Outdated("the workload or its pods have changed".into())
        );
        Ok(versions.pop().flatten().filter(|_| recheck.names_version))
    }

    /// An eviction's answer has no pod in it, and the next plan must not count on this one.
    fn mark_terminating(&self, evicted: &Meta) {
        self.cache.update(|snapshot| {
            if let Some(mut pod) = snapshot
                .pods
                .get(&evicted.key)
                .filter(|pod| pod.meta.uid == evicted.uid)
                .cloned()
            {
                pod.meta
                    .deleting
                    .get_or_insert(Timestamp::now().plus(pod.whole_grace()));
                snapshot.pods.refresh(pod);
            }
        });
    }
}

/// The `Surge` is the controller, so that budgets and `kubectl drain` go on working. The workload is a second owner,
/// so that the pod outlives a `Surge` that someone deletes.
fn detaching(from: &Detachment, surge: &Meta) -> serde_json::Result<Value> {
    let workload = &from.workload;
    // A strategic merge patch merges these by UID, so a bare ReplicaSet's own reference becomes the second one.
    // https://kubernetes.io/docs/tasks/manage-kubernetes-objects/update-api-object-kubectl-patch/
    let mut owners = vec![
        json!({"apiVersion": "predrain.dev/v1alpha1", "kind": "Surge", "name": &*surge.key.name, "uid": surge.uid.as_str(), "controller": true}),
        json!({"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name, "uid": workload.uid, "controller": false}),
    ];
    if workload.uid != from.replica_set_uid {
        owners.push(json!({"$patch": "delete", "uid": from.replica_set_uid}));
    }
    let annotations = json!({marks::DETACHED_FROM: serde_json::to_string(from)?});
    Ok(json!({ "annotations": annotations, "ownerReferences": owners}))
}

fn reattaching(to: &Detachment, surge: Option<&Uid>) -> Value {
    let set = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": to.replica_set, "uid": to.replica_set_uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    let ours = surge
        .map(Uid::as_str)
        .into_iter()
        .chain([to.workload.uid.as_str()])
        .filter(|uid| *uid != to.replica_set_uid);
    let owners: Vec<_> = ours
        .map(|uid| json!({"$patch": "delete", "uid": uid}))
        .chain([set])
        .collect();
    let labels: BTreeMap<_, _> = to.label.iter().zip(&to.value).collect();
    json!({"labels": labels, "annotations": {marks::DETACHED_FROM: null}, "ownerReferences": owners})
}

fn only(object: &Meta, resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(object.uid.to_string()),
        resource_version,
    })
}
