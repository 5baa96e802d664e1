//! Sends notifications when a notice arrives and when it ends.
//!
//! Each receiver has its own watch on Interruptions, so a dead receiver delays neither the planner nor the other
//! receivers. An annotation records the last milestone sent, so a new leader
//! repeats at most the message that was in flight.

mod delivery;
mod message;
mod milestone;
mod payload;
mod receiver;
mod validation;

use std::{collections::HashMap, pin::pin};

use futures::{StreamExt, future};
use jiff::Timestamp;
use kube::{Client, ResourceExt, api::Patch, runtime::watcher};
use prometheus::{IntCounterVec, Registry};
use serde_json::json;
use tracing::{debug, error, warn};

pub use self::receiver::Notifications;
use self::{message::Message, milestone::Milestone, receiver::Receiver};
use crate::{
    api::Interruption,
    cluster::{
        ownership::patching,
        read::{self, Api},
    },
    notices::rate_limit::RateLimit,
    telemetry,
};

const ANNOTATION_PREFIX: &str = "notified.predrain.dev/";

#[derive(Clone)]
pub struct Notifier {
    interruptions: Api<Interruption>,
    settings: Notifications,
    outcomes: IntCounterVec,
}

impl Notifier {
    pub fn new(
        client: Client,
        settings: Notifications,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let (name, help) = (
            "predrain_notifications_total",
            "Notifications, by whether they were delivered.",
        );
        let outcomes = telemetry::counters(registry, name, help, &["receiver", "outcome"])?;
        for receiver in &settings.receivers {
            for outcome in ["delivered", "failed", "dropped"] {
                outcomes.with_label_values(&[receiver.name.as_str(), outcome]);
            }
        }
        Ok(Self {
            interruptions: Api::all(client),
            settings,
            outcomes,
        })
    }

    /// Never returns. Only the leader may call it.
    pub async fn run(&self) {
        future::join_all(
            self.settings
                .receivers
                .iter()
                .map(|receiver| self.serve(receiver)),
        )
        .await;
        future::pending().await
    }

    async fn serve(&self, receiver: &Receiver) {
        let annotation = format!("{ANNOTATION_PREFIX}{}", receiver.name);
        // The watch lags behind our own annotations, so they alone would not prevent a repeat.
        let mut sent: HashMap<String, Milestone> = HashMap::new();
        let mut sent_before_relist = HashMap::new();
        let mut rate_limit = RateLimit::for_notifications();
        let mut changes = pin!(read::watch(self.interruptions.clone(), Default::default()));
        while let Some(change) = changes.next().await {
            let (interruption, deleted) = match change {
                watcher::Event::InitApply(found) | watcher::Event::Apply(found) => (found, false),
                watcher::Event::Delete(found) => (found, true),
                watcher::Event::Init => {
                    sent_before_relist.extend(sent.drain());
                    continue;
                }
                watcher::Event::InitDone => {
                    sent_before_relist.clear();
                    continue;
                }
            };
            let uid = interruption.uid().unwrap_or_default();
            let recorded = interruption
                .annotations()
                .get(&annotation)
                .and_then(|text| Milestone::parse(text));
            let mut last = sent
                .remove(&uid)
                .or(sent_before_relist.remove(&uid))
                .or(recorded);
            for milestone in milestone::due(&interruption, last, deleted, Timestamp::now()) {
                last = Some(milestone);
                if receiver.wants(milestone) {
                    let message =
                        Message::new(milestone, &interruption, &self.settings.cluster_name);
                    let topic = (message.node.clone(), message.cause, milestone);
                    let is_repeat = !rate_limit.take(topic, Timestamp::now());
                    let labels = [&*receiver.name, send(receiver, &message, is_repeat).await];
                    self.outcomes.with_label_values(&labels).inc();
                    self.record(&interruption, &annotation, milestone).await;
                }
            }
            if let Some(last) = last.filter(|_| !deleted) {
                sent.insert(uid, last);
            }
        }
    }

    async fn record(&self, interruption: &Interruption, annotation: &str, milestone: Milestone) {
        let patch = json!({"metadata": {"uid": interruption.uid(), "annotations": {annotation: milestone}}});
        let (name, patch) = (interruption.name_any(), Patch::Merge(patch));
        if let Err(error) = self.interruptions.patch(&name, &patching(), &patch).await {
            debug!(%error, "cannot record a notification; the next leader may repeat it");
        }
    }
}

/// Returns the metric's `outcome` label.
async fn send(to: &Receiver, message: &Message, is_repeat: bool) -> &'static str {
    let (receiver, event, node) = (&to.name, message.event.as_str(), &message.node);
    if is_repeat {
        warn!(
            receiver,
            event, node, "dropped a notification, as the node has had several like it"
        );
        return "dropped";
    }
    let Err(error) = delivery::deliver(to, message, delivery::SECRETS.as_ref()).await else {
        return "delivered";
    };
    error!(receiver, event, node, %error, "a notification was not delivered");
    "failed"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_release_has_stored_is_understood() {
        assert_eq!(ANNOTATION_PREFIX, "notified.predrain.dev/");
        assert_eq!(
            [
                "noticed",
                "stalled",
                "drained",
                "missed",
                "ended",
                "recovered"
            ]
            .map(Milestone::parse),
            Milestone::ALL.map(Some)
        );
    }
}
