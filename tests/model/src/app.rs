//! One workload as its owner means it. The checker goes by this, and not by what the planner makes of the objects.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1 as apps;
use kube_core::{ApiResource, GroupVersionKind};
use serde_json::{from_value, json};

use crate::snapshot::{DEFAULT_GRACE, Labels, Owner, OwnerKind, Pod, Workload, shared};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deployment,
    /// A Deployment whose strategy is `Recreate`.
    Recreate,
    /// A Deployment with one pod of its next version. It goes on only at `World::roll_on`.
    MidRollout,
    /// An Argo Rollout that waits for promotion, with one of its replicas as the canary.
    PausedCanary,
    ReplicaSet,
    StatefulSet,
    CustomWithReplicaSets,
    /// It makes its pods itself, and reports no failures.
    Custom,
}

pub struct App {
    /// Also its top owner's name and UID, and its pods' label `app`.
    pub name: &'static str,
    pub kind: Kind,
    /// What makes its pods, oldest version first: ReplicaSets, or the top owner itself.
    pub sets: Vec<Set>,
    pub template: Pod,
    /// The replicas that its owner last asked for.
    pub wanted: u32,
    /// The generation that this left it at.
    pub applied_generation: i64,
    /// The replicas that its controller has seen.
    pub observed_replicas: u32,
    /// How many of them are of the second version.
    pub updated_replicas: u32,
    /// The pod beyond its replicas that a rollout is running.
    pub rollout_surge: u32,
    /// The Ready pods that must stay, unless an Event says why not.
    pub floor: u32,
    /// `None`: new pods never turn Ready.
    pub start_up: Option<Duration>,
    /// An admission policy refuses a scale beyond this.
    pub most_replicas: u32,
    /// A required anti-affinity between its own pods.
    pub one_per_node: bool,
}

pub struct Set {
    pub name: String,
    pub back_off: Option<BackOff>,
}

/// After a failure to create a pod.
#[derive(Clone, Copy)]
pub struct BackOff {
    pub failures: u32,
    pub until: Timestamp,
    /// The size that it was trying to reach.
    pub replicas: u32,
}

impl Kind {
    /// Whether ReplicaSets stand between the top owner and the pods.
    pub fn manages_replica_sets(self) -> bool {
        !matches!(self, Kind::ReplicaSet | Kind::StatefulSet | Kind::Custom)
    }

    /// Whether ReplicaSets make its pods. Only they keep an extra pod in place of one that has failed.
    pub fn removes_unready_pods_first(self) -> bool {
        !matches!(self, Kind::StatefulSet | Kind::Custom)
    }

    pub fn has_two_versions(self) -> bool {
        matches!(self, Kind::MidRollout | Kind::PausedCanary)
    }

    /// Read from JSON, as the controller reads it.
    pub fn object(self, replicas: u32) -> Workload {
        let mut object = json!({"metadata": {}, "spec": {"replicas": replicas}});
        match self {
            Kind::Recreate => object["spec"]["strategy"] = json!({"type": "Recreate"}),
            Kind::PausedCanary => object["spec"]["paused"] = json!(true),
            _ => {}
        }
        let kind = match self {
            Kind::Deployment | Kind::Recreate | Kind::MidRollout => {
                OwnerKind::built_in::<apps::Deployment>()
            }
            Kind::ReplicaSet => OwnerKind::built_in::<apps::ReplicaSet>(),
            Kind::StatefulSet => OwnerKind::built_in::<apps::StatefulSet>(),
            Kind::PausedCanary | Kind::CustomWithReplicaSets => custom("argoproj.io", "Rollout"),
            Kind::Custom => custom("example.com", "Fleet"),
        };
        Workload::of_kind(&kind, from_value(object).unwrap()).unwrap()
    }
}

fn custom(group: &str, kind: &str) -> Arc<OwnerKind> {
    Arc::new(OwnerKind {
        resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)),
        replicas_path: vec!["spec".into(), "replicas".into()],
    })
}

impl App {
    pub fn new(name: &'static str, kind: Kind, replicas: u32) -> Self {
        let names = match kind {
            _ if kind.has_two_versions() => vec![format!("{name}-v1"), format!("{name}-v2")],
            _ if kind.manages_replica_sets() => vec![format!("{name}-v1")],
            _ => vec![name.to_owned()],
        };
        let set = |name| Set {
            name,
            back_off: None,
        };
        Self {
            name,
            kind,
            sets: names.into_iter().map(set).collect(),
            template: Pod {
                labels: [("app", name)].into_iter().collect(),
                grace: DEFAULT_GRACE,
                address: Some([10, 0, 0, 1].into()),
                ..Pod::default()
            },
            wanted: replicas,
            applied_generation: 0,
            observed_replicas: replicas,
            updated_replicas: kind.has_two_versions().into(),
            rollout_surge: (kind == Kind::MidRollout).into(),
            floor: replicas,
            start_up: Some(Duration::from_secs(10)),
            most_replicas: u32::MAX,
            one_per_node: false,
        }
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        pod.labels.get("app") == Some(self.name)
    }

    pub fn can_detach(&self) -> bool {
        !matches!(self.kind, Kind::StatefulSet | Kind::Custom)
    }

    /// The replicas that each of its sets should have.
    pub fn shares(&self) -> Vec<u32> {
        let replicas = self.observed_replicas;
        let updated = self.updated_replicas.min(replicas);
        match self.sets.len() {
            1 => vec![replicas],
            _ if replicas == 0 => vec![0, 0],
            _ => vec![replicas + self.rollout_surge - updated, updated],
        }
    }

    pub fn pod_from(&self, set: &Workload) -> Pod {
        let hash = set.meta.key.name.split_once('-').map(|(_, hash)| hash);
        Pod {
            labels: with(&self.template.labels, "pod-template-hash", hash),
            controller: Some(owner_of(set)),
            ..self.template.clone()
        }
    }
}

pub fn owner_of(workload: &Workload) -> Owner {
    Owner {
        api_version: shared(&workload.kind.resource.api_version),
        kind: shared(workload.kind()),
        name: workload.meta.key.name.clone(),
        uid: workload.meta.uid.clone(),
    }
}

/// `None` removes the key.
pub fn with(labels: &Labels, key: &str, value: Option<&str>) -> Labels {
    labels
        .iter()
        .filter(|(found, _)| *found != key)
        .chain(value.map(|value| (key, value)))
        .collect()
}
