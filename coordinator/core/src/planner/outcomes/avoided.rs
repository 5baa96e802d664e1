//! How much longer a workload would have been down under a plain drain, which evicts first and replaces afterwards.
//! Where that is in doubt, the answer is the smaller one.

use super::observation::{Observation, WorkloadPods, seconds};
use crate::{
    api::{Cause, Counting, WorkloadOutcome},
    time::Moment,
};

/// Asked when its first pod leaves the node, which had `ready_on_node` of them until then.
pub fn is_exposed(
    seen: &Observation,
    members: &WorkloadPods,
    counting: &Counting,
    ready_on_node: u32,
) -> bool {
    let (snapshot, spec) = (seen.view.snapshot, &seen.interruption.spec);
    let mut budgets = members
        .pods
        .iter()
        .take(1)
        .flat_map(|it| snapshot.budgets_of(it));
    // A budget keeps a plain drain from taking the last pod, but the cloud takes an only one all the same.
    let is_guarded = budgets.any(|it| it.rule.required(counting.ready_before) > 0)
        && (ready_on_node > 1 || spec.deadline.is_none() || spec.cause == Cause::Drain);
    spec.cause != Cause::Lost && ready_on_node >= counting.ready_before && !is_guarded
}

/// `None` until an old pod has stopped and a replacement is Ready.
pub fn estimate(
    seen: &Observation,
    outcome: &WorkloadOutcome,
    members: &WorkloadPods,
    counting: &Counting,
) -> Option<u32> {
    let (left_at, stopped_at) = (counting.left_at?, counting.stopped_at?);
    let elsewhere = members.pods.iter().filter(|it| !seen.covers(it));
    let (ready_at, created, has_crashed) = elsewhere
        .filter_map(|it| Some((seen.serving_since(it)?, it.meta.created, it.has_crashed)))
        .min()?;
    // It may have crashed only because the old pod still ran.
    if has_crashed {
        return Some(0);
    }
    // Under a plain drain the old pod would have stopped while its successor started.
    let plain = ready_at
        .after(created)
        .saturating_sub(stopped_at.after(left_at));
    let is_ours = outcome.opted_in && created >= seen.started_at().whole_seconds();
    let head_start = if is_ours {
        seconds(left_at.after(created))
    } else {
        0
    };
    Some(
        seconds(plain)
            .saturating_sub(outcome.seconds_down)
            .min(head_start),
    )
}
