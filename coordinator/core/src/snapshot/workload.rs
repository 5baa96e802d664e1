//! What the planner reads of anything that owns pods, or owns their owners.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1 as batch, core::v1::PodTemplateSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube_core::{ApiResource, DynamicObject, ObjectMeta, Resource};
use serde_json::Value;

use super::{
    Meta, Owner, Row, Tag,
    job::{self, JobState},
    labels::Labels,
};
use crate::{
    api::settings::Settings,
    api::{MANAGER, WorkloadRef, marks},
    time::with_times_in_range,
};

/// A kind of owner that is watched.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnerKind {
    pub resource: ApiResource,
    /// The fields that lead to the replicas. Empty for a kind that cannot be scaled.
    pub replicas_path: Vec<String>,
}

impl OwnerKind {
    /// One copy for all the workloads of a kind.
    pub fn built_in<K: Resource<DynamicType = ()>>() -> Arc<Self> {
        static KNOWN: Mutex<Vec<Arc<OwnerKind>>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kind) = known.iter().find(|kind| kind.resource.kind == K::kind(&())) {
            return kind.clone();
        }
        let resource = ApiResource::erase::<K>(&());
        let scalable = !matches!(resource.kind.as_str(), "DaemonSet" | "Job");
        let replicas_path = if scalable {
            vec!["spec".into(), "replicas".into()]
        } else {
            Vec::new()
        };
        known
            .push_mut(Arc::new(Self {
                resource,
                replicas_path,
            }))
            .clone()
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub meta: Meta,
    pub kind: Arc<OwnerKind>,
    pub generation: i64,
    /// Its status says that its controller has not seen this generation.
    pub is_unobserved: bool,
    pub controller: Option<Owner>,
    /// Its own `predrain.dev/` annotations, and its template's.
    pub annotations: Labels,
    pub template_annotations: Labels,
    pub replicas: u32,
    pub min_ready: Duration,
    /// Another field manager that owns the replicas.
    pub replicas_manager: Option<String>,
    /// predrain still has an entry in `managedFields`.
    pub has_our_fields: bool,
    /// Why it must not be surged.
    pub objection: Option<&'static str>,
    /// Its rollout is paused or aborted, so it may not act on a new count as usual.
    pub is_paused: bool,
    pub create_failure: Option<Box<CreateFailure>>,
    /// When a Deployment's last rollout was complete.
    pub rolled_out_at: Option<Timestamp>,
    pub job: Option<JobState>,
    /// It is a Job whose controller has left it with fewer pods than it wants.
    pub job_lacks_pods: bool,
}

/// Why a ReplicaSet cannot create pods, and since when.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateFailure {
    pub message: String,
    pub since: Timestamp,
}

impl CreateFailure {
    pub fn is_full_quota(&self) -> bool {
        self.message.contains("exceeded quota")
    }

    /// Admission has said no. Any other failure is a fault, such as a webhook that does not answer.
    pub fn is_denial(&self) -> bool {
        ["is forbidden", "is invalid", "denied the request"]
            .iter()
            .any(|words| self.message.contains(words))
    }
}

impl Workload {
    pub fn kind(&self) -> &str {
        &self.kind.resource.kind
    }

    pub fn is_built_in(&self, kind: &str) -> bool {
        matches!(&*self.kind.resource.group, "apps" | "batch") && self.kind() == kind
    }

    pub fn is_scalable(&self) -> bool {
        !self.kind.replicas_path.is_empty()
    }

    pub fn reference(&self) -> WorkloadRef {
        WorkloadRef {
            api_version: self.kind.resource.api_version.clone(),
            kind: self.kind().into(),
            name: self.meta.key.name.to_string(),
            uid: self.meta.uid.to_string(),
        }
    }

    /// The name of its `Surge`. The UID keeps it from meeting that of an earlier workload of the same name.
    pub fn surge_name(&self) -> String {
        let prefix: String = self.meta.key.name.chars().take(200).collect();
        let uid = self.meta.uid.as_str().chars();
        let uid: String = uid.filter(char::is_ascii_alphanumeric).take(8).collect();
        format!("{}-{uid}", prefix.trim_end_matches(['.', '-']))
    }

    pub fn retry_mark(&self) -> Option<&str> {
        self.annotations
            .get(marks::RETRY)
            .filter(|_| self.is_built_in("ReplicaSet"))
    }

    pub fn settings(&self) -> Settings {
        Settings::read(self.annotations.iter(), self.template_annotations.iter())
    }

    fn new(kind: Arc<OwnerKind>, meta: &ObjectMeta, template: Option<&PodTemplateSpec>) -> Self {
        let ours = |annotations| Labels::only(annotations, |key| key.starts_with(marks::PREFIX));
        let template = template.and_then(|template| template.metadata.as_ref());
        let managers = || {
            meta.managed_fields
                .iter()
                .flatten()
                .filter_map(|entry| Some((entry.manager.as_ref()?, entry)))
        };
        let owns_replicas = |fields: &Value| {
            kind.replicas_path
                .iter()
                .try_fold(fields, |fields, name| fields.get(format!("f:{name}")))
                .is_some()
        };
        let replicas_manager =
            managers()
                .filter(|(name, _)| *name != MANAGER)
                .find(|(_, entry)| {
                    entry
                        .fields_v1
                        .as_ref()
                        .is_some_and(|fields| owns_replicas(&fields.0))
                });
        Self {
            meta: Meta::shared(meta),
            generation: meta.generation.unwrap_or(0),
            is_unobserved: false,
            controller: Owner::controlling(meta),
            annotations: ours(&meta.annotations),
            template_annotations: template
                .map(|template| ours(&template.annotations))
                .unwrap_or_default(),
            replicas: 1,
            min_ready: Duration::ZERO,
            replicas_manager: replicas_manager.map(|(name, _)| name.clone()),
            has_our_fields: managers().any(|(name, _)| name == MANAGER),
            objection: is_surged_by_eviction_autoscaler(meta)
                .then_some("the eviction autoscaler is surging it"),
            is_paused: false,
            create_failure: None,
            rolled_out_at: None,
            job: None,
            job_lacks_pods: false,
            kind,
        }
    }

    fn sized(
        self,
        replicas: Option<impl Into<i64>>,
        min_ready_seconds: Option<impl Into<i64>>,
    ) -> Self {
        let count = |number: i64| number.clamp(0, i32::MAX.into()) as u32;
        Self {
            replicas: replicas.map_or(1, |replicas| count(replicas.into())),
            min_ready: Duration::from_secs(
                min_ready_seconds
                    .map_or(0, |seconds| count(seconds.into()))
                    .into(),
            ),
            ..self
        }
    }

    fn observed_at(self, generation: Option<i64>) -> Self {
        Self {
            is_unobserved: generation.is_some_and(|seen| seen < self.generation),
            ..self
        }
    }

    /// Reads a custom resource. Beyond `/scale` it goes by the field names of an Argo Rollout.
    pub fn custom(kind: Arc<OwnerKind>, object: DynamicObject) -> Self {
        let field = |pointer| object.data.pointer(pointer).unwrap_or(&Value::Null);
        let template =
            serde_json::from_value(with_times_in_range(field("/spec/template").clone())).ok();
        let replicas = kind
            .replicas_path
            .iter()
            .try_fold(&object.data, |value, name| value.get(name));
        let mut workload = Self::new(kind, &object.metadata, template.as_ref())
            .sized(
                replicas.and_then(Value::as_i64),
                field("/spec/minReadySeconds").as_i64(),
            )
            .observed_at(field("/status/observedGeneration").as_i64());
        let pausing = field("/status/pauseConditions")
            .as_array()
            .is_some_and(|reasons| !reasons.is_empty());
        workload.is_paused =
            pausing || field("/spec/paused") == true || field("/status/abort") == true;
        workload
    }

    /// Reads any kind from its JSON, as the answer to a request comes.
    pub fn of_kind(kind: &Arc<OwnerKind>, object: DynamicObject) -> serde_json::Result<Self> {
        let json = || serde_json::to_value(&object).map(with_times_in_range);
        Ok(
            match (kind.resource.group.as_str(), kind.resource.kind.as_str()) {
                ("apps", "Deployment") => {
                    serde_json::from_value::<apps::Deployment>(json()?)?.into()
                }
                ("apps", "ReplicaSet") => {
                    serde_json::from_value::<apps::ReplicaSet>(json()?)?.into()
                }
                ("apps", "StatefulSet") => {
                    serde_json::from_value::<apps::StatefulSet>(json()?)?.into()
                }
                _ => Self::custom(kind.clone(), object),
            },
        )
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.kind(), self.meta.key)
    }
}

impl Row for Workload {
    const IS_OWNER: bool = true;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        // A Deployment's ReplicaSets, or a CronJob's Jobs, would repeat their owner's problems.
        let misconfigured = self.controller.is_none() && !self.settings().problems.is_empty();
        let owner = self
            .controller
            .as_ref()
            .map(|owner| Tag::OwnedBy(owner.uid.clone()));
        owner
            .into_iter()
            .chain((misconfigured || self.retry_mark().is_some()).then_some(Tag::Marked))
            .collect()
    }
}

fn is_surged_by_eviction_autoscaler(meta: &ObjectMeta) -> bool {
    let replicas = meta
        .annotations
        .as_ref()
        .and_then(|annotations| annotations.get("evictionSurgeReplicas"));
    replicas.is_some_and(|replicas| !matches!(replicas.trim(), "" | "0"))
}

impl From<apps::Deployment> for Workload {
    fn from(deployment: apps::Deployment) -> Self {
        let (spec, status) = (
            deployment.spec.unwrap_or_default(),
            deployment.status.unwrap_or_default(),
        );
        let mut workload = Self::new(
            OwnerKind::built_in::<apps::Deployment>(),
            &deployment.metadata,
            Some(&spec.template),
        )
        .sized(spec.replicas, spec.min_ready_seconds)
        .observed_at(status.observed_generation);
        let mut conditions = status.conditions.into_iter().flatten();
        let complete = conditions.find(|it| it.reason.as_deref() == Some("NewReplicaSetAvailable"));
        workload.rolled_out_at = complete.and_then(|it| Some(it.last_update_time?.0));
        let strategy = spec.strategy.unwrap_or_default();
        let no_surge = match strategy.rolling_update.and_then(|update| update.max_surge) {
            Some(IntOrString::Int(count)) => count == 0,
            Some(IntOrString::String(percentage)) => percentage == "0%",
            None => false,
        };
        if strategy.type_.as_deref() == Some("Recreate") {
            workload.objection = Some("its strategy is Recreate, so two copies must not run");
        } else if no_surge {
            workload.objection = Some("its maxSurge is 0, so no extra copy must run");
        }
        workload
    }
}

impl From<apps::ReplicaSet> for Workload {
    fn from(set: apps::ReplicaSet) -> Self {
        let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|condition| {
            condition.type_ == "ReplicaFailure"
                && condition.status == "True"
                && condition.reason.as_deref() == Some("FailedCreate")
        });
        Self {
            create_failure: failure.map(|it| {
                Box::new(CreateFailure {
                    message: it.message.unwrap_or_default(),
                    since: it
                        .last_transition_time
                        .map(|time| time.0)
                        .unwrap_or_default(),
                })
            }),
            ..Self::new(
                OwnerKind::built_in::<apps::ReplicaSet>(),
                &set.metadata,
                spec.template.as_ref(),
            )
            .sized(spec.replicas, spec.min_ready_seconds)
            .observed_at(status.observed_generation)
        }
    }
}

impl From<apps::StatefulSet> for Workload {
    fn from(set: apps::StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        Self::new(
            OwnerKind::built_in::<apps::StatefulSet>(),
            &set.metadata,
            Some(&spec.template),
        )
        .sized(spec.replicas, spec.min_ready_seconds)
        .observed_at(set.status.and_then(|status| status.observed_generation))
    }
}

impl From<apps::DaemonSet> for Workload {
    fn from(set: apps::DaemonSet) -> Self {
        Self::new(
            OwnerKind::built_in::<apps::DaemonSet>(),
            &set.metadata,
            set.spec.as_ref().map(|spec| &spec.template),
        )
    }
}

impl From<batch::Job> for Workload {
    fn from(job: batch::Job) -> Self {
        let template = job.spec.as_ref().map(|spec| &spec.template);
        Self {
            job: Some(JobState::of(&job)),
            job_lacks_pods: job::lacks_pods(&job),
            ..Self::new(OwnerKind::built_in::<batch::Job>(), &job.metadata, template)
        }
    }
}
