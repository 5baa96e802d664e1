//! Polls one source and stores its readings. Polling, storing and other sources never block each other.

use std::time::Duration;

use futures::future::join;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, Resource};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::warn;

use crate::{
    cluster::{in_time, read::Api},
    notices::{
        rate_limit::RateLimit,
        signal::{Reading, Source},
    },
    sources::{health::Health, store::Store},
};

/// The longest backoff. A longer one would use up too much of a 30 s notice.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// Store an active event again this often, because a cleanup may have ended its Interruption.
const RESYNC_INTERVAL: Duration = Duration::from_secs(15);

/// Something that can be asked for a source's current reading.
pub(super) trait Feed {
    async fn read(&mut self) -> anyhow::Result<Reading>;
}

/// The latest good reading, and when it was first received.
pub(super) type LatestReading = Option<(Reading, Timestamp)>;

/// Polls the sources of this node, and stores what they say.
pub(super) struct Poller {
    pub client: Client,
    pub node_name: String,
    pub health: Health,
}

impl Poller {
    pub(super) async fn follow(&self, source: Source, interval: Duration, feed: impl Feed) {
        let (sender, receiver) = watch::channel(None);
        join(
            poll(source, interval, feed, &self.health, sender),
            self.record(source, receiver),
        )
        .await;
    }

    async fn record(&self, source: Source, mut readings: watch::Receiver<LatestReading>) {
        let (mut stored, mut rate_limit) = (Reading::default(), RateLimit::for_api_writes());
        loop {
            let limit = if stored.signals.is_empty() {
                Duration::MAX
            } else {
                RESYNC_INTERVAL
            };
            if let Ok(Err(_)) = timeout(limit, readings.changed()).await {
                return;
            }
            let mut pause = Duration::from_millis(100);
            loop {
                let Some((reading, received_at)) = readings.borrow_and_update().clone() else {
                    break;
                };
                let wait = rate_limit.wait(&reading.most_severe_cause(), Timestamp::now());
                if !wait.is_zero() {
                    // A newer reading replaces this one, and may have a cause that is not rate-limited.
                    match timeout(wait, readings.changed()).await {
                        Ok(Err(_)) => return,
                        _ => continue,
                    }
                }
                match self.store(source, &stored, &reading, received_at).await {
                    Ok(()) if reading == stored => break,
                    Ok(()) => {
                        rate_limit.spend(reading.most_severe_cause(), Timestamp::now());
                        break stored = reading;
                    }
                    Err(error) => self.health.store_failed(source.name(), &error),
                }
                sleep(pause).await;
                pause = MAX_BACKOFF.min(pause * 2);
            }
        }
    }

    async fn store(
        &self,
        source: Source,
        previous: &Reading,
        reading: &Reading,
        received_at: Timestamp,
    ) -> anyhow::Result<()> {
        // The Node may have been re-registered with a new UID.
        let node = in_time(Api::<Node>::all(self.client.clone()).get(&self.node_name)).await?;
        let (store, node) = (Store::new(self.client.clone()), node.meta().into());
        store
            .follow(&node, source, previous, reading, received_at)
            .await
    }
}

/// Publishes each changed reading until the channel closes. A failed poll publishes nothing.
pub(super) async fn poll(
    source: Source,
    interval: Duration,
    mut feed: impl Feed,
    health: &Health,
    readings: watch::Sender<LatestReading>,
) {
    let tracker = health.tracker(source.name());
    let mut pause = interval;
    while !readings.is_closed() {
        let began = Instant::now();
        match feed.read().await {
            Ok(reading) => {
                tracker.succeeded();
                pause = interval;
                if readings
                    .borrow()
                    .as_ref()
                    .is_none_or(|(last, _)| *last != reading)
                {
                    for entry in &reading.skipped {
                        health.count(source.name(), "parse");
                        warn!(%source, event = entry.event_id, reason = %entry.reason, "skipped an event");
                    }
                    readings.send_replace(Some((reading, Timestamp::now())));
                }
            }
            Err(error) => {
                tracker.failed(error);
                pause = (pause * 2).min(MAX_BACKOFF.max(interval));
            }
        }
        sleep_until(began + pause).await;
    }
}
