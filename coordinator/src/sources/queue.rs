//! Consumes a queue. A message is deleted only after all its updates are stored, and no message blocks another.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use prometheus::IntCounterVec;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::{
    health::Health,
    machine::Machine,
    message::{Report, Topic, Update, is_stale_stop},
    store::Store,
};
use crate::{
    cluster::Cache,
    notices::signal::{Unreadable, printable},
    notices::{lifecycle, rate_limit::RateLimit, write::Write},
    snapshot::{Node, Snapshot, Uid},
};

/// The visibility timeout. It is also the longest that a dead leader delays the messages it had received.
pub(super) const VISIBILITY_SECONDS: i32 = 10;

/// While a Node has no providerID yet, a message for an unknown machine is retried for this many deliveries.
const DELIVERIES_FOR_A_NEW_NODE: u32 = 12;

/// An empty queue is asked at most this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Message {
    pub id: String,
    pub receipt: String,
    pub body: String,
    /// 1 the first time.
    pub deliveries: u32,
}

pub(super) trait Queue {
    /// The `source` label of its metrics.
    const NAME: &str;

    fn parse(body: &str) -> Result<Vec<Report>, Unreadable>;
    fn receive(&self) -> impl Future<Output = anyhow::Result<Vec<Message>>> + Send;
    fn delete(&self, message: &Message) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// What was done with a message. With several reports, the last variant in this order wins.
/// The names are public, as a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Disposition {
    Irrelevant,
    Unreadable,
    Foreign,
    Duplicate,
    Stored,
    Deferred,
    Failed,
}

/// An update, with its message's index in the batch.
type Item = (usize, Update);
type UpdatesByNode = BTreeMap<Uid, (Node, Vec<Item>)>;

pub(super) struct Consumer<'a> {
    pub cache: &'a Cache,
    pub store: &'a Store,
    pub health: &'a Health,
    pub messages: &'a IntCounterVec,
    pub hook_names: &'a [String],
    pub dry_run: bool,
}

impl Consumer<'_> {
    pub(super) async fn consume<Q: Queue + Sync>(&self, queue: &Q) {
        let (tracker, mut rate_limit) = (self.health.tracker(Q::NAME), RateLimit::for_api_writes());
        loop {
            let began = Instant::now();
            match queue.receive().await {
                Ok(batch) => {
                    tracker.succeeded();
                    if batch.is_empty() {
                        sleep_until(began + IDLE_INTERVAL).await;
                    } else {
                        self.handle_batch(queue, &batch, &mut rate_limit).await;
                    }
                }
                Err(error) => {
                    tracker.failed(error);
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    async fn handle_batch<Q: Queue + Sync>(
        &self,
        queue: &Q,
        batch: &[Message],
        rate_limit: &mut RateLimit<(Uid, Topic)>,
    ) {
        let (mut dispositions, by_node) = self
            .cache
            .read(|snapshot| group_by_node::<Q>(snapshot, batch, rate_limit));
        let stored = by_node
            .values()
            .map(|(node, updates)| self.store_all(Q::NAME, node, updates));
        for (index, outcome) in join_all(stored).await.into_iter().flatten() {
            dispositions[index] = dispositions[index].max(outcome);
        }
        let handled = batch.iter().zip(dispositions);
        join_all(handled.map(|(message, outcome)| self.finish(queue, message, outcome))).await;
    }

    /// Stores one node's updates in order, so that each sees the previous write.
    async fn store_all(
        &self,
        source: &str,
        node: &Node,
        updates: &[Item],
    ) -> Vec<(usize, Disposition)> {
        let mut dispositions = Vec::new();
        for (index, update) in updates {
            let outcome = self.store(node, update).await.unwrap_or_else(|error| {
                self.health.store_failed(source, &error);
                Disposition::Failed
            });
            dispositions.push((*index, outcome));
        }
        dispositions
    }

    async fn store(&self, node: &Node, update: &Update) -> anyhow::Result<Disposition> {
        let (history, now) = (self.store.history(&node.meta).await?, Timestamp::now());
        let writes = match update {
            Update::Announced(signal) if is_stale_stop(signal, node) => Vec::new(),
            Update::Announced(signal) => Vec::from_iter(history.announce(signal, now)),
            Update::Hooked(signal, action) => {
                let mut write = history.announce(signal, now);
                if let Some(Write::Create(entry)) = &mut write
                    && (self.hook_names.is_empty() || self.hook_names.contains(&action.hook))
                {
                    entry
                        .annotations_mut()
                        .insert(lifecycle::ACTION.to_owned(), serde_json::to_string(action)?);
                }
                Vec::from_iter(write)
            }
            Update::Over(signal) => history.close(signal, now),
            Update::Running(start) => history.restart(*start),
        };
        let outcome = if writes.is_empty() {
            Disposition::Duplicate
        } else {
            Disposition::Stored
        };
        self.store.apply(writes).await.map(|()| outcome)
    }

    async fn finish<Q: Queue>(&self, queue: &Q, message: &Message, outcome: Disposition) {
        let label = format!("{outcome:?}").to_lowercase();
        debug!(
            source = Q::NAME,
            id = message.id,
            outcome = label,
            "handled a message"
        );
        self.messages.with_label_values(&[Q::NAME, &label]).inc();
        if self.dry_run || matches!(outcome, Disposition::Deferred | Disposition::Failed) {
            return;
        }
        if let Err(error) = queue.delete(message).await {
            self.health.count(Q::NAME, "answer");
            let error = format!("{error:#}");
            warn!(
                source = Q::NAME,
                id = message.id,
                error,
                "cannot delete a message; it will come again"
            );
        }
    }
}

/// Groups the updates by node, and gives each message's disposition so far. Rate-limited updates stay in the queue.
fn group_by_node<Q: Queue>(
    snapshot: &Snapshot,
    batch: &[Message],
    rate_limit: &mut RateLimit<(Uid, Topic)>,
) -> (Vec<Disposition>, UpdatesByNode) {
    let nodes = || snapshot.nodes.iter();
    let some_node_is_new = nodes().any(|node| node.provider_id.is_empty());
    let machines = nodes().filter_map(|node| Some((Machine::parse(&node.provider_id)?, node)));
    let machines: Vec<_> = machines.collect();

    let mut dispositions = vec![Disposition::Irrelevant; batch.len()];
    let mut by_node = UpdatesByNode::new();
    for (index, message) in batch.iter().enumerate() {
        let reports = Q::parse(&message.body).unwrap_or_else(|reason| {
            let body = printable(&message.body, 1000);
            warn!(source = Q::NAME, id = message.id, %reason, body, "cannot read a message");
            dispositions[index] = Disposition::Unreadable;
            Vec::new()
        });
        for Report { machine, update } in reports {
            let node_may_be_new = some_node_is_new
                && message.deliveries < DELIVERIES_FOR_A_NEW_NODE
                && !matches!(update, Update::Running(_));
            let mut outcome = if node_may_be_new {
                Disposition::Deferred
            } else {
                Disposition::Foreign
            };
            for &(_, node) in machines.iter().filter(|(known, _)| *known == machine) {
                outcome = Disposition::Duplicate;
                if !rate_limit.take((node.meta.uid.clone(), update.topic()), Timestamp::now()) {
                    dispositions[index] = dispositions[index].max(Disposition::Deferred);
                    continue;
                }
                let entry = by_node.entry(node.meta.uid.clone());
                let (_, items) = entry.or_insert_with(|| (node.clone(), Vec::new()));
                items.push((index, update.clone()));
            }
            dispositions[index] = dispositions[index].max(outcome);
        }
    }
    (dispositions, by_node)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sources::aws::sdk::Sqs;

    fn message(kind: &str, id: usize) -> Message {
        let body = json!({"id": id.to_string(), "source": "aws.ec2", "detail-type": kind, "detail": {"instance-id": "i-1"}});
        Message {
            id: id.to_string(),
            receipt: String::new(),
            body: body.to_string(),
            deliveries: 1,
        }
    }

    #[test]
    fn a_flood_of_hints_stays_in_the_queue_and_holds_up_no_warning() {
        let mut snapshot = Snapshot::default();
        snapshot.nodes.overwrite(Node {
            provider_id: "aws:///eu-west-1b/i-1".into(),
            ..Node::default()
        });
        let hints = (0..50).map(|id| message("EC2 Instance Rebalance Recommendation", id));
        let batch =
            Vec::from_iter(hints.chain([message("EC2 Spot Instance Interruption Warning", 50)]));
        let (dispositions, by_node) =
            group_by_node::<Sqs>(&snapshot, &batch, &mut RateLimit::for_api_writes());
        let stored = by_node
            .values()
            .flat_map(|(_, update)| update)
            .map(|it| it.0);
        assert_eq!(Vec::from_iter(stored), Vec::from_iter((0..10).chain([50])));
        assert_eq!(dispositions[10..50], [Disposition::Deferred; 40]);
    }
}
