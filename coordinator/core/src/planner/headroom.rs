//! Creating and deleting the placeholders that hold the headroom, and having the images pulled to their nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use super::{
    change::{Change, Request, Urgency},
    departure::Departures,
    plan::Plan,
    surge::Surges,
    view::View,
};
use crate::{
    headroom::{self, Demand, Holding, Holdings, Misfit, Reservation, Role},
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

/// What the leader keeps between plans. A new leader sizes afresh, and begins each wait again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeadroomMemory {
    reservations: Arc<[Reservation]>,
    good_until: Timestamp,
    misfit_since: BTreeMap<Uid, Timestamp>,
}

#[cfg(test)]
impl HeadroomMemory {
    pub fn is_waiting(&self) -> bool {
        !self.misfit_since.is_empty()
    }
}

pub fn plan(view: &View, departures: &Departures, surges: &Surges, plan: &mut Plan) {
    let (snapshot, policy) = (view.snapshot, view.policy);
    if policy.winding_down {
        return plan.changes.extend(all_own_pods(snapshot).map(deletion));
    }
    // When it is switched off, the pods go with their PriorityClass.
    if !policy.headroom.enabled {
        return;
    }
    let before = &view.memory.headroom;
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

    let mut keeper = Keeper::new(view);
    let holdings = Holdings::new(snapshot, policy, &reservations);
    for holding in &holdings.all {
        keeper.keep(holding, nodes_to_hand_over(view, surges, holding));
    }
    for (pod, misfit) in &holdings.strays {
        if keeper.has_lasted(pod, *misfit) {
            keeper.delete(pod, Urgency::Cleanup);
        }
    }
    keeper.enforce_cap();
    keeper.pull_images(&holdings);
    plan.changes.append(&mut keeper.changes);
    plan.headroom = HeadroomMemory {
        misfit_since: keeper.misfit_since,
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
fn nodes_to_hand_over(view: &View, surges: &Surges, holding: &Holding) -> usize {
    let going = surges.lacking_room.iter().filter(|(node, lack)| {
        holding.reservation.homes.contains_key(*node)
            && lack.has_deadline
            && !view.reached(lack.since.plus(HAND_OVER_FOR))
    });
    going.count()
}

struct Keeper<'v, 'a> {
    view: &'v View<'a>,
    /// The placeholders that this plan leaves.
    staying: Vec<&'a Pod>,
    /// By all that exist or are asked for, so that the cap holds in whatever order the writes land.
    requested: Resources,
    new_names: BTreeSet<String>,
    misfit_since: BTreeMap<Uid, Timestamp>,
    changes: Vec<Change>,
}

impl<'v, 'a> Keeper<'v, 'a> {
    fn new(view: &'v View<'a>) -> Self {
        let staying = headroom::own_pods(view.snapshot, view.policy, Role::Placeholder);
        Self {
            view,
            requested: Resources::sum(staying.iter().map(|it| &*it.requests)),
            staying,
            new_names: BTreeSet::new(),
            misfit_since: BTreeMap::new(),
            changes: Vec::new(),
        }
    }

    fn has_lasted(&mut self, pod: &Pod, misfit: Misfit) -> bool {
        let known = self.view.memory.headroom.misfit_since.get(&pod.meta.uid);
        let since = known.copied().unwrap_or(self.view.now);
        self.misfit_since.insert(pod.meta.uid.clone(), since);
        self.view.reached(since.plus(match misfit {
            Misfit::Useless => Duration::ZERO,
            Misfit::TooSmall => GROW_AFTER,
            Misfit::TooLarge | Misfit::Unneeded => SHRINK_AFTER,
        }))
    }

    fn keep(&mut self, holding: &Holding, handed_over: usize) {
        let (mut holders, mut outgrown) = (Vec::new(), Vec::new());
        for &(pod, node) in &holding.placed {
            match holding.misfit(pod).filter(|it| self.has_lasted(pod, *it)) {
                Some(Misfit::TooSmall) => outgrown.push(pod),
                Some(_) => self.delete(pod, Urgency::Cleanup),
                None => holders.push((pod, node)),
            }
        }
        let nodes = self.view.policy.headroom.nodes.saturating_sub(handed_over);
        let needed = holding.copies_needed(nodes, holders.iter().map(|it| it.1));
        // With the room of a surplus copy free, an autoscaler would move one that has a node to itself there. That one would
        // then share a node with covered pods, and its second copy would bring the other node back.
        let is_filler = |pod: &Pod| Role::of(pod).is_some() || pod.is_controlled_by("DaemonSet");
        let is_alone = |it: &(&Pod, &Node)| self.view.snapshot.pods_on(it.1).all(is_filler);
        let shares = |it: &&(&Pod, &Node)| holding.reservation.homes.contains_key(it.1.name());
        let anchors = if holders.iter().any(is_alone) {
            holders.iter().filter(shares).count().min(nodes)
        } else {
            0
        };
        for (index, (pod, _)) in holders.iter().enumerate().skip(needed) {
            if handed_over > 0 {
                self.delete(pod, Urgency::Urgent);
            } else if index >= nodes + anchors && self.has_lasted(pod, Misfit::Unneeded) {
                self.delete(pod, Urgency::Cleanup);
            }
        }

        let unplaced = needed.saturating_sub(holders.len());
        let mut missing = unplaced;
        for pod in &holding.pending {
            let is_outdated =
                holding.misfit(pod).is_some() && self.has_lasted(pod, Misfit::TooSmall);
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
    fn create(&mut self, holding: &Holding) -> bool {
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

        let homes = holding.fullest_homes(MOST_AVOIDED_NODES).into_iter();
        let homes = homes.filter_map(|name| view.snapshot.node(name)?.labels.get(HOSTNAME));
        let homes: Vec<_> = homes.collect();
        let mut preferences =
            pools::preferences(&pools::failing(view.snapshot, view.policy, view.now));
        preferences.extend(
            (!homes.is_empty())
                .then(|| pools::preference(vec![pools::rule(HOSTNAME, "NotIn", &homes)])),
        );
        self.changes.push(creation(headroom::placeholder(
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
        self.changes.push(deletion(pod).at(urgency));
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

    fn pull_images(&mut self, holdings: &Holdings) {
        let pullers = headroom::own_pods(self.view.snapshot, self.view.policy, Role::ImagePuller);
        let mut pullers: BTreeMap<_, _> = pullers.into_iter().map(|it| (it.name(), it)).collect();
        for holding in &holdings.all {
            for &(placeholder, node) in &holding.placed {
                let name = format!("{}-images", placeholder.name());
                let puller = pullers.remove(name.as_str());
                let change = self.pull_for(holding.reservation, (placeholder, node), name, puller);
                self.changes.extend(change);
            }
        }
        self.changes.extend(pullers.into_values().map(deletion));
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
            return Some(Change::new(&placeholder.meta, Request::MarkPulled(mark)));
        }
        let asked: BTreeSet<_> = puller.containers.images().collect();
        let misfit = match () {
            () if lacking.is_disjoint(&asked) => Misfit::Useless,
            () if !lacking.is_subset(&asked) => Misfit::TooSmall,
            // The kubelet has turned it away. It is tried again, but not at once.
            () if puller.state == PodState::Finished => Misfit::Unneeded,
            () => return None,
        };
        self.has_lasted(puller, misfit).then(|| deletion(puller))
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
