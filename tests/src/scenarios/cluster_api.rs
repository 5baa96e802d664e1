//! Cluster API's deletion hooks, against a stand-in.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::order::{ensure_flushed, log_shipper, removal};
use super::other_drainers::opted_in;
use crate::drainers::cluster_api::{self, CLUSTER, NAMESPACE, PRE_DRAIN, has_hook};
use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(a_machine_is_held_for_its_pods_and_always_released)
            .takes(70)
            .light()
            .without_predrain(),
        scenario!(a_whole_cluster_is_deleted_though_predrain_goes_first).without_predrain(),
    ]
}

async fn a_machine_is_held_for_its_pods_and_always_released(lab: &Lab) -> Result<()> {
    cluster_api::install(lab).await?;
    let mut settings = json!({"enabled": true, "clusterName": CLUSTER, "namespace": NAMESPACE});
    // With the eviction webhook off, the hook alone has to hold the drain.
    let values = |settings: &Value| json!({"drainers": {"clusterAPI": settings}, "webhooks": {"eviction": {"enabled": false}}, "agent": {"enabled": false}});
    lab.install(values(&settings)).await?;
    let stranger = cluster_api::create_machine(lab, "other", "node1").await?;
    surges_then_stops_daemon_sets(lab).await?;
    ensure!(
        lab.get("machine", &stranger).await?["metadata"]["annotations"].is_null(),
        "another cluster's was hooked"
    );

    settings["kubeconfigSecret"] = json!(management_access(lab).await?);
    settings["preDrainTimeout"] = json!("2s");
    settings["preTerminateTimeout"] = json!("2s");
    let stuck = Workload::deployment("stuck")
        .on(&["node2"])
        .surge()
        .replacements(Health::NeverReady);
    let on_node2 = json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}});
    let endless = Workload::daemon_set("endless")
        .replicas(1)
        .pod_spec(on_node2)
        .set("drain", "evict")
        .shutdown(600);
    let endless = endless.grace_period(600);
    tokio::try_join!(lab.install(values(&settings)), lab.deploy([stuck, endless]))?;
    let (timing_out, staying) = (
        hooked_machine(lab, "node2").await?,
        hooked_machine(lab, "node3").await?,
    );
    cluster_api::delete_machine(lab, &timing_out).await?;
    lab.event("stuck", "SurgeTimedOut").await?;
    lab.pod("endless")
        .await
        .context("the hook should have run out before this pod did")?;

    lab.helm("uninstall predrain --namespace predrain").await?;
    let annotations = lab.get("machine", &staying).await?["metadata"]["annotations"].take();
    ensure!(annotations.is_null(), "the uninstall left {annotations}");
    Ok(())
}

async fn a_whole_cluster_is_deleted_though_predrain_goes_first(lab: &Lab) -> Result<()> {
    cluster_api::install(lab).await?;
    let settings = json!({"enabled": true, "clusterName": CLUSTER, "namespace": NAMESPACE});
    lab.install(json!({"drainers": {"clusterAPI": settings}, "agent": {"enabled": false}}))
        .await?;
    let machines =
        futures::future::try_join_all(NODES.map(|node| hooked_machine(lab, node))).await?;
    let (control_plane, workers) = machines.split_at(1);
    cluster_api::delete_cluster(lab, workers, control_plane).await
}

async fn surges_then_stops_daemon_sets(lab: &Lab) -> Result<()> {
    let (shipper, ()) = tokio::try_join!(log_shipper(lab), lab.deploy([opted_in("app", "node1")]))?;
    let (machine, app) = (hooked_machine(lab, "node1").await?, lab.pod("app").await?);
    let load = lab.load("app").await?;

    let [drainable, terminable] = cluster_api::delete_machine(lab, &machine).await?;
    ensure!(
        lab.replaced(&app).await?.revision < drainable,
        "the drain began before the replacement was Ready"
    );
    lab.moved("app", 1, "node1").await?;
    load.stop().await?.ensure_none_failed()?;
    let stopped = |pod: &Value| pod.uid() == shipper.uid() && pod.phase() == "Succeeded";
    let stopped = lab
        .history
        .when("the log shipper to exit", "pods", stopped)
        .await?;
    ensure!(
        stopped.revision < terminable,
        "the Machine was released before the log shipper had stopped"
    );
    ensure_flushed(&removal(lab, &shipper).await?)?;
    // It may have moved to the node that goes next, with nothing to hold that drain.
    lab.scale("deployment", "app", 0).await?;
    lab.delete("daemonset", "log-shipper").await
}

async fn hooked_machine(lab: &Lab, node: &str) -> Result<String> {
    let machine = cluster_api::create_machine(lab, CLUSTER, node).await?;
    lab.object("machine", &machine, "to get its hook", |it| {
        has_hook(it, PRE_DRAIN)
    })
    .await?;
    Ok(machine)
}

/// Reaches this same cluster as if it were another, with the example's rights. Returns the Secret's name.
async fn management_access(lab: &Lab) -> Result<&'static str> {
    lab.kubectl(&format!(
        "apply --namespace {NAMESPACE} -f examples/cluster-api-access.yaml"
    ))
    .await?;
    let filled = |secret: &Value| !secret.text("/data/token").is_empty();
    let secret = lab
        .object(
            "secret",
            &format!("{NAMESPACE}/predrain-machines"),
            "to get its token",
            filled,
        )
        .await?;
    let server = lab
        .kubectl("config view --minify -o jsonpath={.clusters[0].cluster.server}")
        .await?;
    let kubeconfig = json!({
        "clusters": [{"name": "m", "cluster": {"server": server, "certificate-authority-data": secret["data"]["ca.crt"]}}],
        "users": [{"name": "m", "user": {"token": String::from_utf8(BASE64.decode(secret.text("/data/token"))?)?}}],
        "contexts": [{"name": "m", "context": {"cluster": "m", "user": "m"}}],
        "current-context": "m",
    });
    lab.create(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "management", "namespace": "predrain"},
        "stringData": {"value": kubeconfig.to_string()},
    }))
    .await?;
    Ok("management")
}
