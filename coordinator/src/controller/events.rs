//! Turning notes into Events and log lines, without ever holding up a drain.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, Client, core::ObjectMeta};
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, watch};
use tracing::{info, warn};

use super::{Metrics, writes::posting};
use crate::{api::MANAGER, planner::Note};

const MAX_QUEUED: usize = 10_000;
const MAX_SENDING: usize = 8;
const MAX_MESSAGE_CHARS: usize = 1000;
const TRIES: u32 = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
/// A note that has not come up for this long is forgotten. Its Event's name still keeps it from being repeated.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Events(Arc<Shared>);

struct Shared {
    client: Client,
    metrics: Metrics,
    last_seen: Mutex<HashMap<String, Instant>>,
    queued: watch::Sender<usize>,
    /// Warnings have turns of their own, so that the reason for a dip never queues behind routine.
    turns: [Semaphore; 2],
}

impl Events {
    pub fn start(client: Client, metrics: Metrics) -> Self {
        let turns = [Semaphore::new(MAX_SENDING), Semaphore::new(MAX_SENDING)];
        Self(Arc::new(Shared {
            client,
            metrics,
            last_seen: Mutex::default(),
            queued: watch::Sender::new(0),
            turns,
        }))
    }

    /// Records things that have just happened.
    pub fn record(&self, notes: impl IntoIterator<Item = Note>) {
        for note in notes {
            let note = note.once_for(Timestamp::now().as_nanosecond());
            self.send(event_name(&note), note);
        }
    }

    /// Records things that hold, once each, whichever leader sees them.
    pub fn record_standing(&self, notes: Vec<Note>) {
        let mut last_seen = self.0.last_seen.lock().unwrap_or_else(PoisonError::into_inner);
        for note in notes {
            let name = event_name(&note);
            if last_seen.insert(name.clone(), Instant::now()).is_none() {
                self.send(name, note);
            }
        }
        last_seen.retain(|_, seen| seen.elapsed() < REMEMBER_FOR);
    }

    /// Makes `flush` wait until the result is dropped.
    pub fn await_more(&self) -> Awaited {
        self.0.queued.send_modify(|count| *count += 1);
        Awaited(self.0.clone())
    }

    pub async fn flush(&self) {
        let mut queued = self.0.queued.subscribe();
        let _ = tokio::time::timeout(FLUSH_PATIENCE, queued.wait_for(|count| *count == 0)).await;
    }

    fn send(&self, name: String, note: Note) {
        let (kind, object, reason) = (&note.kind, &note.key, note.reason);
        if reason.is_warning() {
            warn!(%reason, kind, %object, "{}", note.message);
        } else {
            info!(%reason, kind, %object, "{}", note.message);
        }
        if *self.0.queued.borrow() >= MAX_QUEUED {
            return;
        }
        let (shared, awaited) = (self.0.clone(), self.await_more());
        tokio::spawn(async move {
            let _awaited = awaited;
            let _turn = shared.turns[usize::from(reason.is_warning())].acquire().await;
            if Box::pin(shared.store(name, &note)).await {
                shared.metrics.count_note(reason);
            }
        });
    }
}

pub struct Awaited(Arc<Shared>);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.queued.send_modify(|count| *count -= 1);
    }
}

impl Shared {
    /// Says whether it was news.
    async fn store(&self, name: String, note: &Note) -> bool {
        let namespace = Some(note.key.namespace.to_string()).filter(|namespace| !namespace.is_empty());
        let api = Api::namespaced(self.client.clone(), namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(note.api_version.clone()),
                kind: Some(note.kind.clone()),
                namespace,
                name: Some(note.key.name.to_string()),
                uid: Some(note.uid.to_string()),
                ..ObjectReference::default()
            },
            type_: Some(if note.reason.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(note.reason.to_string()),
            message: Some(note.message.chars().take(MAX_MESSAGE_CHARS).collect()),
            source: Some(EventSource { component: Some(MANAGER.into()), host: None }),
            reporting_component: Some(MANAGER.into()),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        for tries in 1..=TRIES {
            match tokio::time::timeout(REQUEST_TIMEOUT, api.create(&posting(), &event)).await {
                Ok(Ok(_)) => return true,
                Ok(Err(kube::Error::Api(status))) if status.is_already_exists() => return tries > 1,
                Ok(Err(kube::Error::Api(status))) if status.code < 500 && status.code != 429 => break,
                _ => tokio::time::sleep(Duration::from_millis(250) * tries).await,
            }
        }
        warn!(reason = %note.reason, object = %note.key, "could not store an Event");
        true
    }
}

fn event_name(note: &Note) -> String {
    let digest = Sha256::digest(format!("{} {} {}", note.uid, note.reason, note.occasion));
    let suffix: String = digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    let prefix: String = note.key.name.chars().take(200).collect();
    format!("{}.{suffix}", prefix.trim_end_matches(['.', '-']))
}
