//! Which replacements have no node yet. They come first for whatever room there is.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    observe::{Observed, count},
    release::Release,
    state::State,
};
use crate::{
    planner::departure::Departures,
    scheduling::may_run_on,
    snapshot::{Key, Node, Resources, Snapshot},
};

/// Replacements are asked for first, so among this many free places they find theirs.
const PLENTY_OF_PLACES: usize = 250;

/// What the replacements of one node's pods still need.
pub struct Lack {
    /// One of those pods.
    pub pod: Key,
    pub requests: Resources,
    /// When they were first due to leave.
    pub since: Timestamp,
    pub has_deadline: bool,
}

pub fn note(
    observed: &Observed,
    state: &State,
    release: &Release,
    lacks: &mut BTreeMap<Arc<str>, Lack>,
) {
    // Room is not what these wait for.
    if state.is_abandoned() || observed.create_failure().is_some() {
        return;
    }
    let (placed, unplaced): (Vec<_>, Vec<_>) = observed
        .awaited(state)
        .partition(|it| it.pod.node.is_some());
    let waiting = || {
        observed
            .to_replace()
            .filter(|(it, departure)| !release.replaces(it.pod) && departure.overdue.is_none())
    };
    let in_this_wave = count(observed.to_replace()).min(release.limit);
    if unplaced.is_empty() && count(placed.iter()) + count(release.replaced.iter()) >= in_this_wave
    {
        return;
    }

    for (replica, departure) in waiting() {
        let node = departure.disruption.node.meta.key.name.clone();
        let lack = lacks.entry(node).or_insert_with(|| Lack {
            pod: replica.pod.meta.key.clone(),
            requests: Resources::default(),
            since: departure.disruption.since,
            has_deadline: departure.cut_off.is_some(),
        });
        lack.requests.add(&replica.pod.requests);
    }
}

/// Every pod takes one of a node's `maxPods`. That is a reason to hold others back only where few are left.
pub fn leave_out_plentiful_places(
    snapshot: &Snapshot,
    departures: &Departures,
    lacks: &mut BTreeMap<Arc<str>, Lack>,
) {
    let moving = departures
        .iter()
        .filter(|it| it.is_leaving() && it.pod.is_replaced_elsewhere());
    let wanted = LazyCell::new(|| moving.take(PLENTY_OF_PLACES).count());
    let is_open = |it: &&Node| it.ready && !it.unschedulable;
    let open_nodes = LazyCell::new(|| Vec::from_iter(snapshot.nodes.iter().filter(is_open)));
    for lack in lacks.values_mut() {
        let Some(pod) = snapshot.pods.get(&lack.pod) else {
            continue;
        };
        let takes_it = |it: &&Node| may_run_on(it, &pod.placement);
        let mut open = open_nodes.iter().copied().filter(takes_it).peekable();
        // Then it waits for a new node, which brings many.
        let has_no_node = open.peek().is_none();
        let mut free = 0;
        let suffices = |node| {
            free += snapshot.free_places(node);
            free >= *wanted
        };
        if has_no_node || open.any(suffices) {
            lack.requests = lack.requests.without("pods");
        }
    }
}
