//! Controllers and nodes that die at the worst moment.

use std::{fs, process::Stdio, sync::Arc};

use axum::{body::Body, extract::Request, response::Response};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use super::*;

/// The controller runs outside the cluster, behind a proxy that lets one write through, keeps the answer from it,
/// and has it killed. So each write is made by a new process that knows only what the API server holds.
pub async fn killed_after_every_write(lab: &Lab) -> Result<()> {
    lab.deploy([
        scaled("scaled").hook(HookAnswer::Done),
        app("detached").set("strategy", "detach"),
    ])
    .await?;
    let token = lab
        .kubectl("create token predrain-controller --namespace predrain")
        .await?;
    let (wrote, mut writes) = mpsc::channel(1);
    let proxy = Proxy {
        client: lab.with_token(token.trim()).await?.client,
        turn: Arc::default(),
        wrote,
    };
    let address = lab
        .serve(
            0,
            axum::Router::new().fallback(move |request| proxy.clone().forward(request)),
        )
        .await?;
    let (kubeconfig, config) = (
        lab.folder().join("proxied.json"),
        lab.folder().join("controller.yaml"),
    );
    let access = json!({
        "current-context": "proxy",
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
    });
    fs::write(&kubeconfig, access.to_string())?;
    fs::write(&config, "{}")?;

    let mut killed_after = Vec::new();
    let keep_killing = async {
        loop {
            let mut controller = lab.command("predrain");
            controller
                .args([
                    "controller",
                    "--pod",
                    "outside",
                    "--pod-namespace",
                    "predrain",
                    "--config",
                ])
                .arg(&config);
            let mut process = controller
                .env("KUBECONFIG", &kubeconfig)
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()?;
            let (write, turn) = tokio::select! {
                write = writes.recv() => write.context("the proxy is gone")?,
                status = process.wait() => bail!("the controller ended by itself: {status:?}"),
            };
            process.kill().await?;
            killed_after.push(write);
            drop(turn);
        }
    };
    let drain = async {
        let drain = lab.interrupt("node1", json!({})).await?;
        lab.phase(&drain, "Drained").await?;
        no_surges(lab).await?;
        lab.delete("interruption", &drain).await?;
        lab.object("node", "node1", "to be back in service", |node| {
            node["spec"]["unschedulable"].is_null()
        })
        .await
    };
    tokio::select! { done = drain => drop(done?), failed = keep_killing => return failed }

    for kind in [
        "PATCH nodes",
        "POST surges",
        "PUT surges",
        "PATCH scale",
        "PATCH deployments",
        "PATCH pods",
        "POST eviction",
        "PUT status",
    ] {
        let (verb, resource) = kind.split_once(' ').context("no verb")?;
        ensure!(
            killed_after
                .iter()
                .any(|write: &String| write.starts_with(verb) && write.contains(resource)),
            "never killed after {kind}"
        );
    }
    ensure!(
        scales(lab, "scaled")? == [2, 1],
        "it was scaled to {:?}",
        scales(lab, "scaled")?
    );
    let detachments = lab.audit()?.into_iter().filter(|call| {
        call.took_effect()
            && call
                .request
                .to_string()
                .contains("\"kind\":\"Surge\",\"name\"")
    });
    ensure!(
        detachments.filter(|call| call.resource == "pods").count() == 1,
        "not exactly one pod was detached"
    );
    for name in ["scaled", "detached"] {
        lab.moved(name, 1, "node1").await?;
    }
    ensure_no_excuse(lab, &["scaled", "detached"])
}

#[derive(Clone)]
struct Proxy {
    client: kube::Client,
    turn: Arc<Mutex<()>>,
    wrote: mpsc::Sender<(String, OwnedMutexGuard<()>)>,
}

impl Proxy {
    async fn forward(self, request: Request) -> Response {
        let what = format!("{} {}", request.method(), request.uri().path());
        let is_state = [
            "/nodes/",
            "/pods/",
            "/deployments/",
            "/surges",
            "/interruptions/",
        ]
        .iter()
        .any(|part| what.contains(part));
        // A write that waits here is dropped with its connection when the process dies.
        let turn = if is_state && request.method() != "GET" {
            Some(self.turn.clone().lock_owned().await)
        } else {
            None
        };
        let (mut head, body) = request.into_parts();
        head.headers.remove("host");
        let body = axum::body::to_bytes(body, 1 << 20)
            .await
            .unwrap_or_default();
        let Ok(response) = self
            .client
            .send(http::Request::from_parts(head, body.into()))
            .await
        else {
            return std::future::pending().await;
        };
        if let Some(turn) = turn.filter(|_| response.status().is_success()) {
            let _ = self.wrote.send((what, turn)).await;
            return std::future::pending().await;
        }
        response.map(Body::new)
    }
}

pub async fn the_leader_and_the_doomed_node_die_mid_surge(lab: &Lab) -> Result<()> {
    let leader = lab.leader().await?;
    let survivor = if leader.node() == "node2" {
        "node3"
    } else {
        "node2"
    };
    let held = |name| app(name).replacements(Health::NeverReady);
    lab.deploy([held("scaled"), held("detached").set("strategy", "detach")])
        .await?;
    let old = [lab.pod("scaled").await?, lab.pod("detached").await?];
    for pod in &old {
        lab.place(("app", pod.label("app")), &[survivor]);
    }
    let notice = lab.preempt("node1", 600).await?;
    let replacements = [
        started_beside(lab, &old[0]).await?,
        started_beside(lab, &old[1]).await?,
    ];

    let process = lab.process(&leader, "predrain")?;
    let signal = async |name: &str| {
        lab.command("kill")
            .args([name, &process.to_string()])
            .run()
            .await
    };
    signal("-STOP").await?;
    lab.power_off("node1").await?;
    until("the other replica to take over", async || {
        ensure!(lab.leader().await?.uid() != leader.uid(), "it has not");
        Ok(())
    })
    .await?;
    // The old leader wakes up believing that it leads, and must not act.
    signal("-CONT").await?;
    for pod in &old {
        let_replacement_serve(lab, pod).await?;
        lab.evicted(pod).await?;
    }
    let logs = lab.logs(&leader, "").await?;
    ensure!(
        logs.contains("no longer leading") && !logs.contains("Evicted"),
        "the old leader's log:\n{logs}"
    );

    lab.replace_node("node1", None).await?;
    lab.phase(&notice, "Ended").await?;
    no_surges(lab).await?;
    for pod in &replacements {
        ensure!(
            lab.ready(pod.label("app"), 1).await?[0].uid() == pod.uid(),
            "{} was lost",
            pod.name()
        );
    }
    let node = lab.get("node", "node1").await?;
    ensure!(
        node["spec"]["unschedulable"].is_null(),
        "the old notice closed the new node of the same name"
    );
    Ok(())
}

/// The pods of a deleted Node show as Ready for a minute more, and a ReplicaSet prefers those to one that is starting.
pub async fn a_node_deleted_before_its_pods_costs_no_replacement(lab: &Lab) -> Result<()> {
    let held = |name| app(name).replacements(Health::NeverReady);
    lab.deploy([held("scaled"), held("detached").set("strategy", "detach")])
        .await?;
    let old = [lab.pod("scaled").await?, lab.pod("detached").await?];
    let notice = lab.preempt("node1", 600).await?;
    let replacements = [
        started_beside(lab, &old[0]).await?,
        started_beside(lab, &old[1]).await?,
    ];

    lab.power_off("node1").await?;
    lab.delete("node", "node1").await?;
    lab.phase(&notice, "Ended").await?;
    for pod in &old {
        lab.evicted(pod).await?;
    }
    lab.replace_node("node1", None).await?;
    no_surges(lab).await?;
    for pod in &replacements {
        ensure!(
            active(lab, pod.label("app"), 1).await?[0].uid() == pod.uid(),
            "{} was lost",
            pod.name()
        );
    }
    Ok(())
}
