//! Azure Scheduled Events, as the metadata service and Event Grid both describe them.

use std::time::Duration;

use serde_json::Value;

use crate::{
    api::Cause,
    notices::signal::{Due, Reading, Signal, Source, Unreadable},
    sources::wire,
};

/// The metadata service's document, as it concerns one machine.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Document {
    pub reading: Reading,
    /// IDs of the events that await approval and affect only this VM, in their original case.
    pub approvable: Vec<String>,
}

/// An event type's cause and nominal notice period. For a preemption, Azure does not guarantee that period.
pub(crate) fn event_type(name: &str) -> Option<(Cause, Duration)> {
    match name.to_ascii_lowercase().as_str() {
        "freeze" => Some((Cause::Freeze, Duration::from_mins(15))),
        "reboot" => Some((Cause::Reboot, Duration::from_mins(15))),
        "redeploy" => Some((Cause::Redeploy, Duration::from_mins(10))),
        "preempt" => Some((Cause::Preemption, Duration::from_secs(30))),
        "terminate" => Some((Cause::Termination, Duration::from_mins(5))),
        _ => None,
    }
}

/// Whether the event only says that a spot VM is at risk. Its date and status are then ignored.
pub(crate) fn is_hint(name: &str) -> bool {
    name.eq_ignore_ascii_case("SpotRebalanceRecommendation")
}

/// Reads the document for the machine that goes by any of `names`.
pub(crate) fn document(body: &str, names: &[&str]) -> Result<Document, Unreadable> {
    let body = wire::json(body)?;
    let events = body["Events"]
        .as_array()
        .ok_or_else(|| Unreadable::new("no list of Events"))?;
    let is_this_machine =
        |resource: &str| names.iter().any(|name| name.eq_ignore_ascii_case(resource));
    let mut document = Document::default();
    for event in events.iter().filter(|event| !has_ended(event)) {
        let id = wire::text(event, "EventId");
        let parsed = match event["Resources"].as_array() {
            None => Err(Unreadable::new("no list of Resources")),
            Some(_) if !wire::texts(event, "Resources").any(is_this_machine) => continue,
            Some(resources) => {
                signal(event, Source::AzureScheduledEvents).map(|signal| (signal, resources.len()))
            }
        };
        match parsed {
            Ok((signal, machines)) => {
                if machines == 1 && signal.due != Due::Started && signal.cause != Cause::Rebalance {
                    document.approvable.extend(id.map(str::to_owned));
                }
                document.reading.signals.push(signal);
            }
            Err(reason) => document
                .reading
                .skip(id.map(str::to_lowercase).as_deref(), reason),
        }
    }
    Ok(document)
}

pub(super) fn signal(event: &Value, source: Source) -> Result<Signal, Unreadable> {
    let id = wire::required(event, "EventId")?.to_lowercase();
    let name = wire::required(event, "EventType")?;
    if is_hint(name) {
        return Ok(Signal::new(source, &id, Cause::Rebalance, Due::Unstated));
    }
    let (cause, min_notice) = event_type(name)
        .ok_or_else(|| Unreadable::new(format_args!("unknown event type {name:?}")))?;
    let due = if has_status(event, "Started") {
        Due::Started
    } else {
        wire::time(event, "NotBefore").map_or(Due::Within(min_notice), Due::At)
    };
    Ok(Signal::new(source, &id, cause, due))
}

pub(super) fn has_ended(event: &Value) -> bool {
    ["Completed", "Canceled", "Cancelled"]
        .iter()
        .any(|status| has_status(event, status))
}

fn has_status(event: &Value, status: &str) -> bool {
    wire::text(event, "EventStatus").is_some_and(|actual| actual.eq_ignore_ascii_case(status))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::sources::testing::{at, damaged, extended, junk, seeded, truncated};

    fn event(kind: &str, resources: &[&str]) -> Value {
        json!({"EventId": "A1", "EventStatus": "Scheduled", "EventType": kind, "Resources": resources,
               "NotBefore": "Tue, 02 Mar 2027 10:15:30 GMT", "DurationInSeconds": -1})
    }

    fn listing(event: Value) -> Value {
        json!({"DocumentIncarnation": 7, "Events": [event]})
    }

    fn read(event: Value) -> Document {
        document(&listing(event).to_string(), &["pool_4"]).unwrap()
    }

    #[test]
    fn each_type_has_its_cause() {
        for (kind, cause) in [
            ("Freeze", Cause::Freeze),
            ("Reboot", Cause::Reboot),
            ("Redeploy", Cause::Redeploy),
            ("Preempt", Cause::Preemption),
            ("Terminate", Cause::Termination),
        ] {
            let expected = Signal::new(
                Source::AzureScheduledEvents,
                "a1",
                cause,
                Due::At(at("2027-03-02T10:15:30Z")),
            );
            assert_eq!(
                read(event(kind, &["Pool_4"])).reading,
                Reading::of(expected)
            );
        }
    }

    #[test]
    fn a_hint_has_no_deadline_in_any_status_and_is_not_approved() {
        for status in ["Advisory", "Scheduled", "Started"] {
            let mut hint = event("SpotRebalanceRecommendation", &["pool_4"]);
            hint["EventStatus"] = status.into();
            let signal = Signal::new(
                Source::AzureScheduledEvents,
                "a1",
                Cause::Rebalance,
                Due::Unstated,
            );
            assert_eq!(
                read(hint),
                Document {
                    reading: Reading::of(signal),
                    approvable: Vec::new()
                }
            );
        }
    }

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_this_machine() {
        assert_eq!(
            read(event("Preempt", &["pool_46", "big-pool_4"])),
            Document::default()
        );
    }

    #[test]
    fn only_an_event_for_this_machine_alone_may_be_approved() {
        assert_eq!(read(event("Reboot", &["pool_4"])).approvable, ["A1"]);
        let shared = read(event("Reboot", &["pool_4", "pool_5"]));
        assert_eq!(
            (shared.reading.signals.len(), shared.approvable.len()),
            (1, 0)
        );
    }

    #[test]
    fn a_started_event_is_due_now_and_needs_no_approval() {
        let mut started = event("Reboot", &["pool_4"]);
        started["EventStatus"] = "Started".into();
        let document = read(started);
        assert_eq!(
            (document.reading.signals[0].due, document.approvable.len()),
            (Due::Started, 0)
        );
    }

    #[test]
    fn an_unreadable_date_gives_the_least_notice() {
        let mut preempt = event("Preempt", &["pool_4"]);
        preempt["NotBefore"] = "soon".into();
        assert_eq!(
            read(preempt).reading.signals[0].due,
            Due::Within(Duration::from_secs(30))
        );
    }

    #[test]
    fn an_unknown_type_drains_nothing_and_keeps_no_other_event_alive() {
        let reading = read(event("Teleport", &["pool_4"])).reading;
        assert_eq!((reading.signals.len(), reading.skipped.len()), (0, 1));
        assert!(reading.rules_out("b2") && !reading.rules_out("a1"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_bad_entry_hides_no_other(junk in junk(), broken in damaged(event("Freeze", &["pool_4"]))) {
            let body = format!(r#"{{"Events":[{junk},{broken},{}]}}"#, event("Preempt", &["pool_4"]));
            let reading = document(&body, &["pool_4"]).unwrap().reading;
            prop_assert!(reading.signals.iter().any(|signal| signal.cause == Cause::Preemption));
        }

        #[test]
        fn damage_never_makes_a_shared_event_approvable(
            body in damaged(listing(event("Reboot", &["pool_4", "pool_5"])))
        ) {
            prop_assert!(document(&body, &["pool_4"]).unwrap_or_default().approvable.is_empty());
        }

        #[test]
        fn unknown_fields_change_nothing(body in extended(listing(event("Reboot", &["pool_4"])))) {
            prop_assert_eq!(document(&body, &["pool_4"]), Ok(read(event("Reboot", &["pool_4"]))));
        }

        #[test]
        fn a_truncated_document_is_an_error(body in truncated(listing(event("Reboot", &["pool_4"])))) {
            prop_assert!(document(&body, &["pool_4"]).is_err());
        }
    }
}
