//! The pods that `kubectl drain` meets, and the chart's limits.

use super::*;

pub async fn a_stuck_pod_holds_up_no_other_and_limits_apply(lab: &Lab) -> Result<()> {
    let plain = |name| Workload::deployment(name).on(&["node1"]);
    let done = Workload::bare_pod("done")
        .busybox("exit 0")
        .pod_spec(json!({"restartPolicy": "Never", "nodeName": "node1"}));
    lab.create(done.manifest()).await?;
    lab.create_namespace("exempt").await?;
    lab.patch(
        "namespace",
        "exempt",
        json!({"metadata": {"labels": {"exempt": "yes"}}}),
    )
    .await?;
    lab.patch(
        "node",
        "node3",
        json!({"metadata": {"labels": {"exempt": "yes"}}}),
    )
    .await?;
    lab.place_in("exempt", ("app", "outsider"), &["node1"]);
    lab.within("exempt")
        .create(app("outsider").manifest())
        .await?;
    lab.promises.may_dip(
        "outsider",
        "its namespace is outside limits.namespaceSelector",
    );
    lab.deploy([
        plain("scratch").pod_spec(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]})),
        plain("guarded").budget(json!({"minAvailable": 1})),
        plain("twice-guarded").budget(json!({"minAvailable": 0})),
        Workload::bare_pod("finalized")
            .on(&["node1"])
            .merge(json!({"metadata": {"finalizers": ["example.com/hold"]}})),
        Workload::daemon_set("daemon"),
        app("first").replacements(Health::NeverReady),
        app("second").replacements(Health::NeverReady),
    ])
    .await?;
    lab.create(
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "another"},
        "spec": {"minAvailable": 0, "selector": {"matchLabels": {"app": "twice-guarded"}}}}),
    )
    .await?;
    lab.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment",
        "metadata": {"name": "lingering", "finalizers": ["example.com/detaching"]},
        "spec": {"attacher": "disk.example.com", "nodeName": "node1", "source": {"persistentVolumeName": "data"}}}))
        .await?;
    lab.object("pod", "done", "to finish", |pod| pod.phase() == "Succeeded")
        .await?;
    until("the outsider to be Ready", async || {
        ensure!(
            lab.within("exempt")
                .list("pods", "")
                .await?
                .iter()
                .any(Object::is_ready),
            "no"
        );
        Ok(())
    })
    .await?;
    let pod = async |name| pod_on(lab, name, "node1").await;
    let (guarded, twice, finalized) = (
        pod("guarded").await?,
        pod("twice-guarded").await?,
        pod("finalized").await?,
    );
    let (first, second, daemon) = (
        pod("first").await?,
        pod("second").await?,
        pod("daemon").await?,
    );

    let drain = lab.interrupt("node1", json!({})).await?;
    lab.phase(&drain, "Surging").await?;
    for (node, words) in [
        ("node2", "limits.concurrentDrains"),
        ("node3", "limits.nodeSelector"),
        ("node9", "node node9"),
    ] {
        let other = lab.interrupt(node, json!({})).await?;
        lab.object("interruption", &other, "to be held back", |found| {
            found.text("/status/message").contains(words)
        })
        .await?;
        lab.delete("interruption", &other).await?;
    }
    ensure!(
        lab.history
            .first("nodes", |node| node.name() != "node1"
                && node.has_taint("predrain.dev/draining"))
            .is_none(),
        "another node was closed"
    );

    waits_for(lab, &drain, &second, "Replacement", "limits.extraPods").await?;
    let_replacement_serve(lab, &first).await?;
    let_replacement_serve(lab, &second).await?;
    for name in ["scratch", "first", "second"] {
        lab.moved(name, 1, "node1").await?;
    }
    lab.gone("pod", "done").await?;
    ensure!(
        !was_surged(lab, "outsider"),
        "a workload outside the namespace selector was surged"
    );
    waits_for(
        lab,
        &drain,
        &guarded,
        "Budget",
        "The disruption budget guarded needs 1 healthy pods",
    )
    .await?;
    waits_for(
        lab,
        &drain,
        &twice,
        "Budget",
        "more than one PodDisruptionBudget",
    )
    .await?;
    waits_for(lab, &drain, &finalized, "Shutdown", "").await?;
    lab.patch(
        "pod",
        "finalized",
        json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    lab.object("interruption", &drain, "to be stuck", |found| {
        found
            .items("/status/conditions")
            .iter()
            .any(|condition| condition["type"] == "Progressing" && condition["reason"] == "Stuck")
    })
    .await?;

    for budget in ["guarded", "another"] {
        lab.delete("poddisruptionbudget", budget).await?;
    }
    let waiting = lab
        .object("interruption", &drain, "to wait for the volume", |found| {
            found.text("/status/message").contains("detach: data")
        })
        .await?;
    ensure!(
        waiting.phase() == "Draining",
        "it is {} with a volume attached",
        waiting.phase()
    );
    lab.patch(
        "volumeattachment",
        "lingering",
        json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    lab.delete("volumeattachment", "lingering").await?;
    lab.phase(&drain, "Drained").await?;
    ensure_alive(lab, &daemon).await
}
