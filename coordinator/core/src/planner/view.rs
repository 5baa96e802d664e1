//! The inputs of one plan.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;

use super::{change::Step, memory::Memory};
use crate::{
    api::{marks::DO_NOT_DISRUPT, settings},
    policy::Policy,
    snapshot::{Pod, Snapshot, Uid},
    time::{HumanDuration, Moment},
};

/// How long a step may keep failing before the steps behind it stop waiting for it.
const FAILING_STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// Over 500 years.
const NEVER: u64 = u64::MAX;

pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub memory: &'a Memory,
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// In nanoseconds from `now`.
    wake: AtomicU64,
}

impl<'a> View<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        memory: &'a Memory,
        policy: &'a Policy,
        now: Timestamp,
    ) -> Self {
        Self {
            snapshot,
            memory,
            policy,
            now,
            wake: NEVER.into(),
        }
    }

    /// Whether `time` has come. If not, the plan asks to be made again then, so no timer can be forgotten.
    pub fn reached(&self, time: Timestamp) -> bool {
        let wait = time.after(self.now).as_nanos().try_into().unwrap_or(NEVER);
        // Reading first spares the cores from taking the value from each other.
        if (1..self.wake.load(Relaxed)).contains(&wait) {
            self.wake.fetch_min(wait, Relaxed);
        }
        time <= self.now
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let wait = self.wake.load(Relaxed);
        (wait != NEVER).then(|| self.now.plus(Duration::from_nanos(wait)))
    }

    /// Whether the step is refused, or has been failing for so long that others stop waiting for it.
    pub fn has_failed(&self, uid: &Uid, step: Step) -> bool {
        let failure = self.memory.failure(uid, step);
        failure.is_some_and(|failure| {
            failure.refused || self.reached(failure.since.plus(FAILING_STEP_TIMEOUT))
        })
    }

    /// Karpenter's annotation: `true`, or a duration from the pod's start.
    pub fn asks_not_to_be_disrupted(&self, pod: &Pod) -> bool {
        pod.own_annotation(DO_NOT_DISRUPT).is_some_and(|value| {
            match value.parse::<HumanDuration>() {
                Ok(period) => !self.reached(pod.meta.created.plus(period.0)),
                Err(_) => settings::boolean(&value) == Some(true),
            }
        })
    }
}
