//! Creating and deleting the placeholders that hold the headroom, and having the images pulled to their nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use super::{
    change::{Change, Request, Step, Urgency},
    departure::Departures,
    memory::HeadroomSizing,
    plan::Plan,
    surge::Surges,
    view::View,
};
use crate::{
    api::marks,
    headroom::{self, Demand, Mismatch, PlaceholderSet, PlaceholderSets, Reservation, Role},
    pools,
    snapshot::{HOSTNAME, Key, Meta, Node, Pod, PodState, Resources, Snapshot, Tag, Uid},
    time::Moment,
};

/// How long a placeholder must have been too small, and too large or not needed, before it is changed.
const GROW_AFTER: Duration = Duration::from_secs(15);
const SHRINK_AFTER: Duration = Duration::from_secs(120);
/// How long after a notice its room is left free for the replacements.
const HAND_OVER_FOR: Duration = Duration::from_secs(10);
/// While more workloads or pods are moving, the last sizing stands. A new one reads every pod, and would hold them all up.
const MOST_SURGES: usize = 200;
const MOST_DEPARTURES: usize = 2000;
const MOST_AVOIDED_NODES: usize = 20;

pub fn plan(view: &View, departures: &Departures, surges: &Surges, plan: &mut Plan) {
    let (snapshot, policy) = (view.snapshot, view.policy);
    if policy.winding_down {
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
    let (reservations, good_until) = match view.now < before.good_until || is_busy {
        true => (before.reservations.clone(), before.good_until),
        false => (
            Demand::new(snapshot, policy).reservations.into(),
            view.now.plus(headroom::interval(snapshot)),
        ),
    };
    view.reached(good_until);

    let mut changes = PlaceholderChanges::new(view);
    let sets = PlaceholderSets::new(snapshot, policy, &reservations);
    for holding in &sets.all {
        changes.reconcile(holding, nodes_to_hand_over(view, surges, holding));
    }
    for (pod, mismatch) in &sets.unmatched {
        if changes.has_lasted(pod, *mismatch) {
            changes.delete(pod, Urgency::Cleanup);
        }
    }
    changes.enforce_cap();
    changes.pull_images(&sets);
    plan.changes.append(&mut changes.all);
    plan.notes.headroom = HeadroomSizing {
        mismatch_since: changes.mismatch_since,
        reservations: reservations.clone(),
        good_until,
    };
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
            requested: Resources::sum(staying.iter().map(|it| &*it.requests)),
            staying,
            new_names: BTreeSet::new(),
            mismatch_since: BTreeMap::new(),
            all: Vec::new(),
        }
    }

    fn has_lasted(&mut self, pod: &Pod, mismatch: Mismatch) -> bool {
        let known = self
            .view
            .memory
            .notes
            .headroom
            .mismatch_since
            .get(&pod.meta.uid);
        let since = known.copied().unwrap_or(self.view.now);
        self.mismatch_since.insert(pod.meta.uid.clone(), since);
        self.view.reached(since.plus(match mismatch {
            Mismatch::Useless => Duration::ZERO,
            Mismatch::TooSmall => GROW_AFTER,
            Mismatch::TooLarge | Mismatch::Unneeded => SHRINK_AFTER,
        }))
    }

    fn reconcile(&mut self, holding: &PlaceholderSet, handed_over: usize) {
        let (mut holders, mut outgrown) = (Vec::new(), Vec::new());
        for &(pod, node) in &holding.placed {
            match holding.mismatch(pod).filter(|it| self.has_lasted(pod, *it)) {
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
        let mut missing = unplaced;
        for pod in &holding.pending {
            let is_outdated =
                holding.mismatch(pod).is_some() && self.has_lasted(pod, Mismatch::TooSmall);
            match missing == 0 || is_outdated {
                true => self.delete(pod, Urgency::Cleanup),
                false => missing -= 1,
            }
        }
        let is_capped = !(0..missing).all(|_| self.create(holding));
        // Some room is better than none, so it stays until its successor is placed, unless it is in the way of that.
        for pod in outgrown {
            if unplaced == 0 || is_capped || holding.could_replace(self.view.snapshot, pod) {
                self.delete(pod, Urgency::Cleanup);
            }
        }
    }

    /// False if the cap forbids it.
    fn create(&mut self, holding: &PlaceholderSet) -> bool {
        let (view, reservation) = (self.view, holding.reservation);
        let (options, mut requested) = (&view.policy.headroom, self.requested.clone());
        requested.add(&reservation.requests);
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
        preferences.extend(
            (!covered_nodes.is_empty())
                .then(|| pools::preference(vec![pools::rule(HOSTNAME, "NotIn", &covered_nodes)])),
        );
        self.all.push(creation(headroom::placeholder(
            view.policy,
            name,
            reservation,
            &Vec::from_iter(holding.placed.iter().map(|it| it.0)),
            preferences,
        )));
        true
    }

    fn delete(&mut self, pod: &Pod, urgency: Urgency) {
        self.staying.retain(|it| it.meta.uid != pod.meta.uid);
        self.all.push(deletion(pod).at(urgency));
    }

    /// For a cap that has been lowered. The largest go first, and come back at the size that it allows.
    fn enforce_cap(&mut self) {
        let total = |pods: &[&Pod]| Resources::sum(pods.iter().map(|it| &*it.requests));
        while !self.view.policy.headroom.max.allows(&total(&self.staying))
            && let Some(largest) = self.staying.iter().max_by_key(|it| &it.requests)
        {
            self.delete(largest, Urgency::Cleanup);
        }
    }

    fn pull_images(&mut self, sets: &PlaceholderSets) {
        let pullers = headroom::own_pods(self.view.snapshot, self.view.policy, Role::ImagePuller);
        let mut pullers: BTreeMap<_, _> = pullers.into_iter().map(|it| (it.name(), it)).collect();
        for holding in &sets.all {
            for &(placeholder, node) in &holding.placed {
                let name = format!("{}-images", placeholder.name());
                let puller = pullers.remove(name.as_str());
                let change = self.pull_for(holding.reservation, (placeholder, node), name, puller);
                self.all.extend(change);
            }
        }
        self.all.extend(pullers.into_values().map(deletion));
    }

    /// The puller goes once the placeholder records its work. The images are then unused, so a kubelet that is short of
    /// disk removes them before it evicts any pod.
    fn pull_for(
        &mut self,
        reservation: &Reservation,
        (placeholder, node): (&Pod, &Node),
        name: String,
        puller: Option<&Pod>,
    ) -> Option<Change> {
        let recorded = headroom::pulled_images(placeholder);
        let lacking = reservation
            .images
            .iter()
            .filter(|it| !recorded.contains(&***it));
        let lacking: BTreeSet<_> = lacking.collect();
        let Some(puller) = puller else {
            let stays = self
                .staying
                .iter()
                .any(|it| it.meta.uid == placeholder.meta.uid);
            let pod = || {
                headroom::image_puller(self.view.policy, name, reservation, node.name(), &lacking)
            };
            return (stays && !lacking.is_empty()).then(pod).map(creation);
        };
        if puller.node != placeholder.node {
            return Some(deletion(puller));
        }
        let containers = || puller.containers.all.iter();
        let has = |image: &Arc<str>| {
            containers().any(|it| it.is_pulled && it.image.as_ref() == Some(image))
        };
        if lacking.iter().any(|it| has(it)) {
            let pulled = reservation
                .images
                .iter()
                .filter(|it| has(it) || !lacking.contains(it));
            let mark = pulled.map(|it| &**it).collect::<Vec<_>>().join(" ");
            return Some(Change::annotate(
                &placeholder.meta,
                Step::MarkPulled,
                [(marks::PULLED, Some(mark))],
            ));
        }
        let asked: BTreeSet<_> = puller.containers.images().collect();
        let mismatch = if lacking.is_disjoint(&asked) {
            Mismatch::Useless
        } else if !lacking.is_subset(&asked) {
            Mismatch::TooSmall
        } else if puller.state == PodState::Finished {
            // The kubelet has rejected it. It is tried again, but not at once.
            Mismatch::Unneeded
        } else {
            return None;
        };
        self.has_lasted(puller, mismatch).then(|| deletion(puller))
    }
}

fn creation(pod: core::Pod) -> Change {
    let key = Key::of(&pod.metadata);
    let subject = Meta {
        uid: (*key.name).into(),
        key,
        ..Meta::default()
    };
    Change::new(&subject, Request::CreatePlaceholder(pod.into()))
}

fn deletion(pod: &Pod) -> Change {
    Change::new(&pod.meta, Request::DeletePlaceholder)
}
