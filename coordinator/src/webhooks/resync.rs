//! The reconcile loop for the objects that every replica maintains.

use std::time::Duration;

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::runtime::watcher;
use tokio::time::{sleep, timeout};

use crate::cluster::read::{self, Api, Object};

pub const RESYNC_PERIOD: Duration = Duration::from_secs(3600);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Limits the write rate if another writer keeps reverting the object.
const MIN_INTERVAL: Duration = Duration::from_millis(250);

pub fn changes<K: Object>(api: &Api<K>, name: &str) -> BoxStream<'static, ()> {
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={name}"));
    read::watch(api.clone(), only_ours).map(drop).boxed()
}

/// Calls `refresh` after each change, at least once per `period`, and soon again after it has returned false.
pub async fn run<F: Future<Output = bool>>(
    changes: impl Stream + Unpin,
    period: Duration,
    refresh: impl Fn() -> F,
) {
    let mut changes = changes.ready_chunks(16);
    loop {
        let pause = if refresh().await { period } else { RETRY_PAUSE };
        sleep(MIN_INTERVAL).await;
        let _ = timeout(pause, changes.next()).await;
    }
}
