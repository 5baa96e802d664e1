//! What an operator expects of each of predrain's programs: probes, logs, little memory and a clean stop.

use crate::bench::churn;
use crate::harness::prelude::*;
use crate::product::IS_RELEASE;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(each_is_small_when_idle_and_stops_cleanly).new_release(),
        scenario!(a_full_node_and_passing_nodes_fit_the_default_limits)
            .new_release()
            .values(json!({"agent": {"enabled": false}})),
    ]
}

async fn each_is_small_when_idle_and_stops_cleanly(lab: &Lab) -> Result<()> {
    lab.deploy([Workload::deployment("app")
        .on(&["node1"])
        .hook(HookAnswer::Done)])
        .await?;
    let (leader, agent, app) = (
        lab.leader().await?,
        lab.agent("node1").await?,
        lab.pod("app").await?,
    );
    let controllers = lab.controllers().await?;
    ensure!(
        controllers.len() == 2,
        "there are {} controllers",
        controllers.len()
    );

    for (pod, port) in controllers
        .iter()
        .map(|pod| (pod, 8080))
        .chain([(&agent, 9798)])
    {
        for path in ["/healthz", "/readyz"] {
            let (status, _) = lab.http(pod, port, "GET", path, "").await?;
            ensure!(status == 200, "{} answered {status} for {path}", pod.name());
        }
        ensure!(
            lab.metrics(pod).await?.0.contains("# TYPE predrain_"),
            "{} has no metrics",
            pod.name()
        );
        let log = lab.logs(pod, "").await?;
        let structured = |line: &str| {
            serde_json::from_str::<Value>(line).is_ok_and(|it| it["level"].is_string())
        };
        ensure!(
            !log.is_empty() && log.lines().all(structured),
            "the log of {} is:\n{log}",
            pod.name()
        );
    }

    let polls = || {
        lab.clouds
            .aws("node1")
            .requests()
            .iter()
            .filter(|(path, _)| path.contains("spot"))
            .count()
    };
    until("the agent to settle into polling", async || {
        ensure!(polls() >= 20, "it has polled {} times", polls());
        Ok(())
    })
    .await?;
    let image = std::fs::metadata(lab.image_archive("predrain-sidecar"))?.len() as f64 / 1e6;
    let sizes = [
        ("the sidecar's image, MB", image, 3.0),
        (
            "the sidecar, MiB",
            lab.resident_mib(&app, "predrain-sidecar")?,
            3.0,
        ),
        (
            "the agent, MiB",
            lab.resident_mib(&agent, "predrain-agent")?,
            15.0,
        ),
        (
            "the controller, MiB",
            lab.resident_mib(&leader, "predrain")?,
            30.0,
        ),
    ];
    // The limits are for what users get.
    if IS_RELEASE {
        sizes
            .iter()
            .for_each(|(what, size, limit)| println!("{what}: {size:.1} of {limit}"));
        ensure!(
            sizes.iter().all(|(_, size, limit)| size <= limit),
            "one is over its limit"
        );
    }

    for pod in [&leader, &agent, &app] {
        lab.delete("pod", &pod.key()).await?;
    }
    for pod in [&leader, &agent, &app] {
        let ended =
            |it: &Value| it.uid() == pod.uid() && ["Succeeded", "Failed"].contains(&it.phase());
        let ended = lab
            .history
            .when(&format!("{} to stop", pod.name()), "pods", ended)
            .await?
            .object;
        let statuses = [
            ended.items("/status/initContainerStatuses"),
            ended.items("/status/containerStatuses"),
        ];
        for status in statuses.concat() {
            let clean =
                status["state"]["terminated"]["exitCode"] == 0 && status["restartCount"] == 0;
            ensure!(clean, "a container of {} ended thus: {status}", pod.name());
        }
    }
    until("another controller to lead", async || {
        ensure!(
            lab.leader().await?.uid() != leader.uid(),
            "the old one still does"
        );
        Ok(())
    })
    .await
}

/// These nodes have no kubelet, so their pods never run, and go as soon as they are evicted.
async fn a_full_node_and_passing_nodes_fit_the_default_limits(lab: &Lab) -> Result<()> {
    lab.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "full"}}))
        .await?;
    let pod = |index| {
        Workload::bare_pod(&format!("pod{index}"))
            .grace_period(0)
            .pod_spec(json!({"nodeName": "full"}))
    };
    futures::future::try_join_all((0..110).map(|index| lab.create(pod(index).manifest()))).await?;
    let notice = lab.preempt("full", 120).await?;
    lab.phase(&notice, "Drained").await?;
    ensure!(
        lab.list("pods", "").await?.is_empty(),
        "it is Drained with pods left"
    );
    lab.delete("node", "full").await?;

    let before = churn::sample(lab, 1).await?;
    churn::live_and_die(lab, 1).await?;
    let after = churn::sample(lab, 51).await?;
    ensure!(
        after.series == before.series,
        "the series grew from {before:?} to {after:?}"
    );
    for controller in lab.controllers().await? {
        let restarts = &controller["status"]["containerStatuses"][0]["restartCount"];
        ensure!(restarts == 0, "{} was restarted", controller.name());
    }
    Ok(())
}
