//! What a queue message says, whichever cloud sent it.

use jiff::Timestamp;

use super::machine::Machine;
use crate::{
    api::Cause,
    notices::lifecycle::HookAction,
    notices::signal::{Due, Signal, Source},
    snapshot::Node,
    time::Moment,
};

/// An update about one machine. A message yields any number of these, and none if it is irrelevant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub machine: Machine,
    pub update: Update,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    Announced(Signal),
    /// A termination that waits for an answer.
    Hooked(Signal, HookAction),
    /// Completed or cancelled.
    Over(Signal),
    /// The machine started or left a warm pool at this time, which ends any earlier stop.
    Running(Timestamp),
}

/// The key for rate limiting. An update that ends an event has no cause.
pub(super) type Topic = (Source, Option<Cause>);

impl Update {
    pub(super) fn topic(&self) -> Topic {
        match self {
            Self::Announced(signal) | Self::Hooked(signal, _) => {
                (signal.source, Some(signal.cause))
            }
            Self::Over(signal) => (signal.source, None),
            Self::Running(_) => (Source::AwsStateChange, None),
        }
    }
}

/// Whether the Node became Ready after this stop was due. With a queue backlog, the stop of a restarted instance
/// can arrive long before the message that it is running again.
pub(super) fn is_stale_stop(signal: &Signal, node: &Node) -> bool {
    let stopped_at = match (signal.source, signal.due) {
        (Source::AwsStateChange, _) => signal.issued_at,
        (Source::AwsQueueSpot, Due::Within(notice)) => {
            signal.issued_at.map(|issued| issued.plus(notice))
        }
        _ => None,
    };
    node.ready && stopped_at.is_some() && stopped_at < node.ready_changed
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1 as core;
    use serde_json::json;

    use super::*;
    use crate::sources::testing::at;

    #[test]
    fn a_stop_is_stale_only_if_the_node_came_up_after_it() {
        let spot = Signal::new(
            Source::AwsQueueSpot,
            "e",
            Cause::Preemption,
            Due::Within(Duration::from_mins(2)),
        );
        let hook = Signal::new(
            Source::AwsLifecycleHook,
            "t",
            Cause::Termination,
            Due::Unstated,
        );
        for (signal, status, since, outlived) in [
            (Signal::instance_stop(), "True", "09:00", false),
            (Signal::instance_stop(), "True", "10:01", true),
            (Signal::instance_stop(), "Unknown", "10:01", false),
            (spot.clone(), "True", "10:01", false),
            (spot, "True", "10:03", true),
            (hook, "True", "10:30", false),
        ] {
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": format!("2027-03-02T{since}:00Z")});
            let node =
                serde_json::from_value::<core::Node>(json!({"status": {"conditions": [ready]}}));
            let node = Node::from(node.unwrap());
            let signal = signal.issued_at(Some(at("2027-03-02T10:00:00Z")));
            assert_eq!(
                is_stale_stop(&signal, &node),
                outlived,
                "{} with Ready {status} since {since}",
                signal.source
            );
        }
    }
}
