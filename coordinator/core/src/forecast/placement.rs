//! What the scheduler would make of a workload's replacements.

use std::collections::BTreeSet;

use super::{result::Finding, sample::Sample};
use crate::{
    api::Strategy,
    planner::Choice,
    scheduling::{Cluster, DrainingNodes, Move, has_affinity_to_own_node},
    snapshot::Pod,
};

/// The first answer for a drain of any one of the workload's nodes.
fn for_any_node<T>(
    sample: &Sample,
    cluster: &Cluster,
    ask: impl Fn(Move, &Pod) -> Option<T>,
) -> Option<T> {
    let mut seen = BTreeSet::new();
    let placed = sample.running.iter().filter(|_| cluster.has_nodes());
    placed.copied().find_map(|pod| {
        let node = pod.node.as_deref().filter(|node| seen.insert(*node))?;
        let (closing, old_pods) = (&DrainingNodes::from_iter([node]), &sample.pods_beside(pod));
        ask(
            Move {
                cluster,
                closing,
                old_pods,
            },
            pod,
        )
    })
}

pub fn old_pod_in_the_way(sample: &Sample, cluster: &Cluster) -> Option<Finding> {
    let obstacle = if cluster.has_nodes() && sample.pod.node.is_some() {
        for_any_node(sample, cluster, |moving, pod| {
            Some(moving.would_keep_pending(pod)?.to_string())
        })?
    } else {
        has_affinity_to_own_node(sample.snapshot, sample.pod).then(|| "its pod affinity".into())?
    };
    let message = format!(
        "{obstacle} leaves room for a replacement only once the old pod is gone, so the surge is given up; make the \
         rule a preference"
    );
    Some(Finding::advice("old-pod-in-the-way", message))
}

/// Neither the cordon nor the taint keeps such a pod away.
pub fn may_stay_on_its_node(sample: &Sample) -> Option<Finding> {
    let mut tolerations = sample.pod.placement.tolerations.iter();
    let why = if sample.running.is_empty() && sample.pod.node.is_some() {
        "its template names a node; use a selector"
    } else if tolerations.any(|it| it.key.is_empty() && ["", "NoSchedule"].contains(&&*it.effect)) {
        "it tolerates every taint; name those that it should"
    } else {
        return None;
    };
    let message = format!("a replacement can land on the node that is going, as {why}");
    Some(Finding::advice("may-stay-on-its-node", message))
}

/// Only scale starts a pod that nobody needs.
pub fn harm_to_others(sample: &Sample, cluster: &Cluster, choice: &Choice) -> Option<Finding> {
    if choice.strategy == Strategy::Detach || !cluster.may_preempt(sample.pod) {
        return None;
    }
    let remedy = match choice.can_detach {
        true => "remove predrain.dev/strategy",
        false => "keep room for two of its pods",
    };
    let message = format!(
        "scale starts one pod more than the replacement, and on a full cluster its priority lets it preempt another pod; {remedy}"
    );
    Some(Finding::advice("extra-pod-may-preempt", message))
}

pub fn skew(sample: &Sample) -> Option<Finding> {
    let mut rules = sample.pod.placement.spread.iter();
    let rule = rules.find(|rule| {
        !rule.honors_taints
            && rule.selects(&sample.pod.labels)
            && sample.subject.replicas() > rule.max_skew
    })?;
    let message = format!(
        "its spread over {} still counts a node that is being drained, so a replacement can stay Pending or leave the \
         pods skewed; set nodeTaintsPolicy: Honor on the constraint",
        rule.topology_key
    );
    Some(Finding::advice("spread-counts-old-pod", message))
}
