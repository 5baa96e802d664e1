//! What a source has reported, before it becomes an `Interruption`.

use std::{collections::BTreeSet, fmt, time::Duration};

use jiff::Timestamp;

use crate::api::{Cause, Interruption};

/// The longest event ID that is kept. A Health event's ARN is the longest that a cloud sends.
const MAX_EVENT_ID: usize = 253;
/// The most events that are stored from one reading. A machine has two or three at worst.
const MAX_EVENTS: usize = 10;
/// EC2's metadata has at most one rebalance recommendation, without an ID. Its time can't serve as one, since Amazon's
/// mock returns the time of the request.
pub(super) const REBALANCE_EVENT_ID: &str = "rebalance";

/// Where a signal came from. Its name is the `source` of an `Interruption` and a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    AwsSpot,
    AwsRebalance,
    AwsMaintenance,
    AwsLifecycleState,
    AwsQueueSpot,
    AwsQueueRebalance,
    AwsLifecycleHook,
    AwsStateChange,
    AwsHealth,
    AzureScheduledEvents,
    AzureEventGrid,
    GcpPreempted,
    GcpMaintenanceEvent,
    GcpUpcomingMaintenance,
    NodeCondition,
}

impl Source {
    pub fn is_source_of(self, interruption: &Interruption) -> bool {
        interruption.spec.source.as_deref() == Some(self.name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AwsSpot => "aws-spot",
            Self::AwsRebalance => "aws-rebalance",
            Self::AwsMaintenance => "aws-maintenance",
            Self::AwsLifecycleState => "aws-lifecycle-state",
            Self::AwsQueueSpot => "aws-queue-spot",
            Self::AwsQueueRebalance => "aws-queue-rebalance",
            Self::AwsLifecycleHook => "aws-lifecycle-hook",
            Self::AwsStateChange => "aws-state-change",
            Self::AwsHealth => "aws-health",
            Self::AzureScheduledEvents => "azure-scheduled-events",
            Self::AzureEventGrid => "azure-event-grid",
            Self::GcpPreempted => "gcp-preempted",
            Self::GcpMaintenanceEvent => "gcp-maintenance-event",
            Self::GcpUpcomingMaintenance => "gcp-upcoming-maintenance",
            Self::NodeCondition => "node-condition",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// When the cloud says that it will act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// It doesn't say.
    Unstated,
    /// At this time. A later report may move it either way, but a preemption's only earlier.
    At(Timestamp),
    /// This long after the first report. Repeats don't move it.
    Within(Duration),
    /// It has begun, so the deadline is now unless it was earlier.
    Started,
}

/// One event about one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    pub source: Source,
    /// Unique among the source's events on this machine.
    pub event_id: String,
    pub cause: Cause,
    pub due: Due,
    /// When the cloud issued it, where the cloud says.
    pub issued_at: Option<Timestamp>,
    /// When it ends by itself, for sources that may never report the end.
    pub expires_at: Option<Timestamp>,
}

impl Signal {
    pub fn new(source: Source, event_id: &str, cause: Cause, due: Due) -> Self {
        Self {
            source,
            event_id: printable(event_id, MAX_EVENT_ID),
            cause,
            due,
            issued_at: None,
            expires_at: None,
        }
    }

    /// An EC2 instance's stop. All have one event ID, so that `stopping` and `stopped` make one `Interruption`.
    pub fn instance_stop() -> Self {
        Self::new(
            Source::AwsStateChange,
            "stop",
            Cause::Termination,
            Due::Started,
        )
    }

    /// The rebalance recommendation in an EC2 instance's metadata.
    pub fn rebalance_recommendation() -> Self {
        Self::new(
            Source::AwsRebalance,
            REBALANCE_EVENT_ID,
            Cause::Rebalance,
            Due::Unstated,
        )
    }

    pub fn issued_at(self, issued_at: Option<Timestamp>) -> Self {
        Self { issued_at, ..self }
    }
}

/// Everything that one source says about one machine at one moment. An event that it omits has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub signals: Vec<Signal>,
    pub skipped: Vec<Skipped>,
}

/// A list entry that could not be parsed. Its event must not be taken to have ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub event_id: Option<String>,
    pub reason: Unreadable,
}

impl Reading {
    pub fn of(signal: Signal) -> Self {
        Self {
            signals: vec![signal],
            skipped: Vec::new(),
        }
    }

    pub fn skip(&mut self, event_id: Option<&str>, reason: Unreadable) {
        self.skipped.push(Skipped {
            event_id: event_id.map(|id| printable(id, MAX_EVENT_ID)),
            reason,
        });
    }

    pub fn most_severe_cause(&self) -> Option<Cause> {
        self.signals.iter().map(|signal| signal.cause).min()
    }

    /// The signals to store: one for each event, the most severe first.
    pub(super) fn signals_to_store(&self) -> Vec<&Signal> {
        let (mut signals, mut seen) = (Vec::from_iter(&self.signals), BTreeSet::new());
        signals.retain(|signal| seen.insert(signal.event_id.clone()));
        signals.sort_by_key(|signal| signal.cause);
        signals.truncate(MAX_EVENTS);
        signals
    }

    /// Whether this reading proves that the event is over.
    pub fn rules_out(&self, event_id: &str) -> bool {
        self.signals
            .iter()
            .all(|signal| signal.event_id != event_id)
            && self
                .skipped
                .iter()
                .all(|entry| entry.event_id.as_deref().is_some_and(|id| id != event_id))
    }
}

/// Why a reply or a message could not be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl Unreadable {
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(printable(&reason.to_string(), 300))
    }
}

/// Untrusted text, cut to `limit` characters and without control characters.
pub fn printable(text: &str, limit: usize) -> String {
    text.chars()
        .take(limit)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
