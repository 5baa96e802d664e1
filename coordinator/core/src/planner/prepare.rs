//! The action `prepare`: which workloads a notice would not suffice for, so that a hint moves them now.
//!
//! Each workload is judged once, and the answer is stored before anything moves. Otherwise one move would use up room,
//! and so set off the next. The node is closed only while they move, and a pod that needs the room ends their moves.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    giving_way,
    interruptions::{OpenInterruption, State},
    surge,
    view::View,
};
use crate::{
    api::marks::DO_NOT_DISRUPT,
    api::{
        Action, Phase, Preparation,
        settings::{Settings, Treatment},
    },
    scheduling::{Cluster, DrainingNodes, Fit, FitChecker},
    snapshot::{Node, Pod, Workload},
    time::Moment,
    timing::{Cloud, StartUp, longest_start_up, shortfall, wait_under},
};

/// A pod that was started for one hint is not moved for another until it is this old.
const REST: Duration = Duration::from_secs(3600);

/// One workload's pods on the node.
struct Candidate<'a> {
    workload: &'a Workload,
    pods: Vec<&'a Pod>,
    settings: Settings,
}

/// The pods that are to move now. One that has no replacement by its timeout stays after all.
pub fn moving_pods<'a>(view: &View<'a>, open: &OpenInterruption<'a>) -> Vec<&'a Pod> {
    let (State::Active { since }, Action::Prepare) = (&open.state, open.action) else {
        return Vec::new();
    };
    let decided = match view.policy.dry_run {
        true => decisions(view, open),
        false => stored(open).to_vec(),
    };
    if !decided.iter().any(|it| it.moves) {
        return Vec::new();
    }
    let moving = candidates(view, open).into_iter().filter(|candidate| {
        decided
            .iter()
            .any(|it| it.moves && is_about(it, candidate.workload))
            && !view.reached(since.plus(candidate.settings.timeout()))
    });
    let rested = |Candidate {
                      workload, mut pods, ..
                  }| {
        pods.retain(|pod| !was_moved_for_a_hint(view, open, workload, pod));
        pods
    };
    moving.flat_map(rested).collect()
}

/// The stored ones, and one for each further workload that has a Ready pod on the node.
pub fn decisions(view: &View, open: &OpenInterruption) -> Vec<Preparation> {
    let mut decided = stored(open).to_vec();
    let (Some(node), Action::Prepare) = (open.node, open.action) else {
        return decided;
    };
    let mut new = candidates(view, open);
    let other = other_in_need(view, open);
    for candidate in &new {
        let surge = view.snapshot.surge_of(candidate.workload);
        let gave_up = surge.and_then(|it| it.spec.gave_up.as_ref());
        let end = other
            .as_ref()
            .map(|it| format!("its move gave way to {it}"));
        let end = end.or(gave_up.map(|it| format!("its move was given up: {}", it.reason)));
        let decision = decided
            .iter_mut()
            .find(|it| it.moves && is_about(it, candidate.workload));
        if let Some((decision, reason)) = decision.zip(end) {
            (decision.moves, decision.reason) = (false, reason);
        }
    }
    // At a notice all of them need room together, and those that move now take theirs.
    let rivals: Vec<_> = new.iter().flat_map(|it| it.pods.clone()).collect();
    new.retain(|candidate| {
        candidate.pods.iter().any(|it| it.is_ready())
            && !decided.iter().any(|it| is_about(it, candidate.workload))
    });
    if new.is_empty() {
        return decided;
    }
    let cluster = Cluster::new(view.snapshot);
    let closing = DrainingNodes::from_iter([node.name()]);
    let fits = FitChecker::new(&cluster).fits(&closing, &rivals);
    let fits: BTreeMap<_, _> = rivals.iter().map(|it| &it.meta.uid).zip(fits).collect();
    for candidate in &new {
        let own: Vec<_> = candidate
            .pods
            .iter()
            .filter_map(|it| fits.get(&it.meta.uid))
            .collect();
        let (moves, reason) = judge(view, open, node, candidate, &own);
        let Workload { meta, .. } = candidate.workload;
        decided.push(Preparation {
            namespace: meta.key.namespace.to_string(),
            kind: candidate.workload.kind().into(),
            name: meta.key.name.to_string(),
            moves,
            reason,
        });
    }
    decided
}

/// What there is to say once no pod is moving.
pub fn summary(view: &View, open: &OpenInterruption, decided: &[Preparation]) -> String {
    let to_move = || decided.iter().filter(|it| it.moves);
    let staying = candidates(view, open);
    let is_still_there =
        |it: &&Preparation| staying.iter().any(|other| is_about(it, other.workload));
    let unmoved: Vec<_> = to_move().filter(is_still_there).collect();
    let mut message = format!(
        "prepared: moved {} of {} opted-in workloads",
        to_move().count() - unmoved.len(),
        decided.len()
    );
    if !unmoved.is_empty() {
        let names: Vec<_> = unmoved
            .iter()
            .map(|it| format!("{}/{}", it.namespace, it.name))
            .collect();
        message += &format!("; not moved: {}", names.join(", "));
    }
    message
}

fn other_in_need(view: &View, open: &OpenInterruption) -> Option<String> {
    let (&State::Active { since }, Some(node)) = (&open.state, open.node) else {
        return None;
    };
    let is_moved_by = |decided: &[Preparation], workload: &Workload| {
        decided.iter().any(|it| it.moves && is_about(it, workload))
    };
    let is_moved_by_any = |workload: &Workload| {
        let mut statuses = view.snapshot.interruptions.iter().flat_map(|it| &it.status);
        statuses.any(|it| it.ended_at.is_none() && is_moved_by(&it.prepared, workload))
    };
    if !node.is_marked() || !stored(open).iter().any(|it| it.moves) {
        return None;
    }
    let moving = candidates(view, open).into_iter().map(|it| it.workload);
    let moving = moving.filter(|it| is_moved_by(stored(open), it));
    let pods = moving.flat_map(|it| view.snapshot.pods_of(it));
    let since = since.whole_seconds();
    let replacements = pods.filter(|it| it.meta.created >= since && !it.is_ready());
    let replacements = Vec::from_iter(replacements);
    let is_spare =
        |workload: &Workload| is_moved_by_any(workload) && giving_way::is_whole(view, workload);
    let pod = giving_way::unschedulable(view, node, &replacements, is_spare);
    pod.map(|it| format!("pod {}", it.meta.key)).or_else(|| {
        let owner = giving_way::short_of_quota(view, since, &replacements, is_spare)?;
        Some(format!("{} {}", owner.kind(), owner.meta.key))
    })
}

fn stored<'a>(open: &OpenInterruption<'a>) -> &'a [Preparation] {
    let status = open.interruption.object.status.as_ref();
    status.map_or(&[], |it| &it.prepared)
}

fn is_about(decision: &Preparation, workload: &Workload) -> bool {
    let key = &workload.meta.key;
    (&*decision.name, &*decision.namespace, &*decision.kind)
        == (&*key.name, &*key.namespace, workload.kind())
}

fn candidates<'a>(view: &View<'a>, open: &OpenInterruption<'a>) -> Vec<Candidate<'a>> {
    let (snapshot, policy) = (view.snapshot, view.policy);
    let since = match open.state {
        State::Active { since } => since,
        _ => view.now,
    };
    let mut found = BTreeMap::new();
    for pod in open.node.iter().flat_map(|node| snapshot.pods_on(node)) {
        // A pod that came later had no better place, and nor would its replacement.
        if !pod.is_active() || !open.covers(pod) || came_after(pod, since) {
            continue;
        }
        let settings = policy.settings_of(snapshot, pod);
        if let Some(workload) = snapshot.workload_of(pod)
            && settings.surge.is_some()
            && policy.treatment(pod, &settings) == Treatment::Evict
        {
            let candidate = found.entry((&workload.meta.key, workload.kind()));
            let pods = Vec::new();
            candidate
                .or_insert(Candidate {
                    workload,
                    pods,
                    settings,
                })
                .pods
                .push(pod);
        }
    }
    found.into_values().collect()
}

/// A pod's times are rounded down. One that was placed in the hint's own second came first only if it was Ready then too.
fn came_after(pod: &Pod, hint: Timestamp) -> bool {
    pod.scheduled_at() >= Some(hint.whole_seconds()) && pod.ready_since().is_none_or(|it| it > hint)
}

/// Whether it moves, and what completes "…, as".
fn judge(
    view: &View,
    open: &OpenInterruption,
    node: &Node,
    candidate: &Candidate,
    fits: &[&Fit],
) -> (bool, String) {
    let Candidate {
        workload,
        pods,
        settings,
    } = candidate;
    let Some(pod) = pods.first() else {
        return (false, "it has no pod here".into());
    };
    // An unknown cloud is given the shortest notice that leaves any time.
    let cloud = Cloud::of(node).unwrap_or(Cloud::Azure);
    let notice = cloud.spot_notice(view.policy.gcp_notice);
    let waits = pods.iter().map(|it| wait_under(it, settings, notice));
    let wait = waits.fold(settings.timeout(), Duration::min);
    let start_up = StartUp::of(view.snapshot, pod, settings);
    let needs = match (start_up.known(), start_up.assumed().as_secs()) {
        (None, 0) => "its start-up is unknown".into(),
        (_, seconds) => format!("it starts in {}{seconds} s", start_up.bound()),
    };
    let times = format!(
        "{needs}, and a notice would leave it {} s",
        longest_start_up(wait).as_secs()
    );
    let is_in_time =
        |for_room| shortfall(start_up.assumed().saturating_add(for_room), wait).is_zero();
    let has_room_in_time = |it: &&Fit| matches!(it, Fit::Room(wait) if is_in_time(*wait));
    let need = if !is_in_time(Duration::ZERO) {
        times
    } else if fits.iter().all(has_room_in_time) {
        return (false, times);
    } else {
        "no other node is sure to have room for it".into()
    };
    let obstacle = match surge::assess(view.snapshot, pods, settings) {
        Err(obstacle) => obstacle,
        Ok(_) if pods.iter().any(|it| view.asks_not_to_be_disrupted(it)) => {
            format!("it has the annotation {DO_NOT_DISRUPT}")
        }
        Ok(_)
            if pods
                .iter()
                .all(|it| was_moved_for_a_hint(view, open, workload, it)) =>
        {
            "another hint has moved it within the hour".into()
        }
        Ok(_) if pods.iter().any(|it| it.tolerates_draining) => {
            "it tolerates the cordon, so its replacement could come to the same node".into()
        }
        Ok(_) if could_preempt_another(view, pods) => {
            "its replacement could preempt another pod".into()
        }
        Ok(_) if giving_way::is_quota_contested(view, pod.namespace()) => {
            "other pods may be waiting for a place in its namespace's quota".into()
        }
        Ok(_) => return (true, need),
    };
    (false, format!("{obstacle}, although {need}"))
}

/// Other hints may close their nodes too, so only the room elsewhere counts.
fn could_preempt_another(view: &View, pods: &[&Pod]) -> bool {
    let outranks = |it: &&Pod| it.placement.priority > 0 && !it.placement.never_preempts;
    pods.iter().any(outranks) && {
        let open = view
            .snapshot
            .interruptions
            .iter()
            .filter(|it| it.phase() != Phase::Ended);
        let closing = DrainingNodes::from_iter(open.map(|it| &*it.spec.node_name));
        let fits = FitChecker::new(&Cluster::new(view.snapshot)).fits(&closing, pods);
        fits.iter().any(|it| !matches!(it, Fit::Room(_)))
    }
}

fn was_moved_for_a_hint(
    view: &View,
    open: &OpenInterruption,
    workload: &Workload,
    pod: &Pod,
) -> bool {
    let created = pod.meta.created;
    let others = view.snapshot.interruptions.iter();
    let others = others.filter(|it| it.meta.uid != open.interruption.meta.uid);
    view.now.after(created) < REST
        && others.flat_map(|it| &it.status).any(|status| {
            status
                .prepared
                .iter()
                .any(|it| it.moves && is_about(it, workload))
                && status
                    .started_at
                    .is_some_and(|start| start.whole_seconds() <= created)
                && status.ended_at.is_none_or(|end| created <= end)
        })
}
