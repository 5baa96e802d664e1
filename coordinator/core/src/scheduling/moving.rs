//! A workload's move off its nodes, and which pods the scheduler counts at each moment of it.

use std::{collections::BTreeSet, sync::OnceLock};

use super::cluster::Cluster;
use crate::snapshot::{Node, Pod, Resources, Snapshot};

/// The nodes that pods are leaving. They are no place for a replacement, cordoned or not.
#[derive(Default)]
pub struct Closing<'a> {
    nodes: BTreeSet<&'a str>,
    requested: OnceLock<Resources>,
}

impl<'a> FromIterator<&'a str> for Closing<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(nodes: I) -> Self {
        Self {
            nodes: nodes.into_iter().collect(),
            requested: OnceLock::new(),
        }
    }
}

impl Closing<'_> {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().copied()
    }

    pub(super) fn has(&self, node: &Node) -> bool {
        self.nodes.contains(node.name())
    }

    pub(super) fn has_pod(&self, pod: &Pod) -> bool {
        pod.node
            .as_deref()
            .is_some_and(|it| self.nodes.contains(it))
    }

    /// What their pods will ask of the other nodes.
    pub(super) fn requested(&self, snapshot: &Snapshot) -> &Resources {
        self.requested.get_or_init(|| {
            let nodes = self.nodes.iter().filter_map(|name| snapshot.node(name));
            let pods = nodes.flat_map(|node| snapshot.pods_on(node));
            let moves = |pod: &&Pod| pod.is_active() && !pod.is_controlled_by("DaemonSet");
            let mut sum = Resources::default();
            pods.filter(moves).for_each(|pod| sum.add(&pod.requests));
            sum
        })
    }
}

#[derive(Clone, Copy)]
pub struct Move<'m, 'a> {
    pub cluster: &'m Cluster<'a>,
    pub closing: &'m Closing<'m>,
    /// The workload's pods that are to be replaced.
    pub old_pods: &'m [&'m Pod],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum When {
    Now,
    /// The old pods have been evicted, and are still stopping.
    Evicted,
    /// The pods that are terminating now have gone. The old pods are still there.
    Settled,
    /// The old pods have gone too.
    Moved,
    /// And so have all pods of the closing nodes.
    Drained,
}

impl<'m> Move<'m, '_> {
    /// The nodes of the old pods.
    pub(super) fn homes(self) -> impl Iterator<Item = &'m Node> {
        let snapshot = self.cluster.snapshot;
        self.old_pods.iter().filter_map(|pod| snapshot.node_of(pod))
    }

    pub(super) fn is_old(&self, pod: &Pod) -> bool {
        self.old_pods.iter().any(|old| old.meta.uid == pod.meta.uid)
    }

    /// Workloads that are drawn to one label hold each other on a closing node, and would each wait for the other.
    fn is_stuck_alike(&self, pod: &Pod) -> bool {
        let terms = &pod.placement.affinity;
        !terms.is_empty()
            && self.closing.has_pod(pod)
            && self
                .old_pods
                .iter()
                .any(|old| old.placement.affinity == *terms)
    }

    /// Whether the pod holds its resources and ports, and attracts and repels. A terminating one does.
    pub(super) fn is_there(&self, pod: &Pod, when: When) -> bool {
        match when {
            When::Now | When::Evicted => true,
            When::Settled => pod.is_active(),
            When::Moved => pod.is_active() && !self.is_old(pod) && !self.is_stuck_alike(pod),
            When::Drained => pod.is_active() && !self.is_old(pod) && !self.closing.has_pod(pod),
        }
    }

    /// Spread constraints alone pass over terminating pods.
    pub(super) fn counts_for_spread(&self, pod: &Pod, when: When) -> bool {
        self.is_there(pod, when) && pod.is_active() && !(when == When::Evicted && self.is_old(pod))
    }

    /// Whether the node takes new pods at all.
    pub(super) fn is_open(&self, node: &Node) -> bool {
        node.ready && !node.unschedulable && !self.closing.has(node)
    }
}
