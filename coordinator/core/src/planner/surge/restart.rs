//! A fresh start for a replacement that crashed for as long as the old pod ran, as over a lock that the old pod held.
//!
//! The kubelet doubles its pause after each crash, up to five minutes. A new pod starts at once.

use super::{
    observe::{Observed, count},
    state::State,
    verdict::Removal,
};
use crate::{
    planner::change::{Recheck, Step},
    snapshot::Pod,
};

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

/// A last crash can show after the old pod has gone. So the `Surge` stays while every pod that is not Ready has crashed
/// before, which is no longer so once one of them is evicted.
pub fn may_be_needed(observed: &Observed, state: &State) -> bool {
    let (view, workload) = (observed.view, observed.workload);
    let crashed = count(restartable(observed, state).filter(|it| it.has_crashed && !it.is_ready()));
    crashed > 0
        && crashed == workload.replicas.saturating_sub(observed.ready_pods())
        && !view.undoes_all
        && !view.policy.drops(workload)
        && !observed.is_too_old(state)
}

fn restartable<'a>(observed: &Observed<'a>, state: &State) -> impl Iterator<Item = &'a Pod> {
    observed.attached().map(|it| it.pod).filter(|pod| {
        observed.has_replica_sets()
            && !pod.start_times.was_slow_to_initialize
            && state.is_new(pod)
            && !observed.view.has_failed(&pod.meta.uid, Step::Evict)
    })
}
