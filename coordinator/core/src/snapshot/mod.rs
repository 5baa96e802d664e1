//! The cluster as the planner sees it: only the fields that it reads. Each row converts `From` its Kubernetes type.

mod containers;
mod identity;
mod job;
mod labels;
mod lifecycle;
mod names;
mod node;
mod placement;
mod pod;
mod quota;
mod resources;
mod selecting;
mod start_times;
mod stores;
mod surroundings;
mod table;
mod workload;

use std::{collections::BTreeMap, ops::Deref};

use kube_core::Resource;

pub use self::{
    containers::{Container, ContainerStage, Containers, ImageId},
    identity::{Key, Meta, Owner, Uid},
    job::JobState,
    labels::{HASH_LABELS, Labels, Selector},
    lifecycle::{LifecycleTraits, PreStop},
    names::shared,
    node::{HOSTNAME, INSTANCE_TYPE, Node, SILENCE_UNTIL_UNKNOWN, SPOT_LABELS, ZONE},
    placement::{HostPort, NodeRequirement, Placement, PodTerm, Spread, Toleration},
    pod::{Claim, DEFAULT_GRACE, ENABLE_DAEMON_SET_EVICTION, Pod, PodState},
    quota::Quota,
    resources::Resources,
    start_times::StartTimes,
    surroundings::{Amount, Attachment, Budget, BudgetRule, Namespace, Service, VolumeClaim},
    table::{Row, Table, Tag},
    workload::{CreateFailure, OwnerKind, Workload},
};
use crate::api::{Interruption, Surge, WorkloadRef};

/// Owners of owners are followed this far: pod, ReplicaSet, Deployment, and a custom resource above that.
const MAX_OWNER_DEPTH: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub interruptions: Table<Whole<Interruption>>,
    pub surges: Table<Whole<Surge>>,
    pub nodes: Table<Node>,
    pub pods: Table<Pod>,
    /// By API group and kind.
    workloads: BTreeMap<String, BTreeMap<String, Table<Workload>>>,
    pub budgets: Table<Budget>,
    pub quotas: Table<Quota>,
    pub services: Table<Service>,
    pub claims: Table<VolumeClaim>,
    pub attachments: Table<Attachment>,
    pub namespaces: Table<Namespace>,
}

/// One of predrain's own resources, kept whole.
#[derive(Clone, Debug)]
pub struct Whole<T> {
    pub meta: Meta,
    pub object: T,
}

impl<T: Resource> From<T> for Whole<T> {
    fn from(mut object: T) -> Self {
        object.meta_mut().managed_fields = None;
        Self {
            meta: object.meta().into(),
            object,
        }
    }
}

impl<T> Deref for Whole<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl Row for Whole<Interruption> {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Row for Whole<Surge> {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::OwnedBy(self.spec.workload.uid.as_str().into())]
    }
}

impl Snapshot {
    pub fn all_interruptions(&self) -> Vec<&Interruption> {
        self.interruptions.iter().map(|row| &row.object).collect()
    }

    pub fn workloads_mut(&mut self, group: &str, kind: &str) -> &mut Table<Workload> {
        self.workloads
            .entry(group.into())
            .or_default()
            .entry(kind.into())
            .or_default()
    }

    /// The table that holds the workload's kind.
    pub fn table_for(&mut self, workload: &Workload) -> &mut Table<Workload> {
        self.workloads_mut(&workload.kind.resource.group, workload.kind())
    }

    pub fn workload_tables(&self) -> impl Iterator<Item = &Table<Workload>> {
        self.workloads.values().flat_map(BTreeMap::values)
    }

    pub fn watches(&self, api_version: &str, kind: &str) -> bool {
        self.table_of(api_version, kind).is_some()
    }

    fn table_of(&self, api_version: &str, kind: &str) -> Option<&Table<Workload>> {
        self.workloads
            .get(api_version.split_once('/').map_or("", |(group, _)| group))?
            .get(kind)
    }

    pub fn workload(&self, namespace: &str, wanted: &WorkloadRef) -> Option<&Workload> {
        let table = self.table_of(&wanted.api_version, &wanted.kind)?;
        table.exactly(namespace, &wanted.name, &wanted.uid)
    }

    fn owner(&self, namespace: &str, owner: &Owner) -> Option<&Workload> {
        let table = self.table_of(&owner.api_version, &owner.kind)?;
        table.owner(namespace, &owner.name, &owner.uid)
    }

    /// `usize::MAX` for a workload that has no count.
    pub fn replicas_before_surge(&self, workload: &Workload) -> usize {
        match self
            .surge_of(workload)
            .and_then(|it| it.spec.scale.as_ref())
        {
            _ if !workload.is_scalable() => usize::MAX,
            Some(scale) => scale.original.try_into().unwrap_or(0),
            None => workload.replicas as usize,
        }
    }

    pub fn surge_of(&self, workload: &Workload) -> Option<&Whole<Surge>> {
        let mut found = self.surges.tagged(Tag::OwnedBy(workload.meta.uid.clone()));
        found.find(|Whole { meta, .. }| {
            meta.key.namespace == workload.meta.key.namespace
                && *meta.key.name == workload.surge_name()
        })
    }

    /// The object that made the pod, also while the pod is detached from it.
    pub fn creator_of(&self, pod: &Pod) -> Option<&Workload> {
        let Some(from) = &pod.detached else {
            return self.owner(pod.namespace(), pod.controller.as_ref()?);
        };
        let sets = self.table_of("apps/v1", "ReplicaSet")?;
        sets.exactly(pod.namespace(), &from.replica_set, &from.replica_set_uid)
    }

    /// The pod's highest owner among the kinds that are watched.
    pub fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        match &pod.detached {
            Some(from) => self.workload(pod.namespace(), &from.workload),
            None => self.owners_from(self.creator_of(pod)?).last(),
        }
    }

    /// Whether predrain has marked the pod not Ready, and its kubelet's last word still holds. After a restart it does not.
    pub fn can_restore_readiness(&self, pod: &Pod) -> bool {
        let mark = pod.unready_mark.as_deref().filter(|_| pod.is_active());
        mark.is_some_and(|mark| {
            self.node_of(pod)
                .is_some_and(|it| it.ready && it.boot_id == mark.boot)
        })
    }

    /// The workload itself, then its owners.
    pub fn owners_from<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Workload> {
        let next = |below: &&'a Workload| {
            self.owner(&below.meta.key.namespace, below.controller.as_ref()?)
        };
        std::iter::successors(Some(workload), next).take(MAX_OWNER_DEPTH)
    }

    /// The workload and all the owners below it, such as a Deployment and its ReplicaSets.
    pub fn family_of<'a>(&'a self, workload: &'a Workload) -> Vec<&'a Workload> {
        let mut family = vec![workload];
        let mut generation = 0..1;
        for _ in 1..MAX_OWNER_DEPTH {
            for parent in generation.clone() {
                let tag = Tag::OwnedBy(family[parent].meta.uid.clone());
                let children = self
                    .workload_tables()
                    .flat_map(|table| table.tagged(tag.clone()));
                family.extend(
                    children
                        .filter(|child| child.meta.key.namespace == workload.meta.key.namespace),
                );
            }
            generation = generation.end..family.len();
        }
        family
    }

    /// All the workload's pods, detached and terminating ones too.
    pub fn pods_of<'a>(&'a self, workload: &'a Workload) -> Vec<&'a Pod> {
        self.pods_owned_by(&self.family_of(workload))
    }

    pub fn pods_owned_by(&self, owners: &[&Workload]) -> Vec<&Pod> {
        let mut pods = Vec::new();
        for Workload { meta, .. } in owners {
            // An owner reference can name any UID, but means nothing outside its own namespace.
            let owned = self.pods.tagged(Tag::OwnedBy(meta.uid.clone()));
            pods.extend(owned.filter(|pod| pod.meta.key.namespace == meta.key.namespace));
        }
        pods
    }

    pub fn pods_on<'a>(&'a self, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods.tagged(Tag::OnNode(node.meta.key.name.clone()))
    }

    /// How many more pods the kubelet's `maxPods` allows.
    pub fn free_places(&self, node: &Node) -> usize {
        let most = usize::try_from(node.allocatable.get("pods") / 1000).unwrap_or(0);
        let taken = self
            .pods_on(node)
            .filter(|it| it.state != PodState::Finished);
        most.saturating_sub(taken.count())
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.named("", name)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.named("", name)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.node(pod.node.as_ref()?)
    }

    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        let candidates = selecting::candidates(&self.budgets, pod.namespace(), &pod.labels);
        candidates.into_iter().filter(|budget| budget.covers(pod))
    }

    /// The Services whose outside traffic reaches the pod only through its own node.
    pub fn node_local_services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        self.services_of(pod).filter(|it| it.is_node_local)
    }

    pub fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        let candidates = selecting::candidates(&self.services, pod.namespace(), &pod.labels);
        candidates
            .into_iter()
            .filter(|service| service.selector.selects(&pod.labels))
    }
}
