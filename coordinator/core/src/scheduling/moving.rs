//! A workload's move off its nodes, and which pods the scheduler counts at each moment of it.

use std::{cell::OnceCell, collections::BTreeSet};

use super::cluster::Cluster;
use crate::snapshot::{Node, Pod, Resources, Snapshot};

/// The nodes being drained. They take no replacements, even if they aren't cordoned yet.
#[derive(Default)]
pub struct DrainingNodes<'a> {
    nodes: BTreeSet<&'a str>,
    requested: OnceCell<Resources>,
}

impl<'a> FromIterator<&'a str> for DrainingNodes<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(nodes: I) -> Self {
        Self {
            nodes: nodes.into_iter().collect(),
            requested: OnceCell::new(),
        }
    }
}

impl DrainingNodes<'_> {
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

    /// The total requests of the pods that will move off these nodes.
    pub(super) fn requested(&self, snapshot: &Snapshot) -> &Resources {
        self.requested.get_or_init(|| {
            let nodes = self.nodes.iter().filter_map(|name| snapshot.node(name));
            let pods = nodes.flat_map(|node| snapshot.pods_on(node));
            let moves = |pod: &&Pod| pod.is_active() && !pod.is_controlled_by("DaemonSet");
            Resources::sum(pods.filter(moves).map(|pod| &*pod.requests))
        })
    }
}

#[derive(Clone, Copy)]
pub struct Move<'m, 'a> {
    pub cluster: &'m Cluster<'a>,
    pub closing: &'m DrainingNodes<'m>,
    /// The workload's pods that are to be replaced.
    pub old_pods: &'m [&'m Pod],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum When {
    Now,
    /// The old pods have been evicted, and are still stopping.
    OldPodsTerminating,
    /// The pods that are terminating now have gone. The old pods are still there.
    TerminatingPodsGone,
    /// The old pods have gone too.
    OldPodsGone,
    /// All other pods on the closing nodes have gone too.
    NodesDrained,
}

impl<'m> Move<'m, '_> {
    pub(super) fn old_nodes(self) -> impl Iterator<Item = &'m Node> {
        let snapshot = self.cluster.snapshot;
        self.old_pods.iter().filter_map(|pod| snapshot.node_of(pod))
    }

    pub(super) fn is_old(&self, pod: &Pod) -> bool {
        self.old_pods.iter().any(|old| old.meta.uid == pod.meta.uid)
    }

    /// Workloads with the same pod affinity attract each other's replacements to the closing node. Each would wait for
    /// the other to leave, so they count as leaving together.
    fn is_leaving_with_same_affinity(&self, pod: &Pod) -> bool {
        let terms = &pod.placement.affinity;
        !terms.is_empty()
            && self.closing.has_pod(pod)
            && self
                .old_pods
                .iter()
                .any(|old| old.placement.affinity == *terms)
    }

    /// Whether the pod counts for resources, host ports and (anti-)affinity, which it does while it terminates.
    pub(super) fn is_there(&self, pod: &Pod, when: When) -> bool {
        match when {
            When::Now | When::OldPodsTerminating => true,
            When::TerminatingPodsGone => pod.is_active(),
            When::OldPodsGone => {
                pod.is_active() && !self.is_old(pod) && !self.is_leaving_with_same_affinity(pod)
            }
            When::NodesDrained => {
                pod.is_active() && !self.is_old(pod) && !self.closing.has_pod(pod)
            }
        }
    }

    /// Unlike the other filters, topology spread ignores terminating pods.
    pub(super) fn counts_for_spread(&self, pod: &Pod, when: When) -> bool {
        self.is_there(pod, when)
            && pod.is_active()
            && !(when == When::OldPodsTerminating && self.is_old(pod))
    }

    /// Whether the node takes new pods at all.
    pub(super) fn is_open(&self, node: &Node) -> bool {
        node.ready && !node.unschedulable && !self.closing.has(node)
    }
}
