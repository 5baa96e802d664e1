//! Whose status a plan works out. The executor writes only a few at a time, so doing hundreds would only delay the drains.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashSet;

use crate::{
    api::Action,
    planner::{
        change::Change,
        interruptions::{OpenInterruption, State},
        memory::Turn,
        outcomes,
        view::View,
    },
    snapshot::Uid,
    time::Moment,
};

const STATUSES_PER_PLAN: usize = 32;

pub struct Turns<'a> {
    /// Those whose status this plan works out.
    taking: HashSet<&'a Uid>,
    in_force: HashSet<&'a Uid>,
    all: Vec<&'a Uid>,
}

impl<'a> Turns<'a> {
    /// Those with something to report go first, and among them those that have waited longest.
    pub fn give(
        view: &View,
        open: &[OpenInterruption<'a>],
        ended: impl Iterator<Item = &'a Uid>,
    ) -> Self {
        let last = |uid: &Uid| view.memory.notes.turns.get(uid);
        let next_count = |uid: &Uid| {
            let counted = view.memory.notes.outcomes.get(uid);
            counted.map_or(view.now, |it| outcomes::next_count(it, view.now))
        };
        let uid_of = |it: &OpenInterruption<'a>| &it.interruption.meta.uid;
        let mut all: Vec<_> = open.iter().map(uid_of).chain(ended).collect();
        all.sort_by_cached_key(|uid| {
            let is_quiet = last(uid).is_some_and(|it| !it.had_news) && next_count(uid) > view.now;
            (is_quiet, last(uid).map(|it| it.plan))
        });
        let in_force = open
            .iter()
            .filter(|it| matches!(it.state, State::Active { .. }));
        // A pod that went before the first count would be missing from the outcomes.
        let cannot_wait = in_force.clone().filter(|it| {
            let is_closed = !it.cordons() || it.node.is_some_and(|node| node.is_marked());
            let was_seen = last(uid_of(it)).is_some_and(|it| it.was_in_force);
            it.action >= Action::Surge && is_closed && !was_seen && !it.interruption.has_begun()
        });
        let mut taking: HashSet<_> = cannot_wait.map(uid_of).collect();
        for uid in &all {
            // A cleanup ends with the first plan that has no changes.
            if taking.len() < STATUSES_PER_PLAN || view.policy.winding_down {
                taking.insert(uid);
            }
        }
        let turns = Self {
            taking,
            in_force: in_force.map(uid_of).collect(),
            all,
        };
        if let Some(time) = turns.postponed().map(next_count).min() {
            view.reached(time.max(view.now.plus(Duration::from_millis(1))));
        }
        turns
    }

    pub fn has(&self, interruption: &Uid) -> bool {
        self.taking.contains(interruption)
    }

    pub fn postponed(&self) -> impl Iterator<Item = &'a Uid> {
        self.all.iter().copied().filter(|uid| !self.has(uid))
    }

    /// For the leader's memory, given the statuses that are to be written.
    pub fn finish(self, view: &View, writes: &[Change]) -> BTreeMap<Uid, Turn> {
        let before = &view.memory.notes.turns;
        let plan = before.values().map(|it| it.plan + 1).max().unwrap_or(0);
        let written: HashSet<_> = writes.iter().map(|it| &it.subject.uid).collect();
        let turn = |uid: &Uid| match self.has(uid) {
            true => Some(Turn {
                plan,
                was_in_force: self.in_force.contains(uid),
                had_news: written.contains(uid),
            }),
            false => before.get(uid).copied(),
        };
        let all = self.all.iter().copied();
        all.filter_map(|uid| Some((uid.clone(), turn(uid)?)))
            .collect()
    }
}
