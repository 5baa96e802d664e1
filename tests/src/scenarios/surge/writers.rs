//! Others who write `replicas`. The HPA and Helm are real; KEDA, Argo CD, Flux and the eviction autoscaler are
//! stand-ins that leave the same marks and make the same writes.

use std::fs;

use super::*;

pub async fn nothing_fights_and_their_value_wins(lab: &Lab) -> Result<()> {
    let held = |name| scaled(name).replacements(Health::NeverReady);
    let argo = app("argo").merge(
        json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "a:apps/Deployment:a/a"}}}),
    );
    let flux = app("flux")
        .merge(json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}}));
    let (unknown, late) = (
        scaled("unknown").start_up(5),
        scaled("late").hook(HookAnswer::Working),
    );
    let azure =
        app("azure").merge(json!({"metadata": {"annotations": {"evictionSurgeReplicas": "2"}}}));
    lab.create(definition("keda.sh", "ScaledObject", json!({})))
        .await?;
    let others = [
        app("hpa"),
        app("keda"),
        azure,
        held("to-six"),
        held("to-zero"),
        held("detached-to-zero").set("strategy", "detach"),
    ];
    let reconciled = [argo, flux, unknown];
    tokio::try_join!(
        lab.deploy(
            others
                .into_iter()
                .chain(reconciled.clone())
                .chain([late.clone()])
        ),
        install_chart(lab)
    )?;
    let target = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    lab.create(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "fixed"},
        "spec": {"scaleTargetRef": target("hpa"), "minReplicas": 1, "maxReplicas": 1}}))
        .await?;
    lab.create(
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject",
        "metadata": {"name": "paused", "annotations": {"autoscaling.keda.sh/paused-replicas": "1"}},
        "spec": {"scaleTargetRef": {"name": "keda"}}}),
    )
    .await?;

    let (late_pod, six_pod, helm_pod) = (
        lab.pod("late").await?,
        lab.pod("to-six").await?,
        lab.pod("helm").await?,
    );

    let reconcile = async {
        loop {
            for workload in &reconciled {
                lab.apply_as("reconciler", &workload.manifest()).await?;
            }
            tokio::time::sleep(secs(2)).await;
        }
    };
    let drain = async {
        let drain = lab.interrupt("node1", json!({})).await?;
        for name in ["to-zero", "detached-to-zero"] {
            active(lab, name, 2).await?;
            lab.scale("deployment", name, 0).await?;
        }
        let revert_once_ready = async {
            lab.replaced(&late_pod).await?;
            lab.apply_as("reconciler", &late.manifest()).await?;
            said(lab, "late", "StrategyChanged", &["detach", "reconciler"]).await?;
            // The ReplicaSet may have picked the old pod, and then there is no hook left to answer.
            let _ = lab.set_hook_answer(&late_pod, HookAnswer::Done).await;
            anyhow::Ok(())
        };
        let scale_by_hand = async {
            active(lab, "to-six", 2).await?;
            lab.scale("deployment", "to-six", 6).await?;
            said(lab, "to-six", "StrategyChanged", &["set its replicas to 6"]).await?;
            for pod in active(lab, "to-six", 7)
                .await?
                .iter()
                .filter(|pod| pod.uid() != six_pod.uid())
            {
                until("a new pod to listen", async || {
                    lab.set_ready(&lab.get("pod", pod.name()).await?, true)
                        .await
                })
                .await?;
            }
            anyhow::Ok(())
        };
        let upgrade_mid_surge = async {
            active(lab, "helm", 2).await?;
            lab.object(
                "deployment",
                "helm",
                "to be free of predrain's fields",
                |deployment| {
                    deployment
                        .items("/metadata/managedFields")
                        .iter()
                        .all(|entry| entry["manager"] != "predrain")
                },
            )
            .await?;
            lab.event("helm-after", "SurgeFinished").await?;
            upgrade_chart(lab, 1).await?;
            said(lab, "helm", "StrategyChanged", &["detach", "helm"]).await?;
            until("a replacement that stays", async || {
                lab.set_ready(&started_beside(lab, &helm_pod).await?, true)
                    .await
            })
            .await
        };
        tokio::try_join!(revert_once_ready, scale_by_hand, upgrade_mid_surge)?;
        lab.phase(&drain, "Drained").await?;
        no_surges(lab).await
    };
    tokio::select! { done = drain => done?, failed = reconcile => return failed }

    for name in ["hpa", "keda", "argo", "flux"] {
        said(lab, name, "SurgeStarted", &["by detach"]).await?;
        ensure!(scales(lab, name)?.is_empty(), "{name} was scaled");
    }
    for name in ["unknown", "late", "to-six", "to-zero", "helm"] {
        ensure!(
            scales(lab, name)? == [2],
            "{name} was scaled to {:?}",
            scales(lab, name)?
        );
    }
    said(lab, "azure", "NotSurged", &["eviction autoscaler"]).await?;
    let moved = [
        "hpa",
        "keda",
        "argo",
        "flux",
        "unknown",
        "late",
        "helm",
        "helm-after",
    ];
    for (name, count) in moved.map(|name| (name, 1)).into_iter().chain([
        ("to-six", 6),
        ("to-zero", 0),
        ("detached-to-zero", 0),
    ]) {
        lab.moved(name, count, "node1").await?;
    }
    ensure_no_excuse(lab, &moved)?;

    ensure!(
        scales(lab, "helm-after")? == [2, 1],
        "helm-after was not scaled and restored"
    );
    upgrade_chart(lab, 0).await?;
    active(lab, "helm-after", 0).await.map(drop)
}

/// A chart of two Deployments: one to upgrade during a surge, and one after.
async fn install_chart(lab: &Lab) -> Result<()> {
    let templates = lab.folder().join("app-chart/templates");
    fs::create_dir_all(&templates)?;
    fs::write(
        templates.join("../Chart.yaml"),
        "{apiVersion: v2, name: app, version: 1.0.0}",
    )?;
    for (workload, value) in [
        (scaled("helm").replacements(Health::NeverReady), "1"),
        (scaled("helm-after"), "{{ .Values.replicas }}"),
    ] {
        let manifest = serde_saphyr::to_string(&workload.manifest())?
            .replace("{{", "{ {")
            .replace("}}", "} }");
        fs::write(
            templates.join(format!("{}.yaml", workload.name)),
            manifest.replace("replicas: 1", &format!("replicas: {value}")),
        )?;
    }
    lab.first_pods(&["helm", "helm-after"], "node1", upgrade_chart(lab, 1))
        .await
}

/// Helm 4 applies on the server's side, and fails on a field that someone else owns.
async fn upgrade_chart(lab: &Lab, replicas: u32) -> Result<()> {
    let chart = lab.folder().join("app-chart");
    lab.helm(&format!(
        "upgrade --install app {} --set replicas={replicas}",
        chart.display()
    ))
    .await
    .map(drop)
}
