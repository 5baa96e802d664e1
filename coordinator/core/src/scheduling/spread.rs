//! Topology spread constraints with `DoNotSchedule`.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/scheduler/framework/plugins/podtopologyspread/filtering.go>

use std::collections::BTreeMap;

use super::{
    moving::{Move, When},
    nodes::{Candidate, untolerated_taint},
};
use crate::snapshot::{Node, Pod, Spread};

/// The pods that one constraint counts in each domain.
pub(super) struct SpreadCounts<'m, 'a> {
    moving: Move<'m, 'a>,
    pod: &'m Pod,
    rule: &'m Spread,
    by_domain: BTreeMap<&'m str, u32>,
    minimum: u32,
}

impl<'m, 'a> SpreadCounts<'m, 'a> {
    pub fn new(moving: Move<'m, 'a>, pod: &'m Pod, rule: &'m Spread, when: When) -> Self {
        let mut counts = Self {
            moving,
            pod,
            rule,
            by_domain: BTreeMap::new(),
            minimum: 0,
        };
        // In a spread constraint, an empty selector matches no pod.
        let selector = rule.selector.iter().filter(|it| !it.is_empty());
        let pods = selector.flat_map(|it| moving.cluster.selected(Some(pod.namespace()), it));
        let counted = pods.filter(|other| moving.counts_for_spread(other, when));
        for node in counted.filter_map(|other| moving.cluster.snapshot.node_of(other)) {
            counts.count(node);
        }
        counts.minimum = counts.find_minimum();
        counts
    }

    pub fn allows(&self, node: Candidate) -> bool {
        let itself = u32::from(self.rule.selects(&self.pod.labels));
        self.on(node).is_some_and(|count| {
            (count + itself).saturating_sub(self.minimum) <= self.rule.max_skew
        })
    }

    /// The pods in the node's domain, or `None` if the node lacks the label.
    pub fn on(&self, node: Candidate) -> Option<u32> {
        let domain = node.label(&self.rule.topology_key)?;
        Some(self.by_domain.get(domain).copied().unwrap_or(0))
    }

    fn count(&mut self, node: &'m Node) {
        if let Some(domain) = node.labels.get(&self.rule.topology_key)
            && self.includes(node)
        {
            *self.by_domain.entry(domain).or_default() += 1;
        }
    }

    /// Whether the node is eligible, so that its domain and its pods count towards the skew.
    pub fn includes(&self, node: &Node) -> bool {
        let rules = &self.pod.placement;
        // A node that is closing has predrain's taint, or soon will.
        let is_tainted = || {
            untolerated_taint(node, rules).is_some()
                || (self.moving.closing.contains(node.name()) && !self.pod.tolerates_draining)
        };
        rules
            .spread
            .iter()
            .all(|it| node.labels.get(&it.topology_key).is_some())
            && (!self.rule.honors_node_affinity || Candidate::existing(node).is_selected_by(rules))
            && !(self.rule.honors_taints && is_tainted())
    }

    fn find_minimum(&self) -> u32 {
        let domains = self.moving.cluster.domains(&self.rule.topology_key);
        let mut empty = domains
            .iter()
            .filter(|it| !self.by_domain.contains_key(it.0));
        let too_few = self.by_domain.len() < self.rule.min_domains as usize;
        if too_few || empty.any(|(_, nodes)| nodes.iter().any(|node| self.includes(node))) {
            return 0;
        }
        self.by_domain.values().copied().min().unwrap_or(0)
    }
}
