//! Budgets that go on expecting the extra replica, because taking it back changed no pod.

use super::*;
use crate::harness::machines::remove_now;

/// The surges go wrong while no controller runs, so each budget is sure to be counted before the step down.
pub async fn a_step_down_that_removes_no_pod_leaves_no_budget_closed(lab: &Lab) -> Result<()> {
    let held = |name| scaled(name).replacements(Health::NeverReady);
    let pair = |name, node| {
        held(name)
            .on(&[node, "node3"])
            .budget(json!({"maxUnavailable": 1}))
    };
    lab.deploy([
        pair("given-up", "node1"),
        pair("reverted", "node1"),
        pair("cancelled", "node2"),
        held("switched").budget(json!({"maxUnavailable": 0})),
    ])
    .await?;
    let old = async |name| pod_on(lab, name, "node1").await;
    let (given_up, reverted, switched) = (
        old("given-up").await?,
        old("reverted").await?,
        old("switched").await?,
    );

    let (drain, called_off) = (
        lab.interrupt("node1", json!({})).await?,
        lab.interrupt("node2", json!({})).await?,
    );
    let mut extra_pods = Vec::new();
    for name in ["given-up", "reverted", "cancelled"] {
        extra_pods.extend(
            active(lab, name, 3)
                .await?
                .into_iter()
                .filter(|pod| !pod.is_ready()),
        );
        expects(lab, name, 3).await?;
    }
    started_beside(lab, &switched).await?;

    lab.stop_controllers().await?;
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"},
        "spec": {"hard": {"pods": 0}}});
    lab.create(quota).await?;
    lab.object("resourcequota", "full", "to be counted", |quota| {
        quota["status"]["used"].is_object()
    })
    .await?;
    for pod in &extra_pods {
        remove_now(lab, &lab.path("pod", pod.name()).await?).await?;
    }
    let_replacement_serve(lab, &switched).await?;
    lab.delete("interruption", &called_off).await?;
    lab.scale("deployment", "reverted", 2).await?;
    lab.scale_controllers(1).await?;

    for pod in [&given_up, &reverted, &switched] {
        lab.evicted(pod).await?;
    }
    said(lab, "given-up", "SurgeAbandoned", &["exceeded quota"]).await?;
    said(
        lab,
        "reverted",
        "StrategyChanged",
        &["set its replicas to 2"],
    )
    .await?;
    said(lab, "switched", "StrategyChanged", &["by detach"]).await?;
    ensure_no_excuse(lab, &["switched"])?;
    expects(lab, "cancelled", 2).await?;
    lab.phase(&drain, "Drained").await?;
    no_surges(lab).await?;

    // A ReplicaSet is prompted for as long as it fails.
    lab.delete("resourcequota", "full").await?;
    for name in ["given-up", "reverted"] {
        active(lab, name, 2).await?;
    }
    Ok(())
}

async fn expects(lab: &Lab, budget: &str, pods: u64) -> Result<Value> {
    let what = format!("to expect {pods} pods");
    lab.object("poddisruptionbudget", budget, &what, |budget| {
        budget["status"]["expectedPods"] == pods
    })
    .await
}
