//! Whether a workload can be surged, and how.

use super::state::Replicas;
use crate::{
    api::Strategy,
    api::settings::Settings,
    scheduling::{Move, Room},
    snapshot::{EVICTION_AUTOSCALER, Pod, Snapshot, Workload},
};

/// Detach is always safe, so a plan does not search a large cluster to the end for the room that scale needs.
const MOST_NODES: usize = 128;

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub strategy: Strategy,
    /// Completes "by this strategy, as …".
    pub reason: String,
    pub can_detach: bool,
}

/// Picks the strategy for a move of one workload's pods. An error completes "not surged, as …".
pub fn assess(snapshot: &Snapshot, moving: Move, settings: &Settings) -> Result<Choice, String> {
    let pods = moving.old_pods;
    let first = pods.first().ok_or("it has no pod to replace")?;
    let Some(workload) = snapshot.workload_of(first) else {
        return Err(match &first.controller {
            Some(owner) => format!("its owner, a {}, is not among extraOwners", owner.kind),
            None => "it has no owner".into(),
        });
    };
    let family = snapshot.family_of(workload);
    if let Some(obstacle) = obstacle(snapshot, &family, pods, settings) {
        return Err(obstacle);
    }

    let can_detach = pods
        .iter()
        .all(|pod| pod.detached.is_some() || pod.is_controlled_by("ReplicaSet"));
    if workload.is_paused && !can_detach {
        return Err("its rollout is paused or aborted".into());
    }
    let choose = |strategy, reason: String| {
        Ok(Choice {
            strategy,
            reason,
            can_detach,
        })
    };
    // Mid-rollout the owner spreads extra replicas over its versions, and takes them back from any.
    let is_rolling_out = can_detach && (is_rolling_out(&family) || workload.is_paused);
    let asked = || "its annotation says so".to_owned();
    match settings.strategy {
        Some(Strategy::Detach) if !can_detach => {
            Err("its strategy is detach, but no ReplicaSet makes its pods".into())
        }
        Some(Strategy::Detach) => choose(Strategy::Detach, asked()),
        _ if is_rolling_out => choose(Strategy::Detach, "a rollout is under way".into()),
        Some(Strategy::Scale) => choose(Strategy::Scale, asked()),
        None => match against_scale(snapshot, workload, first) {
            Some(why) if can_detach => choose(Strategy::Detach, why),
            Some(why) => choose(
                Strategy::Scale,
                format!("no ReplicaSet makes its pods, although {why}"),
            ),
            None if can_detach && may_harm_others(snapshot, workload, moving) => choose(
                Strategy::Detach,
                "the extra pod of a scale could preempt another pod or have a node added".into(),
            ),
            None => choose(Strategy::Scale, "nothing else manages its replicas".into()),
        },
    }
}

fn may_harm_others(snapshot: &Snapshot, workload: &Workload, moving: Move) -> bool {
    let stored = snapshot.surge_of(workload).map(|it| &it.spec);
    // A surge never goes back to scale. And turning a raised replica into a detach starts the same pod, only sooner.
    if stored.is_some_and(|it| {
        it.strategy == Strategy::Detach
            || Replicas::from(it).most_extra() as usize >= moving.old_pods.len()
    }) {
        return false;
    }
    // The room that there is now can be taken during the surge.
    moving
        .old_pods
        .iter()
        .any(|pod| moving.cluster.may_preempt(pod))
        || room_for_extra_pods(snapshot, workload, moving, MOST_NODES) != Room::Enough
}

/// Under scale each old pod brings two: its replacement, and the one that the owner starts between the eviction and
/// the step down.
pub fn room_for_extra_pods(
    snapshot: &Snapshot,
    workload: &Workload,
    moving: Move,
    most_nodes: usize,
) -> Room {
    let Some(pod) = moving.old_pods.first() else {
        return Room::Enough;
    };
    let mut placed = snapshot.pods_of(workload);
    placed.retain(|pod| pod.is_active() && pod.node.is_some());
    let placed_extra = placed
        .len()
        .saturating_sub(original_replicas(snapshot, workload) as usize);
    let old = moving.old_pods.len();
    moving.room_for(pod, old + old.saturating_sub(placed_extra), most_nodes)
}

pub fn original_replicas(snapshot: &Snapshot, workload: &Workload) -> u32 {
    let stored = snapshot.surge_of(workload);
    stored.map_or(workload.replicas, |it| {
        Replicas::from(&it.spec).original(workload)
    })
}

pub fn obstacle(
    snapshot: &Snapshot,
    family: &[&Workload],
    pods: &[&Pod],
    settings: &Settings,
) -> Option<String> {
    if let Some(fixed) = family.iter().find(|owner| !owner.is_scalable()) {
        return Some(format!("a {} cannot be surged", fixed.kind()));
    }
    if let Some(objection) = family.iter().find_map(|owner| owner.objection) {
        return Some(objection.into());
    }
    if snapshot
        .scalers_of(family.first()?)
        .any(|scaler| scaler.surged_by_eviction_autoscaler)
    {
        return Some(EVICTION_AUTOSCALER.into());
    }
    if family.iter().any(|owner| owner.is_built_in("StatefulSet"))
        && settings.strategy != Some(Strategy::Scale)
    {
        return Some("a StatefulSet is surged only with predrain.dev/strategy: scale".into());
    }
    pods.iter().find_map(|pod| {
        let mut shared = pod.claims.iter().filter(|claim| !claim.private);
        let claim = shared.find(|claim| {
            let found = snapshot.claims.named(pod.namespace(), &claim.name);
            found.is_some_and(|found| found.single_attach)
        });
        let volume = claim
            .map(|it| &*it.name)
            .or(pod.placement.exclusive_disk.as_deref())?;
        Some(format!(
            "its volume {volume} attaches to one node at a time"
        ))
    })
}

pub fn is_rolling_out(family: &[&Workload]) -> bool {
    family
        .iter()
        .filter(|owner| owner.is_built_in("ReplicaSet") && owner.replicas > 0)
        .count()
        > 1
}

fn against_scale(snapshot: &Snapshot, workload: &Workload, pod: &Pod) -> Option<String> {
    if let Some(scaler) = snapshot.scalers_of(workload).next() {
        return Some(format!(
            "{} {} manages its replicas",
            scaler.kind, scaler.meta.key.name
        ));
    }
    if let Some(tool) = workload.git_ops {
        return Some(format!("{tool} manages it"));
    }
    if let Some(owner) = &workload.controller {
        return Some(format!("{} {} manages it", owner.kind, owner.name));
    }
    let replicas = original_replicas(snapshot, workload);
    let budget = snapshot
        .budgets_of(pod)
        .find(|it| !it.opens_at(replicas.saturating_add(1)))?;
    // A fixed count that is too high stays so under any strategy.
    budget.rule.grows_with_replicas().then(|| {
        format!(
            "an extra replica would not open budget {}",
            budget.meta.key.name
        )
    })
}
