//! The scale strategy: raise the owner's replicas, and lower them again without losing the replacement.

use std::cmp::Reverse;

use super::{
    observe::{Observed, Replica, count},
    release::Release,
    state::{Phase, Replicas, State},
};
use crate::{
    api::marks,
    planner::{
        change::{Change, Request, Step},
        event::{Event, Reason},
    },
    snapshot::{Pod, Workload},
};

/// The replicas' next state, and the writes to make in this one. `is_detaching`: pods are about to be detached.
pub fn next(
    observed: &Observed,
    state: &State,
    release: &Release,
    is_detaching: bool,
) -> (Replicas, Vec<Change>) {
    let (workload, replicas) = (observed.workload, state.replicas);
    let stay = |changes| (replicas, changes);
    match replicas {
        // The cache has yet to show the last write.
        Replicas::Raised(scale) | Replicas::Changing(scale, _)
            if workload.generation < scale.generation =>
        {
            return stay(Vec::new());
        }
        Replicas::Changing(scale, next) if next > scale.extra && observed.awaits_cordon() => {
            return stay(Vec::new());
        }
        Replicas::Changing(scale, next) => {
            return stay(vec![write(workload, scale.original, next)]);
        }
        Replicas::Untouched | Replicas::Raised(_) => {}
    }

    let (desired, extra) = (observed.desired(state), replicas.extra());
    let wanted = match state.phase {
        _ if desired == 0 => 0,
        Phase::Scaling => wanted_extra(observed, state, release),
        // Lowering first would cost the replacement that is starting.
        Phase::Detaching if is_detaching => extra,
        Phase::Detaching | Phase::Abandoned(..) => 0,
    };
    let surplus = count(observed.attached()).saturating_sub(desired.saturating_add(wanted));
    if wanted == extra {
        // A rollout runs more pods than the replicas say, for as long as it likes.
        let is_rolling_on = observed.is_rolling_out() && !workload.is_unobserved;
        let is_settled = surplus == 0
            || observed.is_too_old(state)
            || (is_rolling_on && !observed.has_oversized_set());
        return stay(unmark_surplus(observed, |it| is_settled || it.is_ready()));
    }
    if wanted < extra {
        if !can_step_down(observed, state) {
            return stay(Vec::new());
        }
        let marks = mark_surplus(observed, surplus as usize);
        if !marks.is_empty() {
            return stay(marks);
        }
    }
    (
        replicas.announce(wanted, workload, observed.view.now),
        Vec::new(),
    )
}

fn write(workload: &Workload, original: u32, extra: u32) -> Change {
    let replicas = original.saturating_add(extra);
    let message = match extra {
        0 => format!("Scaled back to {replicas}"),
        _ => format!("Scaled to {replicas}, of which {extra} extra"),
    };
    let request = Request::Scale {
        kind: workload.kind.clone(),
        generation: workload.generation,
        manager: workload.replicas_manager.clone(),
        replicas,
    };
    let event = Event::on_workload(workload, Reason::Scaled, message);
    Change::new(&workload.meta, request).with_events([event])
}

fn wanted_extra(observed: &Observed, state: &State, release: &Release) -> u32 {
    let leaving = observed
        .attached()
        .filter(|it| state.lists(it.pod) && release.still_removes(it));
    let leaving = count(leaving);
    let wanted = leaving.min(release.limit);
    // A StatefulSet drops its highest ordinals, which are the very pods that stand in for the ones still to go.
    // https://kubernetes.io/docs/concepts/workloads/controllers/statefulset/#deployment-and-scaling-guarantees
    if leaving > 0 && !observed.has_replica_sets() {
        return wanted.max(state.replicas.extra());
    }
    wanted
}

fn can_step_down(observed: &Observed, state: &State) -> bool {
    let evicted = || {
        state
            .pods
            .iter()
            .filter(|it| observed.find(&it.uid).is_none())
    };
    let none_has_left = evicted().next().is_none() && observed.detached().next().is_none();
    if none_has_left || observed.is_too_old(state) || state.is_abandoned() {
        return true;
    }
    let has_all_its_pods = count(observed.attached()) >= observed.workload.replicas;
    if observed.has_replica_sets() {
        // A ReplicaSet acts on a cache of its own. If that still had the old pod, a lower count would make it delete
        // the replacement. Its try to create a pod in place of the old one shows that it knows.
        return has_all_its_pods || observed.create_failure().is_some();
    }
    if observed
        .family
        .iter()
        .any(|owner| owner.is_built_in("StatefulSet"))
    {
        // A member that is missing from a full set has been scaled away.
        let is_back = |name: &str| match observed.pods.iter().find(|it| it.pod.name() == name) {
            Some(member) => member.is_available(),
            None => has_all_its_pods,
        };
        return evicted().all(|listed| is_back(&listed.name));
    }
    // Nothing says which pod another kind of owner removes, so every one must be available.
    has_all_its_pods && observed.starting(state).next().is_none()
}

/// Where the ReplicaSet has a choice among unready pods, points it at the newest: the others have a head start.
/// <https://kubernetes.io/docs/concepts/workloads/controllers/replicaset/#pod-deletion-cost>
fn mark_surplus(observed: &Observed, surplus: usize) -> Vec<Change> {
    let unready = observed.attached().filter(|it| !it.is_ready());
    let mut pods: Vec<_> = unready.map(|it| it.pod).collect();
    if !observed.has_replica_sets() || pods.len() <= surplus {
        return Vec::new();
    }
    pods.sort_by_key(|pod| {
        (
            !pod.is_marked_surplus(),
            Reverse(pod.meta.created),
            pod.address.is_some(),
        )
    });
    pods.truncate(surplus);
    pods.retain(|pod| pod.annotations.get(marks::DELETION_COST).is_none());
    pods.retain(|pod| !observed.view.has_failed(&pod.meta.uid, Step::MarkSurplus));
    pods.iter()
        .map(|pod| set_deletion_cost(pod, Some(marks::SURPLUS_COST)))
        .collect()
}

pub fn unmark_surplus(observed: &Observed, stays: impl Fn(&Replica) -> bool) -> Vec<Change> {
    let marked = observed
        .pods
        .iter()
        .filter(|it| it.pod.is_marked_surplus() && stays(it));
    marked.map(|it| set_deletion_cost(it.pod, None)).collect()
}

fn set_deletion_cost(pod: &Pod, cost: Option<&str>) -> Change {
    Change::annotate(
        &pod.meta,
        Step::MarkSurplus,
        [(marks::DELETION_COST, cost.map(Into::into))],
    )
}
