//! The messages that reach an SQS queue: from EventBridge, straight from a lifecycle hook, or through SNS.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::metadata::spot_notice;
use crate::{
    api::Cause,
    notices::lifecycle::HookAction,
    notices::signal::{Due, Signal, Source, Unreadable},
    sources::{
        machine::Machine,
        message::{Report, Update},
        wire,
    },
    time::Moment,
};

/// How long a Health event with no `endTime` is taken to last, should its closing message never come.
const ASSUMED_WINDOW: Duration = Duration::from_hours(24);

pub(crate) fn parse(body: &str) -> Result<Vec<Report>, Unreadable> {
    let mut message = wire::json(body)?;
    if message["Type"] == "Notification" {
        message = wire::json(wire::required(&message, "Message")?)?;
    }
    if let Some(kind) = wire::text(&message, "detail-type") {
        return event_bridge(kind, &message);
    }
    if message["Event"] == "autoscaling:EC2_INSTANCE_LAUNCH" {
        return launch(&message, wire::time(&message, "Time"));
    }
    // A new hook sends a test message, and a group may report its other activities to the same queue.
    if wire::text(&message, "Event").is_some_and(|event| event.starts_with("autoscaling:")) {
        return Ok(Vec::new());
    }
    if wire::text(&message, "LifecycleTransition").is_some() {
        return lifecycle_action(&message, wire::time(&message, "Time"));
    }
    Err(Unreadable::new(
        "neither an EventBridge event nor an Auto Scaling notification",
    ))
}

fn event_bridge(kind: &str, envelope: &Value) -> Result<Vec<Report>, Unreadable> {
    let (detail, sent) = (&envelope["detail"], wire::time(envelope, "time"));
    let announced = |source, cause, due| {
        let signal = wire::required(envelope, "id").map(|id| Signal::new(source, id, cause, due));
        signal.map(|it| Update::Announced(it.issued_at(sent)))
    };
    let update = match (wire::required(envelope, "source")?, kind) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
            let due = Due::Within(spot_notice(
                wire::text(detail, "instance-action").unwrap_or_default(),
            ));
            announced(Source::AwsQueueSpot, Cause::Preemption, due)?
        }
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => {
            announced(Source::AwsQueueRebalance, Cause::Rebalance, Due::Unstated)?
        }
        ("aws.ec2", "EC2 Instance State-change Notification") => {
            match wire::required(detail, "state")? {
                "stopping" | "stopped" | "shutting-down" | "terminated" => {
                    Update::Announced(Signal::instance_stop().issued_at(sent))
                }
                "running" => {
                    Update::Running(sent.ok_or_else(|| Unreadable::new("no date in time"))?)
                }
                _ => return Ok(Vec::new()),
            }
        }
        ("aws.autoscaling", "EC2 Instance Launch Successful") => return launch(detail, sent),
        (
            "aws.autoscaling",
            "EC2 Instance-terminate Lifecycle Action" | "EC2 Instance-launch Lifecycle Action",
        ) => {
            return lifecycle_action(detail, sent);
        }
        ("aws.health", "AWS Health Event") => return health(envelope, sent),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![report(wire::required(detail, "instance-id")?, update)])
}

fn lifecycle_action(action: &Value, sent: Option<Timestamp>) -> Result<Vec<Report>, Unreadable> {
    match wire::required(action, "LifecycleTransition")? {
        "autoscaling:EC2_INSTANCE_TERMINATING" => {}
        "autoscaling:EC2_INSTANCE_LAUNCHING" => return launch(action, sent),
        _ => return Ok(Vec::new()),
    }
    let hook = HookAction {
        group: wire::required(action, "AutoScalingGroupName")?.to_owned(),
        hook: wire::required(action, "LifecycleHookName")?.to_owned(),
        instance_id: wire::required(action, "EC2InstanceId")?.to_owned(),
        token: wire::text(action, "LifecycleActionToken").map(str::to_owned),
    };
    let id = hook.token.as_deref().unwrap_or(&hook.hook);
    let signal = Signal::new(
        Source::AwsLifecycleHook,
        id,
        Cause::Termination,
        Due::Unstated,
    )
    .issued_at(sent);
    Ok(vec![report(
        &hook.instance_id.clone(),
        Update::Hooked(signal, hook),
    )])
}

/// An instance enters a warm pool through the termination hook. If it keeps running, only this reports its return.
fn launch(activity: &Value, sent: Option<Timestamp>) -> Result<Vec<Report>, Unreadable> {
    if activity["Origin"] != "WarmPool" || activity["Destination"] != "AutoScalingGroup" {
        return Ok(Vec::new());
    }
    let update = Update::Running(sent.ok_or_else(|| Unreadable::new("no date in time"))?);
    Ok(vec![report(
        wire::required(activity, "EC2InstanceId")?,
        update,
    )])
}

fn health(envelope: &Value, sent: Option<Timestamp>) -> Result<Vec<Report>, Unreadable> {
    let detail = &envelope["detail"];
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(Vec::new());
    }
    let start =
        wire::time(detail, "startTime").ok_or_else(|| Unreadable::new("no date in startTime"))?;
    let is_reboot = wire::text(detail, "eventTypeCode").is_some_and(|code| code.contains("REBOOT"));
    let cause = if is_reboot {
        Cause::Reboot
    } else {
        Cause::Maintenance
    };
    let end = wire::time(detail, "endTime").filter(|end| *end > start);
    let signal = Signal {
        issued_at: sent,
        expires_at: Some(end.unwrap_or(start.plus(ASSUMED_WINDOW))),
        ..Signal::new(
            Source::AwsHealth,
            wire::required(detail, "eventArn")?,
            cause,
            Due::At(start),
        )
    };

    let entities = || detail["affectedEntities"].as_array().into_iter().flatten();
    let named = entities().filter_map(|entity| wire::text(entity, "entityValue"));
    let instances: BTreeSet<_> = named.chain(wire::texts(envelope, "resources")).collect();
    let reports = instances.into_iter().map(|instance| {
        let resolved = entities()
            .any(|entity| entity["entityValue"] == instance && entity["status"] == "RESOLVED");
        let update = if resolved || detail["statusCode"] == "closed" {
            Update::Over
        } else {
            Update::Announced
        };
        report(instance, update(signal.clone()))
    });
    Ok(reports.collect())
}

fn report(instance: &str, update: Update) -> Report {
    // Health may name an instance by its ARN.
    let instance_id = instance.rsplit('/').next().unwrap_or(instance).to_owned();
    Report {
        machine: Machine::Aws { instance_id },
        update,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::sources::testing::{at, damaged, extended, seeded, truncated};

    const SENT: &str = "2027-03-02T10:15:00.412Z";

    fn envelope(source: &str, kind: &str, detail: Value) -> Value {
        json!({"id": "e1", "source": source, "detail-type": kind, "time": SENT, "resources": [], "detail": detail})
    }

    fn spot() -> Value {
        let detail = json!({"instance-id": "i-1", "instance-action": "terminate"});
        envelope("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
    }

    fn state(state: &str) -> Value {
        envelope(
            "aws.ec2",
            "EC2 Instance State-change Notification",
            json!({"instance-id": "i-1", "state": state}),
        )
    }

    fn hook() -> Value {
        json!({"Time": SENT, "LifecycleActionToken": "t", "AutoScalingGroupName": "pool", "EC2InstanceId": "i-1",
               "LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"})
    }

    fn retirement(status: &str) -> Value {
        let detail = json!({"eventArn": "arn:1", "service": "EC2", "eventTypeCategory": "scheduledChange",
            "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", "statusCode": status, "endTime": "",
            "startTime": "Tue, 9 Mar 2027 06:00:00 GMT",
            "affectedEntities": [{"entityValue": "i-1"}, {"entityValue": "i-2"}]});
        envelope("aws.health", "AWS Health Event", detail)
    }

    fn through_sns(message: &Value) -> Value {
        json!({"Type": "Notification", "Message": message.to_string()})
    }

    fn updates(message: &Value) -> Vec<Update> {
        parse(&message.to_string())
            .unwrap()
            .into_iter()
            .map(|report| report.update)
            .collect()
    }

    fn samples() -> impl Strategy<Value = Value> {
        prop::sample::select(vec![
            spot(),
            state("stopping"),
            hook(),
            retirement("upcoming"),
            through_sns(&hook()),
        ])
    }

    #[test]
    fn a_spot_warning_is_due_two_minutes_after_it_was_sent() {
        let due = Due::Within(Duration::from_mins(2));
        let signal = Signal::new(Source::AwsQueueSpot, "e1", Cause::Preemption, due)
            .issued_at(Some(at(SENT)));
        assert_eq!(
            parse(&spot().to_string()),
            Ok(vec![report("i-1", Update::Announced(signal))])
        );
    }

    #[test]
    fn a_hook_reads_the_same_by_every_route() {
        let direct = updates(&hook());
        assert!(matches!(&direct[..], [Update::Hooked(_, action)] if action.hook == "drain"));
        assert_eq!(updates(&through_sns(&hook())), direct);
        assert_eq!(
            updates(&envelope(
                "aws.autoscaling",
                "EC2 Instance-terminate Lifecycle Action",
                hook()
            )),
            direct
        );
    }

    #[test]
    fn states_stop_or_start_the_machine() {
        for stopped in ["stopping", "stopped", "shutting-down", "terminated"] {
            assert_eq!(
                updates(&state(stopped)),
                [Update::Announced(
                    Signal::instance_stop().issued_at(Some(at(SENT)))
                )]
            );
        }
        assert_eq!(updates(&state("running")), [Update::Running(at(SENT))]);
    }

    #[test]
    fn leaving_the_warm_pool_starts_the_machine_and_entering_it_does_not() {
        for (origin, destination, expected) in [
            (
                "WarmPool",
                "AutoScalingGroup",
                vec![Update::Running(at(SENT))],
            ),
            ("EC2", "WarmPool", vec![]),
            ("EC2", "AutoScalingGroup", vec![]),
        ] {
            let detail =
                json!({"EC2InstanceId": "i-1", "Origin": origin, "Destination": destination});
            let with = |field: &str, value: &str| {
                let mut message = detail.clone();
                (message["Time"], message[field]) = (SENT.into(), value.into());
                message
            };
            let at_hook = with("LifecycleTransition", "autoscaling:EC2_INSTANCE_LAUNCHING");
            for message in [
                envelope(
                    "aws.autoscaling",
                    "EC2 Instance Launch Successful",
                    detail.clone(),
                ),
                envelope(
                    "aws.autoscaling",
                    "EC2 Instance-launch Lifecycle Action",
                    at_hook.clone(),
                ),
                through_sns(&with("Event", "autoscaling:EC2_INSTANCE_LAUNCH")),
                at_hook,
            ] {
                assert_eq!(updates(&message), expected, "{message}");
            }
            assert_eq!(
                updates(&with("Event", "autoscaling:EC2_INSTANCE_LAUNCH_ERROR")),
                []
            );
        }
    }

    #[test]
    fn a_health_event_reaches_each_instance_and_ends_when_closed() {
        let start = Due::At(at("2027-03-09T06:00:00Z"));
        assert!(matches!(&updates(&retirement("upcoming"))[..],
            [Update::Announced(signal), Update::Announced(_)] if signal.due == start && signal.cause == Cause::Maintenance));
        assert!(matches!(
            updates(&retirement("closed"))[..],
            [Update::Over(_), Update::Over(_)]
        ));
    }

    #[test]
    fn tests_launches_and_other_services_interrupt_nothing() {
        let test = json!({"Event": "autoscaling:TEST_NOTIFICATION"});
        let mut launch = hook();
        launch["LifecycleTransition"] = "autoscaling:EC2_INSTANCE_LAUNCHING".into();
        let mut database = retirement("upcoming");
        database["detail"]["service"] = "RDS".into();
        let other_test = json!({"LifecycleTransition": "autoscaling:TEST_NOTIFICATION"});
        let bucket = envelope("aws.s3", "Object Created", json!({}));
        for message in [
            through_sns(&test),
            test,
            other_test,
            launch,
            database,
            bucket,
            state("pending"),
        ] {
            assert_eq!(updates(&message), [], "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn unknown_fields_change_nothing(
            (sample, body) in samples().prop_flat_map(|sample| (Just(sample.clone()), extended(sample)))
        ) {
            prop_assert_eq!(parse(&body), parse(&sample.to_string()));
        }

        #[test]
        fn a_truncated_message_is_unreadable(body in samples().prop_flat_map(truncated)) {
            prop_assert!(parse(&body).is_err());
        }

        #[test]
        fn damage_never_turns_maintenance_into_an_immediate_drain(body in damaged(retirement("upcoming"))) {
            for report in parse(&body).unwrap_or_default() {
                let waits = matches!(report.update, Update::Announced(Signal { cause: Cause::Maintenance, due: Due::At(_), .. }));
                prop_assert!(waits);
            }
        }
    }
}
