//! A caller that takes a refusal as a reason to try the next pod.

use super::other_drainers::{all_ended, opted_in};
use crate::drainers::descheduler::{self, IN_PROGRESS, REQUEST_ONLY, has};
use crate::drainers::evict_all;
use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    let values =
        json!({"agent": {"enabled": false}, "webhooks": {"eviction": {"giveUpAfter": "20s"}}});
    vec![
        scenario!(a_limit_of_one_moves_one_pod_and_a_caller_that_repeats_moves_all)
            .takes(50)
            .light()
            .values(values),
    ]
}

async fn a_limit_of_one_moves_one_pod_and_a_caller_that_repeats_moves_all(lab: &Lab) -> Result<()> {
    let app = |name, replicas| {
        opted_in(name, "node1")
            .on(&vec!["node1"; replicas])
            .set("surge", "100%")
            .start_up(1)
    };
    lab.deploy([
        app("plain", 4),
        app("repeated", 3),
        app("background", 3).pod_annotation(REQUEST_ONLY, ""),
        app("called-off", 1)
            .pod_annotation(REQUEST_ONLY, "")
            .replacements(Health::NeverReady),
    ])
    .await?;
    tokio::try_join!(plain(lab), repeated(lab), background(lab), called_off(lab))?;
    Ok(())
}

/// Waits until all is quiet, and checks how many of the first pods have gone.
async fn ensure_moved(lab: &Lab, first: &[Value], expected: usize) -> Result<()> {
    let app = first[0].label("app");
    all_ended(lab).await?;
    until("the surges to end", async || {
        ensure!(lab.list("surges", "").await?.is_empty(), "one is left");
        Ok(())
    })
    .await?;
    let now = lab.ready(app, first.len()).await?;
    let is_gone = |pod: &&Value| now.iter().all(|other| other.uid() != pod.uid());
    let moved = first.iter().filter(is_gone).count();
    ensure!(moved == expected, "{moved} pods of {app} moved");
    ensure!(
        !now.iter().any(|pod| has(pod, IN_PROGRESS)),
        "a pod of {app} is still marked"
    );
    Ok(())
}

async fn plain(lab: &Lab) -> Result<()> {
    let asked = descheduler::cycle(lab, "plain", 1).await?;
    ensure!(asked.len() == 4, "an eviction was not held");
    ensure_moved(lab, &asked, 1).await
}

async fn repeated(lab: &Lab) -> Result<()> {
    let (pods, give_up_at) = (lab.pods("repeated").await?, in_seconds(90));
    // As `kubectl drain` does.
    let refused = evict_all(lab, pods.clone(), |_| secs(5), |_| give_up_at).await?;
    ensure!(refused.is_empty(), "the hold did not end");
    for pod in &pods {
        let (evicted, replaced) = (lab.evicted(pod).await?, lab.replaced(pod).await?);
        ensure!(
            replaced.revision < evicted.revision,
            "{} was not held",
            pod.name()
        );
    }
    ensure_moved(lab, &pods, 3).await
}

async fn background(lab: &Lab) -> Result<()> {
    let pods = lab.pods("background").await?;
    let asked = descheduler::cycle(lab, "background", 1).await?;
    ensure!(
        asked.len() == 1,
        "the descheduler tried {} pods",
        asked.len()
    );
    let (evicted, replaced) = (
        lab.evicted(&asked[0]).await?,
        lab.replaced(&asked[0]).await?,
    );
    ensure!(replaced.revision < evicted.revision && has(&evicted.object, IN_PROGRESS));
    let expired = |it: &Value| {
        it["spec"]["pod"]["uid"] == asked[0].uid() && it["status"]["message"] == "it expired"
    };
    ensure_moved(lab, &pods, 1).await?;
    ensure!(
        lab.history.first("interruptions", expired).is_none(),
        "predrain waited for a caller that never returns"
    );
    Ok(())
}

async fn called_off(lab: &Lab) -> Result<()> {
    let asked = descheduler::cycle(lab, "called-off", 1).await?;
    lab.object("pod", asked[0].name(), "to be marked", |pod| {
        has(pod, IN_PROGRESS)
    })
    .await?;
    ensure!(
        descheduler::cycle(lab, "called-off", 1).await?.is_empty(),
        "the next cycle did not count it"
    );
    let mut all = lab.list("interruptions", "").await?.into_iter();
    let its = all.find(|it| it["spec"]["pod"]["uid"] == asked[0].uid());
    lab.delete(
        "interruption",
        its.context("it has no Interruption")?.name(),
    )
    .await?;
    ensure_moved(lab, &asked, 0).await
}
