//! Running the executor here, with every interruption called off.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use kube::Client;
use prometheus::Registry;
use tokio::time::timeout;

use crate::{
    cluster::{
        Cache,
        watches::{self, ExtraOwner},
    },
    executor::{Executor, metrics::Metrics},
    pacing::Leader,
    planner,
    policy::Policy,
};

/// Undoes everything in flight. No controller may be running, or it would redo the changes.
pub async fn run(
    client: Client,
    mut policy: Policy,
    extra_owners: &[ExtraOwner],
    limit: Duration,
) -> anyhow::Result<()> {
    (policy.winding_down, policy.dry_run) = (true, false);
    let (cache, mut leader) = (Cache::default(), Leader::default());
    let watches = watches::start(&client, &cache, extra_owners, Vec::new());
    let _watches = timeout(limit, watches)
        .await
        .context("cannot read the cluster: listing it took too long or was refused")?;
    let metrics = Metrics::new(&Registry::new(), &cache)?;
    let executor = Executor::new(client, cache.clone(), Arc::new(policy), metrics)?;
    let in_flight = || cache.read(planner::in_flight);
    let finished = timeout(limit, executor.run(&mut leader, || in_flight().is_empty())).await;
    executor.events.flush().await;
    if finished.is_err() {
        let mut left = in_flight();
        left.extend(
            leader
                .memory
                .failures
                .into_values()
                .map(|failure| failure.message),
        );
        bail!("not undone in time: {}", left.join("; "));
    }
    Ok(())
}
