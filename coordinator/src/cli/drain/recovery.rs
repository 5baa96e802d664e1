//! Waiting for the workloads that a drain took down, so that their figures are final.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::join_all};
use kube::{ResourceExt, runtime::WatchStreamExt};
use tokio::{signal::ctrl_c, time::sleep};

use crate::{
    api::{Harm, Interruption},
    cli::output::{self, PLAIN, count, line, seconds},
    cluster::read::{self, Api},
};

/// The node is already drained, so a workload that never recovers must not block the caller.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Updates `interruptions` in place to their latest versions, even on a timeout.
pub async fn wait(
    api: &Api<Interruption>,
    interruptions: &mut [Interruption],
    time_left: Option<Duration>,
    quiet: bool,
) {
    let max_wait = time_left.map_or(MAX_WAIT, |left| left.min(MAX_WAIT));
    let workloads = interruptions.iter().map(awaited).sum();
    if workloads > 0 && !quiet {
        let (time, workloads) = (seconds(max_wait), count(workloads, "workload"));
        output::print(&line(
            PLAIN,
            format!("Waiting up to {time} for {workloads} to recover"),
        ));
    }
    tokio::select! {
        _ = join_all(interruptions.iter_mut().map(|it| follow(api, it))) => {}
        () = sleep(max_wait) => {}
        _ = ctrl_c() => {}
    }
}

fn awaited(interruption: &Interruption) -> usize {
    let drained = interruption
        .status
        .iter()
        .filter(|it| it.drained_at.is_some());
    let outcomes = drained.flat_map(|it| it.outcomes.iter());
    outcomes
        .filter(|it| it.harm() == Harm::Down && it.is_short())
        .count()
}

async fn follow(api: &Api<Interruption>, latest: &mut Interruption) {
    let name = latest.name_any();
    let mut changes = pin!(read::watch_object(api.clone(), &name).default_backoff());
    while awaited(latest) > 0 {
        match changes.next().await {
            Some(Ok(Some(found))) => *latest = found,
            Some(Ok(None)) | None => return,
            Some(Err(error)) => {
                output::warn(format!("cannot watch {name}, and will try again: {error}"))
            }
        }
    }
}
