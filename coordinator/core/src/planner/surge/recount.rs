//! Having a budget counted again, where a surge has left its count wrong.
//!
//! Kubernetes counts a budget when one of its pods changes: not when their owner does, and not again after a failure.
//! So a wrong count can keep a budget closed for good, and the remedy is a mark on one of its pods.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/disruption/disruption.go>

use std::time::Duration;

use super::{
    observe::{Observed, count},
    state::{Replicas, State},
};
use crate::{
    api::marks,
    planner::{
        change::{Change, Step, Urgency},
        view::View,
    },
    snapshot::{Budget, Pod, Tag},
    time::Moment,
};

pub const RETRY_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Recount {
    pub changes: Vec<Change>,
    /// A mark has yet to be made, so the `Surge` has to stay.
    pub is_pending: bool,
}

/// A mark's value names its cause, so each cause leads to one write. Otherwise a budget that also covers other workloads,
/// and rightly expects more pods, would be marked for ever.
pub fn plan(observed: &Observed, state: &State) -> Recount {
    let mut recount = Recount::default();
    for budget in &observed.budgets {
        let occasion = after_a_failure(observed, state, budget)
            .or_else(|| after_a_step_down(observed, state, budget));
        let Some(occasion) = occasion else { continue };
        let pods = || {
            observed
                .pods
                .iter()
                .map(|it| it.pod)
                .filter(|pod| budget.covers(pod))
        };
        let can_be_marked =
            |pod: &&Pod| !observed.view.has_failed(&pod.meta.uid, Step::MarkRecount);
        let Some(pod) = pods().find(can_be_marked) else {
            continue;
        };
        let is_marked = pods().any(|pod| pod.recount_mark() == Some(&occasion));
        if !is_marked {
            let is_in_the_way = budget.disruptions_allowed < 1 && observed.choice.is_some();
            let urgency = if is_in_the_way {
                Urgency::Urgent
            } else {
                Urgency::Cleanup
            };
            let mark = Change::annotate(
                &pod.meta,
                Step::MarkRecount,
                [(marks::RECOUNT, Some(occasion))],
            );
            recount.changes.push(mark.at(urgency));
        }
        recount.is_pending |=
            (!is_marked || unobserved(observed) > 0) && !observed.is_too_old(state);
    }
    recount
}

/// To count a detached pod, Kubernetes reads its `Surge`. That fails for up to 30 s after the kind was defined.
fn after_a_failure(observed: &Observed, state: &State, budget: &Budget) -> Option<String> {
    let is_our_doing = budget.count_failed && observed.detached().any(|it| budget.covers(it.pod));
    (is_our_doing && !observed.is_too_old(state)).then(|| next_try(observed.view, state))
}

/// An occasion that is new every few seconds.
pub fn next_try(view: &View, state: &State) -> String {
    let tries = view.now.after(state.started_at).as_secs() / RETRY_EVERY.as_secs();
    let next = Duration::from_secs((tries + 1) * RETRY_EVERY.as_secs());
    view.reached(state.started_at.plus(next));
    format!("try {tries}")
}

/// After a step down that removes no pod, the budget goes on expecting the extra replicas.
fn after_a_step_down(observed: &Observed, state: &State, budget: &Budget) -> Option<String> {
    let replicas = observed.workload.replicas;
    let is_overcounted = budget.rule.grows_with_replicas() && budget.expected_pods > replicas;
    let a_change_is_coming =
        count(observed.attached()) > replicas || matches!(state.replicas, Replicas::Changing(..));
    let generations = observed.family.iter().map(|owner| owner.generation);
    let sum = generations.fold(0, i64::saturating_add);
    (is_overcounted && !a_change_is_coming)
        .then(|| format!("generation {sum}, {} unobserved", unobserved(observed)))
}

/// The budget's controller shares its cache with the owners'. Until they have caught up, it may count the old size.
fn unobserved(observed: &Observed) -> u32 {
    count(observed.family.iter().filter(|owner| owner.is_unobserved))
}

/// A mark is removed only once its `Surge` is gone, or the surge would write it again.
pub fn unmark(view: &View) -> impl Iterator<Item = Change> {
    let snapshot = view.snapshot;
    let is_left_over = |pod: &&Pod| {
        let surge = || snapshot.surge_of(snapshot.workload_of(pod)?);
        pod.is_active() && pod.recount_mark().is_some() && surge().is_none()
    };
    let pods = snapshot.pods.tagged(Tag::Marked).filter(is_left_over);
    pods.map(|pod| {
        Change::annotate(&pod.meta, Step::MarkRecount, [(marks::RECOUNT, None)])
            .at(Urgency::Cleanup)
    })
}
