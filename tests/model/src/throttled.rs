//! The model's predrain under the real throttle, where a request is in flight between its start and its answer.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{pacing::Leader, time::Moment, world::World};

/// Stands for the start of time on the throttle's clock. Only differences from it are used.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

impl World {
    pub fn clocks(&self) -> (Instant, Timestamp) {
        (*ORIGIN + self.now.after(Self::at(-3600)), self.now)
    }

    /// One round of the executor's loop. Returns when it wants the next.
    pub fn start_requests(&mut self) -> Timestamp {
        let (instant, now) = self.clocks();
        self.leader.memory_at(instant);
        let plan = self.plan();
        let round = self
            .leader
            .begin(plan, &BTreeSet::new(), (instant, now), instant);
        self.in_flight.extend(round.starting);
        now.plus(round.latest_next - instant)
    }

    pub fn land_requests(&mut self) {
        for change in std::mem::take(&mut self.in_flight) {
            self.submit(&change);
        }
    }

    /// As `run_until`, with the throttle's pauses and places. Each round of requests takes a few milliseconds.
    pub fn run_throttled_until(&mut self, second: i64) {
        while self.now < Self::at(second) {
            let revision = self.revision;
            self.run_kubernetes();
            self.catch_up();
            let next_round = self.start_requests();
            let is_busy = !self.in_flight.is_empty() || self.revision != revision;
            self.land_requests();
            let soonest = self.now.plus(Duration::from_millis(5));
            let timers = self
                .next_kubelet_event()
                .into_iter()
                .chain(self.next_retries());
            let next = timers
                .filter(|it| *it > self.now)
                .fold(next_round, Timestamp::min);
            self.now = if is_busy {
                soonest
            } else {
                next.min(Self::at(second)).max(soonest)
            };
        }
    }

    /// The leader dies, and its requests with it. The next one knows only what is stored.
    pub fn change_leader(&mut self) {
        self.in_flight.clear();
        self.leader = Leader::default();
        self.leader.memory.began = Some(self.now);
    }
}
