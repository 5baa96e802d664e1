//! The items of the EC2 instance metadata service that announce an interruption.

use std::time::Duration;

use serde_json::Value;

use crate::{
    api::Cause,
    notices::signal::{Due, Reading, Signal, Source, Unreadable},
    sources::wire,
    timing::Cloud,
};

pub(super) const SPOT_NOTICE: Duration = Cloud::Aws.spot_notice(Duration::ZERO);

/// `spot/instance-action`.
pub(crate) fn spot(body: &str) -> Result<Reading, Unreadable> {
    let notice = wire::json(body)?;
    let action = wire::required(&notice, "action")?;
    let due = wire::time(&notice, "time").map_or(Due::Within(spot_notice(action)), Due::At);
    Ok(Reading::of(Signal::new(
        Source::AwsSpot,
        "instance-action",
        Cause::Preemption,
        due,
    )))
}

pub(super) fn spot_notice(action: &str) -> Duration {
    if action == "hibernate" {
        Duration::ZERO
    } else {
        SPOT_NOTICE
    }
}

/// `events/recommendations/rebalance`.
pub(crate) fn rebalance(body: &str) -> Result<Reading, Unreadable> {
    let advice = wire::json(body)?;
    let issued = wire::required(&advice, "noticeTime")?;
    Ok(Reading::of(
        Signal::rebalance_recommendation().issued_at(wire::date(issued)),
    ))
}

/// `events/maintenance/scheduled`.
pub(crate) fn maintenance(body: &str) -> Result<Reading, Unreadable> {
    let Value::Array(events) = wire::json(body)? else {
        return Err(Unreadable::new("not a list of events"));
    };
    let mut reading = Reading::default();
    for event in events.iter().filter(|event| !has_ended(event)) {
        match maintenance_event(event) {
            Ok(signal) => reading.signals.push(signal),
            Err(reason) => reading.skip(wire::text(event, "EventId"), reason),
        }
    }
    Ok(reading)
}

fn has_ended(event: &Value) -> bool {
    let state = wire::text(event, "State")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let description = wire::text(event, "Description").unwrap_or_default();
    matches!(state.as_str(), "completed" | "canceled" | "cancelled")
        || ["[Completed]", "[Canceled]"]
            .iter()
            .any(|mark| description.starts_with(mark))
}

fn maintenance_event(event: &Value) -> Result<Signal, Unreadable> {
    let id = wire::required(event, "EventId")?;
    let start =
        wire::time(event, "NotBefore").ok_or_else(|| Unreadable::new("no date in NotBefore"))?;
    // A retirement ends the instance, but weeks from now: as a Termination it would be drained today.
    let cause = match wire::text(event, "Code") {
        Some("instance-reboot" | "system-reboot") => Cause::Reboot,
        _ => Cause::Maintenance,
    };
    Ok(Signal::new(
        Source::AwsMaintenance,
        id,
        cause,
        Due::At(start),
    ))
}

/// `autoscaling/target-lifecycle-state`.
pub(crate) fn lifecycle_state(body: &str) -> Result<Reading, Unreadable> {
    match body.trim() {
        // A detached or standby instance keeps running, and no hook waits for it.
        "InService" | "Detached" | "Standby" => Ok(Reading::default()),
        "Terminated" | "Warmed:Hibernated" | "Warmed:Running" | "Warmed:Stopped"
        | "Warmed:Terminated" => {
            let id = "target-lifecycle-state";
            Ok(Reading::of(Signal::new(
                Source::AwsLifecycleState,
                id,
                Cause::Termination,
                Due::Unstated,
            )))
        }
        other => Err(Unreadable::new(format_args!(
            "unknown lifecycle state {other:?}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::sources::testing::{at, damaged, extended, junk, seeded, truncated};

    fn reboot() -> Value {
        json!({"NotBefore": "9 Mar 2027 06:00:00 GMT", "Code": "system-reboot", "Description": "reboot",
               "EventId": "instance-event-1", "NotAfter": "", "State": "active"})
    }

    #[test]
    fn a_spot_notice_is_a_preemption_even_without_a_readable_time() {
        for (body, due) in [
            (
                r#"{"action":"terminate","time":"2027-03-02T10:17:00Z"}"#,
                Due::At(at("2027-03-02T10:17:00Z")),
            ),
            (
                r#"{"action":"stop","time":"soon"}"#,
                Due::Within(SPOT_NOTICE),
            ),
            (r#"{"action":"hibernate"}"#, Due::Within(Duration::ZERO)),
        ] {
            let signal = &spot(body).unwrap().signals[0];
            assert_eq!((signal.cause, signal.due), (Cause::Preemption, due));
        }
    }

    #[test]
    fn a_proxy_s_page_is_not_a_notice() {
        for body in [
            "",
            "{}",
            "null",
            "<html>Sign in</html>",
            r#"{"message":"ok"}"#,
        ] {
            for parse in [spot, rebalance, maintenance, lifecycle_state] {
                assert!(parse(body).is_err(), "{body}");
            }
        }
    }

    #[test]
    fn the_time_of_rebalance_advice_is_no_deadline() {
        let signal = &rebalance(r#"{"noticeTime":"2027-03-02T10:05:00Z"}"#)
            .unwrap()
            .signals[0];
        assert_eq!(
            (signal.due, signal.issued_at),
            (Due::Unstated, Some(at("2027-03-02T10:05:00Z")))
        );
    }

    /// Amazon's metadata mock does so.
    #[test]
    fn advice_that_is_stamped_anew_is_the_same_event() {
        let [first, second] = ["00", "02"].map(|second| {
            rebalance(&format!(r#"{{"noticeTime":"2027-03-02T10:05:{second}Z"}}"#)).unwrap()
        });
        assert!(!second.rules_out(&first.signals[0].event_id));
    }

    #[test]
    fn maintenance_waits_for_its_date_whatever_its_code() {
        for (code, cause) in [
            ("instance-reboot", Cause::Reboot),
            ("instance-retirement", Cause::Maintenance),
            ("new-next-year", Cause::Maintenance),
        ] {
            let mut event = reboot();
            event["Code"] = code.into();
            let signal = &maintenance(&json!([event]).to_string()).unwrap().signals[0];
            assert_eq!(
                (signal.cause, signal.due),
                (cause, Due::At(at("2027-03-09T06:00:00Z")))
            );
        }
    }

    #[test]
    fn maintenance_ends_by_its_state_but_not_by_being_unreadable() {
        for (field, value, ended) in [
            ("State", "canceled", true),
            ("State", "completed", true),
            ("Description", "[Completed] reboot", true),
            ("NotBefore", "garbled", false),
            ("EventId", "", false),
        ] {
            let mut event = reboot();
            event[field] = value.into();
            let reading = maintenance(&json!([event]).to_string()).unwrap();
            assert_eq!(
                reading.rules_out("instance-event-1"),
                ended,
                "{field}: {value}"
            );
        }
    }

    #[test]
    fn only_leaving_the_group_for_good_or_for_the_warm_pool_terminates() {
        for (state, signals) in [
            ("InService", 0),
            ("Standby", 0),
            ("Terminated\n", 1),
            ("Warmed:Stopped", 1),
        ] {
            assert_eq!(
                lifecycle_state(state).unwrap().signals.len(),
                signals,
                "{state}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_bad_entry_hides_no_other(junk in junk(), broken in damaged(reboot())) {
            let mut good = reboot();
            good["EventId"] = "good".into();
            let reading = maintenance(&format!("[{junk},{broken},{good}]")).unwrap();
            prop_assert!(reading.signals.iter().any(|signal| signal.event_id == "good"));
        }

        #[test]
        fn unknown_fields_change_nothing(body in extended(json!([reboot()]))) {
            prop_assert_eq!(maintenance(&body), maintenance(&json!([reboot()]).to_string()));
        }

        #[test]
        fn a_truncated_list_is_an_error_and_not_an_empty_one(body in truncated(json!([reboot()]))) {
            prop_assert!(maintenance(&body).is_err());
        }

        #[test]
        fn a_damaged_spot_notice_never_reads_as_idle(
            body in damaged(json!({"action": "terminate", "time": "2027-03-02T10:17:00Z"}))
        ) {
            prop_assert_ne!(spot(&body), Ok(Reading::default()));
        }
    }
}
