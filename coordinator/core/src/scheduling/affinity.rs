//! Required pod affinity and anti-affinity.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/scheduler/framework/plugins/interpodaffinity/filtering.go>

use std::collections::{BTreeMap, BTreeSet};

use super::{
    moving::{Move, When},
    nodes::Candidate,
};
use crate::snapshot::{HOSTNAME, Labels, Node, Pod, PodTerm, Snapshot};

/// Values of node labels, by topology key.
#[derive(Default)]
struct Domains<'m>(BTreeMap<&'m str, BTreeSet<&'m str>>);

impl<'m> Domains<'m> {
    fn add(&mut self, key: &'m str, node: Option<&'m Node>) {
        if let Some(value) = node.and_then(|it| it.labels.get(key)) {
            self.0.entry(key).or_default().insert(value);
        }
    }

    fn has(&self, key: &str, node: Candidate) -> bool {
        let both = self.0.get(key).zip(node.label(key));
        both.is_some_and(|(values, value)| values.contains(value))
    }
}

/// The topology domains that affinity allows one pod in, and those that anti-affinity keeps it out of.
pub(super) struct Affinity<'m> {
    snapshot: &'m Snapshot,
    pod: &'m Pod,
    affinity_domains: Domains<'m>,
    anti_affinity_domains: Domains<'m>,
}

impl<'m> Affinity<'m> {
    pub fn new(moving: Move<'m, '_>, pod: &'m Pod, when: When) -> Self {
        let (snapshot, rules) = (moving.cluster.snapshot, &pod.placement);
        let (mut affinity_domains, mut anti_affinity_domains) =
            (Domains::default(), Domains::default());
        // After the drain the pod is checked where it already runs, so it must not count as its own match.
        let is_itself = |other: &Pod| when == When::NodesDrained && other.meta.uid == pod.meta.uid;
        let is_there = |other: &&Pod| moving.is_there(other, when) && !is_itself(other);
        let selected_by = |term: &PodTerm| {
            let namespace = term.means_own_namespace().then(|| pod.namespace());
            let pods = term
                .selector
                .as_ref()
                .map(|it| moving.cluster.selected(namespace, it));
            let mut pods = pods.unwrap_or_default();
            pods.retain(|other| is_there(other) && selects(snapshot, term, pod, other));
            pods
        };

        for other in rules.affinity.first().map(selected_by).unwrap_or_default() {
            if matches_affinity(snapshot, pod, other) {
                for term in &rules.affinity {
                    affinity_domains.add(&term.topology_key, snapshot.node_of(other));
                }
            }
        }
        for term in &rules.anti_affinity {
            for other in selected_by(term) {
                anti_affinity_domains.add(&term.topology_key, snapshot.node_of(other));
            }
        }
        let index = moving.cluster.anti_affinity_terms(pod.namespace());
        for label in pod.labels.iter().map(Some).chain([None]) {
            for (term, other) in index.get(&label).into_iter().flatten() {
                if is_there(other) && selects(snapshot, term, other, pod) {
                    anti_affinity_domains.add(&term.topology_key, snapshot.node_of(other));
                }
            }
        }
        Self {
            snapshot,
            pod,
            affinity_domains,
            anti_affinity_domains,
        }
    }

    pub fn violates_anti_affinity(&self, node: Candidate) -> bool {
        self.anti_affinity_domains
            .0
            .keys()
            .any(|key| self.anti_affinity_domains.has(key, node))
    }

    pub fn satisfies_affinity(&self, node: Candidate) -> bool {
        let mut keys = self
            .pod
            .placement
            .affinity
            .iter()
            .map(|it| &*it.topology_key);
        // If no pod matches yet and this one matches itself, it may go anywhere, or the group could never start.
        if self.affinity_domains.0.is_empty() && matches_affinity(self.snapshot, self.pod, self.pod)
        {
            return keys.all(|key| node.label(key).is_some());
        }
        keys.all(|key| self.affinity_domains.has(key, node))
    }

    /// A topology key for which all the matching pods are in other domains than the node's.
    pub fn unsatisfied_topology_key(&self, node: Candidate) -> Option<&'m str> {
        self.affinity_domains
            .0
            .keys()
            .copied()
            .find(|key| !self.affinity_domains.has(key, node))
    }
}

/// Whether its required affinity asks for a pod like itself on the same node.
pub fn has_affinity_to_own_node(snapshot: &Snapshot, pod: &Pod) -> bool {
    let mut terms = pod.placement.affinity.iter();
    terms.any(|term| &*term.topology_key == HOSTNAME) && matches_affinity(snapshot, pod, pod)
}

/// The scheduler counts a pod only if it matches all the affinity terms.
fn matches_affinity(snapshot: &Snapshot, pod: &Pod, other: &Pod) -> bool {
    let mut terms = pod.placement.affinity.iter();
    terms.all(|term| selects(snapshot, term, pod, other))
}

fn selects(snapshot: &Snapshot, term: &PodTerm, owner: &Pod, other: &Pod) -> bool {
    let namespace = other.namespace();
    let by_labels = term.namespace_selector.iter().any(|selector| {
        let found = snapshot.namespaces.named("", namespace);
        selector.selects(found.map_or(&Labels::default(), |it| &it.labels))
    });
    let is_in_scope = by_labels
        || term.namespaces.iter().any(|it| it == namespace)
        || (term.means_own_namespace() && owner.namespace() == namespace);
    is_in_scope && term.selector.iter().any(|it| it.selects(&other.labels))
}
