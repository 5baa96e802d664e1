//! Disruption budgets that one more replica does and does not open.

use super::*;

pub async fn every_form_holds_and_lets_the_drain_finish(lab: &Lab) -> Result<()> {
    let three = |name| {
        app(name)
            .on(&["node1"; 3])
            .budget(json!({"minAvailable": "80%"}))
    };
    lab.deploy([
        scaled("count").budget(json!({"minAvailable": 1})),
        app("most").budget(json!({"minAvailable": "80%"})),
        app("all").budget(json!({"minAvailable": "100%"})),
        app("none-down").budget(json!({"maxUnavailable": 0})),
        app("told-to-scale")
            .set("strategy", "scale")
            .budget(json!({"maxUnavailable": 0})),
        three("three"),
        three("three-scaled").set("strategy", "scale"),
    ])
    .await?;
    let drain = lab.interrupt("node1", json!({})).await?;
    lab.phase(&drain, "Drained").await?;
    no_surges(lab).await?;

    said(lab, "count", "SurgeStarted", &["by scale"]).await?;
    for name in ["most", "all", "none-down", "three"] {
        said(lab, name, "SurgeStarted", &["by detach"]).await?;
    }
    said(
        lab,
        "told-to-scale",
        "StrategyChanged",
        &["by detach", "budget told-to-scale"],
    )
    .await?;
    // The percentage is open at 6 and 5 replicas, and closed at 4.
    said(
        lab,
        "three-scaled",
        "StrategyChanged",
        &["by detach", "budget three-scaled"],
    )
    .await?;

    let single = ["count", "most", "all", "none-down", "told-to-scale"];
    for (name, count) in single
        .map(|name| (name, 1))
        .into_iter()
        .chain([("three", 3), ("three-scaled", 3)])
    {
        lab.moved(name, count, "node1").await?;
        ensure_no_excuse(lab, &[name])?;
    }
    // A budget cannot be counted while a pod of its, even a terminating one, has a controller that is gone.
    lab.history.catch_up(&lab.everywhere()).await?;
    let removals: Vec<_> = lab
        .history
        .changes()
        .into_iter()
        .filter(|change| change.deleted)
        .collect();
    for surge in removals.iter().filter(|change| change.resource == "surges") {
        let is_its = |pod: &Value| {
            pod.items("/metadata/ownerReferences")
                .iter()
                .any(|owner| owner["uid"] == surge.object.uid())
        };
        let outlived = removals
            .iter()
            .any(|pod| is_its(&pod.object) && pod.revision > surge.revision);
        ensure!(
            !outlived,
            "the Surge {} went before its pod",
            surge.object.name()
        );
    }
    Ok(())
}
