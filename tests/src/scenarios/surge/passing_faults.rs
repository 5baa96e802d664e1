//! Faults that pass with most of the notice left. None may be taken as final.

use tokio::sync::oneshot::{self, Receiver, Sender};
use tokio::time::sleep;

use super::*;
use crate::harness::outages::SIDECAR_PORT;

const REFUSED: [&str; 2] = ["refused", "refused-detached"];

pub async fn each_is_waited_out(lab: &Lab) -> Result<()> {
    let held = |name| app(name).replacements(Health::NeverReady);
    let blipping = |name| held(name).quick_to_turn_unready().pre_stop(5);
    let workloads = [
        blipping("blip").set("strategy", "scale"),
        blipping("blip-detached").set("strategy", "detach"),
        app("deaf").hook(HookAnswer::Working),
        scaled(REFUSED[0]).pre_stop(5),
        app(REFUSED[1]).pre_stop(5).set("strategy", "detach"),
    ];
    let (throttled, ()) = tokio::try_join!(deploy_elsewhere(lab), lab.deploy(workloads))?;
    let (blip, blip_detached, deaf) = (
        lab.pod("blip").await?,
        lab.pod("blip-detached").await?,
        lab.pod("deaf").await?,
    );

    let (is_throttling, throttling) = oneshot::channel();
    side_by_side([
        case("readiness, by scale", readiness_blips(lab, &blip)),
        case("readiness, by detach", readiness_blips(lab, &blip_detached)),
        case("the hook's port", hook_port_closes(lab, &deaf)),
        case("a pod webhook", webhook_is_down(lab, throttling)),
        case(
            "a 429",
            eviction_is_throttled(lab, &throttled, is_throttling),
        ),
    ])
    .await?;
    no_surges(lab).await
}

async fn readiness_blips(lab: &Lab, old: &Value) -> Result<()> {
    let name = old.label("app");
    let starting = started_beside(lab, old).await?;
    lab.set_ready(old, false).await?;
    lab.object("pod", old.name(), "to turn unready", |pod| !pod.is_ready())
        .await?;
    stays(secs(4), "it is kept", async || ensure_alive(lab, old).await).await?;
    lab.set_ready(old, true).await?;
    lab.object("pod", old.name(), "to recover", Object::is_ready)
        .await?;

    let load = lab.load_at(name, 20).await?;
    ensure_alive(lab, &starting).await?;
    let_replacement_serve(lab, old).await?;
    lab.moved(name, 1, "node1").await?;
    load.stop().await?.ensure_none_failed()?;
    ensure_no_excuse(lab, &[name])
}

async fn hook_port_closes(lab: &Lab, old: &Value) -> Result<()> {
    lab.event("deaf", "ReplacementReady").await?;
    until("a call to meet the closed port", async || {
        let refused = lab.close_port(old, SIDECAR_PORT, sleep(secs(2))).await?;
        ensure!(refused > 0, "none came");
        Ok(())
    })
    .await?;
    let is_kept = async || ensure_alive(lab, old).await;
    stays(secs(5), "the wait goes on", is_kept).await?;
    lab.set_hook_answer(old, HookAnswer::Done).await?;
    lab.evicted(old).await?;
    ensure_no_excuse(lab, &["deaf"])
}

/// Gives the notice, once both this fault and the throttling are there.
async fn webhook_is_down(lab: &Lab, throttling: Receiver<()>) -> Result<()> {
    let loads = [
        lab.load_at(REFUSED[0], 20).await?,
        lab.load_at(REFUSED[1], 20).await?,
    ];
    throttling.await?;
    lab.refuse_pods(&REFUSED, async {
        lab.preempt("node1", 120).await?;
        for name in REFUSED {
            let is_refused =
                |set: &Value| set.label("app") == name && set.condition("ReplicaFailure");
            lab.history
                .when("a refusal", "replicasets", is_refused)
                .await?;
        }
        sleep(secs(6)).await;
        Ok(())
    })
    .await?;
    for (name, load) in REFUSED.into_iter().zip(loads) {
        lab.moved(name, 1, "node1").await?;
        ensure_no_excuse(lab, &[name])?;
        load.stop().await?.ensure_none_failed()?;
    }
    Ok(())
}

/// In a namespace of its own, so that the throttling hides no early eviction of the others. Its cut-off comes at once.
async fn deploy_elsewhere(lab: &Lab) -> Result<Value> {
    let throttled = Workload::deployment("throttled")
        .set("on-deadline", "delete")
        .set("shutdown-time", "120");
    lab.create_namespace("busy").await?;
    lab.place_in("busy", ("app", "throttled"), &["node1"]);
    lab.within("busy").create(throttled.manifest()).await?;
    let is_it = |pod: &Value| pod.namespace() == "busy" && pod.is_ready();
    let ready = lab.history.when("a Ready pod", "pods", is_it).await?;
    Ok((*ready.object).clone())
}

async fn eviction_is_throttled(lab: &Lab, pod: &Value, is_throttling: Sender<()>) -> Result<()> {
    let calls = |verb: &str, code| {
        let is_it = |call: &Call| {
            call.by_predrain() && call.name == pod.name() && call.verb == verb && call.code == code
        };
        anyhow::Ok(lab.audit()?.into_iter().filter(is_it).count())
    };
    lab.throttle_evictions("busy", async {
        let _ = is_throttling.send(());
        until("a second try", async || {
            sleep(secs(1)).await;
            let tries = calls("create", 429)? + calls("delete", 200)?;
            ensure!(tries >= 2, "there were {tries}");
            Ok(())
        })
        .await
    })
    .await?;
    lab.evicted(pod).await?;
    ensure!(calls("delete", 200)? == 0, "it was deleted");
    ensure_no_excuse(lab, &["throttled"])
}

/// The owner wants more pods, so undoing the surge does not reset the ReplicaSet's back-off.
pub async fn no_back_off_outlasts_the_surge(lab: &Lab) -> Result<()> {
    lab.deploy([scaled("grown").grace_period(2)]).await?;
    let old = lab.pod("grown").await?;
    let set = old.text("/metadata/ownerReferences/0/name");
    lab.refuse_pods(&["grown"], async {
        lab.scale("deployment", "grown", 2).await?;
        // As many tries as predrain prompts over a longer notice. They take the pause to its limit of 1,000 s.
        for attempt in 0..20 {
            let prompt = json!({"metadata": {"annotations": {"attempt": attempt.to_string()}}});
            lab.patch("replicaset", set, prompt).await?;
        }
        lab.preempt("node1", 12).await?;
        lab.event("grown", "SurgeAbandoned").await?;
        // Its going has the ReplicaSet try once more.
        lab.gone("pod", old.name()).await?;
        no_surges(lab).await?;
        let is_refused = async || {
            ensure!(lab.pods("grown").await?.is_empty(), "a pod was created");
            Ok(())
        };
        stays(secs(2), "the outage goes on", is_refused).await
    })
    .await?;
    lab.moved("grown", 2, "node1").await.map(drop)
}
