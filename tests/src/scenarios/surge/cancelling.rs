//! Notices that overlap, move and end.

use super::*;

pub async fn a_notice_that_changes_or_ends_leaves_no_trace(lab: &Lab) -> Result<()> {
    let held = |name| app(name).replacements(Health::NeverReady);
    lab.deploy([
        held("scaled")
            .set("strategy", "scale")
            .hook(HookAnswer::Done),
        held("detached").set("strategy", "detach"),
        held("unrecorded").set("strategy", "detach"),
        // Its replacement is Ready while it still waits for its turn.
        app("finished").set("drain-order", "1"),
    ])
    .await?;
    let mut pods = Vec::new();
    for name in ["scaled", "detached", "unrecorded", "finished"] {
        pods.push(lab.pod(name).await?);
    }
    let [scaled, detached, unrecorded, finished] = &pods[..] else {
        bail!("not four pods")
    };

    let drain = lab.interrupt("node1", json!({"eventID": "first"})).await?;
    let replacement = lab.replaced(finished).await?.object;
    waits_for(lab, &drain, finished, "EarlierPods", "drain order").await?;
    let spot = lab
        .interrupt(
            "node1",
            json!({"cause": "Preemption", "eventID": "second", "deadline": in_seconds(900)}),
        )
        .await?;
    lab.object(
        "pod",
        scaled.name(),
        "to hear of the earlier deadline",
        |pod| pod.annotation("predrain.dev/notice").contains("second"),
    )
    .await?;
    let moved = in_seconds(1200);
    lab.patch("interruption", &spot, json!({"spec": {"deadline": moved}}))
        .await?;
    lab.object("pod", scaled.name(), "to hear of the move", |pod| {
        pod.annotation("predrain.dev/notice")
            .contains(&moved.to_string())
    })
    .await?;

    let surge = lab
        .list("surges", "")
        .await?
        .into_iter()
        .find(|surge| surge["spec"]["workload"]["name"] == "unrecorded");
    let surge = surge.context("unrecorded has no Surge")?;
    lab.event(unrecorded.name(), "Detached").await?;
    lab.delete("surge", surge.name()).await?;
    lab.object("pod", unrecorded.name(), "to outlive its Surge", |pod| {
        pod.items("/metadata/ownerReferences")
            .iter()
            .all(|owner| owner["uid"] != surge.uid())
    })
    .await?;

    lab.patch("interruption", &drain, json!({"spec": {"withdrawn": true}}))
        .await?;
    lab.phase(&drain, "Ended").await?;
    ensure!(
        lab.get("node", "node1").await?["spec"]["unschedulable"] == true,
        "the first to end uncordoned the node"
    );
    lab.delete("interruption", &spot).await?;
    no_surges(lab).await?;

    for pod in [scaled, detached, unrecorded, &replacement] {
        let kept = lab.ready(pod.label("app"), 1).await?.remove(0);
        ensure!(
            kept.uid() == pod.uid(),
            "{} is left in place of {}",
            kept.name(),
            pod.name()
        );
        ensure!(
            kept["metadata"]["ownerReferences"] == pod["metadata"]["ownerReferences"],
            "{} has other owners",
            pod.name()
        );
    }
    lab.promises.may_keep_trace(
        unrecorded.name(),
        "the checker takes the garbage collector's edit for the owner's wish",
    );
    ensure!(
        scales(lab, "scaled")? == [2, 1],
        "two notices gave the scales {:?}",
        scales(lab, "scaled")?
    );
    lab.event(scaled.name(), "NoticeCancelled").await?;
    lab.event("node1", "Uncordoned").await?;

    lab.kubectl("cordon node1").await?;
    let notice = lab.interrupt("node1", json!({"action": "cordon"})).await?;
    lab.object("node", "node1", "to be tainted", |node| {
        node.has_taint("predrain.dev/draining")
    })
    .await?;
    lab.delete("interruption", &notice).await?;
    let node = lab
        .object("node", "node1", "to lose the taint", |node| {
            !node.has_taint("predrain.dev/draining")
        })
        .await?;
    ensure!(
        node["spec"]["unschedulable"] == true,
        "someone else's cordon was lifted"
    );
    Ok(())
}
