//! Creating and deleting the placeholders that hold the headroom.

mod pulls;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use self::requests::{creation, deletion};
use super::{
    change::{Change, Step, Urgency},
    departure::Departures,
    giving_way,
    memory::HeadroomSizing,
    plan::Plan,
    surge::Surges,
    view::View,
};
use crate::{
    api::marks,
    headroom::{self, Demand, Mismatch, PlaceholderSet, PlaceholderSets, Role},
    pools,
    scheduling::may_run_on,
    snapshot::{HOSTNAME, Node, Pod, PodState, Resources, Snapshot, Tag, Uid},
    time::Moment,
};

/// How long a placeholder must have been too small, and too large or not needed, before it is changed.
const GROW_AFTER: Duration = Duration::from_secs(15);
const SHRINK_AFTER: Duration = Duration::from_secs(120);
/// How long after a notice its room is left free for the replacements.
const HAND_OVER_FOR: Duration = Duration::from_secs(10);
/// A kubelet that has rejected a placeholder may well reject the next. That one is made this long after the first was.
const REPLACE_REJECTED_AFTER: Duration = Duration::from_secs(30);
/// While more workloads or pods are moving, the last sizing stands. A new one reads every pod, and would hold them all up.
const MOST_SURGES: usize = 200;
const MOST_DEPARTURES: usize = 2000;
const MOST_AVOIDED_NODES: usize = 20;

pub fn plan(view: &View, departures: &Departures, surges: &Surges, plan: &mut Plan) {
    let (snapshot, policy) = (view.snapshot, view.policy);
    if view.undoes_all {
        return plan.changes.extend(all_own_pods(snapshot).map(deletion));
    }
    // When it is switched off, the pods go with their PriorityClass.
    if !policy.headroom.enabled {
        return;
    }
    let before = &view.memory.notes.headroom;
    let mut leaving = departures
        .iter()
        .filter(|it| it.is_leaving() && it.pod.is_active());
    let is_busy = (surges.strategies.len() > MOST_SURGES || leaving.nth(MOST_DEPARTURES).is_some())
        && !before.reservations.is_empty();
    let is_sized_afresh = view.now >= before.good_until && !is_busy;
    let (reservations, good_until) = match is_sized_afresh {
        false => (before.reservations.clone(), before.good_until),
        true => (
            Demand::new(snapshot, policy).reservations.into(),
            view.now.plus(headroom::interval(snapshot)),
        ),
    };
    view.reached(good_until);

    let mut changes = PlaceholderChanges::new(view);
    let sets = PlaceholderSets::new(snapshot, policy, &reservations);
    // Each has the room for a while only, as something else may be what keeps it Pending.
    let never_preempting = giving_way::waiting(snapshot).filter(|it| it.placement.never_preempts);
    let blocked = Vec::from_iter(
        never_preempting.filter(|it| !view.reached(changes.first_seen(it).plus(HAND_OVER_FOR))),
    );
    for holding in &sets.all {
        let handed_over = match is_in_the_way(snapshot, holding, &blocked) {
            true => policy.headroom.nodes,
            false => nodes_to_hand_over(view, surges, holding),
        };
        let is_stuck = changes.reconcile(holding, handed_over);
        // This reads every node.
        if is_stuck && is_sized_afresh {
            changes.hold_what_is_free(holding);
        }
    }
    for (pod, mismatch) in &sets.unmatched {
        if !was_just_rejected(view, pod) && changes.has_lasted(pod, *mismatch) {
            changes.delete(pod, Urgency::Cleanup);
        }
    }
    changes.enforce_cap();
    plan.changes.append(&mut changes.all);
    plan.changes
        .extend(pulls::plan(view, &sets, &changes.staying));
    plan.changes.extend(publish_refusal(view));
    plan.notes.headroom = HeadroomSizing {
        mismatch_since: changes.mismatch_since,
        reservations: reservations.clone(),
        good_until,
    };
}

fn was_just_rejected(view: &View, placeholder: &Pod) -> bool {
    placeholder.state == PodState::Finished
        && !view.reached(placeholder.meta.created.plus(REPLACE_REJECTED_AFTER))
}

/// In any namespace, since a cleanup may not have the configuration.
pub fn all_own_pods(snapshot: &Snapshot) -> impl Iterator<Item = &Pod> {
    let lowly = snapshot.pods.tagged(Tag::NegativePriority);
    lowly.filter(|pod| pod.meta.deleting.is_none() && Role::of(pod).is_some())
}

/// The scheduler preempts only if no node has room, and then ignores its scores. Room that is free draws the replacements
/// to the node that has their images. A drain with no deadline gets none: were it an autoscaler's consolidation, the
/// next placeholder would bring the node back.
fn nodes_to_hand_over(view: &View, surges: &Surges, holding: &PlaceholderSet) -> usize {
    let going = surges.unplaced.iter().filter(|(node, unplaced)| {
        holding.reservation.covered_nodes.contains_key(*node)
            && unplaced.has_deadline
            && !view.reached(unplaced.since.plus(HAND_OVER_FOR))
    });
    going.count()
}

/// Of one of these pods, which may not preempt.
fn is_in_the_way(snapshot: &Snapshot, holding: &PlaceholderSet, blocked: &[&Pod]) -> bool {
    blocked.iter().any(|pod| {
        snapshot.nodes.iter().any(|node| {
            may_run_on(node, &pod.placement)
                && may_run_on(node, &holding.reservation.rules)
                && pod.requests.fits(&giving_way::room_on(snapshot, node, &[]))
        })
    })
}

struct PlaceholderChanges<'v, 'a> {
    view: &'v View<'a>,
    /// The placeholders that this plan leaves.
    staying: Vec<&'a Pod>,
    /// The requests of all that exist or are being created, so that the cap holds in whatever order the writes land.
    requested: Resources,
    new_names: BTreeSet<String>,
    mismatch_since: BTreeMap<Uid, Timestamp>,
    all: Vec<Change>,
}

impl<'v, 'a> PlaceholderChanges<'v, 'a> {
    fn new(view: &'v View<'a>) -> Self {
        let staying = headroom::own_pods(view.snapshot, view.policy, Role::Placeholder);
        Self {
            view,
            requested: total_size(&staying),
            staying,
            new_names: BTreeSet::new(),
            mismatch_since: BTreeMap::new(),
            all: Vec::new(),
        }
    }

    /// Since when each plan has asked this about the pod.
    fn first_seen(&mut self, pod: &Pod) -> Timestamp {
        let known = &self.view.memory.notes.headroom.mismatch_since;
        let since = known.get(&pod.meta.uid).copied().unwrap_or(self.view.now);
        self.mismatch_since.insert(pod.meta.uid.clone(), since);
        since
    }

    fn has_lasted(&mut self, pod: &Pod, mismatch: Mismatch) -> bool {
        let since = self.first_seen(pod);
        self.view.reached(since.plus(match mismatch {
            Mismatch::Useless => Duration::ZERO,
            Mismatch::TooSmall => GROW_AFTER,
            Mismatch::TooLarge | Mismatch::Unneeded => SHRINK_AFTER,
        }))
    }

    /// Says whether no node takes a copy that is needed.
    fn reconcile(&mut self, holding: &PlaceholderSet, handed_over: usize) -> bool {
        let (mut holders, mut outgrown) = (Vec::new(), Vec::new());
        for &(pod, node) in &holding.placed {
            let is_partial =
                |it: &Mismatch| *it == Mismatch::TooSmall && headroom::partial_on(pod).is_some();
            match holding
                .mismatch(pod)
                .filter(|it| is_partial(it) || self.has_lasted(pod, *it))
            {
                Some(Mismatch::TooSmall) => outgrown.push(pod),
                Some(_) => self.delete(pod, Urgency::Cleanup),
                None => holders.push((pod, node)),
            }
        }
        let nodes = self.view.policy.headroom.nodes.saturating_sub(handed_over);
        let needed = holding.copies_needed(nodes, holders.iter().map(|it| it.1));
        // Surplus copies that share a node with covered pods stay while another copy has a node to itself. Otherwise an
        // autoscaler would consolidate that one into their room, a second copy would be needed, and the node would come back.
        let is_filler = |pod: &Pod| Role::of(pod).is_some() || pod.is_controlled_by("DaemonSet");
        let is_alone = |it: &(&Pod, &Node)| self.view.snapshot.pods_on(it.1).all(is_filler);
        let shares =
            |it: &&(&Pod, &Node)| holding.reservation.covered_nodes.contains_key(it.1.name());
        let anchors = if holders.iter().any(is_alone) {
            holders.iter().filter(shares).count().min(nodes)
        } else {
            0
        };
        for (index, (pod, _)) in holders.iter().enumerate().skip(needed) {
            if handed_over > 0 {
                self.delete(pod, Urgency::Urgent);
            } else if index >= nodes + anchors && self.has_lasted(pod, Mismatch::Unneeded) {
                self.delete(pod, Urgency::Cleanup);
            }
        }

        let unplaced = needed.saturating_sub(holders.len());
        let (mut missing, mut is_stuck) = (unplaced, false);
        let pending = holding.pending.iter().copied();
        let (partial, whole): (Vec<_>, Vec<_>) =
            pending.partition(|it| headroom::partial_on(it).is_some());
        outgrown.extend(partial);
        for pod in whole {
            let is_outdated =
                holding.mismatch(pod).is_some() && self.has_lasted(pod, Mismatch::TooSmall);
            if missing == 0 || is_outdated {
                self.delete(pod, Urgency::Cleanup);
            } else {
                missing -= 1;
                is_stuck |= matches!(pod.state, PodState::Unschedulable(_));
            }
        }
        if missing > 0 && self.has_rejected_copy(holding) {
            return false;
        }
        let is_capped = !(0..missing).all(|_| self.create(holding, None));
        // Some room is better than none, so it stays until its successor is placed, unless it is in the way of that.
        for pod in outgrown {
            if unplaced == 0 || is_capped || holding.could_replace(self.view.snapshot, pod) {
                self.delete(pod, Urgency::Cleanup);
            }
        }
        is_stuck && !is_capped && !self.has_rejected_copy(holding)
    }

    fn has_rejected_copy(&self, holding: &PlaceholderSet) -> bool {
        self.staying.iter().any(|it| {
            headroom::reservation_id(it) == Some(&holding.reservation.id)
                && was_just_rejected(self.view, it)
        })
    }

    /// The whole copy stays Pending beside this, so that an autoscaler still adds a node.
    fn hold_what_is_free(&mut self, holding: &PlaceholderSet) {
        let Some((node, room)) = holding.best_partial(self.view.snapshot) else {
            return;
        };
        let is_for_it = |it: &&Pod| {
            headroom::partial_on(it) == Some(node.name()) && headroom::size_of(it) == room
        };
        if holding.pending.iter().any(is_for_it) || !self.create(holding, Some((node, &room))) {
            return;
        }
        let all = holding
            .placed
            .iter()
            .map(|it| it.0)
            .chain(holding.pending.iter().copied());
        for pod in all.filter(|it| {
            headroom::partial_on(it).is_some() || it.node.as_deref() == Some(node.name())
        }) {
            self.delete(pod, Urgency::Cleanup);
        }
    }

    /// False if the cap forbids it.
    fn create(&mut self, holding: &PlaceholderSet, partial: Option<(&Node, &Resources)>) -> bool {
        let (view, reservation) = (self.view, holding.reservation);
        let (options, mut requested) = (&view.policy.headroom, self.requested.clone());
        let size = partial.map_or(&reservation.requests, |it| it.1);
        requested.add(size);
        if !options.max.allows(&requested) {
            return false;
        }
        self.requested = requested;
        // A plan from a cache that has not seen the pod yet mostly asks for the same name. Otherwise the surplus is deleted.
        let config = &options.placeholder;
        let is_free = |name: &String| {
            !self.new_names.contains(name)
                && view.snapshot.pods.named(&config.namespace, name).is_none()
        };
        let mut names = (0u32..).map(|index| format!("{}-{}-{index}", config.name, reservation.id));
        let name = names.find(is_free).unwrap_or_default();
        self.new_names.insert(name.clone());

        let covered_nodes = holding
            .fullest_covered_nodes(MOST_AVOIDED_NODES)
            .into_iter();
        let covered_nodes =
            covered_nodes.filter_map(|name| view.snapshot.node(name)?.labels.get(HOSTNAME));
        let covered_nodes: Vec<_> = covered_nodes.collect();
        let mut preferences =
            pools::preferences(&pools::failing(view.snapshot, view.policy, view.now));
        preferences.extend((!covered_nodes.is_empty()).then(|| {
            pools::heaviest_preference(vec![pools::rule(HOSTNAME, "NotIn", &covered_nodes)])
        }));
        let copies = Vec::from_iter(holding.placed.iter().map(|it| it.0));
        let mut pod =
            headroom::placeholder(view.policy, name, reservation, size, &copies, preferences);
        if let Some((node, _)) = partial {
            headroom::make_partial(&mut pod, node);
        }
        self.all.push(creation(pod));
        true
    }

    fn delete(&mut self, pod: &Pod, urgency: Urgency) {
        self.staying.retain(|it| it.meta.uid != pod.meta.uid);
        self.all.push(deletion(pod).at(urgency));
    }

    /// For a cap that has been lowered. The largest go first, and come back at the size that it allows.
    fn enforce_cap(&mut self) {
        while !self
            .view
            .policy
            .headroom
            .max
            .allows(&total_size(&self.staying))
            && let Some(largest) = self.staying.iter().max_by_key(|it| &it.requests)
        {
            self.delete(largest, Urgency::Cleanup);
        }
    }
}

fn total_size(placeholders: &[&Pod]) -> Resources {
    Resources::sum(&Vec::from_iter(
        placeholders.iter().map(|it| headroom::size_of(it)),
    ))
}

/// `status` reads this from the controllers' pods, since only the leader hears the refusal.
fn publish_refusal(view: &View) -> Vec<Change> {
    let (snapshot, mut failures) = (view.snapshot, view.memory.failures.iter());
    let refused = failures.find(|((_, step), it)| *step == Step::CreatePlaceholder && it.refused);
    let mark = refused.map(|(_, it)| format!("predrain's pod is refused: {:.500}", it.message));
    let own = view
        .memory
        .own_pod
        .iter()
        .filter_map(|it| snapshot.workload_of(snapshot.pods.get(it)?));
    let replicas = own
        .flat_map(|it| snapshot.pods_of(it))
        .filter(|it| it.is_active());
    let outdated =
        replicas.filter(|it| it.annotations.get(marks::HEADROOM_REFUSED) != mark.as_deref());
    let publish = |pod: &Pod| {
        Change::annotate(
            &pod.meta,
            Step::MarkRefusal,
            [(marks::HEADROOM_REFUSED, mark.clone())],
        )
    };
    outdated.map(publish).collect()
}
