//! How long a pod can wait for its replacement, and how long it needs in order to stop.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{marks, settings::Settings},
    snapshot::{DEFAULT_GRACE, Pod},
    time::Moment,
};

/// Time for the eviction itself, and for clocks that disagree.
pub const MARGIN: Duration = Duration::from_secs(3);
/// What a move takes beyond the start-up: creating and scheduling the replacement, and timestamps in whole seconds.
pub const REACTION: Duration = Duration::from_secs(2);
/// What an app is left to stop in after its `preStop` sleep, at the least.
pub const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// How long the pod needs from eviction to gone, under a notice of the given length.
pub fn reserve(pod: &Pod, settings: &Settings, notice: Duration) -> Duration {
    let injected_over = pod
        .annotations
        .get(marks::TEMPLATE_GRACE_PERIOD)
        .and_then(|seconds| seconds.parse().ok());
    // Kubernetes' default says nothing about the app, and would use up all of a 30 s notice.
    let is_default = injected_over.map_or(pod.grace, Duration::from_secs) == DEFAULT_GRACE;
    let grace = if is_default {
        pod.grace.min(notice / 3)
    } else {
        pod.grace
    };
    let least = match pod.pre_stop_sleep {
        Duration::ZERO => Duration::ZERO,
        // The kubelet ends the hook with the grace period.
        sleep => sleep.min(pod.grace).saturating_add(TIME_TO_STOP),
    };
    settings.shutdown_time.unwrap_or(grace.max(least))
}

/// When the pod is evicted at the latest, so that it is gone by the deadline.
pub fn cut_off(
    pod: &Pod,
    settings: &Settings,
    noticed_at: Timestamp,
    deadline: Timestamp,
) -> Timestamp {
    deadline
        .minus(reserve(pod, settings, deadline.after(noticed_at)))
        .minus(MARGIN)
}

/// How long the pod can wait before its cut-off, under a notice of this length.
pub fn wait_under(pod: &Pod, settings: &Settings, notice: Duration) -> Duration {
    let start = Timestamp::UNIX_EPOCH;
    cut_off(pod, settings, start, start.plus(notice)).after(start)
}

/// How much longer the old pod would have to wait for a replacement with this start-up. Zero means in time.
pub fn shortfall(start_up: Duration, wait: Duration) -> Duration {
    start_up.saturating_add(REACTION).saturating_sub(wait)
}

/// The figure that people are shown: the longest start-up without a [`shortfall`].
pub fn longest_start_up(wait: Duration) -> Duration {
    wait.saturating_sub(REACTION)
}
