//! Whether pods that are scheduled at the same time can use up all the room that one of them needs.
//!
//! The scheduler takes pods in no fixed order and picks nodes by score, so finding one packing that works proves
//! nothing. A pod is certain to fit only if the others cannot fill all its suitable nodes, wherever they land: either
//! they are too few, or their total requests are too small.

use std::collections::{BTreeMap, BTreeSet};

use crate::snapshot::Pod;

pub(super) struct CompetingPods<'r> {
    pods: &'r [&'r Pod],
    /// For each resource, the total of their requests, and the requests in descending order.
    requests: BTreeMap<&'r str, (i64, Vec<i64>)>,
}

/// The room that one pod's suitable nodes have beyond its own requests, which the other pods must fill to keep it out.
pub(super) struct SpareCapacity<'r> {
    competing: &'r CompetingPods<'r>,
    pod: &'r Pod,
    /// What it takes at least to fill all the nodes: a number of pods, and a fraction of the others' total requests.
    pods_to_fill: usize,
    shares_to_fill: f64,
    scarce_resources: BTreeSet<&'r str>,
}

impl<'r> CompetingPods<'r> {
    pub fn new(pods: &'r [&'r Pod]) -> Self {
        let mut requests = BTreeMap::<_, (i64, Vec<_>)>::new();
        for (resource, amount) in pods.iter().flat_map(|pod| pod.requests.iter()) {
            let (sum, amounts) = requests.entry(resource).or_default();
            *sum = sum.saturating_add(amount);
            amounts.push(amount);
        }
        for (_, amounts) in requests.values_mut() {
            amounts.sort_unstable_by(|a, b| b.cmp(a));
        }
        Self { pods, requests }
    }

    pub fn count(&self) -> usize {
        self.pods.len()
    }

    pub fn spare_capacity_for(&'r self, pod: &'r Pod) -> SpareCapacity<'r> {
        SpareCapacity {
            competing: self,
            pod,
            pods_to_fill: 0,
            shares_to_fill: 0.0,
            scarce_resources: BTreeSet::new(),
        }
    }
}

impl SpareCapacity<'_> {
    /// Adds a node that has room for the pod.
    pub fn add_node(&mut self, free: impl Fn(&str) -> i64) {
        let (mut pods, mut share) = (usize::MAX, f64::INFINITY);
        for (resource, own) in self.pod.requests.iter() {
            let spare = free(resource) - own;
            if let Some(count) = self.pods_to_exceed(resource, spare) {
                pods = pods.min(count);
                share = share.min(self.share_of(resource, spare));
                self.scarce_resources.insert(resource);
            }
        }
        self.pods_to_fill = self.pods_to_fill.saturating_add(pods);
        self.shares_to_fill += share;
    }

    /// Whether the other pods are too few to fill all the nodes.
    pub fn fits_by_pod_count(&self) -> bool {
        self.pods_to_fill >= self.competing.count()
    }

    /// Whether the others request too little in total to fill all the nodes. Each lands on one node, and fills it by at
    /// most its largest share of a scarce resource.
    pub fn fits_by_total_requests(&self) -> bool {
        let others = self
            .competing
            .pods
            .iter()
            .filter(|it| it.meta.uid != self.pod.meta.uid);
        let largest_share = |other: &&Pod| {
            let shares = self
                .scarce_resources
                .iter()
                .map(|it| self.share_of(it, other.requests.get(it)));
            shares.fold(0.0, f64::max)
        };
        self.shares_to_fill >= others.map(largest_share).sum()
    }

    /// How few of the other pods can together request more than `spare`. `None` if even all of them don't.
    fn pods_to_exceed(&self, resource: &str, spare: i64) -> Option<usize> {
        let (_, amounts) = self.competing.requests.get(resource)?;
        let (mut own, mut sum) = (Some(self.pod.requests.get(resource)), 0i64);
        let mut others = amounts
            .iter()
            .filter(|amount| own.take_if(|own| own == *amount).is_none());
        let last = others.position(|amount| {
            sum = sum.saturating_add(*amount);
            sum > spare
        });
        Some(last? + 1)
    }

    fn share_of(&self, resource: &str, amount: i64) -> f64 {
        let all = self.competing.requests.get(resource).map_or(0, |it| it.0);
        amount as f64 / (all - self.pod.requests.get(resource)).max(1) as f64
    }
}
