//! Several pods on a node, several nodes at once, and what "Ready" takes.

use std::collections::BTreeSet;

use super::*;

const GATE: &str = "example.com/in-load-balancer";

pub async fn counts_hold_over_several_nodes_and_the_leader_hands_over(lab: &Lab) -> Result<()> {
    let leader = lab.leader().await?;
    let (second, last) = if leader.node() == "node2" {
        ("node2", "node3")
    } else {
        ("node3", "node2")
    };
    lab.deploy([
        scaled("one-by-one").on(&["node1"; 3]).set("surge", " 1 "),
        app("by-quarters")
            .on(&["node1"; 2])
            .set("surge", "25 %")
            .set("strategy", "Detach"),
        app("spread").on(&["node1", second]).set("surge", "Yes"),
        app("unlucky").hook(HookAnswer::Working),
        app("proving").merge(json!({"spec": {"minReadySeconds": 4}})),
        app("gated").set("timout", "1").set("shutdown-time", "soon"),
    ])
    .await?;
    // The gate comes with a new ReplicaSet, whose first pod the scenario lets through.
    lab.place(("app", "gated"), &["node1"]);
    lab.patch(
        "deployment",
        "gated",
        json!({"spec": {"template": {"spec": {"readinessGates": [{"conditionType": GATE}]}}}}),
    )
    .await?;
    open_gate(lab, "").await?;
    let gated = lab.ready("gated", 1).await?.remove(0);
    let (unlucky, proving) = (lab.pod("unlucky").await?, lab.pod("proving").await?);

    lab.place(("app", "unlucky"), &[second]);
    let first_notice = lab.interrupt("node1", json!({})).await?;
    let stand_in = lab.replaced(&unlucky).await?.object;
    let second_notice = lab.interrupt(second, json!({})).await?;
    lab.event(stand_in.name(), "Notified").await?;
    for pod in [&unlucky, &*stand_in] {
        lab.set_hook_answer(pod, HookAnswer::Done).await?;
    }
    until("a running replacement behind the gate", async || {
        let is_running = |pod: &Value| pod.node() == last && pod.condition("ContainersReady");
        ensure!(
            lab.pods("gated").await?.iter().any(is_running),
            "there is none"
        );
        Ok(())
    })
    .await?;
    ensure_alive(lab, &gated).await?;
    open_gate(lab, last).await?;
    lab.phase(&first_notice, "Drained").await?;
    lab.phase(&second_notice, "Drained").await?;
    no_surges(lab).await?;

    for (name, count) in [
        ("one-by-one", 3),
        ("by-quarters", 2),
        ("spread", 2),
        ("unlucky", 1),
        ("proving", 1),
        ("gated", 1),
    ] {
        ensure!(
            lab.ready(name, count)
                .await?
                .iter()
                .all(|pod| pod.node() == last),
            "{name} is not all on {last}"
        );
    }
    ensure_no_excuse(
        lab,
        &["one-by-one", "by-quarters", "spread", "unlucky", "proving"],
    )?;
    ensure!(
        scales(lab, "one-by-one")?.iter().max() == Some(&4),
        "one-by-one had more than one extra pod"
    );
    ensure!(
        most_pods(lab, "by-quarters") == 3,
        "by-quarters had {} pods at once",
        most_pods(lab, "by-quarters")
    );
    let safe = lab
        .history
        .when("a safe pod", "pods", |pod| {
            pod.label("app") == "unlucky" && pod.node() == last && pod.is_ready()
        })
        .await?;
    ensure!(
        safe.revision < lab.evicted(&unlucky).await?.revision,
        "a pod on a doomed node counted as a replacement"
    );
    let ready = lab.replaced(&proving).await?.object;
    let condition = ready
        .items("/status/conditions")
        .iter()
        .find(|condition| condition["type"] == "Ready");
    let ready_at: Timestamp = condition
        .context("no Ready condition")?
        .text("/lastTransitionTime")
        .parse()?;
    ensure!(
        lab.evicted(&proving).await?.at >= ready_at + secs(4),
        "minReadySeconds was not waited for"
    );
    said(
        lab,
        "gated",
        "InvalidAnnotation",
        &["predrain.dev/timout", "did you mean predrain.dev/timeout"],
    )
    .await?;
    said(
        lab,
        "gated",
        "InvalidAnnotation",
        &["predrain.dev/shutdown-time", "\"soon\"", "1m30s"],
    )
    .await?;

    // It resigned: had the Lease only lapsed, its successor would have come 8 s after its eviction.
    let lease = lab.within("predrain").get("lease", "predrain").await?;
    let successor_since: Timestamp = lease.text("/spec/acquireTime").parse()?;
    ensure!(
        lease["spec"]["holderIdentity"] != leader.name(),
        "the leader is the same"
    );
    ensure!(
        successor_since < lab.evicted(&leader).await?.at,
        "the leader was evicted before it had handed over"
    );
    Ok(())
}

/// Lets the gated pod on this node through, or on any if it is empty.
async fn open_gate(lab: &Lab, node: &str) -> Result<()> {
    let pod = until("a pod with the gate", async || {
        let is_it = |pod: &Value| {
            !pod.items("/spec/readinessGates").is_empty()
                && pod.node().starts_with(node)
                && !pod.is_terminating()
        };
        lab.pods("gated")
            .await?
            .into_iter()
            .find(is_it)
            .context("there is none")
    })
    .await?;
    let patch = json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}});
    lab.kubectl(&format!(
        "patch pod {} --subresource status --patch {patch}",
        pod.name()
    ))
    .await
    .map(drop)
}

/// The most pods that the app had at once, terminating ones aside.
fn most_pods(lab: &Lab, app: &str) -> usize {
    let (mut alive, mut most) = (BTreeSet::new(), 0);
    for change in lab
        .history
        .changes()
        .iter()
        .filter(|change| change.resource == "pods" && change.object.label("app") == app)
    {
        if change.deleted || change.object.is_terminating() {
            alive.remove(change.object.uid());
        } else {
            alive.insert(change.object.uid().to_owned());
        }
        most = most.max(alive.len());
    }
    most
}
