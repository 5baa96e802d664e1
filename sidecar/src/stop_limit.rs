//! The time by which the controller wants a terminating pod's app to get SIGTERM.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use predrain_sidecar::protocol::Stop;

pub struct StopLimit {
    /// Without it, nobody is believed.
    pod_uid: Option<String>,
    at: Cell<Option<Instant>>,
}

impl StopLimit {
    pub fn new(pod_uid: Option<String>) -> Self {
        Self {
            pod_uid: pod_uid.filter(|it| !it.is_empty()),
            at: Cell::new(None),
        }
    }

    /// Says whether the caller was believed.
    pub fn set(&self, stop: &Stop) -> bool {
        let is_believed = self.pod_uid.as_ref() == Some(&stop.pod_uid);
        if is_believed {
            let within = Duration::from_millis(stop.within_millis.into());
            self.at.set(Some(Instant::now() + within));
        }
        is_believed
    }

    pub fn is_reached(&self) -> bool {
        self.at.get().is_some_and(|at| at <= Instant::now())
    }
}
