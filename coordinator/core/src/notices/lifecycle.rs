//! Decides what to tell an Auto Scaling lifecycle hook about a drain.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use super::signal::Source;
use crate::{
    api::{Interruption, MANAGER, Phase, conditions},
    time::{HumanDuration, Moment},
};

/// `Interruption` annotation: the [`HookAction`] that came by the queue, as JSON.
pub const ACTION: &str = "predrain.dev/lifecycle-action";
/// `Interruption` annotation: what the hook was last told, so that the next leader carries on.
pub const ANSWER: &str = "predrain.dev/lifecycle-answer";

// The values of `ANSWER`. The last two are final.
const HEARTBEATING: &str = "Heartbeating";
const STALLED: &str = "Stalled";
const AT_LIMIT: &str = "AtLimit";
pub const COMPLETED: &str = "Completed";
pub const NOT_ANSWERED: &str = "NotAnswered";

/// A new leader retries each refused eviction, which briefly looks like progress. So progress must last this long.
const RESUME_AFTER: Duration = Duration::from_secs(5);
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_hours(48);

/// An instance that waits at a hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookAction {
    pub group: String,
    pub hook: String,
    pub instance_id: String,
    pub token: Option<String>,
}

impl fmt::Display for HookAction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at the hook {}", self.instance_id, self.hook)
    }
}

/// A lifecycle hook's timeouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// How long it waits for the next heartbeat.
    pub heartbeat: Duration,
    /// How long it waits in total, however many heartbeats it gets.
    pub total: Duration,
}

impl Timeouts {
    pub fn new(heartbeat_seconds: i32, total_seconds: Option<i32>) -> Self {
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        let heartbeat = seconds(heartbeat_seconds).max(SHORTEST_TIMEOUT);
        Self {
            heartbeat,
            total: total_seconds.map_or(LONGEST_WAIT.min(100 * heartbeat), seconds),
        }
    }
}

/// A sixth of the timeout leaves room for a change of leader. An unknown timeout is taken to be the shortest.
pub fn heartbeat_interval(timeouts: Option<Timeouts>) -> Duration {
    (timeouts.map_or(SHORTEST_TIMEOUT, |timeouts| timeouts.heartbeat) / 6)
        .min(Duration::from_secs(60))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Heartbeat,
    Complete,
    /// No heartbeat, as the drain is stuck. It may move again.
    Stalled,
    /// No heartbeat, as the total timeout comes first anyway.
    AtLimit,
    /// The drain was called off, so the hook is left to its own timeout.
    Leave,
}

pub fn respond(
    interruption: &Interruption,
    node_exists: bool,
    timeouts: Option<Timeouts>,
    stall_timeout: Duration,
    now: Timestamp,
) -> Response {
    if interruption.is_drained() || !node_exists && !interruption.spec.withdrawn {
        return Response::Complete;
    }
    if interruption.spec.withdrawn || interruption.phase() == Phase::Ended {
        return Response::Leave;
    }
    let waited = now.after(interruption.noticed_at());
    if timeouts.is_some_and(|timeouts| {
        waited + timeouts.heartbeat > timeouts.total + heartbeat_interval(Some(timeouts))
    }) {
        return Response::AtLimit;
    }
    if is_stalled(interruption, stall_timeout, now) {
        Response::Stalled
    } else {
        Response::Heartbeat
    }
}

fn is_stalled(interruption: &Interruption, stall_timeout: Duration, now: Timestamp) -> bool {
    let progressing = interruption.condition(conditions::PROGRESSING);
    let moving = progressing.filter(|condition| condition.status == "True");
    // A stall moves the deadline closer, and the status changes that follow must not count as progress.
    if answer(interruption) == Some(STALLED) {
        return moving
            .is_none_or(|condition| now.after(condition.last_transition_time.0) < RESUME_AFTER);
    }
    if moving.is_some() {
        return false;
    }
    let status = interruption.status.as_ref();
    let last_progress = status.and_then(|status| status.last_progress_time);
    let last_transition = progressing.map(|condition| condition.last_transition_time.0);
    let since = last_progress.max(last_transition).unwrap_or_default();
    now.after(since.max(interruption.noticed_at())) >= stall_timeout
}

/// The answer to record for a response, when AWS will then end the instance, and why the heartbeats stop if they do.
pub fn answer_to_record(
    interruption: &Interruption,
    response: Response,
    timeouts: Option<Timeouts>,
    last_heartbeat: Option<Timestamp>,
    stall_timeout: HumanDuration,
    now: Timestamp,
) -> Option<(&'static str, Option<Timestamp>, Option<String>)> {
    let limit = timeouts.map(|timeouts| interruption.noticed_at().plus(timeouts.total));
    match response {
        Response::Heartbeat => last_heartbeat.map(|_| (HEARTBEATING, limit, None)),
        Response::Stalled => {
            let since = last_heartbeat.unwrap_or(now);
            let end = timeouts.map(|timeouts| since.plus(timeouts.heartbeat));
            let why = format!("the drain has not moved for {stall_timeout}");
            Some((STALLED, end.min(limit), Some(why)))
        }
        Response::AtLimit => {
            let why = format!(
                "AWS waits at most {} in all",
                HumanDuration(timeouts?.total)
            );
            Some((AT_LIMIT, limit, Some(why)))
        }
        Response::Complete | Response::Leave => None,
    }
}

/// With `for_agents`, this includes a lifecycle state that an agent read from the metadata service.
pub fn awaits_an_answer(interruption: &Interruption, for_agents: bool) -> bool {
    let seen_by_an_agent = Source::AwsLifecycleState.is_source_of(interruption);
    (queued_action(interruption).is_some() || seen_by_an_agent && for_agents)
        && !matches!(answer(interruption), Some(COMPLETED | NOT_ANSWERED))
}

pub fn queued_action(interruption: &Interruption) -> Option<HookAction> {
    let action = serde_json::from_str(interruption.annotations().get(ACTION)?).ok();
    action.filter(|_| Source::AwsLifecycleHook.is_source_of(interruption))
}

pub fn answer(interruption: &Interruption) -> Option<&str> {
    interruption.annotations().get(ANSWER).map(String::as_str)
}

/// Which of a group's termination hooks are predrain's. Completing another program's would cut its work short.
pub fn own_hooks<T>(
    mut hooks: Vec<(String, T)>,
    names: &[String],
) -> Result<Vec<(String, T)>, String> {
    if names.is_empty() && hooks.iter().any(|(name, _)| is_named_for_predrain(name)) {
        hooks.retain(|(name, _)| is_named_for_predrain(name));
    } else if names.is_empty() && hooks.len() > 1 {
        let found: Vec<_> = hooks.iter().map(|(name, _)| name.as_str()).collect();
        return Err(format!(
            "the group has the hooks {}; name predrain's in lifecycleHooks.names",
            found.join(", ")
        ));
    }
    hooks.retain(|(name, _)| names.is_empty() || names.contains(name));
    Ok(hooks)
}

pub fn is_named_for_predrain(hook: &str) -> bool {
    hook.to_lowercase().contains(MANAGER)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::{InterruptionSpec, InterruptionStatus};

    const STALL: Duration = Duration::from_secs(600);

    fn second(count: u64) -> Timestamp {
        "2027-03-02T10:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .plus(Duration::from_secs(count))
    }

    /// A drain whose `Progressing` condition last turned, and whose pods last moved, at second 100.
    fn drain(phase: Phase, progressing: bool) -> Interruption {
        let mut drain = Interruption::new(
            "a",
            InterruptionSpec {
                noticed_at: Some(second(0)),
                ..Default::default()
            },
        );
        let status = if progressing { "True" } else { "False" };
        let condition = serde_json::json!({"type": conditions::PROGRESSING, "status": status, "lastTransitionTime": second(100)});
        let condition = serde_json::from_value(condition).unwrap();
        drain.status = Some(InterruptionStatus {
            phase,
            conditions: vec![condition],
            last_progress_time: Some(second(100)),
            ..Default::default()
        });
        drain
    }

    fn response(drain: &Interruption, now: u64) -> Response {
        respond(
            drain,
            true,
            Some(Timeouts::new(30, None)),
            STALL,
            second(now),
        )
    }

    #[test]
    fn what_a_release_has_stored_is_understood() {
        assert_eq!(
            [ACTION, ANSWER],
            [
                "predrain.dev/lifecycle-action",
                "predrain.dev/lifecycle-answer"
            ]
        );
        assert_eq!(
            [HEARTBEATING, STALLED, AT_LIMIT, COMPLETED, NOT_ANSWERED],
            [
                "Heartbeating",
                "Stalled",
                "AtLimit",
                "Completed",
                "NotAnswered"
            ]
        );
        let stored = r#"{"group":"web","hook":"drain","instanceId":"i-1","token":"t"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<HookAction>(stored).unwrap()).unwrap(),
            stored
        );
    }

    #[test]
    fn the_answer_follows_the_drain() {
        for (phase, progressing, now, expected) in [
            (Phase::Draining, true, 1900, Response::Heartbeat),
            (Phase::Pending, false, 1900, Response::Stalled),
            (Phase::Draining, false, 699, Response::Heartbeat),
            (Phase::Draining, false, 700, Response::Stalled),
            (Phase::Surging, true, 2980, Response::AtLimit),
            (Phase::Drained, false, 2990, Response::Complete),
            (Phase::Ended, false, 200, Response::Leave),
        ] {
            assert_eq!(
                response(&drain(phase, progressing), now),
                expected,
                "{phase} at {now}"
            );
        }
    }

    #[test]
    fn a_stall_ends_only_when_the_drain_moves_again() {
        for (progressing, now, expected) in [
            (false, 110, Response::Stalled),
            (true, 101, Response::Stalled),
            (true, 110, Response::Heartbeat),
        ] {
            let mut drain = drain(Phase::Missed, progressing);
            drain
                .annotations_mut()
                .insert(ANSWER.into(), STALLED.into());
            assert_eq!(response(&drain, now), expected);
        }
    }

    #[test]
    fn a_drain_that_never_begins_stalls() {
        let mut ignored = drain(Phase::Pending, false);
        ignored.status = None;
        assert_eq!(
            (response(&ignored, 599), response(&ignored, 600)),
            (Response::Heartbeat, Response::Stalled)
        );
    }

    #[test]
    fn an_instance_whose_node_is_gone_is_released() {
        assert_eq!(
            respond(&drain(Phase::Ended, false), false, None, STALL, second(200)),
            Response::Complete
        );
    }

    #[test]
    fn neither_a_dry_run_nor_a_withdrawn_drain_completes() {
        let (mut rehearsed, mut withdrawn) =
            (drain(Phase::Drained, false), drain(Phase::Drained, false));
        rehearsed.status.as_mut().unwrap().dry_run = true;
        withdrawn.spec.withdrawn = true;
        assert_ne!(response(&rehearsed, 200), Response::Complete);
        assert_eq!(response(&withdrawn, 200), Response::Leave);
    }

    #[test]
    fn another_program_s_hook_is_never_taken() {
        let hooks = |names: &[&str]| {
            names
                .iter()
                .map(|name| (name.to_string(), ()))
                .collect::<Vec<_>>()
        };
        assert_eq!(own_hooks(hooks(&["drain"]), &[]), Ok(hooks(&["drain"])));
        assert_eq!(
            own_hooks(hooks(&["drain", "logs"]), &["drain".into()]),
            Ok(hooks(&["drain"]))
        );
        assert_eq!(
            own_hooks(hooks(&["logs"]), &["drain".into()]),
            Ok(Vec::new())
        );
        assert_eq!(
            own_hooks(hooks(&["logs", "Predrain-a"]), &[]),
            Ok(hooks(&["Predrain-a"]))
        );
        assert!(
            own_hooks(hooks(&["drain", "logs"]), &[])
                .unwrap_err()
                .contains("drain, logs")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn heartbeats_carry_a_moving_drain_to_the_limit(timeout in 30..=7200i32) {
            let (timeouts, drain) = (Timeouts::new(timeout, None), drain(Phase::Draining, true));
            let interval = heartbeat_interval(Some(timeouts));
            prop_assert!(interval * 6 <= timeouts.heartbeat);
            let beats = (0..).map(|beat| second(0).plus(interval * beat));
            let last = beats.take_while(|now| respond(&drain, true, Some(timeouts), STALL, *now) == Response::Heartbeat).last();
            prop_assert!(last.unwrap().plus(timeouts.heartbeat) >= second(0).plus(timeouts.total));
        }
    }
}
