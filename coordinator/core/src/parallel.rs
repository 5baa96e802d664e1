//! Sharing work between cores. In a large cluster a plan mostly waits for memory, and each core waits by itself.

use std::{sync::LazyLock, thread};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use crate::snapshot::Snapshot;

/// With fewer pods a plan is quick enough, so most controllers never start a thread.
pub const MANY_PODS: usize = 50_000;
/// The controller may stand on a very large node, and each thread keeps some memory.
const MOST_THREADS: usize = 4;
/// The work may all be in a small part of the list.
const PIECES: usize = 128;

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = thread::available_parallelism()
        .ok()?
        .get()
        .min(MOST_THREADS);
    ThreadPoolBuilder::new().num_threads(threads).build().ok()
});

/// The results are in the order of the items, so plans stay repeatable.
pub fn map<'a, T: Sync, R: Send>(
    snapshot: &Snapshot,
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Send + Sync,
) -> Vec<R> {
    let is_worth_it = items.len() > 1 && snapshot.pods.count() >= MANY_PODS;
    match is_worth_it.then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| {
            items
                .par_iter()
                .with_max_len(items.len().div_ceil(PIECES))
                .map(work)
                .collect()
        }),
        None => items.iter().map(work).collect(),
    }
}
