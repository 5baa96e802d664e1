//! Headroom, the boost, `prepare`, and leaving the failing pool.

use super::cli::{predrain, says};
use crate::harness::mutation;
use crate::harness::object::merge;
use crate::harness::prelude::*;
use crate::harness::release::{COMPONENT, RELEASE};

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(headroom_saves_an_app_on_a_full_cluster)
            .takes(100)
            .without_predrain(),
        scenario!(a_hint_moves_the_slow_app_out_of_its_pool)
            .main()
            .without_predrain(),
        scenario!(room_is_held_where_it_can_be_used_and_a_hint_gives_it_up)
            .takes(40)
            .without_predrain(),
        scenario!(a_hint_leaves_the_place_in_a_quota_to_a_job),
        scenario!(a_job_of_short_pods_does_not_call_a_hint_off),
        scenario!(a_boost_is_put_back_through_a_crash),
    ]
}

async fn until_it_says(lab: &Lab, command: &str, phrases: &[&str]) -> Result<()> {
    until(command, async || {
        says(&predrain(lab, command, 0).await?, phrases)
    })
    .await
}

async fn headroom_saves_an_app_on_a_full_cluster(lab: &Lab) -> Result<()> {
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

async fn a_hint_moves_the_slow_app_out_of_its_pool(lab: &Lab) -> Result<()> {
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

/// node1 and node2 are in one zone, and only node1 is covered.
async fn room_is_held_where_it_can_be_used_and_a_hint_gives_it_up(lab: &Lab) -> Result<()> {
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
async fn a_hint_leaves_the_place_in_a_quota_to_a_job(lab: &Lab) -> Result<()> {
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
async fn a_job_of_short_pods_does_not_call_a_hint_off(lab: &Lab) -> Result<()> {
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

fn limit(pod: &Value) -> (&str, &str) {
    (
        pod.text("/spec/containers/0/resources/limits/cpu"),
        pod.text("/status/containerStatuses/0/resources/limits/cpu"),
    )
}

async fn a_boost_is_put_back_through_a_crash(lab: &Lab) -> Result<()> {
    let most = json!({"type": "Container", "max": {"cpu": "1"}});
    lab.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "most"}, "spec": {"limits": [most]}}))
        .await?;
    let sized = |workload: Workload, boost, resources| {
        let workload = workload.on(&["node1"]).set("boost", boost).grace_period(2);
        workload.container(json!({"resources": resources}))
    };
    let burstable = || json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "200m"}});
    let guaranteed = json!({"limits": {"cpu": "100m", "memory": "64Mi"}});
    // Under cgroup v1, a resize while one of these starts would keep the app from starting.
    let init = json!({"name": "init", "image": BUSYBOX, "command": ["sleep", "2"], "resources": burstable()});
    let counted = format!("{}-counted", lab.namespace);
    lab.create_namespace(&counted).await?;
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cpu"}, "spec": {"hard": {"limits.cpu": "2"}}});
    let quota = lab.within(&counted).create(quota).await?.key();
    lab.object("resourcequota", &quota, "to be counted", |it| {
        it["status"]["used"].is_object()
    })
    .await?;
    // Each pod exits once, at about the time of its resize.
    let crashing = |name, seconds| {
        let script = format!(
            "trap exit TERM; [ -e /state/ran ] || {{ touch /state/ran; sleep {seconds}; exit 1; }}; httpd -f -p 8080 & wait"
        );
        let probed = json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}], "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
        sized(Workload::deployment(name), "1", burstable())
            .busybox(&script)
            .container(probed)
            .pod_spec(json!({"volumes": [{"name": "state", "emptyDir": {}}]}))
    };
    lab.deploy_in(
        &counted,
        &sized(
            Workload::deployment("counted").surge(),
            "1500m",
            burstable(),
        )
        .start_up(4),
    )
    .await?;
    lab.deploy([
        sized(Workload::deployment("web").surge(), "4x", burstable())
            .pod_spec(json!({"initContainers": [init]}))
            .replacements(Health::NeverReady),
        sized(Workload::stateful_set("db"), "800m", burstable())
            .pod_label("predrain.dev/inject", "true")
            .replacements(Health::NeverReady),
        crashing("crash-1", "0.7"),
        crashing("crash-2", "1.4"),
        sized(Workload::deployment("capped").surge(), "2", burstable()).start_up(4),
        sized(Workload::deployment("fixed").surge(), "4x", guaranteed).start_up(4),
    ])
    .await?;
    lab.preempt("node1", 120).await?;

    let mut successors = Vec::new();
    for app in ["web", "db"] {
        let is_boosted = |it: &Value| {
            it.label("app") == app && limit(it) == ("800m", "800m") && it.phase() == "Running"
        };
        successors.push(
            lab.history
                .when("the boost to take effect", "pods", is_boosted)
                .await?
                .object,
        );
    }
    for (app, why) in [
        ("capped", "maximum cpu usage per Container"),
        ("fixed", "Guaranteed"),
    ] {
        lab.moved(app, 1, "node1").await?;
        says(lab.event(app, "NotBoosted").await?.text("/message"), &[why])?;
        let events = lab.events(app);
        ensure!(
            events
                .iter()
                .filter(|it| it["reason"] == "NotBoosted")
                .count()
                == 1,
            "{app} has {events:?}"
        );
    }

    says(
        lab.event("counted", "NotBoosted").await?.text("/message"),
        &["ResourceQuota cpu"],
    )?;

    for app in ["crash-1", "crash-2"] {
        lab.moved(app, 1, "node1").await?;
    }

    lab.stop_controllers().await?;
    for pod in &successors {
        let pod = lab.get("pod", pod.name()).await?;
        until("the app to listen", async || {
            lab.set_ready(&pod, true).await
        })
        .await?;
    }
    lab.scale_controllers(1).await?;
    for pod in &successors {
        lab.object(
            "pod",
            pod.name(),
            "to have its own limit again, with no restart",
            |it| {
                limit(it) == ("200m", "200m")
                    && it.annotation("predrain.dev/boosted").is_empty()
                    && it["status"]["containerStatuses"][0]["restartCount"] == 0
            },
        )
        .await?;
    }
    lab.moved("web", 1, "node1").await.map(drop)
}
