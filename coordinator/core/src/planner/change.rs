//! What a plan asks for. Each change is one conditional write, or one call to a hook.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Taint};
use kube_core::Status;

use super::{
    event::Event,
    hook::{HookCall, StopCall},
};
use crate::{
    api::{
        Interruption, InterruptionStatus, Surge,
        marks::{BoostMark, Detachment, NodeMarks, UnreadyMark},
    },
    snapshot::{self, Meta, OwnerKind, Snapshot, Uid, Workload},
};

#[derive(Clone, Debug)]
pub struct Change {
    /// The object as the planner saw it. For a `Surge`, its workload.
    pub subject: Meta,
    pub request: Request,
    pub sequence: Sequence,
    pub urgency: Urgency,
    /// The Events to record once it is done.
    pub events: Vec<Event>,
}

/// Changes in one sequence are made one at a time, each from a plan that has seen the one before.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sequence {
    Own(Uid, Step),
    Workload(Uid),
}

/// What a change's delay would cost. The API server is the bottleneck when many nodes go at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Time that a replacement needs to start, or a pod to stop.
    Urgent,
    /// Little, within seconds: the eviction of a pod that waits for nothing.
    Routine,
    /// Only how long a trace stays.
    Cleanup,
    /// How soon a status shows a new phase, or a decision.
    Status,
    /// Only how fresh the rest of a status is.
    Progress,
    /// It waits on an app, and not on the API server.
    Hook,
}

/// The kinds of request that the planner asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    MarkNode,
    MarkUnready,
    Tell,
    CallHook,
    StopWaiting,
    SaveSurge,
    DeleteSurge,
    Scale,
    ReleaseFields,
    Detach,
    Reattach,
    MarkSurplus,
    MarkRecount,
    MarkRetry,
    Lend,
    MarkBoost,
    Boost,
    Resize,
    CreatePlaceholder,
    MarkPulled,
    MarkRefusal,
    DeletePlaceholder,
    Evict,
    DeletePod,
    SaveStatus,
    DeleteInterruption,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    MarkNode {
        marks: Option<NodeMarks>,
        unschedulable: bool,
        taints: Vec<Taint>,
        /// Adds or removes the label. `None` leaves it.
        exclude_from_load_balancers: Option<bool>,
    },
    MarkUnready(UnreadyMark),
    /// Undoes that.
    MarkReady {
        since: Timestamp,
    },
    /// Sets a pod's annotations, by key. `None` removes one.
    Annotate {
        step: Step,
        annotations: BTreeMap<String, Option<String>>,
    },
    CallHook(HookCall),
    StopWaiting(StopCall),
    /// Creates the record, or replaces the version that it names.
    SaveSurge(Box<Surge>),
    DeleteSurge {
        surge: Meta,
        time_to_ready: Option<Duration>,
    },
    /// Holds only while the workload is at this generation, and this manager or none owns its replicas.
    Scale {
        kind: Arc<OwnerKind>,
        generation: i64,
        manager: Option<String>,
        replicas: u32,
    },
    /// Removes predrain's `managedFields` entry, over which the next server-side apply would conflict.
    ReleaseFields {
        kind: Arc<OwnerKind>,
    },
    Detach {
        from: Box<Detachment>,
        surge: Meta,
    },
    Reattach {
        to: Box<Detachment>,
        surge: Option<Uid>,
    },
    /// On a ReplicaSet. `None` removes the mark.
    MarkRetry(Option<String>),
    /// `None` removes the mark.
    MarkBoost(Option<BoostMark>),
    /// The CPU limits to raise, in thousandths, by container. It is refused if a quota counts them.
    Boost(BTreeMap<String, i64>),
    /// Those to put back.
    Resize(BTreeMap<String, i64>),
    /// This and the deletion also serve the pods that pull images.
    CreatePlaceholder(Box<Pod>),
    DeletePlaceholder {
        /// One that has no node may get one meanwhile, and the next plan would then delete its twin as the spare one.
        only_if_unchanged: bool,
    },
    Evict(Option<Recheck>),
    DeletePod(Option<Recheck>),
    SaveStatus {
        /// Of its status, only what the metrics compare.
        before: Box<Interruption>,
        status: Box<InterruptionStatus>,
    },
    DeleteInterruption,
}

/// What makes an eviction safe. It is read again from the API server just before, as a cache can be behind.
#[derive(Clone, Debug, PartialEq)]
pub struct Recheck {
    pub workload: Meta,
    pub kind: Arc<OwnerKind>,
    pub generation: i64,
    /// Including the leaving pods that still count as available.
    pub ready_pods: Vec<Meta>,
    /// The pod itself, where it needs no replacement because it is not Ready.
    pub unready_pod: Option<Box<Meta>>,
    /// Whether the eviction holds only for the version of that pod which is read again.
    pub names_version: bool,
    /// Set for a pod that is out of time. It goes in any case, and this is said if the rest cannot be confirmed.
    pub warning_if_failed: Option<Box<Event>>,
}

impl Recheck {
    pub fn on(workload: &Workload) -> Self {
        Self {
            workload: workload.meta.clone(),
            kind: workload.kind.clone(),
            generation: workload.generation,
            ready_pods: Vec::new(),
            unready_pod: None,
            names_version: false,
            warning_if_failed: None,
        }
    }

    /// The API server charges a budget before it tests the version, so a conflict would close that for two minutes.
    pub fn of_unready(workload: &Workload, snapshot: &Snapshot, pod: &snapshot::Pod) -> Self {
        Self {
            unready_pod: Some(pod.meta.clone().into()),
            names_version: snapshot.budgets_of(pod).next().is_none(),
            ..Self::on(workload)
        }
    }

    /// Each pod, and whether it has to be Ready. The unready one comes last.
    pub fn pods(&self) -> impl Iterator<Item = (&Meta, bool)> {
        self.ready_pods
            .iter()
            .map(|pod| (pod, true))
            .chain(self.unready_pod.as_deref().map(|pod| (pod, false)))
    }
}

impl Request {
    pub fn replicas(&self) -> Option<u32> {
        match self {
            Request::Scale { replicas, .. } => Some(*replicas),
            _ => None,
        }
    }

    pub fn step(&self) -> Step {
        match self {
            Request::MarkNode { .. } => Step::MarkNode,
            Request::MarkUnready(_) | Request::MarkReady { .. } => Step::MarkUnready,
            Request::Annotate { step, .. } => *step,
            Request::CallHook(_) => Step::CallHook,
            Request::StopWaiting(_) => Step::StopWaiting,
            Request::SaveSurge(_) => Step::SaveSurge,
            Request::DeleteSurge { .. } => Step::DeleteSurge,
            Request::Scale { .. } => Step::Scale,
            Request::ReleaseFields { .. } => Step::ReleaseFields,
            Request::Detach { .. } => Step::Detach,
            Request::Reattach { .. } => Step::Reattach,
            Request::MarkRetry(_) => Step::MarkRetry,
            Request::MarkBoost(_) => Step::MarkBoost,
            Request::Boost(_) => Step::Boost,
            Request::Resize(_) => Step::Resize,
            Request::CreatePlaceholder(_) => Step::CreatePlaceholder,
            Request::DeletePlaceholder { .. } => Step::DeletePlaceholder,
            Request::Evict(_) => Step::Evict,
            Request::DeletePod(_) => Step::DeletePod,
            Request::SaveStatus { .. } => Step::SaveStatus,
            Request::DeleteInterruption => Step::DeleteInterruption,
        }
    }
}

impl Change {
    pub fn new(subject: &Meta, request: Request) -> Self {
        let sequence = match request.step() {
            // The answer to one notice must not be stored after the next notice.
            Step::CallHook => Sequence::Own(subject.uid.clone(), Step::Tell),
            step => Sequence::Own(subject.uid.clone(), step),
        };
        let urgency = match request.step() {
            Step::CallHook | Step::StopWaiting => Urgency::Hook,
            Step::SaveStatus | Step::DeleteInterruption => Urgency::Status,
            Step::DeleteSurge
            | Step::ReleaseFields
            | Step::CreatePlaceholder
            | Step::MarkPulled
            | Step::MarkRefusal
            | Step::DeletePlaceholder => Urgency::Cleanup,
            _ => Urgency::Urgent,
        };
        Self {
            subject: subject.clone(),
            request,
            sequence,
            urgency,
            events: Vec::new(),
        }
    }

    pub fn annotate<K: Into<String>>(
        pod: &Meta,
        step: Step,
        annotations: impl IntoIterator<Item = (K, Option<String>)>,
    ) -> Self {
        let annotations = annotations
            .into_iter()
            .map(|(key, value)| (key.into(), value))
            .collect();
        Self::new(pod, Request::Annotate { step, annotations })
    }

    /// At most one request with this identity is under way.
    pub fn id(&self) -> (Uid, Step) {
        (self.subject.uid.clone(), self.request.step())
    }

    pub fn at(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    pub fn in_sequence_of(self, workload: &Meta) -> Self {
        Self {
            sequence: Sequence::Workload(workload.uid.clone()),
            ..self
        }
    }

    pub fn with_events(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend(events);
        self
    }
}

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The API server said no, and would again.
    #[error("{0}")]
    Refused(String),
    /// A PodDisruptionBudget does not allow the eviction.
    #[error("{0}")]
    Budget(String),
    /// The plan was made from objects that have changed since.
    #[error("{0}")]
    Outdated(String),
    /// A hook that is still working.
    #[error("{0}")]
    NotYet(String),
    /// The write may or may not have happened.
    #[error("{0}")]
    Broken(String),
}

impl RequestError {
    /// What the API server's answer to this step means.
    pub fn from_status(step: Step, status: &Status) -> Self {
        // Priority and fairness answers 429 too, and so may a webhook. Only a budget's has this cause.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/pod/storage/eviction.go
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        if let Some(cause) = causes.find(|cause| cause.reason == "DisruptionBudget") {
            return Self::Budget(format!("{} {}", status.message, cause.message));
        }
        let message = status.message.clone();
        match status.code {
            // Two budgets on one pod give a 500, and will every time.
            500 if step == Step::Evict && message.contains("more than one PodDisruptionBudget") => {
                Self::Budget(message)
            }
            404 | 409 => Self::Outdated(message),
            400 | 403 | 405 | 422 => Self::Refused(message),
            _ => Self::Broken(message),
        }
    }
}
