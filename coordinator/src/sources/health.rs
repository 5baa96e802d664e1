//! Each source's health: its metrics, and a log line when it fails or recovers.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use prometheus::{
    GaugeVec, IntCounterVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use tokio::time::Instant;
use tracing::{debug, info, warn};

use crate::telemetry::{counters, register};

/// A source that keeps failing is logged again after this long.
const REMINDER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Health {
    sources: Arc<Mutex<BTreeMap<&'static str, State>>>,
    age: GaugeVec,
    errors: IntCounterVec,
}

struct State {
    last_good: Instant,
    failure_logged: Option<Instant>,
}

/// Reports one source's polls to [`Health`]. Dropping it removes the source's age metric.
pub(crate) struct PollTracker {
    health: Health,
    source: &'static str,
}

impl Health {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let age = Opts::new(
            "predrain_source_last_success_age_seconds",
            "Time since the source last gave a good answer, or since it was started.",
        );
        let name = "predrain_source_errors_total";
        let help =
            "Failures of a source, by stage: poll, parse (an entry was skipped), store or answer.";
        let health = Self {
            sources: Arc::default(),
            age: GaugeVec::new(age, &["source"])?,
            errors: counters(registry, name, help, &["source", "stage"])?,
        };
        register(registry, Ok(health))
    }

    pub(crate) fn tracker(&self, source: &'static str) -> PollTracker {
        self.reset(source);
        self.errors.with_label_values(&[source, "poll"]).inc_by(0);
        PollTracker {
            health: self.clone(),
            source,
        }
    }

    pub(crate) fn age(&self, source: &str) -> Option<Duration> {
        self.sources()
            .get(source)
            .map(|state| state.last_good.elapsed())
    }

    pub(crate) fn count(&self, source: &str, stage: &str) {
        self.errors.with_label_values(&[source, stage]).inc();
    }

    pub(crate) fn store_failed(&self, source: &str, error: &anyhow::Error) {
        self.count(source, "store");
        warn!(
            source,
            error = format!("{error:#}"),
            "cannot store a notice; trying again"
        );
    }

    /// Returns the previous state.
    fn reset(&self, source: &'static str) -> Option<State> {
        let fresh = State {
            last_good: Instant::now(),
            failure_logged: None,
        };
        self.sources().insert(source, fresh)
    }

    fn sources(&self) -> MutexGuard<'_, BTreeMap<&'static str, State>> {
        self.sources.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Health {
    fn desc(&self) -> Vec<&Desc> {
        self.age.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.age.reset();
        for (source, state) in self.sources().iter() {
            self.age
                .with_label_values(&[source])
                .set(state.last_good.elapsed().as_secs_f64());
        }
        self.age.collect()
    }
}

impl PollTracker {
    pub(crate) fn succeeded(&self) {
        let before = self.health.reset(self.source);
        if before.is_some_and(|state| state.failure_logged.is_some()) {
            info!(source = self.source, "the source answers again");
        }
    }

    pub(crate) fn failed(&self, error: impl Display) {
        self.health.count(self.source, "poll");
        let error = format!("{error:#}");
        match self.health.sources().get_mut(self.source) {
            Some(state)
                if state
                    .failure_logged
                    .is_none_or(|logged| logged.elapsed() >= REMINDER) =>
            {
                state.failure_logged = Some(Instant::now());
                warn!(
                    source = self.source,
                    error, "cannot read the source; its notices stand, and polling goes on"
                );
            }
            _ => debug!(source = self.source, error, "still cannot read the source"),
        }
    }
}

impl Drop for PollTracker {
    fn drop(&mut self) {
        self.health.sources().remove(self.source);
    }
}
