//! Having a ReplicaSet try again, while a passing fault keeps it from creating the replacement or from hearing of the need.
//!
//! By itself it doubles its pause after each failure, so a fault of 45 s would cost 82 s. Any change to it has it try
//! at once. <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/replicaset/replica_set.go>
//!
//! Each prompted try also lengthens that pause, up to 1,000 s, until one succeeds or the surge is undone. If no
//! controller is running by then, any change to the ReplicaSet, such as an annotation, ends the pause.

use std::collections::BTreeSet;

use super::{observe::Observed, recount, state::State};
use crate::{
    api::Strategy,
    planner::change::{Change, Request, Urgency},
    snapshot::{Snapshot, Tag, Uid, Workload},
    time::Moment,
};

/// Adds the ReplicaSets that are being prompted to `prompted`.
pub fn plan(observed: &Observed, state: &State, prompted: &mut BTreeSet<Uid>) -> Vec<Change> {
    let is_waiting = !state.is_abandoned() && observed.choice.is_some() && observed.lacks_a_pod();
    let failing = observed.failing_sets().filter(|_| is_waiting);
    let has_had_time = || {
        observed
            .view
            .reached(state.started_at.plus(recount::RETRY_EVERY))
    };
    let unaware = unaware_sets(observed, state).filter(|_| has_had_time());
    let mut changes = Vec::new();
    for set in failing.chain(unaware) {
        prompted.insert(set.meta.uid.clone());
        let mark = recount::next_try(observed.view, state);
        if set.retry_mark() != Some(&mark) {
            let change = Change::new(&set.meta, Request::MarkRetry(Some(mark)));
            changes.push(change.at(Urgency::Routine));
        }
    }
    changes
}

/// The ReplicaSets that may have missed a detach. If the controller manager's watch was down until the pod was evicted,
/// it sees both changes as one, and tells only the pod's new controller. Nothing else would wake the ReplicaSet for hours.
pub fn unaware_sets<'a>(
    observed: &Observed<'a>,
    state: &State,
) -> impl Iterator<Item = &'a Workload> {
    let has_left = state.pods.iter().any(|it| observed.find(&it.uid).is_none());
    let was_detached = has_left && state.strategy() == Strategy::Detach;
    let sets = was_detached.then(|| observed.silently_short_sets());
    sets.into_iter()
        .flatten()
        .filter(|_| !observed.is_too_old(state))
}

pub fn unmark(snapshot: &Snapshot, prompted: &BTreeSet<Uid>) -> Vec<Change> {
    let left_over = retried_sets(snapshot).filter(|set| !prompted.contains(&set.meta.uid));
    left_over
        .map(|set| Change::new(&set.meta, Request::MarkRetry(None)).at(Urgency::Cleanup))
        .collect()
}

pub fn retried_sets(snapshot: &Snapshot) -> impl Iterator<Item = &Workload> {
    let marked = snapshot
        .workload_tables()
        .flat_map(|it| it.tagged(Tag::Marked));
    marked.filter(|set| set.retry_mark().is_some())
}
