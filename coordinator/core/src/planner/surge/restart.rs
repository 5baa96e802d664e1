//! A fresh start for a replacement that crashed for as long as the old pod ran, as over a lock that the old pod held.
//!
//! The kubelet doubles its pause after each crash, up to five minutes. A new pod starts at once.

use std::time::Duration;

use super::{
    observe::{Observed, count},
    state::State,
    verdict::Removal,
};
use crate::{
    planner::change::{Recheck, Step},
    snapshot::Pod,
    time::Moment,
};

/// A pod with no grace period runs for 2 s after it is gone, and the kubelet takes a moment to see a crash.
const TIME_TO_SHOW_A_CRASH: Duration = Duration::from_secs(5);

/// Only once every old pod is gone. The `Surge` ends right after, so this cannot repeat for an app that is simply broken.
pub fn crash_looping_replacements(observed: &Observed, state: &State) -> Vec<Removal> {
    let active = observed.pods.iter().map(|it| it.pod);
    let mut pods = active.chain(observed.terminating.iter().copied());
    if pods.any(|it| state.lists(it)) {
        return Vec::new();
    }
    let crashing = restartable(observed, state).filter(|pod| pod.is_crash_looping);
    let removals = crashing.take(state.pods.len()).map(|pod| Removal {
        pod: pod.meta.clone(),
        recheck: Recheck::of_unready(observed.workload, observed.view.snapshot, pod),
        message: "Evicted, so that a new pod starts without its crash back-off now that the old one is gone".into(),
    });
    removals.collect()
}

/// The `Surge` stays for a last crash to show, which the kubelet may report after the old pod has gone.
pub fn may_be_needed(observed: &Observed, state: &State) -> bool {
    let gone_by = state.pods.iter().filter_map(|it| it.gone_by).max();
    all_unready_have_crashed(observed, state)
        && gone_by.is_some_and(|it| !observed.view.reached(it.plus(TIME_TO_SHOW_A_CRASH)))
        && !observed.is_too_old(state)
        && !observed.view.undoes_all
        && !observed.view.policy.drops(observed.workload)
}

/// This ends with the first restart, whose successor has not crashed.
pub fn all_unready_have_crashed(observed: &Observed, state: &State) -> bool {
    let crashed = count(restartable(observed, state).filter(|it| it.has_crashed && !it.is_ready()));
    crashed > 0 && crashed == (observed.workload.replicas).saturating_sub(observed.ready_pods())
}

fn restartable<'a>(observed: &Observed<'a>, state: &State) -> impl Iterator<Item = &'a Pod> {
    observed.attached().map(|it| it.pod).filter(|pod| {
        observed.has_replica_sets()
            && !pod.start_times.was_slow_to_initialize
            && state.is_new(pod)
            && !observed.view.has_failed(&pod.meta.uid, Step::Evict)
    })
}
