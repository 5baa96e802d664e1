//! What ordinary clusters have, and empty ones don't.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::harness::mutation;

const STAMP: &str = "example.com/stamp";

pub async fn other_webhooks_an_owner_and_a_lock_cost_no_more_than_a_plain_drain(
    lab: &Lab,
) -> Result<()> {
    // It crashes while another pod answers on its Service, as if that one held a lock.
    let script = "trap exit TERM; nc -w 1 $LOCKED_SERVICE_HOST $LOCKED_SERVICE_PORT </dev/null && exit 1; httpd -f -p 8080 & wait";
    let locked = app("locked")
        .set("timeout", "25")
        .busybox(script)
        .container(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}));
    let grown = app("grown").replacements(Health::NeverReady);
    lab.deploy([app("web").pre_stop(3), grown]).await?;
    lab.create(locked.manifests().remove(1)).await?;
    lab.first_pods(&["locked"], "node1", async {
        lab.create(locked.manifest()).await.map(drop)
    })
    .await?;
    let (old, load) = (lab.pod("locked").await?, lab.load_at("web", 20).await?);
    stamp_every_update(lab).await?;

    let drain = lab.interrupt("node1", json!({})).await?;
    lab.event("node1", "Cordoned").await?;
    lab.moved("web", 1, "node1").await?;
    load.stop().await?.ensure_none_failed()?;
    said(lab, "web", "SurgeStarted", &["by detach"]).await?;
    ensure!(scales(lab, "web")?.is_empty(), "its detach was refused");

    active(lab, "grown", 2).await?;
    lab.scale("deployment", "grown", 2).await?;
    for pod in active(lab, "grown", 3)
        .await?
        .iter()
        .filter(|it| it.node() != "node1")
    {
        until("a new pod to listen", async || {
            lab.set_ready(&lab.get("pod", pod.name()).await?, true)
                .await
        })
        .await?;
    }
    lab.moved("grown", 2, "node1").await?;

    lab.event("locked", "SurgeTimedOut").await?;
    lab.evicted(&old).await?;
    lab.moved("locked", 1, "node1").await?;
    lab.phase(&drain, "Drained").await?;
    no_surges(lab).await?;
    let ready = lab.pod("locked").await?;
    ensure!(
        ready["status"]["containerStatuses"][0]["restartCount"] == 0,
        "the replacement sat out its back-off: {}",
        ready["status"]
    );
    ensure_no_excuse(lab, &["web", "grown"])
}

/// A webhook that labels every pod and annotates every node that is updated, with a new value each time.
async fn stamp_every_update(lab: &Lab) -> Result<()> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let stamp = |request: &Value| {
        let field = if request["kind"]["kind"] == "Pod" {
            "labels"
        } else {
            "annotations"
        };
        let path = format!("/metadata/{field}/{}", STAMP.replace('/', "~1"));
        Some(
            json!([{"op": "add", "path": path, "value": COUNT.fetch_add(1, Ordering::Relaxed).to_string()}]),
        )
    };
    mutation::serve(&lab.cluster, lab, ("stamp", 0), json!({}), stamp).await?;
    let mut webhooks = lab.get("mutatingwebhookconfiguration", "stamp").await?["webhooks"].take();
    webhooks[0]["rules"] = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods", "nodes"]}]);
    lab.patch(
        "mutatingwebhookconfiguration",
        "stamp",
        json!({"webhooks": webhooks}),
    )
    .await?;
    lab.promises
        .may_keep_trace("node1", "the scenario's webhook stamps it");
    until("the webhook to be called", async || {
        let path = format!("{}?dryRun=All", lab.path("node", "node1").await?);
        let node = lab
            .request("PATCH", &path, &json!({"spec": {"unschedulable": true}}))
            .await?
            .success()?;
        ensure!(!node.annotation(STAMP).is_empty(), "it was not");
        Ok(())
    })
    .await
}
