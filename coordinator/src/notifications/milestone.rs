//! Which messages an Interruption calls for.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    api::{Action, Harm, Interruption, InterruptionStatus, Phase, conditions},
    time::Moment,
};

/// Interruptions that finished longer ago are skipped, so a new or recovered receiver gets no backlog.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// How long the status may lag behind a pod becoming Ready.
const LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Milestone {
    Noticed,
    Stalled,
    Drained,
    Missed,
    Ended,
    Recovered,
}

impl Milestone {
    pub const ALL: [Self; 6] = [
        Self::Noticed,
        Self::Stalled,
        Self::Drained,
        Self::Missed,
        Self::Ended,
        Self::Recovered,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Noticed => "noticed",
            Self::Stalled => "stalled",
            Self::Drained => "drained",
            Self::Missed => "missed",
            Self::Ended => "ended",
            Self::Recovered => "recovered",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|milestone| milestone.as_str() == text)
    }

    fn is_outcome(self) -> bool {
        matches!(self, Self::Drained | Self::Missed | Self::Ended)
    }
}

/// The milestones to send after `last`: the notice, at most one stall, one outcome, and at most one recovery.
pub fn due(
    interruption: &Interruption,
    last: Option<Milestone>,
    deleted: bool,
    now: Timestamp,
) -> Vec<Milestone> {
    let Some(status) = &interruption.status else {
        return Vec::new();
    };
    let concerns_the_node = interruption.spec.pod.is_none()
        && status.action.is_some_and(|action| action != Action::Ignore);
    let finished_long_ago = status
        .drained_at
        .or(status.ended_at)
        .is_some_and(|at| now.after(at) > MAX_AGE);
    // A queue can bring the end of an event before its announcement.
    let was_never_active =
        last.is_none() && interruption.spec.withdrawn && status.started_at.is_none();
    if !concerns_the_node
        || was_never_active
        || finished_long_ago
        || last == Some(Milestone::Recovered)
    {
        return Vec::new();
    }
    let stalled = interruption
        .condition(conditions::PROGRESSING)
        .is_some_and(|condition| condition.status == "False" && !status.workloads.is_empty());
    let latest = match status.phase {
        _ if last.is_some_and(Milestone::is_outcome) => last,
        Phase::Missed => Some(Milestone::Missed),
        Phase::Drained => Some(Milestone::Drained),
        Phase::Ended if status.drained_at.is_some() => Some(Milestone::Drained),
        Phase::Ended => Some(Milestone::Ended),
        _ if deleted => Some(Milestone::Ended),
        Phase::Surging | Phase::Draining if stalled => Some(Milestone::Stalled),
        _ => None,
    };
    let notice = last.is_none().then_some(Milestone::Noticed);
    let has_recovered =
        latest.is_some_and(|it| it.is_outcome() && has_recovered_since(it, interruption, status));
    notice
        .into_iter()
        .chain(latest.filter(|latest| Some(*latest) != last))
        .chain(has_recovered.then_some(Milestone::Recovered))
        .collect()
}

/// Whether all workloads that were down have recovered, and at least one did so after `outcome` was sent.
fn has_recovered_since(
    outcome: Milestone,
    interruption: &Interruption,
    status: &InterruptionStatus,
) -> bool {
    let sent_at = match outcome {
        Milestone::Missed => interruption.spec.deadline,
        _ => status.drained_at.or(status.ended_at),
    };
    let down = || {
        status
            .outcomes
            .iter()
            .filter(|it| it.harm() == Harm::Down && !it.is_gone())
    };
    let last_recovery = down().filter_map(|it| it.outage.as_ref()?.ended_at).max();
    !down().any(|it| it.is_short())
        && last_recovery
            .zip(sent_at)
            .is_some_and(|(back, sent)| back.plus(LAG) >= sent)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::{Milestone::*, *};

    const NOW: &str = "2027-03-02T10:16:00Z";

    pub fn interruption(mut status: Value) -> Interruption {
        status
            .as_object_mut()
            .unwrap()
            .entry("action")
            .or_insert("drain".into());
        serde_json::from_value(json!({
            "metadata": {"name": "node1-spot"},
            "spec": {"nodeName": "node1", "cause": "Preemption", "deadline": "2027-03-02T10:17:00.5Z"},
            "status": status,
        }))
        .unwrap()
    }

    pub fn stuck(phase: &str) -> Value {
        json!({
            "phase": phase,
            "conditions": [{"type": "Progressing", "status": "False", "reason": "", "lastTransitionTime": NOW}],
            "workloads": [{"kind": "StatefulSet", "namespace": "shop", "name": "db",
                "pods": [{"name": "db-0", "waitingFor": "Budget", "message": "the budget allows none"}]}],
        })
    }

    #[test]
    fn each_milestone_is_told_once_and_in_order() {
        for (status, last, deleted, expected) in [
            (json!({"phase": "Surging"}), None, false, vec![Noticed]),
            (json!({"phase": "Draining"}), Some(Noticed), false, vec![]),
            (
                json!({"phase": "Drained"}),
                None,
                false,
                vec![Noticed, Drained],
            ),
            (
                json!({"phase": "Ended", "drainedAt": NOW}),
                Some(Noticed),
                false,
                vec![Drained],
            ),
            (
                json!({"phase": "Ended", "drainedAt": NOW}),
                Some(Drained),
                true,
                vec![],
            ),
            (json!({"phase": "Ended"}), Some(Stalled), false, vec![Ended]),
            (
                json!({"phase": "Surging"}),
                Some(Noticed),
                true,
                vec![Ended],
            ),
            (stuck("Draining"), Some(Noticed), false, vec![Stalled]),
            (stuck("Draining"), Some(Stalled), false, vec![]),
            (stuck("Missed"), Some(Stalled), false, vec![Missed]),
            (
                json!({"phase": "Pending", "action": "ignore"}),
                None,
                false,
                vec![],
            ),
            (
                json!({"phase": "Ended", "endedAt": "2027-03-02T08:00:00Z"}),
                None,
                false,
                vec![],
            ),
        ] {
            let found = due(
                &interruption(status.clone()),
                last,
                deleted,
                NOW.parse().unwrap(),
            );
            assert_eq!(found, expected, "{status} after {last:?}");
        }
    }

    #[test]
    fn a_recovery_is_told_if_the_outcome_came_before_it() {
        let (earlier, later) = ("2027-03-02T10:15:00Z", "2027-03-02T10:16:20Z");
        for (down, ended_at, last, expected) in [
            (9, None, Drained, vec![]),
            (9, Some(later), Drained, vec![Recovered]),
            (9, Some(later), Noticed, vec![Drained, Recovered]),
            (9, Some(later), Recovered, vec![]),
            (9, Some(earlier), Drained, vec![]),
            (0, Some(later), Drained, vec![]),
        ] {
            let outcomes = json!([{"secondsDown": down, "outage": {"endedAt": ended_at}}]);
            let status = json!({"phase": "Drained", "drainedAt": NOW, "outcomes": outcomes});
            let found = due(
                &interruption(status),
                Some(last),
                false,
                NOW.parse().unwrap(),
            );
            assert_eq!(found, expected, "{outcomes} after {last:?}");
        }
    }
}
