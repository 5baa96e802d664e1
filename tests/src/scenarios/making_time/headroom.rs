//! Room that is held for replacements.

use super::{predrain, says, until_it_says};
use crate::harness::mutation;
use crate::harness::object::merge;
use crate::harness::prelude::*;
use crate::harness::release::{COMPONENT, RELEASE};

pub async fn headroom_saves_an_app_on_a_full_cluster(lab: &Lab) -> Result<()> {
    lab.spot(&["node1"], Pool::A).await?;
    lab.install(json!({"headroom": {"enabled": true}})).await?;
    let release = lab.own_api.within(RELEASE);
    let range = |bound: &str| {
        let limit = json!({"type": "Container", bound: {"cpu": "200m"}});
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": {"limits": [limit]}})
    };
    release.create(range("max")).await?;
    let own_pods = json!({"matchLabels": {COMPONENT: "headroom"}});
    mutation::serve(&lab.cluster, lab, ("variable", 0), own_pods, |request| {
        request["name"].as_str()?.strip_prefix(RELEASE)?;
        let host =
            json!({"name": "HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}});
        Some(json!([{"op": "add", "path": "/spec/containers/0/env", "value": [host]}]))
    })
    .await?;
    let (image, lost) = tokio::try_join!(lab.publish("web", 4), lab.publish("lost", 1))?;
    tokio::try_join!(image.preload("node1"), lost.preload("node1"))?;
    lost.withdraw().await?;
    lab.fill(&["node2", "node3"]).await?;
    let quarter = lab.node_cpu().await? / 4;
    let on_node1 = |name| Workload::deployment(name).on(&["node1"]);
    lab.deploy([
        on_node1("web")
            .surge()
            .image(&image.name)
            .cpu(2 * quarter)
            .start_up(3)
            .pre_stop(3),
        on_node1("lost")
            .surge()
            .image(&lost.name)
            .set("timeout", "1s"),
        on_node1("spared").surge().set("headroom", "false"),
        on_node1("batch").cpu(quarter),
    ])
    .await?;
    lab.fill(&["node1"]).await?;

    until_it_says(
        lab,
        "status",
        &[
            "predrain's pod is refused",
            "maximum cpu usage per Container",
        ],
    )
    .await?;
    release.delete("limitrange", "cpu").await?;
    release.create(range("default")).await?;
    until_it_says(
        lab,
        "status",
        &["web is not covered, as no room is held", "Insufficient cpu"],
    )
    .await?;
    let autoscaler = lab.autoscale(NodeGroup::of(Pool::B).delay(1).max(1));
    let placeholder = lab.placeholders(1).await?.remove(0);
    let gaps = [
        "covers 1 of 3 workloads",
        "lost is not covered, as room is held, but an image is not pulled",
        "spared is not covered, as its predrain.dev/headroom is false",
    ];
    until_it_says(lab, "status", &gaps).await?;
    says(&predrain(lab, "check -A", 0).await?, &gaps[..1])?;
    let metrics = lab.metrics(&lab.leader().await?).await?;
    let held = metrics.sum("predrain_headroom_held", &[("resource", "cpu")]);
    ensure!(
        held == Some(2.0 * quarter as f64 / 1000.0),
        "it holds {held:?} cores"
    );
    let spare = placeholder.node();
    ensure!(image.is_on(spare).await?, "the image was not pulled");
    ensure!(
        lab.reports("web")
            .iter()
            .all(|it| it.pod.starts_with("web-")),
        "the pull ran the app"
    );
    lab.kubectl(&format!(
        "drain {spare} --ignore-daemonsets --dry-run=server"
    ))
    .await?;
    the_controller_may_create_no_other_pod(lab, &placeholder).await?;

    lab.delete("deployment", "lost").await?;
    let (web, batch, load) = (
        lab.pod("web").await?,
        lab.pod("batch").await?,
        lab.load("web").await?,
    );
    lab.preempt("node1", 120).await?;
    let replacement = lab.moved("web", 1, "node1").await?.remove(0);
    load.stop().await?.ensure_none_failed()?;
    ensure!(
        replacement.node() == spare && autoscaler.launched()?.len() == 1,
        "it went to {}",
        replacement.node()
    );
    let is_placed =
        |it: &Value| it.label("app") == "web" && it.uid() != web.uid() && !it.node().is_empty();
    let placed = lab
        .history
        .when("the replacement's place", "pods", is_placed)
        .await?;
    ensure!(
        placed.revision < lab.evicted(&batch).await?.revision,
        "the batch pod could have taken the room"
    );

    lab.delete("interruptions", "").await?;
    let is_next = |it: &Value| it.label(COMPONENT) == "headroom" && it.revision() > placed.revision;
    lab.history
        .when("the next placeholder", "pods", is_next)
        .await?;
    release.delete("limitrange", "cpu").await?;
    lab.install(json!({})).await?;
    lab.placeholders(0).await?;

    lab.install(json!({"headroom": {"enabled": true, "prePull": false}}))
        .await?;
    let count = async || {
        anyhow::Ok(
            release
                .list("pods", &format!("{COMPONENT}=headroom"))
                .await?
                .len(),
        )
    };
    until("room to be asked for again", async || {
        ensure!(count().await? > 0, "there is no placeholder");
        Ok(())
    })
    .await?;
    lab.helm("uninstall predrain --namespace predrain").await?;
    lab.placeholders(0).await.map(drop)
}

async fn the_controller_may_create_no_other_pod(lab: &Lab, placeholder: &Value) -> Result<()> {
    let token = lab
        .kubectl(&format!(
            "create token predrain-controller --namespace {RELEASE}"
        ))
        .await?;
    let controller = lab.with_token(token.trim()).await?;
    let container = |change: Value| {
        let mut container = json!({"name": "placeholder"});
        merge(&mut container, change);
        json!({"containers": [container]})
    };
    for (change, code) in [
        (json!({}), 201),
        (
            json!({"priorityClassName": null, "priority": null, "preemptionPolicy": null}),
            403,
        ),
        (json!({"automountServiceAccountToken": true}), 403),
        (json!({"hostPID": true}), 403),
        (
            json!({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}),
            403,
        ),
        (
            container(
                json!({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "any", "key": "key"}}}]}),
            ),
            403,
        ),
        (
            container(json!({"envFrom": [{"secretRef": {"name": "any"}}]})),
            403,
        ),
        (
            container(
                json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": true}}),
            ),
            403,
        ),
    ] {
        let metadata = json!({"name": "other", "labels": placeholder["metadata"]["labels"]});
        let mut pod = json!({"metadata": metadata, "spec": placeholder["spec"]});
        merge(&mut pod["spec"], change.clone());
        let path = format!("/api/v1/namespaces/{RELEASE}/pods?dryRun=All");
        let answer = controller.request("POST", &path, &pod).await?;
        ensure!(answer.code == code, "{change}: {answer:?}");
    }
    Ok(())
}

/// node1 and node2 are in one zone, and only node1 is covered.
pub async fn room_is_held_where_it_can_be_used_and_a_hint_gives_it_up(lab: &Lab) -> Result<()> {
    lab.spot(&["node1", "node2"], Pool::A).await?;
    lab.spot(
        &["node3"],
        Pool {
            zone: "eu-west-1c",
            ..Pool::A
        },
    )
    .await?;
    let headroom = json!({"enabled": true, "prePull": false, "nodeSelector": {"kubernetes.io/hostname": "node1"}});
    lab.install(json!({"agent": {"enabled": false}, "headroom": headroom}))
        .await?;
    let slot = lab.node_cpu().await? / 10;
    tokio::try_join!(lab.fill_but("node2", 2 * slot), lab.fill_but("node3", slot))?;
    let app = |name, slots| {
        Workload::deployment(name)
            .on(&["node1"])
            .surge()
            .cpu(slots * slot)
            .grace_period(1)
    };
    let by_zone = json!({"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "spread"}}});
    lab.deploy([
        app("large", 4).set("start-up", "200s"),
        app("small", 1).set("start-up", "1s"),
        app("spread", 1)
            .set("start-up", "1s")
            .pod_spec(json!({"topologySpreadConstraints": [by_zone]})),
    ])
    .await?;
    until_it_says(
        lab,
        "status",
        &["covers 2 of 3", "large is not covered", "node2, node3"],
    )
    .await?;

    let hint = lab
        .interrupt("node1", json!({"cause": "Rebalance", "action": "prepare"}))
        .await?;
    lab.object("node", "node1", "to be closed", |it| {
        it["spec"]["unschedulable"] == true
    })
    .await?;
    lab.deploy([Workload::deployment("needy").cpu(3 * slot)])
        .await?;
    lab.object("interruption", &hint, "to give way", |it| {
        it.text("/status/prepared/0/reason")
            .contains("gave way to pod")
    })
    .await?;
    lab.ready("large", 1).await.map(drop)
}
