//! The example workloads, as they stand in `examples/`.

use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![scenario!(the_workloads_move_with_no_failed_request).main()]
}

async fn the_workloads_move_with_no_failed_request(lab: &Lab) -> Result<()> {
    lab.enforce_restricted().await?;
    for (file, app) in [
        ("deployment", "web"),
        ("sidecar", "worker"),
        ("stateful-set", "cache"),
    ] {
        lab.place(("app", app), &["node1"]);
        lab.kubectl(&format!("apply --filename examples/{file}.yaml"))
            .await?;
    }
    lab.ready("web", 1).await?;
    lab.ready("cache", 1).await?;
    let worker = lab.ready("worker", 1).await?.remove(0);
    let loads = [
        lab.load("web").await?,
        lab.load("worker").await?,
        lab.load_at("cache", 20).await?,
    ];

    // Followed, because the log goes with the pod.
    let (log, interruption) = tokio::try_join!(
        lab.logs_with(&worker, "container=worker&follow=true"),
        lab.preempt("node1", 120)
    )?;
    ensure!(
        log.contains("notice: {") && log.contains("Preemption"),
        "the worker's log is {log:?}"
    );
    lab.phase(&interruption, "Drained").await?;
    for (app, load) in ["web", "worker", "cache"].into_iter().zip(loads) {
        lab.moved(app, 1, "node1").await?;
        load.stop().await?.ensure_none_failed().context(app)?;
    }
    Ok(())
}
