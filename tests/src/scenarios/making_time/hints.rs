//! Moves on a hint, and leaving the failing pool.

use crate::harness::object::merge;
use crate::harness::prelude::*;

pub async fn a_hint_moves_the_slow_app_out_of_its_pool(lab: &Lab) -> Result<()> {
    lab.spot(&["node1", "node2"], Pool::A).await?;
    lab.spot(&["node3"], Pool::B).await?;
    let mut values = lab.spot_values()?;
    merge(
        &mut values,
        json!({"headroom": {"enabled": false}, "webhooks": {"injection": {"enabled": false}}}),
    );
    lab.install(values).await?;
    // The scheduler would choose node2, as the emptier one.
    let room = lab.node_cpu().await? / 4;
    lab.fill_but("node3", room).await?;
    let app = |name| {
        Workload::deployment(name)
            .on(&["node1"])
            .surge()
            .cpu(20)
            .pre_stop(3)
    };
    // A notice would leave these no time.
    let slow = |name| app(name).set("shutdown-time", "2m").start_up(3);
    lab.deploy([
        slow("slow"),
        slow("broken")
            .replacements(Health::NeverReady)
            .set("timeout", "8s"),
        app("quick"),
        Workload::deployment("plain").on(&["node1"]),
    ])
    .await?;
    let (broken, quick, load) = (
        lab.pod("broken").await?,
        lab.pod("quick").await?,
        lab.load("slow").await?,
    );

    let hint = json!({"noticeTime": in_seconds(0)}).to_string();
    lab.clouds
        .aws("node1")
        .publish("events/recommendations/rebalance", &hint);
    let moved = lab.moved("slow", 1, "node1").await?.remove(0);
    ensure!(moved.node() == "node3", "it went to {}", moved.node());
    let name = lab.interruption_on("node1").await?.name().to_owned();
    lab.object("interruption", &name, "to have done what it can", |it| {
        it.text("/status/message")
            .starts_with("prepared: moved 1 of 3")
            && it.phase() == "Pending"
    })
    .await?;
    ensure!(
        lab.ready("broken", 1).await?[0].uid() == broken.uid(),
        "a hint cost a pod that had no replacement"
    );
    ensure!(
        lab.pod("quick").await?.uid() == quick.uid(),
        "the quick app was moved"
    );
    lab.delete("deployment", "broken").await?;

    let next = lab
        .interrupt("node3", json!({"cause": "Rebalance"}))
        .await?;
    lab.object("interruption", &next, "to leave the app alone", |it| {
        it.text("/status/prepared/0/reason")
            .starts_with("another hint has moved it")
    })
    .await?;
    lab.interrupt("node2", json!({"cause": "Rebalance"}))
        .await?;
    // Every other node has a hint now.
    lab.preempt("node1", 120).await?;
    lab.moved("quick", 1, "node1").await?;
    let is_closed = |it: &&Call| {
        it.resource == "nodes" && it.name != "node1" && it.request["spec"]["unschedulable"] == true
    };
    ensure!(
        lab.audit()?.iter().filter(is_closed).count() == 0,
        "a hint closed a node with nothing to move"
    );
    ensure!(
        lab.pod("slow").await?.uid() == moved.uid(),
        "the slow app was chased"
    );
    load.stop().await?.ensure_none_failed()
}

async fn add_quota(lab: &Lab, name: &str, hard: Value) -> Result<()> {
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": hard}});
    lab.create(quota).await?;
    let is_in_use = |it: &Value| {
        let used = it["status"]["used"].as_object();
        used.is_some_and(|used| used.values().any(|amount| amount != "0"))
    };
    lab.object("resourcequota", name, "to count the app", is_in_use)
        .await
        .map(drop)
}

/// A refused Job has no condition that says so, and tries again only after a back-off.
pub async fn a_hint_leaves_the_place_in_a_quota_to_a_job(lab: &Lab) -> Result<()> {
    let slow = Workload::deployment("slow").on(&["node1"]).surge();
    lab.deploy([slow.set("start-up", "300s").grace_period(1)])
        .await?;
    add_quota(lab, "full", json!({"pods": 1})).await?;
    lab.start(&Workload::job("report").on(&["node2"])).await?;
    lab.object("job", "report", "to have been tried", |it| {
        it["status"]["startTime"].is_string()
    })
    .await?;
    lab.event("report", "FailedCreate").await?;

    let hint = json!({"cause": "Rebalance", "action": "prepare"});
    let hint = lab.interrupt("node1", hint).await?;
    lab.object("interruption", &hint, "to leave the app alone", |it| {
        it.text("/status/prepared/0/reason")
            .contains("waiting for a place in its namespace's quota")
    })
    .await?;
    let raised = json!({"spec": {"hard": {"pods": 2}}});
    lab.patch("resourcequota", "full", raised).await?;
    lab.ready("report", 1).await?;
    let pods = lab.pods("slow").await?;
    ensure!(pods.len() == 1, "the hint started a replacement");
    Ok(())
}

/// Between two of its pods a Job has none, but its status never says so.
pub async fn a_job_of_short_pods_does_not_call_a_hint_off(lab: &Lab) -> Result<()> {
    let slow = Workload::deployment("slow").on(&["node1"]).surge().cpu(10);
    lab.deploy([slow.set("start-up", "300s").start_up(12).grace_period(1)])
        .await?;
    add_quota(lab, "roomy", json!({"cpu": 100})).await?;
    let job = Workload::job("steps").cpu(10).work(1);
    let job = job.pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}}));
    lab.start(&job.merge(json!({"spec": {"completions": 100}})))
        .await?;
    let hint = json!({"cause": "Rebalance", "action": "prepare"});
    lab.interrupt("node1", hint).await?;
    lab.moved("slow", 1, "node1").await?;
    let job = lab.get("job", "steps").await?;
    ensure!(
        job["status"]["succeeded"].as_u64() >= Some(1),
        "no pod of the Job ended during the move"
    );
    Ok(())
}
