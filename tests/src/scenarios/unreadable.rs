//! Objects that the API server takes and predrain's types cannot hold.

use super::cli::{predrain, says};
use crate::drainers::{self, cluster_api, karpenter};
use crate::harness::prelude::*;

const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(they_are_named_and_stop_neither_a_drain_nor_a_command)
            .takes(50)
            .without_predrain(),
    ]
}

/// Any writer of any kind may set this.
async fn spoil(lab: &Lab, kind: &str, name: &str) -> Result<()> {
    let mut object = lab.get(kind, name).await?;
    let mut entries = object["metadata"]["managedFields"].take();
    // The API server drops an update that changes nothing but such a time.
    entries[0]["manager"] = json!("far-future");
    entries[0]["time"] = json!(END_OF_TIME);
    let patched = lab
        .patch(kind, name, json!({"metadata": {"managedFields": entries}}))
        .await?;
    ensure!(
        patched.to_string().contains(END_OF_TIME),
        "{kind} {name} did not keep the time"
    );
    Ok(())
}

async fn they_are_named_and_stop_neither_a_drain_nor_a_command(lab: &Lab) -> Result<()> {
    let dated = |name| {
        Workload::deployment(name).template(json!({"metadata": {"creationTimestamp": END_OF_TIME}}))
    };
    lab.create(dated("idle").replicas(0).manifest()).await?;
    let apps = [
        dated("web").on(&["node1"]).surge(),
        Workload::deployment("managed")
            .pod_label("predrain.dev/inject", "true")
            .on(&["node1"])
            .surge(),
    ];
    tokio::try_join!(
        lab.deploy(apps),
        cluster_api::install(lab),
        karpenter::install(lab)
    )?;
    let (web, managed) = (lab.pod("web").await?, lab.pod("managed").await?);
    spoil(lab, "pod", managed.name()).await?;
    let taint = json!({"key": "dated", "effect": "PreferNoSchedule", "timeAdded": END_OF_TIME});
    lab.patch("node", "node1", json!({"spec": {"taints": [taint]}}))
        .await?;
    let range = json!({"limits": [{"type": "Container", "max": {"cpu": "64"}, "defaultRequest": {"cpu": "1m"}}]});
    lab.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "range"}, "spec": range})).await?;
    spoil(lab, "limitrange", "range").await?;
    let machine = cluster_api::create_machine(lab, cluster_api::CLUSTER, "node1").await?;
    spoil(lab, "machine", &machine).await?;
    let termination_time = in_seconds(3600);
    let annotations = json!({"karpenter.sh/nodeclaim-termination-timestamp": termination_time});
    let metadata = json!({"name": "claim", "annotations": annotations});
    lab.create(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "status": {"nodeName": "node1"}})).await?;
    spoil(lab, "nodeclaim", "claim").await?;

    let machines = json!({"enabled": true, "clusterName": cluster_api::CLUSTER, "namespace": cluster_api::NAMESPACE});
    lab.install(json!({"drainers": {"clusterAPI": machines}}))
        .await?;
    let is_hooked = |it: &Value| cluster_api::has_hook(it, cluster_api::PRE_DRAIN);
    lab.object("machine", &machine, "to be hooked", is_hooked)
        .await?;

    // Nothing can be made of this one, and it is in every list of node1's Interruptions.
    let broken = lab.interrupt("node1", json!({"action": "ignore"})).await?;
    lab.phase(&broken, "Pending").await?;
    lab.patch_status(
        "interruption",
        &broken,
        json!({"startedAt": "2030-01-01T00:00:00+99:00"}),
    )
    .await?;
    let advice = json!({"noticeTime": Timestamp::now()}).to_string();
    lab.clouds
        .aws("node1")
        .publish("events/recommendations/rebalance", &advice);
    super::sources::heard(lab, "node1", "aws-rebalance", "Rebalance").await?;

    let named = |name: &str| format!("{}/{name}", lab.namespace);
    let in_namespace = format!("-n {}", lab.namespace);
    let checked = lab
        .command("predrain")
        .args(["check", "-n", &lab.namespace])
        .outcome()
        .await?;
    ensure!(
        checked.code != Some(2),
        "`check` could not run: {}",
        checked.stderr
    );
    says(
        &checked.stderr,
        &[&named("idle"), &named(managed.name()), "node1"],
    )?;
    says(&checked.stdout, &["web", "managed"])?;
    says(
        &predrain(lab, &format!("status {in_namespace}"), 0).await?,
        &[&broken, "Rebalance"],
    )?;
    says(
        &predrain(lab, "drain node1 --dry-run", 0).await?,
        &[managed.name()],
    )?;

    predrain(lab, "drain node1 --timeout 90s", 0).await?;
    for pod in [&web, &managed] {
        // The kubelet reports a pod as finished a moment before it removes the object.
        let found = lab.find("pod", pod.name()).await?;
        ensure!(
            found.is_none_or(
                |it| it.is_terminating() && matches!(it.phase(), "Succeeded" | "Failed")
            ),
            "{} is running on a drained node",
            pod.name()
        );
        ensure!(lab.replaced(pod).await?.revision < lab.evicted(pod).await?.revision);
    }
    drainers::taint(lab, "node1", karpenter::TAINT, Some("")).await?;
    let has_deadline = |it: &Value| it["spec"]["deadline"] == json!(termination_time);
    lab.history
        .when("the NodeClaim's deadline", "interruptions", has_deadline)
        .await?;
    let replacement = lab.ready("managed", 1).await?.remove(0);
    ensure!(
        !replacement.items("/spec/initContainers").is_empty(),
        "the LimitRange kept the sidecar out"
    );
    let mut log = String::new();
    for controller in lab.controllers().await? {
        log += &lab.logs(&controller, "").await?;
    }
    says(
        &log,
        &[
            &named("idle"),
            &named("range"),
            &named(managed.name()),
            &broken,
            &machine,
            "nodeclaims claim",
        ],
    )?;

    drainers::taint(lab, "node1", karpenter::TAINT, None).await?;
    lab.helm("uninstall predrain --namespace predrain").await?;
    ensure!(
        !is_hooked(&lab.get("machine", &machine).await?),
        "the Machine is still hooked"
    );
    ensure!(
        !lab.get("node", "node1")
            .await?
            .has_taint("predrain.dev/draining")
    );
    says(&predrain(lab, "cleanup", 0).await?, &[&broken])?;
    drainers::taint(lab, "node1", "dated", None).await
}
