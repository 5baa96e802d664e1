//! The Event Grid messages that reach a Storage Queue.
//!
//! Microsoft does not say whether a scale set needs an API version later than 2020-07-01 to send rebalance hints.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::event;
use crate::{
    notices::signal::{Due, Source, Unreadable},
    sources::{
        machine::{AzureVm, Machine},
        message::{Report, Update},
        wire,
    },
    time::Moment,
};

const SCHEDULED_EVENT: &str =
    "Microsoft.ResourceNotifications.MaintenanceResources.ScheduledEventEmitted";

/// Event Grid gives up on a message after this long, so the one that ends an event may never come.
const DELIVERY_LIMIT: Duration = Duration::from_hours(24);

/// Takes plain or base64 text, one event or a list, in Event Grid's own schema or as CloudEvents.
pub(crate) fn parse(text: &str) -> Result<Vec<Report>, Unreadable> {
    let decoded = STANDARD
        .decode(text.trim())
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let envelopes = match wire::json(decoded.as_deref().unwrap_or(text))? {
        Value::Array(envelopes) => envelopes,
        envelope => vec![envelope],
    };
    let (mut reports, mut first_error) = (Vec::new(), None);
    for envelope in &envelopes {
        match scheduled_event(envelope) {
            Ok(more) => reports.extend(more),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error
        .filter(|_| reports.is_empty())
        .map_or(Ok(reports), Err)
}

fn scheduled_event(envelope: &Value) -> Result<Vec<Report>, Unreadable> {
    let kind =
        wire::required(envelope, "eventType").or_else(|_| wire::required(envelope, "type"))?;
    let resource = &envelope["data"]["resourceInfo"];
    let properties = &resource["properties"];
    // AKS announces its own upgrades under the same event type.
    if !kind.eq_ignore_ascii_case(SCHEDULED_EVENT) || properties["resourceType"] == "ManagedCluster"
    {
        return Ok(Vec::new());
    }
    let sent = wire::time(envelope, "eventTime").or_else(|| wire::time(envelope, "time"));
    let mut signal = event::signal(properties, Source::AzureEventGrid)?.issued_at(sent);
    let start = match signal.due {
        Due::At(start) => Some(start),
        Due::Within(_) | Due::Started => sent,
        // A hint expires by the policy, which is far sooner.
        Due::Unstated => None,
    };
    signal.expires_at = start.map(|start| start.plus(DELIVERY_LIMIT));
    let update = if event::has_ended(properties) {
        Update::Over(signal)
    } else {
        Update::Announced(signal)
    };

    let id = wire::required(resource, "id")?;
    let reports = wire::texts(properties, "Resources").map(|name| {
        let vm = AzureVm::in_group_of(id, name)
            .ok_or_else(|| Unreadable::new("no resource group in id"))?;
        Ok(Report {
            machine: Machine::Azure(vm),
            update: update.clone(),
        })
    });
    reports.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        api::Cause,
        sources::testing::{damaged, extended, junk, seeded},
    };

    const SET: &str = "/subscriptions/0a/resourceGroups/nodes/providers/Microsoft.Compute/virtualMachineScaleSets/pool";

    fn redeploy(status: &str) -> Value {
        json!({"eventType": SCHEDULED_EVENT, "eventTime": "2027-03-02T10:15:00.1234567Z", "data": {"resourceInfo": {
            "id": format!("{}/providers/microsoft.maintenance/scheduledevents/a1", SET.to_uppercase()),
            "properties": {"EventId": "a1", "EventType": "Redeploy", "EventStatus": status,
                           "NotBefore": "Tue, 02 Mar 2027 10:25:00 GMT", "Resources": ["pool_46"]}}}})
    }

    fn expected() -> Vec<Report> {
        parse(&redeploy("Scheduled").to_string()).unwrap()
    }

    #[test]
    fn an_event_names_the_machine_of_a_provider_id() {
        let machine = Machine::parse(&format!("azure://{SET}/virtualMachines/46")).unwrap();
        assert!(
            matches!(&expected()[..], [Report { machine: named, update: Update::Announced(_) }] if *named == machine)
        );
    }

    #[test]
    fn every_encoding_and_schema_reads_the_same() {
        let event = redeploy("Scheduled");
        let cloud_event =
            json!({"type": event["eventType"], "time": event["eventTime"], "data": event["data"]});
        for text in [
            STANDARD.encode(event.to_string()),
            json!([event]).to_string(),
            cloud_event.to_string(),
        ] {
            assert_eq!(parse(&text), Ok(expected()), "{text}");
        }
    }

    #[test]
    fn a_hint_has_no_deadline_and_leaves_its_expiry_to_the_policy() {
        let mut hint = redeploy("Advisory");
        hint["data"]["resourceInfo"]["properties"]["EventType"] =
            "SpotRebalanceRecommendation".into();
        let Update::Announced(signal) = &parse(&hint.to_string()).unwrap()[0].update else {
            panic!("it is not announced")
        };
        assert_eq!(
            (signal.cause, signal.due, signal.expires_at),
            (Cause::Rebalance, Due::Unstated, None)
        );
    }

    #[test]
    fn completed_and_canceled_end_the_event() {
        for status in ["Completed", "Canceled"] {
            assert!(matches!(
                parse(&redeploy(status).to_string()).unwrap()[0].update,
                Update::Over(_)
            ));
        }
    }

    #[test]
    fn cluster_upgrades_and_other_topics_interrupt_nothing() {
        let mut upgrade = redeploy("Scheduled");
        upgrade["data"]["resourceInfo"]["properties"] =
            json!({"eventId": "a1", "resourceType": "ManagedCluster"});
        for message in [
            upgrade,
            json!({"eventType": "Microsoft.Storage.BlobCreated"}),
        ] {
            assert_eq!(parse(&message.to_string()), Ok(Vec::new()));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_bad_entry_hides_no_other(junk in junk(), broken in damaged(redeploy("Started"))) {
            let reports = parse(&format!("[{junk},{broken},{}]", redeploy("Scheduled"))).unwrap();
            prop_assert!(reports.ends_with(&expected()));
        }

        #[test]
        fn unknown_fields_change_nothing(text in extended(redeploy("Scheduled"))) {
            prop_assert_eq!(parse(&text), Ok(expected()));
        }
    }
}
