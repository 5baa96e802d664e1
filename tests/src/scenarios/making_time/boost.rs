//! More CPU while a replacement starts.

use super::says;
use crate::harness::prelude::*;

fn limit(pod: &Value) -> (&str, &str) {
    (
        pod.text("/spec/containers/0/resources/limits/cpu"),
        pod.text("/status/containerStatuses/0/resources/limits/cpu"),
    )
}

pub async fn a_boost_is_put_back_through_a_crash(lab: &Lab) -> Result<()> {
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
