//! Surges that cannot work. None may cost more than a plain drain.

use super::*;

const HOPELESS: [(&str, &str, &str); 7] = [
    ("quota", "SurgeAbandoned", "exceeded quota"),
    ("quota-detached", "SurgeAbandoned", "exceeded quota"),
    ("one-per-zone", "SurgeAbandoned", "anti-affinity"),
    ("recreate", "NotSurged", "Recreate"),
    ("no-max-surge", "NotSurged", "maxSurge"),
    ("disk", "NotSurged", "attaches to one node"),
    ("pod-disk", "NotSurged", "attaches to one node"),
];

pub async fn hopeless_surges_are_given_up_and_the_rest_wait(lab: &Lab) -> Result<()> {
    for (node, zone) in [("node1", "a"), ("node2", "a"), ("node3", "b")] {
        lab.patch(
            "node",
            node,
            json!({"metadata": {"labels": {"zone": zone, "small-pool": (node != "node3").to_string()}}}),
        )
        .await?;
    }
    create_quotas_and_disks(lab).await?;
    lab.deploy(hopeless().into_iter().chain(patient())).await?;
    let pod = async |name| pod_on(lab, name, "node1").await;
    let (crowded, slow, blocked) = (
        pod("crowded").await?,
        pod("slow").await?,
        pod("blocked").await?,
    );
    let (quota, crashing, skewed) = (
        pod("quota").await?,
        pod("crashing").await?,
        pod("skewed").await?,
    );
    let lapsed = pod("lapsed").await?;

    // With ten minutes to go, whatever leaves has left because it was seen to be hopeless.
    let notice = lab.preempt("node1", 600).await?;
    for (name, reason, words) in HOPELESS {
        said(lab, name, reason, &[words]).await?;
        until(&format!("{name} to leave"), async || {
            ensure!(pod_on(lab, name, "node1").await.is_err(), "it is there");
            Ok(())
        })
        .await?;
    }
    let undone = lab.audit()?.into_iter().rfind(|call| {
        call.resource == "deployments/scale" && call.name == "quota" && call.took_effect()
    });
    ensure!(
        undone.context("quota was not scaled")?.response.revision()
            < lab.evicted(&quota).await?.revision,
        "evicted before the undo"
    );
    lab.event("impatient", "SurgeTimedOut").await?;
    waits_for(lab, &notice, &crowded, "Replacement", "anti-affinity").await?;
    waits_for(lab, &notice, &skewed, "Replacement", "topology spread").await?;
    waits_for(lab, &notice, &crashing, "Budget", "disruption budget").await?;
    let starting = started_beside(lab, &slow).await?;
    for pod in [&crowded, &slow, &skewed] {
        ensure_alive(lab, pod).await?;
    }
    active(lab, "lapsed", 3).await?;
    lab.set_ready(&lapsed, false).await?;
    lab.object("pod", lapsed.name(), "to turn unready", |pod| {
        !pod.is_ready()
    })
    .await?;

    let deadline = in_seconds(8);
    lab.patch(
        "interruption",
        &notice,
        json!({"spec": {"deadline": deadline}}),
    )
    .await?;
    for name in ["crowded", "slow", "skewed"] {
        lab.event(name, "CutOffReached").await?;
    }
    let cut_off = deadline - secs(2 + 3);
    ensure!(
        lab.evicted(&slow).await?.at >= cut_off,
        "it went before its cut-off"
    );
    for pod in [&crowded, &lapsed] {
        said(
            lab,
            pod.label("app"),
            "StrategyChanged",
            &["by detach", "keeps budget"],
        )
        .await?;
        lab.evicted(pod).await?;
    }
    lab.event("overriding", "DeletedPastBudget").await?;
    lab.phase(&notice, "Missed").await?;
    waits_for(lab, &notice, &blocked, "Budget", "disruption budget").await?;
    ensure_alive(lab, &blocked).await?;
    until(
        "slow to keep the replacement that was starting",
        async || {
            let kept = active(lab, "slow", 1).await?;
            ensure!(
                kept[0].uid() == starting.uid(),
                "it kept {}",
                kept[0].name()
            );
            Ok(())
        },
    )
    .await?;
    ensure!(
        !was_surged(lab, "crashing"),
        "broken replicas were piled up"
    );

    lab.delete("interruption", &notice).await?;
    no_surges(lab).await
}

fn hopeless() -> Vec<Workload> {
    let asks = |resource: &str| json!({"resources": {"requests": {resource: "1Mi"}}});
    let mounts = |claim| json!({"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}]});
    let strategy = |strategy| json!({"spec": {"strategy": strategy}});
    vec![
        scaled("quota")
            .on(&["node1", "node2"])
            .container(asks("ephemeral-storage"))
            .budget(json!({"maxUnavailable": 1})),
        app("quota-detached")
            .set("strategy", "detach")
            .container(asks("memory")),
        app("one-per-zone")
            .on(&["node1", "node3"])
            .pod_spec(apart("one-per-zone", "zone")),
        app("recreate").merge(strategy(json!({"type": "Recreate"}))),
        app("no-max-surge").merge(strategy(
            json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}),
        )),
        app("disk").pod_spec(mounts("disk")),
        app("pod-disk").pod_spec(mounts("pod-disk")),
    ]
}

fn patient() -> Vec<Workload> {
    let app = |name| app(name).set("shutdown-time", "2");
    let closed = json!({"minAvailable": 1});
    let spread = json!({"topologySpreadConstraints": [{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "skewed"}},
    }]});
    let small_pool = json!({"nodeSelector": {"small-pool": "true"}});
    vec![
        app("crowded")
            .on(&["node1", "node2"])
            .pod_spec(apart("crowded", "kubernetes.io/hostname"))
            .pod_spec(small_pool.clone())
            .set("strategy", "scale")
            .budget(json!({"maxUnavailable": 1})),
        app("skewed")
            .on(&["node1", "node2", "node2"])
            .pod_spec(spread)
            .pod_spec(small_pool),
        // Its hook holds it until the cut-off, however soon the budget hears that it is not Ready.
        app("lapsed")
            .set("strategy", "scale")
            .on(&["node1", "node2"])
            .hook(HookAnswer::Working)
            .replacements(Health::NeverReady)
            .budget(json!({"maxUnavailable": 1})),
        app("slow").replacements(Health::NeverReady),
        app("impatient")
            .set("timeout", "2")
            .replacements(Health::NeverReady),
        app("blocked")
            .replacements(Health::NeverReady)
            .budget(closed.clone()),
        app("overriding")
            .set("on-deadline", "delete")
            .replacements(Health::NeverReady)
            .budget(closed.clone()),
        app("crashing").health(Health::CrashLoop).budget(closed),
    ]
}

fn apart(app: &str, topology_key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

async fn create_quotas_and_disks(lab: &Lab) -> Result<()> {
    // Each quota binds only the workload that asks for its resource.
    for (name, spec) in [
        (
            "storage",
            json!({"hard": {"requests.ephemeral-storage": "2Mi"}}),
        ),
        (
            "pods",
            json!({"hard": {"pods": 1}, "scopes": ["NotBestEffort"]}),
        ),
    ] {
        lab.create(
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        lab.object("resourcequota", name, "to be counted", |quota| {
            quota["status"]["used"].is_object()
        })
        .await?;
    }
    for (name, mode) in [("disk", "ReadWriteOnce"), ("pod-disk", "ReadWriteOncePod")] {
        create_volume(lab, name, mode).await?;
        lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"accessModes": [mode], "resources": {"requests": {"storage": "1Mi"}}, "volumeName": name}}))
            .await?;
        lab.object("persistentvolumeclaim", name, "to be bound", |claim| {
            claim.phase() == "Bound"
        })
        .await?;
    }
    Ok(())
}
