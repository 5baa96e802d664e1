//! Opting in by a Namespace or by the chart's `defaults`, with no change to a workload.

use super::cli::says;
use crate::harness::prelude::*;

const INJECT: &str = "predrain.dev/inject";

pub fn all() -> Vec<Scenario> {
    let defaults = json!([
        {"namespaceSelector": {"matchLabels": {"tier": "web"}}, "settings": {"inject": "sleep", "settle": 4}},
        {"podSelector": {"matchLabels": {"app": "spared"}}, "settings": {"inject": false}},
    ]);
    vec![
        scenario!(namespaces_and_rules_reach_the_pods_that_they_should)
            .takes(50)
            .values(json!({"agent": {"enabled": false}, "defaults": defaults})),
    ]
}

#[derive(Debug, PartialEq)]
enum Gets {
    /// The webhook is not even called.
    NoCall,
    Nothing,
    Sleep(u64),
    Sidecar(u64),
}

async fn namespaces_and_rules_reach_the_pods_that_they_should(lab: &Lab) -> Result<()> {
    let pod = |name| Workload::bare_pod(name);
    let own = || pod("own").pod_label("app.kubernetes.io/name", "predrain");
    let asking = |value| pod("asking").pod_label(INJECT, value);
    let (by_rule, by_label) = (json!({"tier": "web"}), json!({INJECT: "true"}));
    let cases = [
        (json!({}), pod("plain"), Gets::NoCall),
        (json!({}), asking("sleep"), Gets::Sleep(3)),
        (by_rule.clone(), pod("plain"), Gets::Sleep(4)),
        (by_rule.clone(), asking("true"), Gets::Sidecar(4)),
        (by_rule.clone(), asking("false"), Gets::NoCall),
        (by_rule.clone(), asking("no"), Gets::Nothing),
        (by_rule.clone(), pod("spared"), Gets::NoCall),
        (by_rule, own(), Gets::NoCall),
        (by_label.clone(), pod("spared"), Gets::Sidecar(3)),
        (by_label.clone(), asking("false"), Gets::NoCall),
        (by_label, own(), Gets::NoCall),
        (
            json!({"tier": "web", INJECT: "false"}),
            pod("plain"),
            Gets::NoCall,
        ),
    ];
    for (index, (labels, pod, expected)) in cases.into_iter().enumerate() {
        let namespace = format!("{}-{index}", lab.namespace);
        lab.create_namespace(&namespace).await?;
        let metadata = json!({"metadata": {"labels": labels}});
        lab.patch("namespace", &namespace, metadata).await?;
        until(&format!("{} under {labels}", pod.name), async || {
            ensure_gets(lab, &namespace, &pod, &expected).await
        })
        .await?;
    }
    the_readmes_way_outlasts_an_undone_rollout(lab).await?;

    lab.install(json!({"agent": {"enabled": false}})).await?;
    let left = lab
        .get("mutatingwebhookconfiguration", "predrain-webhook")
        .await?;
    ensure!(
        !left["webhooks"].to_string().contains("defaults-"),
        "a rule's webhook outlived it: {left}"
    );
    lab.stop_controllers().await?;
    ensure_gets(lab, &lab.namespace, &pod("alone"), &Gets::NoCall).await
}

async fn the_readmes_way_outlasts_an_undone_rollout(lab: &Lab) -> Result<()> {
    let (web, namespace) = (Workload::deployment("web").start_up(3), &lab.namespace);
    let out = Workload::deployment("out").set("surge", "false");
    lab.deploy([web.on(&["node1"]), out.on(&["node1"])]).await?;
    let rolled_out = async |command: &str| {
        lab.place(("app", "web"), &["node1"]);
        lab.kubectl(command).await?;
        lab.kubectl("rollout status deployment/web").await?;
        lab.ready("web", 1).await
    };
    for command in [
        format!("annotate namespace {namespace} predrain.dev/surge=true predrain.dev/timeuot=1m"),
        format!("label namespace {namespace} {INJECT}=sleep"),
    ] {
        lab.kubectl(&command).await?;
    }
    let warning = lab.event(namespace, "InvalidAnnotation").await?;
    says(warning.text("/message"), &["predrain.dev/timeout?"])?;
    rolled_out("rollout restart deployment/web").await?;
    rolled_out("rollout undo deployment/web").await?;

    let load = lab.load("web").await?;
    let interruption = lab.preempt("node1", 120).await?;
    lab.phase(&interruption, "Drained").await?;
    lab.moved("web", 1, "node1").await?;
    let mut events = lab.events("out").into_iter();
    ensure!(
        events.all(|it| it["reason"] != "SurgeStarted"),
        "a workload that opted out was surged"
    );
    load.stop().await?.ensure_none_failed()
}

/// Creates the pod in a dry run.
async fn ensure_gets(lab: &Lab, namespace: &str, pod: &Workload, expected: &Gets) -> Result<()> {
    let (api, before) = (lab.within(namespace), calls(lab).await?);
    let path = format!("{}?dryRun=All", api.path("pod", "").await?);
    let created = api.request("POST", &path, &pod.manifest()).await?;
    let spec = &created.success()?["spec"];
    let sleep = spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64();
    let found = match (sleep, spec.get("initContainers")) {
        (Some(seconds), Some(_)) => Gets::Sidecar(seconds),
        (Some(seconds), None) => Gets::Sleep(seconds),
        (None, _) if calls(lab).await? == before => Gets::NoCall,
        (None, _) => Gets::Nothing,
    };
    ensure!(found == *expected, "it gets {found:?}, not {expected:?}");
    Ok(())
}

async fn calls(lab: &Lab) -> Result<f64> {
    let mut calls = 0.0;
    for controller in lab.controllers().await? {
        let (metrics, labels) = (lab.metrics(&controller).await?, [("webhook", "injection")]);
        calls += metrics
            .sum("predrain_webhook_answers_total", &labels)
            .unwrap_or(0.0);
    }
    Ok(calls)
}
