//! Notices that arrive as Node conditions: those that AKS sets, and any that a user maps to a cause.

use k8s_openapi::api::core::v1::NodeCondition;

use super::{
    azure::event::{event_type, is_hint},
    options::{AKS, ConditionRule, NodeConditions},
    wire,
};
use crate::{
    api::Cause,
    notices::signal::{Due, Reading, Signal, Source, Unreadable},
};

pub(super) fn read(conditions: &[NodeCondition], options: &NodeConditions) -> Reading {
    let mut reading = Reading::default();
    for condition in conditions {
        let is_aks = options.aks && AKS.contains(&condition.type_.as_str());
        let rules = options
            .rules
            .iter()
            .filter(|rule| rule.kind == condition.type_);
        if let Some(rule) = rules.clone().find(|rule| matches(rule, condition)) {
            let due = rule
                .notice
                .map_or(Due::Unstated, |notice| Due::Within(notice.0));
            reading.signals.push(Signal::new(
                Source::NodeCondition,
                &event_id(rule),
                rule.cause,
                due,
            ));
        } else if condition.status == "Unknown" {
            // Unknown does not mean that the event has ended, so keep its Interruption.
            let unknown = Unreadable::new(format_args!("{} is Unknown", condition.type_));
            for rule in rules {
                reading.skip(Some(&event_id(rule)), unknown.clone());
            }
            if is_aks {
                reading.skip(None, unknown);
            }
        } else if is_aks && condition.status == "True" {
            match aks_event(condition.message.as_deref().unwrap_or_default()) {
                Ok(signal) => reading.signals.push(signal),
                Err(reason) => reading.skip(None, reason),
            }
        }
    }
    reading
}

fn event_id(rule: &ConditionRule) -> String {
    format!("{}:{}", rule.kind, rule.cause)
}

fn matches(rule: &ConditionRule, condition: &NodeCondition) -> bool {
    let message = condition.message.as_deref().unwrap_or_default();
    condition.status == format!("{:?}", rule.status)
        && rule
            .reason
            .as_ref()
            .is_none_or(|reason| condition.reason.as_ref() == Some(reason))
        && rule
            .message_contains
            .as_ref()
            .is_none_or(|part| message.contains(part))
}

/// Reads `Preempt Scheduled: Sat, 01 Aug 2026 05:41:02 GMT. … EventId: A1B2…`.
fn aks_event(message: &str) -> Result<Signal, Unreadable> {
    let (head, rest) = message.split_once(':').unwrap_or((message, ""));
    let mut words = head.split_whitespace();
    let (kind, status) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    let (cause, due) = match (event_type(kind), status) {
        (Some((cause, _)), "Started") => (cause, Due::Started),
        (Some((cause, min_notice)), "Scheduled") => {
            let date = rest.split('.').next().and_then(wire::date);
            (cause, date.map_or(Due::Within(min_notice), Due::At))
        }
        _ if is_hint(kind) => (Cause::Rebalance, Due::Unstated),
        _ => {
            return Err(Unreadable::new(format_args!(
                "unknown scheduled event {message:?}"
            )));
        }
    };
    let id = rest.split_once("EventId:").map(|(_, id)| id.trim_start());
    let id = id.and_then(|id| {
        id.split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            .next()
    });
    let id = id
        .filter(|id| !id.is_empty())
        .unwrap_or(kind)
        .to_lowercase();
    Ok(Signal::new(Source::NodeCondition, &id, cause, due))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::sources::testing::{at, seeded};

    const PREEMPT: &str =
        "Preempt Scheduled: Sat, 01 Aug 2026 05:41:02 GMT. DurationInSeconds: -1. EventId: A1-B2.";

    fn reading(conditions: &[(&str, &str, &str)]) -> Reading {
        let options = "{aks: true, rules: [
            {type: KernelDeadlock, cause: Reboot, notice: 5m},
            {type: GpuHealthy, status: False, messageContains: Xid, cause: Drain}]}";
        let conditions = conditions.iter().map(
            |(kind, status, message)| json!({"type": kind, "status": status, "message": message}),
        );
        let conditions: Vec<_> = serde_json::from_value(conditions.collect()).unwrap();
        read(&conditions, &serde_saphyr::from_str(options).unwrap())
    }

    #[test]
    fn the_message_of_an_aks_condition_decides() {
        for (message, id, cause, due) in [
            (
                PREEMPT,
                "a1-b2",
                Cause::Preemption,
                Due::At(at("2026-08-01T05:41:02Z")),
            ),
            (
                "Preempt Scheduled: soon",
                "preempt",
                Cause::Preemption,
                Due::Within(Duration::from_secs(30)),
            ),
            (
                "Freeze Started: . EventId: C3",
                "c3",
                Cause::Freeze,
                Due::Started,
            ),
            (
                "SpotRebalanceRecommendation Advisory: Preempt Scheduled: Sat, 01 Aug 2026 05:41:02 GMT.",
                "spotrebalancerecommendation",
                Cause::Rebalance,
                Due::Unstated,
            ),
        ] {
            for kind in AKS {
                assert_eq!(
                    reading(&[(kind, "True", message)]),
                    Reading::of(Signal::new(Source::NodeCondition, id, cause, due))
                );
            }
        }
    }

    #[test]
    fn a_rule_needs_all_of_its_terms() {
        for (condition, cause) in [
            (("KernelDeadlock", "True", ""), Some(Cause::Reboot)),
            (("KernelDeadlock", "False", ""), None),
            (("GpuHealthy", "False", "Xid 79"), Some(Cause::Drain)),
            (("GpuHealthy", "False", "driver is loading"), None),
            (("GpuHealthy", "True", "Xid 79"), None),
            (("Ready", "True", PREEMPT), None),
        ] {
            assert_eq!(
                reading(&[condition])
                    .signals
                    .first()
                    .map(|signal| signal.cause),
                cause,
                "{condition:?}"
            );
        }
    }

    #[test]
    fn false_ends_an_event_and_unknown_does_not() {
        for (status, ended) in [("False", true), ("Unknown", false)] {
            assert_eq!(
                reading(&[("VMEventScheduled", status, PREEMPT)]).rules_out("a1-b2"),
                ended
            );
            assert_eq!(
                reading(&[("KernelDeadlock", status, "")]).rules_out("KernelDeadlock:Reboot"),
                ended
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_unknown_message_drains_nothing_and_hides_nothing(message in ".{0,80}") {
            let reading = reading(&[(AKS[0], "True", &message), (AKS[1], "True", PREEMPT)]);
            prop_assert_eq!((reading.signals.len(), reading.skipped.len()), (1, 1));
        }

        #[test]
        fn a_preemption_is_heard_whatever_follows(rest in ".{0,80}") {
            prop_assert_eq!(aks_event(&format!("Preempt Scheduled:{rest}")).unwrap().cause, Cause::Preemption);
        }
    }
}
