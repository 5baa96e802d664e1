//! The filters that depend only on the node: selectors, node affinity and taints.

use k8s_openapi::api::core::v1::Taint;

use crate::snapshot::{HOSTNAME, Node, NodeRequirement, Placement, Toleration};

/// No real node has this name, or this value in a label.
const NEW_NAME: &str = "(new)";

/// A node, or a new and empty one like it, as an autoscaler would add.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub node: &'a Node,
    pub is_new: bool,
}

impl<'a> Candidate<'a> {
    pub fn existing(node: &'a Node) -> Self {
        Self {
            node,
            is_new: false,
        }
    }

    pub fn like(node: &'a Node) -> Self {
        Self { node, is_new: true }
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        match key {
            HOSTNAME if self.is_new => Some(NEW_NAME),
            _ => self.node.labels.get(key),
        }
    }

    pub fn is_selected_by(self, rules: &Placement) -> bool {
        // A term without requirements matches no node.
        let meets = |term: &[_]| !term.is_empty() && term.iter().all(|it| self.meets(it));
        rules.node_selector.selects_by(|key| self.label(key))
            && rules
                .node_affinity
                .iter()
                .all(|terms| terms.iter().any(|it| meets(it)))
    }

    fn meets(self, rule: &NodeRequirement) -> bool {
        let found = match &rule.label {
            Some(key) => self.label(key),
            None if self.is_new => Some(NEW_NAME),
            None => Some(self.node.name()),
        };
        let is_listed = found.is_some_and(|value| rule.values.iter().any(|it| it == value));
        let order = || {
            Some(
                found?
                    .parse::<i64>()
                    .ok()?
                    .cmp(&rule.values.first()?.parse().ok()?),
            )
        };
        match &*rule.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => found.is_some(),
            "DoesNotExist" => found.is_none(),
            "Gt" => order().is_some_and(|it| it.is_gt()),
            "Lt" => order().is_some_and(|it| it.is_lt()),
            _ => false,
        }
    }
}

/// Checks only the node's labels and taints.
pub fn may_run_on(node: &Node, rules: &Placement) -> bool {
    untolerated_taint(node, rules).is_none() && Candidate::existing(node).is_selected_by(rules)
}

/// Whether the pod's selectors match a new node with the same labels but another name.
pub fn selects_new_node_like(node: &Node, rules: &Placement) -> bool {
    Candidate::like(node).is_selected_by(rules)
}

pub fn tolerates_taint(rules: &Placement, taint: &Taint) -> bool {
    rules.tolerations.iter().any(|it| tolerates(it, taint))
}

pub fn untolerated_taint<'a>(node: &'a Node, rules: &Placement) -> Option<&'a Taint> {
    let mut hard = node
        .taints
        .iter()
        .filter(|it| it.effect != "PreferNoSchedule");
    hard.find(|taint| !tolerates_taint(rules, taint))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let value = taint.value.as_deref().unwrap_or_default();
    ["", &taint.effect].contains(&&*toleration.effect)
        && ["", &taint.key].contains(&&*toleration.key)
        && toleration.value.as_deref().is_none_or(|it| it == value)
}
