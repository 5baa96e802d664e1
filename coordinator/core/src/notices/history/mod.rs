//! Decides what a signal changes among a node's `Interruption`s. Signals come twice and out of order.

use jiff::Timestamp;
use kube_core::ResourceExt;
use serde_json::json;

use super::{
    signal::{Due, REBALANCE_EVENT_ID, Reading, Signal, Source},
    write::{NAME_PREFIX, Write, digest, updated_deadline},
};
use crate::{
    api::{Interruption, InterruptionSpec, Phase},
    time::Moment,
};

/// The issue time of the newest report applied so far. Older reports are ignored.
const REPORTED_AT: &str = "predrain.dev/reported-at";
/// When the source said that the event was over. An Interruption that a person withdrew lacks it, so it isn't
/// recreated.
const OVER_AT: &str = "predrain.dev/over-at";

/// Replaces `spec.eventID` for sources without event IDs. Apps then get the object's name as the ID, which is unique.
const EVENT_KEY: &str = "predrain.dev/event-key";

/// Queue events that apply to one run of an instance, so that starting it again ends them.
const ENDED_BY_RESTART: [Source; 4] = [
    Source::AwsQueueSpot,
    Source::AwsQueueRebalance,
    Source::AwsLifecycleHook,
    Source::AwsStateChange,
];

/// One node's `Interruption`s, as stored.
pub struct History {
    pub node_name: String,
    pub node_uid: String,
    pub entries: Vec<Interruption>,
}

impl History {
    pub fn announce(&self, signal: &Signal, heard_at: Timestamp) -> Option<Write> {
        let reported = signal.issued_at.unwrap_or(heard_at);
        let create = || Write::Create(self.new_entry(signal, reported));
        match self.latest(signal) {
            Some(entry) if entry.was_cleaned_up() => {
                let mut again = self.new_entry(signal, reported);
                again.spec.noticed_at = Some(entry.noticed_at());
                again.spec.deadline = deadline(signal, entry.spec.deadline, reported);
                Some(Write::Create(again))
            }
            Some(entry) if time_in(entry, REPORTED_AT).is_some_and(|newest| reported <= newest) => {
                None
            }
            // Ignore a reissued rebalance recommendation until the first has expired.
            Some(entry) if signal.source == Source::AwsRebalance => {
                let has_expired = entry.phase() == Phase::Ended && !entry.spec.withdrawn;
                (has_expired && signal.issued_at.is_some()).then(create)
            }
            Some(entry) if entry.phase() != Phase::Ended => update(entry, signal, reported),
            // `Ended` is final, so an event that is postponed after its Interruption ended needs a new object.
            Some(entry) => {
                let postponed = matches!(signal.due, Due::At(due) if due > heard_at && Some(due) != entry.spec.deadline);
                (postponed && !entry.spec.withdrawn).then(create)
            }
            None => (!self.is_stale(signal, reported)).then(create),
        }
    }

    /// Ends the event. An unknown event is stored as withdrawn, in case its announcement arrives late.
    pub fn close(&self, signal: &Signal, heard_at: Timestamp) -> Vec<Write> {
        let over = signal.issued_at.unwrap_or(heard_at);
        let open: Vec<_> = self
            .entries_for(signal)
            .filter(|entry| over_at(entry).is_none())
            .collect();
        if !open.is_empty() {
            let ended = |entry: &&Interruption| {
                never_reuses_event_ids(signal.source) || reported_by(entry, over)
            };
            return open
                .into_iter()
                .filter(ended)
                .map(|entry| withdraw(entry, over))
                .collect();
        }
        match self.entries_for(signal).max_by_key(|entry| over_at(entry)) {
            Some(entry) => {
                Vec::from_iter((over_at(entry) < Some(over)).then(|| withdraw(entry, over)))
            }
            None => {
                let mut record = self.new_entry(signal, over);
                record.spec.withdrawn = true;
                record
                    .annotations_mut()
                    .insert(OVER_AT.to_owned(), over.to_string());
                vec![Write::Create(record)]
            }
        }
    }

    /// The instance was started at `start`.
    pub fn restart(&self, start: Timestamp) -> Vec<Write> {
        let announced = ENDED_BY_RESTART
            .into_iter()
            .filter(|source| *source != Source::AwsStateChange);
        let earlier = announced
            .flat_map(|source| self.entries_from(source))
            .filter(|entry| over_at(entry).is_none() && reported_by(entry, start));
        let stop = self.close(&Signal::instance_stop(), start);
        earlier
            .map(|entry| withdraw(entry, start))
            .chain(stop)
            .collect()
    }

    /// Brings the source's entries in line with its `reading`. Signals unchanged since `previous` are skipped, so that
    /// an `Interruption` that a person deleted stays deleted.
    pub fn follow(
        &self,
        source: Source,
        previous: &Reading,
        reading: &Reading,
        heard_at: Timestamp,
    ) -> Vec<Write> {
        let (mut writes, known) = (Vec::new(), previous.signals_to_store());
        for signal in reading.signals_to_store() {
            let latest = self.latest(signal);
            let needs_recreating = latest.is_some_and(Interruption::was_cleaned_up);
            let may_have_expired = source == Source::AwsRebalance && latest.is_some();
            if needs_recreating || may_have_expired || !known.contains(&signal) {
                writes.extend(self.announce(signal, heard_at));
            }
            // Withdraw a cleaned-up entry once it has been recreated, or it could bring the event back later.
            let replaced = self
                .entries_for(signal)
                .filter(|it| it.was_cleaned_up() && !needs_recreating);
            writes.extend(replaced.map(|entry| withdraw(entry, heard_at)));
        }
        let gone = self.entries_from(source).filter(|entry| {
            over_at(entry).is_none() && event_id(entry).is_some_and(|id| reading.rules_out(id))
        });
        writes.extend(gone.map(|entry| withdraw(entry, heard_at)));
        writes
    }

    /// The current entry for the event, unless the source has said that it is over.
    fn latest(&self, signal: &Signal) -> Option<&Interruption> {
        let open = self
            .entries_for(signal)
            .filter(|entry| over_at(entry).is_none());
        open.max_by_key(|it| {
            (
                it.phase() != Phase::Ended,
                it.noticed_at(),
                !it.was_cleaned_up(),
            )
        })
    }

    fn entries_from(&self, source: Source) -> impl Iterator<Item = &Interruption> {
        self.entries.iter().filter(move |entry| {
            source.is_source_of(entry) && entry.spec.node_uid.as_ref() == Some(&self.node_uid)
        })
    }

    fn entries_for(&self, signal: &Signal) -> impl Iterator<Item = &Interruption> {
        self.entries_from(signal.source)
            .filter(|entry| event_id(entry) == Some(signal.event_id.as_str()))
    }

    fn is_stale(&self, signal: &Signal, reported: Timestamp) -> bool {
        let starts = self
            .entries_from(Source::AwsStateChange)
            .filter(|_| ENDED_BY_RESTART.contains(&signal.source));
        let mut ends = self.entries_for(signal).chain(starts).filter_map(over_at);
        // Polled signals have no issue time and are never stale: the clock may just have been set back.
        ends.any(|over| {
            never_reuses_event_ids(signal.source) || signal.issued_at.is_some() && reported <= over
        })
    }

    fn new_entry(&self, signal: &Signal, reported: Timestamp) -> Box<Interruption> {
        let noticed_at = whole_milliseconds(reported);
        let spec = InterruptionSpec {
            node_name: self.node_name.clone(),
            node_uid: Some(self.node_uid.clone()),
            cause: signal.cause,
            source: Some(signal.source.name().to_owned()),
            event_id: has_event_ids(signal.source).then(|| signal.event_id.clone()),
            noticed_at: Some(noticed_at),
            deadline: deadline(signal, None, noticed_at),
            expires_at: signal.expires_at,
            ..InterruptionSpec::default()
        };
        let mut entry = Interruption::new(&self.free_name(signal), spec);
        if entry.spec.event_id.is_none() {
            entry
                .annotations_mut()
                .insert(EVENT_KEY.to_owned(), signal.event_id.clone());
        }
        if let Some(issued) = signal.issued_at {
            entry
                .annotations_mut()
                .insert(REPORTED_AT.to_owned(), issued.to_string());
        }
        Box::new(entry)
    }

    /// The same signal gives the same name, so a write that is repeated makes no second object.
    fn free_name(&self, signal: &Signal) -> String {
        let mut node: String = self.node_name.chars().take(NAME_PREFIX).collect();
        if node.ends_with('.') {
            node.push('0');
        }
        let name = |occurrence: usize| {
            let suffix = digest(&format!(
                "{} {} {occurrence}",
                self.node_uid, signal.event_id
            ));
            format!("{node}-{}-{suffix}", signal.source)
        };
        let is_free = |name: &String| self.entries.iter().all(|it| it.name_any() != *name);
        (0..).map(name).find(is_free).unwrap_or_default()
    }
}

/// Whether an event ID of this source is never used again, so that its end is final whatever the clocks say.
fn never_reuses_event_ids(source: Source) -> bool {
    matches!(source, Source::AwsHealth | Source::AzureEventGrid)
}

fn has_event_ids(source: Source) -> bool {
    use Source::*;
    matches!(
        source,
        AwsMaintenance
            | AwsQueueSpot
            | AwsQueueRebalance
            | AwsHealth
            | AzureScheduledEvents
            | AzureEventGrid
    )
}

fn event_id(entry: &Interruption) -> Option<&str> {
    // Release 0.1.0 stored a rebalance recommendation with its time as the event ID.
    if Source::AwsRebalance.is_source_of(entry) {
        return Some(REBALANCE_EVENT_ID);
    }
    let id = entry.spec.event_id.as_ref();
    id.or(entry.annotations().get(EVENT_KEY))
        .map(String::as_str)
}

fn deadline(signal: &Signal, stored: Option<Timestamp>, reported: Timestamp) -> Option<Timestamp> {
    match signal.due {
        Due::Unstated => stored,
        Due::At(time) => Some(updated_deadline(signal.cause, stored, time)),
        Due::Within(notice) => stored.or(Some(reported.plus(notice))),
        Due::Started => Some(stored.map_or(reported, |stored| stored.min(reported))),
    }
}

fn update(entry: &Interruption, signal: &Signal, reported: Timestamp) -> Option<Write> {
    let deadline = deadline(signal, entry.spec.deadline, whole_milliseconds(reported));
    let expires_at = signal.expires_at.or(entry.spec.expires_at);
    let mut patch =
        json!({"spec": {"cause": signal.cause, "deadline": deadline, "expiresAt": expires_at}});
    if let Some(issued) = signal.issued_at {
        patch["metadata"] = json!({"annotations": {REPORTED_AT: issued}});
    } else if (signal.cause, deadline, expires_at)
        == (entry.spec.cause, entry.spec.deadline, entry.spec.expires_at)
    {
        return None;
    }
    Some(Write::update(entry, patch))
}

fn withdraw(entry: &Interruption, over: Timestamp) -> Write {
    let patch = json!({"metadata": {"annotations": {OVER_AT: over}}, "spec": {"withdrawn": true}});
    Write::update(entry, patch)
}

fn over_at(entry: &Interruption) -> Option<Timestamp> {
    time_in(entry, OVER_AT)
}

fn reported_by(entry: &Interruption, time: Timestamp) -> bool {
    time_in(entry, REPORTED_AT).unwrap_or(entry.noticed_at()) <= time
}

fn time_in(entry: &Interruption, annotation: &str) -> Option<Timestamp> {
    entry.annotations().get(annotation)?.parse().ok()
}

fn whole_milliseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

#[cfg(test)]
mod tests;
