//! Stores what each Node's conditions announce, whenever that changes.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{conditions, health::Health, options::NodeConditions, store::Store};
use crate::{
    cluster::Cache,
    notices::{
        rate_limit::RateLimit,
        signal::{Reading, Source},
    },
    snapshot::{Meta, Snapshot, Uid},
};

const SOURCE: Source = Source::NodeCondition;
/// Nodes whose conditions are stored at one time.
const CONCURRENCY: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn follow(
    cache: &Cache,
    options: &NodeConditions,
    store: &Store,
    health: &Health,
) {
    let mut cache_changes = cache.debounced_changes();
    let mut stored = HashMap::<Uid, Reading>::new();
    let mut rate_limit = RateLimit::for_api_writes();
    loop {
        let mut readings = cache.read(|snapshot| readings(snapshot, options));
        let (before, mut retry_in) = (std::mem::take(&mut stored), Duration::MAX);
        readings.retain(|(node, reading)| {
            let wait = rate_limit.wait(
                &(node.uid.clone(), reading.most_severe_cause()),
                Timestamp::now(),
            );
            if !wait.is_zero() {
                retry_in = retry_in.min(wait);
                stored.extend(
                    before
                        .get(&node.uid)
                        .map(|it| (node.uid.clone(), it.clone())),
                );
            }
            wait.is_zero()
        });
        let store_changed = async |(node, reading): (Meta, Reading)| {
            let previous = before.get(&node.uid);
            let is_stored = previous == Some(&reading)
                || record(&node, previous, &reading, store, health).await;
            is_stored.then_some((node.uid, reading))
        };
        let recorded = stream::iter(readings)
            .map(store_changed)
            .buffer_unordered(CONCURRENCY);
        let recorded: Vec<_> = recorded.collect().await;
        let has_failed = recorded.contains(&None);
        for (uid, reading) in recorded.into_iter().flatten() {
            if before.get(&uid) != Some(&reading) {
                rate_limit.spend((uid.clone(), reading.most_severe_cause()), Timestamp::now());
            }
            stored.insert(uid, reading);
        }
        if has_failed {
            sleep(RETRY_PAUSE).await;
        } else {
            let _ = timeout(retry_in, cache_changes.next()).await;
        }
    }
}

/// The readings of nodes that have a relevant condition, or an active Interruption that may have ended.
fn readings(snapshot: &Snapshot, options: &NodeConditions) -> Vec<(Meta, Reading)> {
    let stored = snapshot.interruptions.iter();
    let open = stored.filter(|it| SOURCE.is_source_of(it) && !it.spec.withdrawn);
    let open: HashSet<_> = open.filter_map(|it| it.spec.node_uid.as_deref()).collect();
    let mut readings = Vec::new();
    for node in snapshot.nodes.iter() {
        let reading = conditions::read(&node.conditions, options);
        if reading != Reading::default() || open.contains(node.meta.uid.as_str()) {
            readings.push((node.meta.clone(), reading));
        }
    }
    readings
}

async fn record(
    node: &Meta,
    previous: Option<&Reading>,
    reading: &Reading,
    store: &Store,
    health: &Health,
) -> bool {
    for entry in &reading.skipped {
        health.count(SOURCE.name(), "parse");
        warn!(source = %SOURCE, node = %node.key, reason = %entry.reason, "skipped a condition");
    }
    let (previous, now) = (previous.cloned().unwrap_or_default(), Timestamp::now());
    let stored = store.follow(node, SOURCE, &previous, reading, now).await;
    stored
        .inspect_err(|error| health.store_failed(SOURCE.name(), error))
        .is_ok()
}
