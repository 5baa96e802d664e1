//! When the leader plans, and which of a plan's changes it starts. The executor and the model both run this.

mod throttle;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use self::throttle::Throttle;
use crate::{
    planner::{Change, Memory, Plan, RequestError, Step},
    time::Moment,
};

/// Also bounds the harm of a wall clock that jumps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// While so many requests are unanswered, planning sooner would not get more done.
const BACKLOG: usize = 24;
const REST_BEHIND_BACKLOG: Duration = Duration::from_millis(100);

/// One moment, on the clock that timers use and on the planner's.
type Clocks = (Instant, Timestamp);

/// All that a leader keeps in its process.
#[derive(Default)]
pub struct Leader {
    pub memory: Memory,
    throttle: Throttle,
}

pub struct Round {
    pub starting: Vec<Change>,
    /// Whether writes are under way that Events should make way for.
    pub has_urgent_writes: bool,
    /// When to plan again, even if nothing happens.
    pub latest_next: Instant,
    ended: Instant,
    took: Duration,
}

impl Round {
    /// On a busy cluster, planning may take half the time at most. The rest is for requests and webhooks.
    pub fn earliest_next(&self, requests_running: usize) -> Instant {
        match requests_running < BACKLOG {
            true => self.ended + self.took,
            false => self.ended + self.took.max(REST_BEHIND_BACKLOG),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum RequestEnd {
    Done,
    /// Part of a healthy drain, and so neither counted nor warned of.
    NotYet,
    Failed {
        times: u32,
    },
}

impl Leader {
    /// For the next plan.
    pub fn memory_at(&mut self, now: Instant) -> &Memory {
        for id in self.throttle.forget_old_attempts(now) {
            self.memory.failures.remove(&id);
        }
        &self.memory
    }

    pub fn begin(
        &mut self,
        plan: Plan,
        opened_budgets: &BTreeSet<Arc<str>>,
        (began, time): Clocks,
        now: Instant,
    ) -> Round {
        self.memory.notes = plan.notes;
        self.throttle.retry_evictions_in(opened_budgets);
        let sleep = plan.wake.map_or(LONGEST_SLEEP, |wake| wake.after(time));
        let due = began + sleep.min(LONGEST_SLEEP);
        let (starting, next_retry) = self.throttle.admit(plan.changes, now);
        Round {
            starting,
            has_urgent_writes: self.throttle.has_urgent_writes(),
            latest_next: next_retry.map_or(due, |retry| retry.min(due)),
            ended: now,
            took: now - began,
        }
    }

    pub fn end(
        &mut self,
        change: Change,
        result: Result<(), RequestError>,
        (now, time): Clocks,
    ) -> RequestEnd {
        let (id, error) = (change.id(), result.as_ref().err());
        self.memory.record(&change, error, time);
        self.throttle.end(change, error, now);
        match error {
            None => RequestEnd::Done,
            Some(RequestError::Outdated(_) | RequestError::NotYet(_)) => RequestEnd::NotYet,
            Some(RequestError::Refused(_) | RequestError::Budget(_)) if id.1 == Step::Evict => {
                RequestEnd::NotYet
            }
            Some(_) => RequestEnd::Failed {
                times: self.throttle.failures(&id),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        planner::Request,
        snapshot::{Key, Meta},
    };

    const TIME: Timestamp = Timestamp::UNIX_EPOCH;
    const SECOND: Duration = Duration::from_secs(1);

    fn change(request: Request) -> Change {
        let key = Key::new("shop", "web-1");
        Change::new(
            &Meta {
                key,
                ..Meta::default()
            },
            request,
        )
    }

    fn eviction() -> Change {
        change(Request::Evict(None))
    }

    fn refusal() -> Result<(), RequestError> {
        Err(RequestError::Refused("no".into()))
    }

    /// A round whose plan asks for the eviction.
    fn ask(leader: &mut Leader, opened: &[&str], now: Instant) -> Round {
        let plan = Plan {
            changes: vec![eviction()],
            ..Plan::default()
        };
        let opened = opened.iter().map(|name| (*name).into()).collect();
        leader.begin(plan, &opened, (now, TIME), now)
    }

    #[test]
    fn the_loop_wakes_when_the_plan_asks_and_rests_as_long_as_it_planned() {
        let began = Instant::now();
        for (wake, sleep) in [
            (Some(TIME.plus(3 * SECOND)), 3 * SECOND),
            (Some(TIME.minus(SECOND)), Duration::ZERO),
            (Some(Timestamp::MAX), LONGEST_SLEEP),
            (None, LONGEST_SLEEP),
        ] {
            let plan = Plan {
                wake,
                ..Plan::default()
            };
            let round =
                Leader::default().begin(plan, &BTreeSet::new(), (began, TIME), began + SECOND);
            assert_eq!(
                (round.latest_next, round.earliest_next(0)),
                (began + sleep, began + 2 * SECOND)
            );
        }
    }

    #[test]
    fn the_loop_rests_longer_only_while_many_requests_are_unanswered() {
        let now = Instant::now();
        let round = ask(&mut Leader::default(), &[], now);
        assert_eq!(round.earliest_next(BACKLOG - 1), now);
        assert_eq!(round.earliest_next(BACKLOG), now + REST_BEHIND_BACKLOG);
    }

    #[test]
    fn a_request_is_not_repeated_while_it_runs_nor_until_the_cache_could_show_it() {
        let now = Instant::now();
        let leader = &mut Leader::default();
        assert_eq!(ask(leader, &[], now).starting.len(), 1);
        assert!(ask(leader, &[], now).starting.is_empty());
        assert_eq!(
            leader.end(eviction(), Ok(()), (now, TIME)),
            RequestEnd::Done
        );
        let held = ask(leader, &[], now);
        assert!(held.starting.is_empty() && held.latest_next < now + SECOND);
        assert_eq!(ask(leader, &[], held.latest_next).starting.len(), 1);
    }

    #[test]
    fn a_refused_eviction_is_tried_at_once_when_a_budget_of_its_namespace_opens() {
        let now = Instant::now();
        let leader = &mut Leader::default();
        leader.end(eviction(), refusal(), (now, TIME));
        assert!(ask(leader, &["other"], now).starting.is_empty());
        assert_eq!(ask(leader, &["shop"], now).starting.len(), 1);
    }

    #[test]
    fn only_what_a_healthy_drain_would_not_meet_counts_as_a_failure() {
        let clocks = (Instant::now(), TIME);
        let leader = &mut Leader::default();
        let deletion = || change(Request::DeletePod(None));
        for (change, result, outcome) in [
            (eviction(), refusal(), RequestEnd::NotYet),
            (
                eviction(),
                Err(RequestError::Outdated("".into())),
                RequestEnd::NotYet,
            ),
            (deletion(), refusal(), RequestEnd::Failed { times: 1 }),
            (
                deletion(),
                Err(RequestError::Broken("".into())),
                RequestEnd::Failed { times: 2 },
            ),
            (deletion(), Ok(()), RequestEnd::Done),
            (deletion(), refusal(), RequestEnd::Failed { times: 1 }),
        ] {
            assert_eq!(leader.end(change, result, clocks), outcome);
        }
    }

    #[test]
    fn the_planner_knows_of_a_failure_until_a_success_or_for_a_minute() {
        let now = Instant::now();
        let leader = &mut Leader::default();
        leader.end(eviction(), refusal(), (now, TIME));
        assert_eq!(leader.memory_at(now + 60 * SECOND).failures.len(), 1);
        assert!(leader.memory_at(now + 61 * SECOND).failures.is_empty());
        leader.end(eviction(), refusal(), (now, TIME));
        leader.end(eviction(), Ok(()), (now, TIME));
        assert!(leader.memory_at(now).failures.is_empty());
    }
}
