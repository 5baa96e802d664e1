//! Which pods are covered, and how much room they need.

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sha2::{Digest, Sha256};

use super::gap::Gap;
use crate::{
    api::settings::Treatment,
    policy::Policy,
    scheduling::{may_run_on, may_run_on_one_like, tolerates_taint},
    snapshot::{Node, Placement, Pod, Resources, Selector, Snapshot, Toleration, Workload, ZONE},
};

/// All of them have to fit on the disk of one node.
pub const MOST_IMAGES: usize = 100;
/// As in the chart's PriorityClass. The Cluster Autoscaler neither adds nor keeps a node for pods below -10.
const PLACEHOLDER_PRIORITY: i32 = -9;

/// How the keys begin of taints that come and go. A placeholder that tolerated them would hold room on a node that takes no replacement.
const PASSING_TAINTS: [&str; 10] = [
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "predrain.dev/",
    "karpenter.sh/disrupt",
    "aws-node-termination-handler/",
    "ToBeDeletedByClusterAutoscaler",
];

/// Room for the pods of one node, out of several whose pods have the same choice of nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// Stays the same while it grows and shrinks.
    pub id: String,
    /// The nodes that suit all of its pods.
    pub rules: Arc<Placement>,
    pub requests: Resources,
    /// The nodes that its pods are on, with their requests there.
    pub homes: BTreeMap<Arc<str>, Resources>,
    pub images: BTreeSet<Arc<str>>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub workload: &'a Workload,
    pub pod: &'a Pod,
    pub node: &'a Node,
}

#[derive(Default)]
pub struct Demand<'a> {
    pub reservations: Vec<Reservation>,
    /// The pods of each reservation, in the same order.
    pub(super) members: Vec<Vec<Member<'a>>>,
    pub(super) left_out: Vec<(Member<'a>, Gap)>,
}

/// Pods that have the same choice of nodes.
#[derive(Default)]
struct Class<'a> {
    /// What all of their selectors ask for together.
    selector: Selector,
    by_node: BTreeMap<&'a str, Vec<Member<'a>>>,
}

impl<'a> Demand<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: &Policy) -> Self {
        let mut demand = Self::default();
        let mut classes = BTreeMap::<_, Class>::new();
        let mut selected = BTreeMap::<Selector, Arc<[bool]>>::new();
        for (member, is_wanted) in opted_in(snapshot, policy) {
            if let Some(gap) = why_not(snapshot, member, is_wanted) {
                demand.left_out.push((member, gap));
                continue;
            }
            // Selectors that differ only in words, such as by naming the operating system, must not cost twice.
            let selector = selector_of(member);
            let select = || snapshot.nodes.iter().map(|it| selector.selects(&it.labels));
            let nodes = selected.entry(selector.clone());
            let nodes = nodes.or_insert_with(|| select().collect()).clone();
            let affinity = &member.pod.placement.node_affinity;
            let class = classes.entry((tolerations_of(member), affinity, nodes));
            let class = class.or_default();
            class.selector.and(&selector);
            let on_node = class.by_node.entry(member.node.name()).or_default();
            on_node.push(member);
        }
        for ((tolerations, affinity, _), class) in classes {
            let rules = Placement {
                tolerations: tolerations.into(),
                node_selector: class.selector,
                node_affinity: affinity.clone(),
                ..Placement::default()
            };
            demand.reserve_for(snapshot, policy, &rules.into(), class.by_node.into_values());
        }
        demand
    }

    fn reserve_for(
        &mut self,
        snapshot: &Snapshot,
        policy: &Policy,
        rules: &Arc<Placement>,
        nodes: impl Iterator<Item = Vec<Member<'a>>>,
    ) {
        let first = self.reservations.len();
        // For each reservation of the class, a node on which it would fit.
        let mut capacities: Vec<Resources> = Vec::new();
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_cached_key(|members| Reverse(sum(members)));
        for mut members in nodes {
            let Some(node) = members.first().map(|it| it.node) else {
                continue;
            };
            // A node with many cores and one with much memory may add up to a node that does not exist.
            let (needs, own_capacity) = (sum(&members), LazyCell::new(|| capacity(snapshot, node)));
            let mut known = self.reservations[first..].iter().zip(&capacities);
            let found = known.position(|(reservation, capacity)| {
                let both = reservation.requests.at_least(&needs);
                both == reservation.requests || both.fits(capacity) || both.fits(&own_capacity)
            });
            let place = found.unwrap_or_else(|| {
                self.reservations
                    .push(Reservation::empty(rules, capacities.len()));
                self.members.push(Vec::new());
                capacities.push(own_capacity.clone());
                capacities.len() - 1
            });
            // Under a cap, small pods first cover the most workloads.
            members.sort_by_key(|it| &it.pod.requests);
            for member in members {
                self.admit(policy, first + place, member);
            }
            if !self.reservations[first + place]
                .requests
                .fits(&capacities[place])
            {
                capacities[place] = own_capacity.clone();
            }
        }
        self.reservations.retain(|it| !it.homes.is_empty());
        self.members.retain(|it| !it.is_empty());
    }

    fn admit(&mut self, policy: &Policy, index: usize, member: Member<'a>) {
        let (options, home) = (&policy.headroom, &member.node.meta.key.name);
        let reservation = &self.reservations[index];
        let mut on_node = reservation.homes.get(home).cloned().unwrap_or_default();
        on_node.add(&member.pod.requests.without("pods"));
        let requests = reservation.requests.at_least(&on_node);
        if requests != reservation.requests {
            let mut total = requests.clone();
            let others = self
                .reservations
                .iter()
                .filter(|it| it.id != reservation.id);
            others.for_each(|other| total.add(&other.requests));
            if !options.max.allows(&total.times(options.nodes)) {
                return self.left_out.push((member, Gap::OverCap));
            }
        }
        let reservation = &mut self.reservations[index];
        reservation.requests = requests;
        reservation.homes.insert(home.clone(), on_node);
        for image in member.pod.containers.images().filter(|_| options.pre_pull) {
            reservation.images.insert(image.clone());
            if reservation.images.len() > MOST_IMAGES {
                reservation.images.pop_last();
            }
        }
        self.members[index].push(member);
    }
}

impl Reservation {
    fn empty(rules: &Arc<Placement>, place: usize) -> Self {
        let tolerated = rules.tolerations.iter().map(|it| (&it.key, &it.value));
        let tolerated: Vec<_> = tolerated.collect();
        let selected: Vec<_> = rules.node_selector.equalities().collect();
        let affinity = &rules.node_affinity;
        let hash = Sha256::digest(format!("{place} {selected:?} {tolerated:?} {affinity:?}"));
        Self {
            id: hash[..4].iter().map(|it| format!("{it:02x}")).collect(),
            rules: rules.clone(),
            requests: Resources::default(),
            homes: BTreeMap::new(),
            images: BTreeSet::new(),
        }
    }
}

/// The opted-in pods of the covered nodes, and whether each wants headroom.
fn opted_in<'a>(snapshot: &'a Snapshot, policy: &Policy) -> Vec<(Member<'a>, bool)> {
    let is_covered = |node: &Node| {
        policy.headroom.covers(node) && policy.limits.node_selector.selects(&node.labels)
    };
    let members_of = |workload: &'a Workload| {
        let member = |pod| {
            Some(Member {
                workload,
                pod,
                node: snapshot.node_of(pod)?,
            })
        };
        let pods = snapshot.pods_of(workload).into_iter();
        let pods = pods.filter(|it| it.is_active() && !it.is_controlled_by("DaemonSet"));
        let mut members: Vec<_> = pods.filter_map(member).collect();
        // The extra pods of a rollout or a surge stand for pods that are about to go.
        members.sort_by_key(|it| (it.pod.meta.created, &it.pod.meta.key));
        members.truncate(own_replicas(snapshot, workload));
        let with_wish = |member: Member<'a>| {
            let settings = policy.settings_of(snapshot, member.pod);
            let leaves = policy.treatment(member.pod, &settings) == Treatment::Evict;
            (leaves && settings.surge.is_some()).then_some((member, settings.headroom))
        };
        let covered = members.into_iter().filter(|it| is_covered(it.node));
        covered.filter_map(with_wish)
    };
    let workloads = opted_in_workloads(snapshot, policy).into_iter();
    workloads.flat_map(members_of).collect()
}

/// Those with any pod that has opted in.
fn opted_in_workloads<'a>(snapshot: &'a Snapshot, policy: &Policy) -> Vec<&'a Workload> {
    let pods: Vec<_> = snapshot.pods.iter().collect();
    // One owner's pods are adjacent by name and mostly have the same settings, so read those once for each run.
    let alike = pods.chunk_by(|a, b| {
        (&a.controller, &a.annotations, &a.labels) == (&b.controller, &b.annotations, &b.labels)
    });
    let workloads = alike
        .map(|pods| pods[0])
        .filter(|pod| policy.settings_of(snapshot, pod).surge.is_some())
        .filter_map(|pod| snapshot.workload_of(pod));
    let by_uid = BTreeMap::from_iter(workloads.map(|it| (&it.meta.uid, it)));
    by_uid.into_values().collect()
}

fn own_replicas(snapshot: &Snapshot, workload: &Workload) -> usize {
    let raised = snapshot
        .surge_of(workload)
        .and_then(|it| it.spec.scale.as_ref());
    match raised {
        _ if !workload.is_scalable() => usize::MAX,
        Some(scale) => scale.original.try_into().unwrap_or(0),
        None => workload.replicas as usize,
    }
}

fn why_not(snapshot: &Snapshot, Member { pod, node, .. }: Member, is_wanted: bool) -> Option<Gap> {
    let rules = &pod.placement;
    let is_elsewhere = |other: &Node| other.name() != node.name() && may_run_on(other, rules);
    match () {
        () if !is_wanted => Some(Gap::OptedOut),
        () if rules.never_preempts || rules.priority <= PLACEHOLDER_PRIORITY => {
            Some(Gap::CannotPreempt)
        }
        () if rules.claims_devices => Some(Gap::Devices),
        () if may_run_on_one_like(node, rules) || snapshot.nodes.iter().any(is_elsewhere) => None,
        () => Some(Gap::Pinned),
    }
}

/// A volume is taken to be bound to its zone, as the clouds' disks are.
fn selector_of(Member { pod, node, .. }: Member) -> Selector {
    let mut selector = pod.placement.node_selector.clone();
    if let Some(zone) = node.labels.get(ZONE).filter(|_| !pod.claims.is_empty()) {
        selector.and(&Selector::equal_to(&[(ZONE.into(), zone.into())].into()));
    }
    selector
}

/// Just what it takes to run on a node like the pod's own.
fn tolerations_of(Member { pod, node, .. }: Member) -> Vec<Toleration> {
    let lasting = node.taints.iter().filter(|taint| {
        taint.effect != "PreferNoSchedule"
            && !PASSING_TAINTS.iter().any(|it| taint.key.starts_with(it))
            && tolerates_taint(&pod.placement, taint)
    });
    let tolerations = lasting.map(|taint| Toleration {
        key: taint.key.as_str().into(),
        effect: taint.effect.as_str().into(),
        value: Some(taint.value.as_deref().unwrap_or_default().into()),
    });
    BTreeSet::from_iter(tolerations).into_iter().collect()
}

fn sum(members: &[Member]) -> Resources {
    Resources::sum(members.iter().map(|it| &*it.pod.requests)).without("pods")
}

/// What a new node like this one would have for other pods than its DaemonSets'.
fn capacity(snapshot: &Snapshot, node: &Node) -> Resources {
    let pods = snapshot.pods_on(node);
    let fixed =
        pods.filter(|it| it.is_active() && (it.is_controlled_by("DaemonSet") || it.is_mirror()));
    node.allocatable
        .less(&Resources::sum(fixed.map(|it| &*it.requests)))
}
