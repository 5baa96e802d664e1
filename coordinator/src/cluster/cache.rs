//! The snapshot that the watches and the answers to writes keep current.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{sync::watch, time::sleep};

use crate::snapshot::Snapshot;

/// The cache changes with every pod update in the cluster. This delay bounds the cost of reacting to it.
const DEBOUNCE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Cache {
    snapshot: Arc<RwLock<Snapshot>>,
    changed: watch::Sender<()>,
    opened_budgets: Arc<Mutex<BTreeSet<Arc<str>>>>,
}

impl Cache {
    pub fn read<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        read(&self.snapshot.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Yields when the cache has changed, at most once per [`DEBOUNCE`].
    pub fn debounced_changes(&self) -> BoxStream<'static, ()> {
        let next = async |mut changes: watch::Receiver<()>| {
            sleep(DEBOUNCE).await;
            changes.changed().await.ok().map(|()| ((), changes))
        };
        stream::unfold(self.changes(), next).boxed()
    }

    pub fn update(&self, change: impl FnOnce(&mut Snapshot)) {
        let snapshot = &self.snapshot;
        change(&mut snapshot.write().unwrap_or_else(PoisonError::into_inner));
        self.changed.send_replace(());
    }

    pub fn budget_opened_in(&self, namespace: Arc<str>) {
        self.opened_budgets().insert(namespace);
    }

    /// The namespaces where a refused eviction is worth trying again at once.
    pub fn take_opened_budgets(&self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.opened_budgets())
    }

    fn opened_budgets(&self) -> MutexGuard<'_, BTreeSet<Arc<str>>> {
        let locked = self.opened_budgets.lock();
        locked.unwrap_or_else(PoisonError::into_inner)
    }
}
