use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::{
    api::{Cause, InterruptionStatus},
    notices::signal::Unreadable,
};

const POLLED: Source = Source::AzureScheduledEvents;

fn second(count: u64) -> Timestamp {
    "2027-03-02T10:00:00Z"
        .parse::<Timestamp>()
        .unwrap()
        .plus(Duration::from_secs(count))
}

fn event(id: &str, due: Due) -> Signal {
    Signal::new(POLLED, id, Cause::Reboot, due)
}

impl History {
    fn empty() -> Self {
        Self {
            node_name: "node1".into(),
            node_uid: "uid1".into(),
            entries: Vec::new(),
        }
    }

    fn apply(&mut self, writes: impl IntoIterator<Item = Write>) {
        for write in writes {
            write.apply(&mut self.entries);
        }
    }

    /// The first poll of an agent that has just started.
    fn poll(&mut self, signals: &[Signal], now: u64) {
        let reading = Reading {
            signals: signals.to_vec(),
            skipped: Vec::new(),
        };
        self.apply(self.follow(POLLED, &Reading::default(), &reading, second(now)));
    }

    fn deadlines(&self) -> Vec<Option<Timestamp>> {
        let live = self
            .entries
            .iter()
            .filter(|entry| !entry.spec.withdrawn && entry.phase() != Phase::Ended);
        live.map(|entry| entry.spec.deadline).collect()
    }

    fn end_all(&mut self) {
        for entry in &mut self.entries {
            entry.status = Some(InterruptionStatus {
                phase: Phase::Ended,
                ..Default::default()
            });
        }
    }
}

#[test]
fn an_event_is_followed_through_reschedule_start_and_end() {
    let mut history = History::empty();
    for (now, due, deadline) in [
        (0, Due::At(second(9000)), 9000),
        (1, Due::At(second(300)), 300),
        (20, Due::Started, 20),
        (30, Due::Started, 20),
    ] {
        history.poll(&[event("a", due)], now);
        assert_eq!(history.deadlines(), [Some(second(deadline))]);
    }
    history.poll(&[], 40);
    assert_eq!((history.entries.len(), history.deadlines().len()), (1, 0));
}

#[test]
fn a_restarted_agent_does_not_move_a_relative_deadline() {
    let (mut history, signal) = (
        History::empty(),
        event("a", Due::Within(Duration::from_secs(60))),
    );
    history.poll(std::slice::from_ref(&signal), 0);
    assert_eq!(history.announce(&signal, second(45)), None);
    assert_eq!(history.deadlines(), [Some(second(60))]);
}

#[test]
fn a_preemption_moves_only_earlier() {
    let mut history = History::empty();
    for (now, due, deadline) in [(0, 120, 120), (1, 121, 120), (2, 60, 60), (3, 120, 60)] {
        let signal = Signal::new(POLLED, "a", Cause::Preemption, Due::At(second(due)));
        history.poll(&[signal], now);
        assert_eq!(history.deadlines(), [Some(second(deadline))]);
    }
}

#[test]
fn of_an_endless_list_only_the_gravest_events_are_stored() {
    let reboots = (0..500).map(|id| event(&id.to_string(), Due::Unstated));
    let preemption = Signal::new(POLLED, "last", Cause::Preemption, Due::Unstated);
    let mut history = History::empty();
    history.poll(&Vec::from_iter(reboots.chain([preemption])), 0);
    assert_eq!(history.entries.len(), 10);
    assert_eq!(history.entries[0].spec.cause, Cause::Preemption);
}

#[test]
fn an_event_with_no_id_of_its_own_can_happen_again() {
    let (mut history, source, idle) = (
        History::empty(),
        Source::GcpMaintenanceEvent,
        Reading::default(),
    );
    let migration = Reading::of(Signal::new(source, "MIGRATE", Cause::Freeze, Due::Started));
    for (now, reading) in [
        (0, &migration),
        (5, &migration),
        (10, &idle),
        (20, &migration),
    ] {
        history.apply(history.follow(source, &idle, reading, second(now)));
    }
    assert!(
        history
            .entries
            .iter()
            .all(|entry| entry.spec.event_id.is_none())
    );
    assert_eq!(
        (history.entries.len(), history.deadlines()),
        (2, vec![Some(second(20))])
    );
}

fn hint(issued: u64) -> Reading {
    Reading::of(Signal::rebalance_recommendation().issued_at(Some(second(issued))))
}

#[test]
fn a_hint_that_is_issued_again_is_stored_only_once_the_last_has_expired() {
    let mut history = History::empty();
    let hear = |history: &mut History, previous: &Reading, reading: &Reading| {
        let writes = history.follow(Source::AwsRebalance, previous, reading, second(99));
        history.apply(writes.clone());
        writes.len()
    };
    assert_eq!(hear(&mut history, &Reading::default(), &hint(0)), 1);
    assert_eq!(hear(&mut history, &hint(0), &hint(2)), 0);
    history.end_all();
    assert_eq!(hear(&mut history, &hint(2), &hint(2)), 1);
    assert_eq!(history.entries[1].noticed_at(), second(2));
    history.end_all();
    assert_eq!(hear(&mut history, &hint(2), &hint(2)), 0);
    history.entries[1].spec.withdrawn = true;
    assert_eq!(
        hear(&mut history, &hint(2), &hint(4)),
        0,
        "a person called it off"
    );
}

#[test]
fn a_hint_that_a_release_has_stored_under_its_time_goes_on() {
    let id = "2027-03-02T10:00:00Z";
    let mut released = hint(0);
    released.signals[0].event_id = id.into();
    let mut history = History::empty();
    history.apply(history.announce(&released.signals[0], second(0)));
    let (source, idle) = (Source::AwsRebalance, Reading::default());
    assert_eq!(history.follow(source, &idle, &hint(0), second(9)), []);
    assert_eq!(history.follow(source, &idle, &idle, second(9)).len(), 1);
}

#[test]
fn an_event_listed_twice_is_stored_once() {
    let mut history = History::empty();
    history.poll(&[event("a", Due::Started), event("a", Due::Unstated)], 0);
    assert_eq!(history.entries.len(), 1);
}

#[test]
fn what_has_passed_comes_back_only_when_it_is_postponed() {
    let mut history = History::empty();
    history.poll(&[event("a", Due::At(second(10)))], 0);
    history.end_all();
    history.poll(&[event("a", Due::Started)], 20);
    assert_eq!(history.deadlines(), []);
    history.poll(&[event("a", Due::At(second(900)))], 30);
    history.poll(&[event("a", Due::At(second(900)))], 31);
    assert_eq!(history.deadlines(), [Some(second(900))]);
}

#[test]
fn what_a_cleanup_ended_comes_back_with_its_deadline_and_can_then_be_deleted() {
    let reading = Reading::of(event("a", Due::Within(Duration::from_secs(60))));
    let mut history = History::empty();
    history.poll(&reading.signals, 0);
    let look_again = |history: &mut History| {
        history.apply(history.follow(POLLED, &reading, &reading, second(30)))
    };
    for _ in 0..2 {
        let ended = json!({"phase": "Ended", "message": "predrain was cleaned up"});
        history.entries.last_mut().unwrap().status = serde_json::from_value(ended).ok();
        look_again(&mut history);
        look_again(&mut history);
        assert_eq!(history.deadlines(), [Some(second(60))]);
    }
    history.entries.pop();
    look_again(&mut history);
    assert_eq!(history.deadlines(), []);
}

#[test]
fn a_cleanup_ends_only_what_its_source_can_repeat() {
    use Source::*;
    let queued = [
        AwsQueueSpot,
        AwsQueueRebalance,
        AwsLifecycleHook,
        AwsStateChange,
        AwsHealth,
        AzureEventGrid,
    ];
    for source in queued.into_iter().chain([AwsSpot, POLLED, NodeCondition]) {
        let signal = Signal::new(source, "a", Cause::Termination, Due::Unstated);
        let entry = History::empty().new_entry(&signal, second(0));
        assert_eq!(
            entry.outlasts_cleanup(second(1)),
            queued.contains(&source),
            "{source}"
        );
    }
}

#[test]
fn what_a_person_called_off_stays_off() {
    let (mut history, signal) = (History::empty(), event("a", Due::At(second(900))));
    history.poll(std::slice::from_ref(&signal), 0);
    history.entries[0].spec.withdrawn = true;
    history.end_all();
    history.poll(&[event("a", Due::At(second(950)))], 5);
    assert_eq!(history.deadlines(), []);

    let unchanged = Reading::of(signal);
    assert_eq!(
        History::empty().follow(POLLED, &unchanged, &unchanged, second(6)),
        []
    );
}

#[test]
fn a_reading_ends_only_its_own_source_s_events_and_only_those_that_it_rules_out() {
    let mut history = History::empty();
    history.poll(&[event("a", Due::Started)], 0);
    let (idle, mut garbled) = (Reading::default(), Reading::default());
    garbled.skip(None, Unreadable::new("garbled"));
    assert_eq!(history.follow(POLLED, &idle, &garbled, second(1)), []);
    assert_eq!(
        history.follow(Source::NodeCondition, &idle, &idle, second(1)),
        []
    );
}

#[test]
fn a_later_node_of_the_same_name_starts_afresh() {
    let (mut history, signals) = (History::empty(), [event("a", Due::Started)]);
    history.poll(&signals, 0);
    history.end_all();
    history.node_uid = "uid2".into();
    history.poll(&signals, 5);
    assert_eq!(history.deadlines(), [Some(second(5))]);
}

/// Each of `count` messages at least once, in any order.
fn deliveries(count: usize) -> impl Strategy<Value = Vec<usize>> {
    let repeats = prop::collection::vec(0..count, 0..6);
    repeats
        .prop_map(move |repeats| (0..count).chain(repeats).collect::<Vec<_>>())
        .prop_shuffle()
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn the_newest_schedule_wins_in_any_order(order in deliveries(3), cancelled_at in prop::option::of(0..4usize)) {
        let report = |sent, due| {
            Signal::new(Source::AzureEventGrid, "a", Cause::Reboot, Due::At(second(due))).issued_at(Some(second(sent)))
        };
        let reports = [report(0, 900), report(1, 300), report(2, 900)];
        let mut history = History::empty();
        for (position, index) in order.iter().enumerate() {
            if cancelled_at.is_some_and(|at| at.min(order.len() - 1) == position) {
                history.apply(history.close(&report(3, 900), second(50)));
            }
            history.apply(history.announce(&reports[*index], second(50)));
        }
        prop_assert_eq!(history.entries.len(), 1);
        prop_assert_eq!(history.deadlines(), if cancelled_at.is_some() { vec![] } else { vec![Some(second(900))] });
    }

    #[test]
    fn an_instance_goes_only_if_it_stopped_after_its_last_start(
        (count, order) in (1..=5usize).prop_flat_map(|count| (Just(count), deliveries(count)))
    ) {
        let spot = Signal::new(Source::AwsQueueSpot, "e1", Cause::Preemption, Due::Unstated);
        let mut history = History::empty();
        for index in order {
            let sent = second(index as u64);
            match index {
                0 => history.apply(history.announce(&spot.clone().issued_at(Some(sent)), second(50))),
                3 => history.apply(history.restart(sent)),
                _ => history.apply(history.announce(&Signal::instance_stop().issued_at(Some(sent)), second(50))),
            }
        }
        prop_assert_eq!(history.deadlines().is_empty(), count == 4);
    }

    #[test]
    fn a_name_is_valid_for_any_node(node_name in "([a-z]{1,9}[.-]){0,24}[a-z]{1,3}", id in ".{0,300}") {
        let name = History { node_name: node_name.clone(), ..History::empty() }.free_name(&event(&id, Due::Started));
        prop_assert!(name.len() <= 253 && name.starts_with(&node_name[..node_name.len().min(NAME_PREFIX)]));
        prop_assert!(name.split('.').all(|label| !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')));
    }
}

#[test]
fn what_a_release_has_stored_is_understood() {
    let stored = json!({
        "apiVersion": "predrain.dev/v1alpha1",
        "kind": "Interruption",
        "metadata": {"name": "node1-aws-spot-1", "annotations": {
            "predrain.dev/event-key": "spot",
            "predrain.dev/reported-at": "2027-03-02T10:00:01Z",
            "predrain.dev/over-at": "2027-03-02T10:00:02Z",
        }},
        "spec": {"nodeName": "node1", "nodeUID": "uid1", "cause": "Preemption", "source": "aws-spot"},
    });
    let history = History {
        entries: vec![serde_json::from_value(stored).unwrap()],
        ..History::empty()
    };
    let signal = Signal::new(Source::AwsSpot, "spot", Cause::Preemption, Due::Unstated);
    let entry = history.entries_for(&signal).next().unwrap();
    assert_eq!(
        (time_in(entry, REPORTED_AT), over_at(entry)),
        (Some(second(1)), Some(second(2)))
    );
}
