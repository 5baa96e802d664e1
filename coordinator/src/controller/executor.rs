//! The loop: plan, start the changes that can start, and plan again when anything has happened.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, warn};

use super::{
    Cache, Events, Metrics,
    writes::{Failure, Writer},
};
use crate::{
    config::Config,
    planner::{self, Change, Lane, Request},
    snapshot::{Setback, Step, Uid},
    time::Moment,
};

const MAX_WRITES: usize = 48;
const MAX_HOOK_CALLS: usize = 64;
/// Above the 10 s that someone's admission webhook may take by default.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// After a success, the time for the cache to show it before the very same request is sent again.
const COOL_DOWN: Duration = Duration::from_millis(250);
/// The planner often stops asking because of a setback, so the setback has to outlast the asking.
const REMEMBER_FOR: Duration = Duration::from_secs(60);
/// Also bounds the harm of a wall clock that jumps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Executor {
    writer: Arc<Writer>,
    cache: Cache,
    config: Arc<Config>,
    events: Events,
    metrics: Metrics,
}

/// The last try at one step on one object.
struct Attempt {
    namespace: Arc<str>,
    ended: Instant,
    outcome: Outcome,
}

enum Outcome {
    Done(Request),
    Failed { times: u32, retry_at: Instant },
}

#[derive(Default)]
struct Ledger {
    running: HashMap<(Uid, Step), Lane>,
    attempts: HashMap<(Uid, Step), Attempt>,
}

impl Executor {
    pub fn new(
        client: Client,
        cache: Cache,
        config: Arc<Config>,
        events: Events,
        metrics: Metrics,
    ) -> anyhow::Result<Self> {
        Ok(Self { writer: Writer::new(client, cache.clone())?.into(), cache, config, events, metrics })
    }

    /// Runs until there is nothing to change and `is_finished` agrees. Dropping it at any point is safe.
    pub async fn run(&self, is_finished: impl Fn() -> bool) {
        self.cache.update(|snapshot| snapshot.setbacks.clear());
        let mut changed = self.cache.changes();
        let mut ledger = Ledger::default();
        let mut running = FuturesUnordered::new();
        loop {
            self.forget_old_attempts(&mut ledger);
            changed.mark_unchanged();
            let (began, now) = (Instant::now(), Timestamp::now());
            let plan = self.cache.read(|snapshot| planner::plan(snapshot, &self.config, now));
            if plan.changes.is_empty() && running.is_empty() && is_finished() {
                return;
            }
            self.events.record_standing(plan.notes);
            ledger.retry_evictions_in(&self.cache.take_opened_budgets());

            let due = began + plan.wake.map_or(LONGEST_SLEEP, |wake| wake.after(now).min(LONGEST_SLEEP));
            let (starting, next_retry) = ledger.admit(plan.changes);
            running.extend(starting.into_iter().map(|change| self.start(change)));
            // On a busy cluster, planning may take half the time at most. The rest is for requests and webhooks.
            let earliest = Instant::now() + began.elapsed();

            let mut finished = Vec::new();
            tokio::select! {
                Some(result) = running.next() => finished.push(result),
                _ = changed.changed() => {}
                () = sleep_until(next_retry.map_or(due, |retry| retry.min(due))) => {}
            }
            while earliest > Instant::now() + Duration::from_millis(1) {
                tokio::select! {
                    Some(result) = running.next() => finished.push(result),
                    () = sleep_until(earliest) => {}
                }
            }
            while let Some(Some(result)) = running.next().now_or_never() {
                finished.push(result);
            }
            for (change, result) in finished {
                self.conclude(&mut ledger, change, result);
            }
        }
    }

    /// The request outlives the loop, so that a write under way at a hand-over still gets its Event.
    fn start(&self, change: Change) -> impl Future<Output = (Change, Result<(), Failure>)> + use<> {
        let (executor, change, awaited) = (self.clone(), Arc::new(change), self.events.await_more());
        let task = tokio::spawn({
            let change = change.clone();
            async move {
                let _awaited = awaited;
                executor.attempt(&change).await
            }
        });
        task.map(|joined| {
            (
                Arc::unwrap_or_clone(change),
                joined.unwrap_or_else(|error| Err(Failure::Broken(error.to_string()))),
            )
        })
    }

    async fn attempt(&self, change: &Change) -> Result<(), Failure> {
        match timeout(REQUEST_TIMEOUT, self.writer.make(change)).await {
            Ok(Ok(notes)) => {
                self.events.record(change.notes.iter().cloned().chain(notes));
                self.metrics.count_change(&change.request);
                Ok(())
            }
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::Broken("the request timed out".into())),
        }
    }

    fn conclude(&self, ledger: &mut Ledger, change: Change, result: Result<(), Failure>) {
        let (step, object, now) = (change.request.step(), &change.subject.key, Instant::now());
        let id = (change.subject.uid.clone(), step);
        ledger.running.remove(&id);
        let outcome = match result {
            Ok(()) => {
                debug!(?step, %object, "done");
                self.cache.update(|snapshot| drop(snapshot.setbacks.remove(&id)));
                Outcome::Done(change.request)
            }
            Err(failure) => {
                let times = match ledger.attempts.get(&id) {
                    Some(Attempt { outcome: Outcome::Failed { times, .. }, .. }) => times.saturating_add(1),
                    _ => 1,
                };
                let (message, refused) = (failure.to_string(), matches!(failure, Failure::Refused(_)));
                let is_routine = matches!(failure, Failure::Outdated(_) | Failure::NotYet(_))
                    || (refused && step == Step::Evict);
                if is_routine {
                    debug!(?step, %object, reason = message, "not yet");
                } else {
                    self.metrics.count_failure(step);
                    if times.is_power_of_two() {
                        warn!(?step, %object, error = message, times, "a request failed; trying again");
                    }
                }
                self.cache.update(|snapshot| {
                    let same = snapshot
                        .setbacks
                        .get(&id)
                        .filter(|last| step != Step::CallHook || last.message == message);
                    let since = same.map_or_else(Timestamp::now, |last| last.since);
                    snapshot.setbacks.insert(id.clone(), Setback { message, refused, since });
                });
                Outcome::Failed { times, retry_at: now + back_off(&failure, times) }
            }
        };
        ledger.attempts.insert(id, Attempt { namespace: change.subject.key.namespace, ended: now, outcome });
    }

    fn forget_old_attempts(&self, ledger: &mut Ledger) {
        let is_old = |attempt: &Attempt| match attempt.outcome {
            Outcome::Done(_) => attempt.ended.elapsed() > COOL_DOWN,
            Outcome::Failed { .. } => attempt.ended.elapsed() > REMEMBER_FOR,
        };
        for (id, attempt) in ledger.attempts.extract_if(|_, attempt| is_old(attempt)) {
            if matches!(attempt.outcome, Outcome::Failed { .. }) {
                self.cache.update(|snapshot| drop(snapshot.setbacks.remove(&id)));
            }
        }
    }
}

impl Ledger {
    /// Picks the changes that may start now, and says when one that is held back may.
    fn admit(&mut self, changes: Vec<Change>) -> (Vec<Change>, Option<Instant>) {
        let mut busy: HashSet<_> = self.running.values().cloned().collect();
        let mut hook_calls = self.running.keys().filter(|(_, step)| *step == Step::CallHook).count();
        let (mut starting, mut retries, now) = (Vec::new(), Vec::new(), Instant::now());
        for change in changes {
            let id = (change.subject.uid.clone(), change.request.step());
            let is_hook = id.1 == Step::CallHook;
            let is_full = if is_hook {
                hook_calls >= MAX_HOOK_CALLS
            } else {
                self.running.len() - hook_calls >= MAX_WRITES
            };
            if is_full || busy.contains(&change.lane) || self.running.contains_key(&id) {
                continue;
            }
            let not_before = self.attempts.get(&id).and_then(|attempt| match &attempt.outcome {
                Outcome::Done(request) => (*request == change.request).then_some(attempt.ended + COOL_DOWN),
                Outcome::Failed { retry_at, .. } => Some(*retry_at),
            });
            if let Some(later) = not_before.filter(|time| *time > now) {
                retries.push(later);
                continue;
            }
            hook_calls += usize::from(is_hook);
            busy.insert(change.lane.clone());
            self.running.insert(id, change.lane.clone());
            starting.push(change);
        }
        (starting, retries.into_iter().min())
    }

    fn retry_evictions_in(&mut self, namespaces: &BTreeSet<Arc<str>>) {
        for (_, attempt) in self.attempts.iter_mut().filter(|((_, step), _)| *step == Step::Evict) {
            if let Outcome::Failed { retry_at, .. } = &mut attempt.outcome
                && namespaces.contains(&attempt.namespace)
            {
                *retry_at = attempt.ended;
            }
        }
    }
}

/// Capped well inside the margin before a deadline.
fn back_off(failure: &Failure, times: u32) -> Duration {
    let first = if matches!(failure, Failure::Outdated(_)) { 10 } else { 100 };
    Duration::from_millis(first << times.saturating_sub(1).min(8)).min(Duration::from_secs(if times < 120 {
        1
    } else {
        2
    }))
}
