//! The order in which predrain's own drain stops pods, DaemonSets' too.

use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![scenario!(pods_stop_in_order_and_the_log_shipper_outlives_the_apps).main()]
}

/// Applies the example, and returns its pod on node1.
pub async fn log_shipper(lab: &Lab) -> Result<Value> {
    lab.apply(&std::fs::read_to_string(
        lab.repository().join("examples/log-shipper.yaml"),
    )?)
    .await?;
    pod_on(lab, "log-shipper", "node1").await
}

async fn pod_on(lab: &Lab, app: &str, node: &str) -> Result<Value> {
    until(&format!("{app} to be Ready on {node}"), async || {
        lab.pods(app)
            .await?
            .into_iter()
            .find(|pod| pod.node() == node && pod.is_ready())
            .context("it is not")
    })
    .await
}

/// The pod's last version, which shows how its containers ended.
pub async fn removal(lab: &Lab, pod: &Value) -> Result<Change> {
    until(&format!("{} to be gone", pod.name()), async || {
        let removed = |change: &Change| change.deleted && change.object.uid() == pod.uid();
        lab.history
            .changes()
            .into_iter()
            .find(removed)
            .context("it is still there")
    })
    .await
}

pub fn ensure_flushed(shipper: &Change) -> Result<()> {
    let end = &shipper.object["status"]["containerStatuses"][0]["state"];
    ensure!(
        end.text("/terminated/message").trim() == "flushed",
        "the log shipper ended as {end}"
    );
    Ok(())
}

async fn pods_stop_in_order_and_the_log_shipper_outlives_the_apps(lab: &Lab) -> Result<()> {
    let scope =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    lab.create(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "critical"},
        "spec": {"scopeSelector": {"matchExpressions": [scope]}}}),
    )
    .await?;
    let app = |name| Workload::deployment(name).on(&["node1"]);
    let daemon = |name| {
        Workload::daemon_set(name)
            .replicas(1)
            .pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "node1"}}))
    };
    let workloads = [
        app("first").set("drain-order", "-1").shutdown(1),
        app("second").shutdown(1),
        app("third").set("drain-order", "5"),
        app("skipped").set("drain", "skip"),
        app("skipped-by-label").pod_label("cluster.x-k8s.io/drain", "skip"),
        Workload::job("batch")
            .on(&["node1"])
            .pod_annotation("predrain.dev/drain", "wait-completed"),
        daemon("tolerant")
            .pod_annotation(
                "cluster-autoscaler.kubernetes.io/enable-ds-eviction",
                "true",
            )
            .pod_spec(json!({"tolerations": [{"operator": "Exists"}]})),
        daemon("critical")
            .set("drain", "evict")
            .pod_spec(json!({"priorityClassName": "system-node-critical"})),
        daemon("unasked"),
        Workload::deployment("pinned")
            .on(&["node2"])
            .pod_annotation("karpenter.sh/do-not-disrupt", "true")
            .grace_period(2),
    ];
    let (shipper, ()) = tokio::try_join!(log_shipper(lab), lab.deploy(workloads))?;
    let under_deadline = later_groups_keep_their_reserve(lab);
    tokio::try_join!(drain_in_order(lab, &shipper), under_deadline).map(drop)
}

async fn drain_in_order(lab: &Lab, shipper: &Value) -> Result<()> {
    let pod = async |app| lab.pod(app).await;
    let (batch, tolerant) = (pod("batch").await?, pod("tolerant").await?);
    let order = [
        pod("first").await?,
        pod("second").await?,
        pod("third").await?,
        shipper.clone(),
        pod("critical").await?,
    ];
    let staying = [
        pod("skipped").await?,
        pod("skipped-by-label").await?,
        pod("unasked").await?,
        lab.agent("node1").await?,
    ];
    let drain = lab.interrupt("node1", json!({})).await?;

    removal(lab, &order[1]).await?;
    stays(secs(2), "the Job is awaited", async || {
        for pod in [&batch, &order[2], shipper] {
            ensure!(
                lab.get("pod", pod.name()).await?.is_ready(),
                "{} was stopped",
                pod.name()
            );
        }
        Ok(())
    })
    .await?;
    // The sample app takes SIGTERM as the end of its work.
    lab.command("kill")
        .arg(lab.process(&batch, "sample-app")?.to_string())
        .run()
        .await?;

    let drained = lab.phase(&drain, "Drained").await?;
    for pair in order.windows(2) {
        let (gone, next_stopped) = (removal(lab, &pair[0]).await?, lab.evicted(&pair[1]).await?);
        let stopped = |pod: &Value| {
            pod.uid() == pair[0].uid() && ["Succeeded", "Failed"].contains(&pod.phase())
        };
        let ended = lab.history.first("pods", stopped).unwrap_or(gone);
        ensure!(
            ended.revision < next_stopped.revision,
            "{} did not wait for {}",
            pair[1].name(),
            pair[0].name()
        );
    }
    ensure_flushed(&removal(lab, shipper).await?)?;
    ensure!(
        lab.evicted(&order[4]).await?.revision < drained.revision(),
        "it was called drained too soon"
    );

    ensure!(
        pod_on(lab, "tolerant", "node1").await?.uid() != tolerant.uid(),
        "the tolerant pod was never stopped"
    );
    for pod in staying {
        ensure!(
            lab.get("pod", &pod.key()).await?.is_ready(),
            "{} was stopped",
            pod.name()
        );
    }
    ensure!(
        lab.pods("log-shipper")
            .await?
            .iter()
            .all(|pod| pod.node() != "node1"),
        "the log shipper came back"
    );
    let evictions = lab
        .audit()?
        .into_iter()
        .filter(|call| call.resource == "pods/eviction" && call.took_effect());
    let count = |app| {
        evictions
            .clone()
            .filter(|call| call.name.starts_with(app))
            .count()
    };
    ensure!(
        (count("tolerant"), count("batch")) == (1, 0),
        "evictions: {:?}",
        (count("tolerant"), count("batch"))
    );
    Ok(())
}

async fn later_groups_keep_their_reserve(lab: &Lab) -> Result<()> {
    let (pinned, shipper) = (
        lab.pod("pinned").await?,
        pod_on(lab, "log-shipper", "node2").await?,
    );
    let deadline = in_seconds(25);
    let notice = lab
        .interrupt(
            "node2",
            json!({"cause": "Preemption", "deadline": deadline}),
        )
        .await?;

    // The cut-offs are 15 + 3 s before the deadline for the log shipper, and 2 + 3 s for the pinned pod.
    let (stopped, evicted) = (lab.evicted(&shipper).await?, lab.evicted(&pinned).await?);
    ensure!(
        stopped.at >= deadline - secs(18),
        "the log shipper did not wait for the app"
    );
    ensure!(
        stopped.revision < evicted.revision,
        "the log shipper gave up its reserve to wait for the app"
    );
    ensure!(
        evicted.at >= deadline - secs(5),
        "do-not-disrupt held only until {}",
        evicted.at
    );
    ensure_flushed(&removal(lab, &shipper).await?)?;
    lab.delete("interruption", &notice).await
}
