//! An Event excuses the loss of a pod only if it is about that pod, and its reason was true.

use jiff::Timestamp;
use serde_json::Value;

use super::limits;
use super::obstacles::{self, Attempt};
use super::record::{Loss, Record};
use crate::harness::history::Change;
use crate::harness::object::Object;

pub const EXCUSES: [&str; 4] = [
    "NotSurged",
    "SurgeAbandoned",
    "CutOffReached",
    "SurgeTimedOut",
];

/// The error says what is wrong with each Event that might have been taken for an excuse.
pub fn find(record: &Record, loss: &Loss) -> Result<(), String> {
    let is_candidate = |event: &&Change| {
        let about = event.object.text("/involvedObject/uid");
        EXCUSES.contains(&event.object.text("/reason"))
            && event.object.text("/source/component") == "predrain"
            && (about == loss.pod.uid() || loss.owners.iter().any(|owner| owner.uid() == about))
    };
    let mut objections = Vec::new();
    for event in record.of("events").filter(is_candidate) {
        let Err(objection) = judge(record, loss, event) else {
            return Ok(());
        };
        let (reason, message) = (event.object.text("/reason"), event.object.text("/message"));
        objections.push(format!("; {reason} {message:?} {objection}"));
    }
    Err(objections.concat())
}

fn judge(record: &Record, loss: &Loss, event: &Change) -> Result<(), &'static str> {
    let (reason, message) = (event.object.text("/reason"), event.object.text("/message"));
    // The reason must have been true when it was given, and still when the pod went.
    let when = event.at.min(loss.at);
    let is_true = match reason {
        "SurgeAbandoned" => {
            let attempts = abandoned_attempts(record, loss, event.at);
            if attempts.is_empty() {
                return Err("is about another surge");
            }
            let met_it = |attempt| obstacles::was_there(attempt, &event.object);
            attempts.iter().any(met_it)
        }
        _ if !names(message, loss.pod) => return Err("is about another pod"),
        "NotSurged" => {
            let attempt = Attempt {
                record,
                loss,
                began: when,
                ended: loss.at,
            };
            obstacles::was_there(&attempt, &event.object)
        }
        "CutOffReached" => limits::cut_off_had_come(record, loss, when),
        _ => limits::wait_had_ended(record, loss, when),
    };
    is_true.then_some(()).ok_or("was not true")
}

/// As a whole word, since `web-1` is not `web-10`.
fn names(message: &str, pod: &Value) -> bool {
    let is_in_a_name = |letter: char| letter.is_ascii_alphanumeric() || "-.".contains(letter);
    let mut words = message.split(|letter| !is_in_a_name(letter));
    words.any(|word| word.trim_end_matches('.') == pod.name())
}

/// The surges for this pod that had been given up by the time of the Event, and still were when the pod went.
fn abandoned_attempts<'a>(record: &'a Record, loss: &'a Loss, said: Timestamp) -> Vec<Attempt<'a>> {
    let stored = record.during("surges", loss.at, loss.at);
    // A surge is also given up when that cannot be stored.
    let refused = record
        .refusals(loss.at, loss.at)
        .filter(|call| call.resource == "surges")
        .map(|call| &call.request);
    let attempt = |surge: &Value| {
        let (began, ended) = (
            surge.time("/spec/startedAt")?,
            surge.time("/spec/gaveUp/at")?,
        );
        let mut pods = surge.items("/spec/pods").iter();
        let is_its = ended <= said && pods.any(|pod| pod["uid"] == loss.pod.uid());
        is_its.then_some(Attempt {
            record,
            loss,
            began,
            ended,
        })
    };
    stored.chain(refused).filter_map(attempt).collect()
}
