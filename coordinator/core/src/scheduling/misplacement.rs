//! Finds spread and affinity rules that a replacement satisfied while the old pods were there, and breaks once they go.

use std::sync::Arc;

use super::{
    affinity::Affinity,
    filters::node_obstacle,
    moving::{Move, When},
    nodes::Candidate,
    spread::SpreadCounts,
};
use crate::snapshot::{Pod, Spread};

impl<'m> Move<'m, '_> {
    /// Describes the first misplaced replacement, and what would have prevented it.
    pub fn misplacement(self, replacements: &[&'m Pod]) -> Option<String> {
        let mut groups = replacements.chunk_by(|a, b| Arc::ptr_eq(&a.placement, &b.placement));
        let skewed = groups.find_map(|alike| {
            let mut rules = alike[0].placement.spread.iter();
            rules.find_map(|rule| self.skew(alike, rule))
        });
        skewed.or_else(|| {
            replacements
                .iter()
                .find_map(|pod| self.broken_affinity(pod))
        })
    }

    fn skew(self, alike: &[&'m Pod], rule: &'m Spread) -> Option<String> {
        let (first, key) = (*alike.first()?, &rule.topology_key);
        let counts = SpreadCounts::new(self, first, rule, When::NodesDrained);
        let count_on = |node| counts.on(Candidate::existing(node));
        let with_count =
            |pod: &&'m Pod| Some((count_on(self.cluster.snapshot.node_of(pod)?)?, *pod));
        let counted = alike.iter().filter(|pod| rule.selects(&pod.labels));
        let (most, pod) = counted.filter_map(with_count).max_by_key(|it| it.0)?;
        self.old_nodes().find_map(|old_node| {
            let left = count_on(old_node).filter(|left| most > left.saturating_add(rule.max_skew))?;
            let (domain, domains) = (old_node.labels.get(key)?, self.cluster.domains(key));
            // If the domain has no other node for the pod, the drain causes the skew, so don't blame the surge.
            let mut nodes = domains.get(domain)?.iter();
            nodes.find(|node| node_obstacle(self, pod, node).is_none())?;
            let remedy = if rule.honors_taints || self.is_open(old_node) {
                "predrain.dev/surge: \"false\" would prevent that, and a descheduler can mend it"
            } else {
                "nodeTaintsPolicy: Honor on the constraint would prevent that"
            };
            Some(format!(
                "Pod {} was placed while its topology spread counted the old pod. That leaves {left} in {key} \
                 {domain} against {most}, with a maxSkew of {}; {remedy}",
                pod.name(),
                rule.max_skew
            ))
        })
    }

    fn broken_affinity(self, pod: &'m Pod) -> Option<String> {
        pod.placement.affinity.first()?;
        let node = Candidate::existing(self.cluster.snapshot.node_of(pod)?);
        let key = Affinity::new(self, pod, When::NodesDrained).unsatisfied_topology_key(node)?;
        Some(format!(
            "Pod {} followed its pod affinity to a pod that is leaving, and the others that it selects are in \
             another {key}; a nodeSelector that keeps them all in one would prevent that",
            pod.name()
        ))
    }
}
