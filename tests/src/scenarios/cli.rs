//! The commands that people run.

use std::{env, fs};

use super::scheduling::share_of_a_node;
use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(check_and_the_plan_need_only_read_rights_and_no_predrain).main().without_predrain(),
        scenario!(drain_moves_pods_status_follows_and_cancel_gives_the_node_back).main().takes(40)
            .values(json!({"agent": {"enabled": false}, "drain": {"excludeFromLoadBalancers": true, "outOfServiceTaint": true}})),
    ]
}

/// Runs `predrain` with the arguments split at spaces, and returns all that it said if it exits with `code`.
pub async fn predrain(lab: &Lab, arguments: &str, code: i32) -> Result<String> {
    let outcome = lab
        .command("predrain")
        .args(arguments.split_whitespace())
        .outcome()
        .await?;
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    ensure!(
        outcome.code == Some(code),
        "`predrain {arguments}` exited with {:?}:\n{said}",
        outcome.code
    );
    Ok(said)
}

pub fn says(text: &str, phrases: &[&str]) -> Result<()> {
    let missing = phrases.iter().find(|phrase| !text.contains(**phrase));
    missing.map_or(Ok(()), |phrase| {
        bail!("{phrase:?} is missing from:\n{text}")
    })
}

/// A kubeconfig with the contexts `reader`, who may list all but Secrets, and `tenant`, who may only in one namespace.
async fn kubeconfig_for_readers(lab: &Lab) -> Result<Value> {
    let namespace = &lab.namespace;
    let kinds = "nodes,namespaces,pods,services,pvc,configmaps,deploy,rs,sts,ds,jobs,cronjobs,pdb,hpa,resourcequotas";
    lab.kubectl(&format!(
        "create clusterrole lister --verb=get,list --resource={kinds}"
    ))
    .await?;
    let own: Value =
        serde_json::from_str(&lab.kubectl("config view --raw --flatten -o json").await?)?;
    let (mut users, mut contexts) = (Vec::new(), Vec::new());
    for (name, binding) in [("reader", "clusterrolebinding"), ("tenant", "rolebinding")] {
        lab.kubectl(&format!("create serviceaccount {name}"))
            .await?;
        lab.kubectl(&format!(
            "create {binding} {name} --clusterrole=lister --serviceaccount={namespace}:{name}"
        ))
        .await?;
        users.push(json!({"name": name, "user": {"token": lab.kubectl(&format!("create token {name}")).await?.trim()}}));
        let context =
            json!({"cluster": own["clusters"][0]["name"], "user": name, "namespace": namespace});
        contexts.push(json!({"name": name, "context": context}));
    }
    Ok(
        json!({"clusters": own["clusters"], "users": users, "contexts": contexts, "current-context": "reader"}),
    )
}

async fn check_and_the_plan_need_only_read_rights_and_no_predrain(lab: &Lab) -> Result<()> {
    let on_node1 = |name| {
        Workload::deployment(name)
            .on(&["node1"])
            .surge()
            .pre_stop(5)
    };
    lab.deploy([
        on_node1("good"),
        on_node1("slow").merge(json!({"spec": {"minReadySeconds": 100}})),
        on_node1("pinned").pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "node1"}})),
        on_node1("guarded").budget(json!({"maxUnavailable": 0})),
        Workload::deployment("plain").on(&["node1"]),
    ])
    .await?;
    let kubeconfig = tempfile::NamedTempFile::new()?;
    fs::write(&kubeconfig, kubeconfig_for_readers(lab).await?.to_string())?;
    let run = async |arguments: &str, code| {
        predrain(
            lab,
            &format!("--kubeconfig {} {arguments}", kubeconfig.path().display()),
            code,
        )
        .await
    };

    let report: Value = serde_json::from_str(&run("check -A -o json", 0).await?)?;
    let summary = |review: &Value| {
        let codes: Vec<_> = review
            .items("/findings")
            .iter()
            .map(|finding| &finding["code"])
            .collect();
        json!([review["name"], review["outcome"], review["strategy"], codes])
    };
    let found: Value = report.items("/workloads").iter().map(summary).collect();
    let expected = json!([
        ["good", "survives", "detach", []],
        [
            "guarded",
            "survives",
            "detach",
            ["budget-blocks-consolidation"]
        ],
        ["pinned", "at-risk", "detach", ["no-room"]],
        ["plain", "down", null, ["not-opted-in", "no-pre-stop"]],
        ["slow", "at-risk", "detach", ["too-little-time"]],
    ]);
    ensure!(found == expected, "check found {found}");
    ensure!(
        report["workloads"][0]["startUp"]["measured"] == true,
        "no start-up was measured: {report}"
    );

    let text = run("check --context tenant", 0).await?;
    says(
        &text,
        &[
            "Deployment/good",
            "Azure leaves 15 s",
            "room on other nodes is not checked",
        ],
    )?;
    ensure!(!text.contains('\x1b'), "there is colour in a pipe");
    says(
        &run("check --context tenant -A", 2).await?,
        &["you may not list"],
    )?;
    says(
        &run("check -n default", 0).await?,
        &["No workloads in namespace default"],
    )?;
    says(&run("check --context nowhere", 2).await?, &["nowhere"])?;

    let plan = run("drain node1 --dry-run --cause spot --deadline 2m", 0).await?;
    says(
        &plan,
        &[
            "cordon and taint",
            "of Deployment good: tell it; surge by detach",
            "surge by detach",
            "at the latest",
        ],
    )?;
    let by_readers = |call: &&Call| {
        call.user
            .starts_with(&format!("system:serviceaccount:{}:", lab.namespace))
    };
    let write = lab
        .audit()?
        .iter()
        .filter(by_readers)
        .find(|call| call.is_write())
        .cloned();
    ensure!(write.is_none(), "it tried to write: {write:?}");

    let mut plug_in = lab.command("kubectl");
    let tools = plug_in
        .as_std()
        .get_envs()
        .find(|(name, _)| *name == "PATH")
        .and_then(|(_, path)| path);
    let built = env::current_exe()?.with_file_name("");
    let path = env::join_paths(
        [built]
            .into_iter()
            .chain(env::split_paths(tools.unwrap_or_default())),
    )?;
    says(
        &plug_in
            .env("PATH", path)
            .args(["predrain", "check", "-n", &lab.namespace])
            .run()
            .await?,
        &["Deployment/good"],
    )?;

    lab.kubectl("annotate deployment good predrain.dev/timeout=soon")
        .await?;
    says(
        &run("check", 1).await?,
        &["predrain.dev/timeout: cannot read \"soon\""],
    )?;
    room_for_one_of_two_is_a_risk_to_both(lab).await
}

async fn room_for_one_of_two_is_a_risk_to_both(lab: &Lab) -> Result<()> {
    let large = share_of_a_node(lab, 40).await?;
    let on = |name, nodes| {
        Workload::deployment(name)
            .on(nodes)
            .pre_stop(3)
            .container(large.clone())
    };
    lab.deploy([
        on("left", &["node1"]).surge(),
        on("right", &["node1"]).surge(),
        on("filler", &["node2", "node3", "node3"]),
    ])
    .await?;
    let doubts = async |arguments: &str, code| {
        let said = predrain(lab, &format!("{arguments} -n {}", lab.namespace), code).await?;
        anyhow::Ok(said.matches("may not have room for them all").count())
    };
    for (expected, fillers) in [(2, 3), (0, 0)] {
        lab.scale("deployment", "filler", fillers).await?;
        lab.ready("filler", fillers as usize).await?;
        let found = [
            doubts("check", 1).await?,
            doubts("drain node1 --dry-run", 0).await?,
        ];
        ensure!(
            found == [expected; 2],
            "with {fillers} fillers, check and the plan doubt {found:?}"
        );
    }

    lab.kubectl("create quota tight --hard=pods=7").await?;
    until("check to see that the quota is full", async || {
        let said = predrain(lab, &format!("check -n {}", lab.namespace), 1).await?;
        says(&said, &["ResourceQuota tight leaves no room in pods"])
    })
    .await
}

async fn drain_moves_pods_status_follows_and_cancel_gives_the_node_back(lab: &Lab) -> Result<()> {
    const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let web = Workload::deployment("web")
        .on(&["node1"])
        .surge()
        .pre_stop(5);
    lab.deploy([web.hook(HookAnswer::Working)]).await?;
    let (old, load) = (lab.pod("web").await?, lab.load("web").await?);

    says(
        &predrain(lab, "drain node1 node9", 2).await?,
        &["there is no node node9"],
    )?;
    ensure!(
        lab.list("interruptions", "").await?.is_empty(),
        "a misspelt name did not stop the drain"
    );
    let rehearsal = "drain node/node1 --cause Preemption --deadline 5m --fail-on dip";
    says(
        &predrain(lab, &format!("{rehearsal} --timeout 1s"), 1).await?,
        &["the drain goes on"],
    )?;

    let watch = async {
        lab.replaced(&old).await?;
        let waiting = [
            "Surging",
            " left",
            "Deployment/web",
            old.name(),
            "at the latest",
        ];
        until("status to show the wait", async || {
            says(&predrain(lab, "status", 0).await?, &waiting)
        })
        .await?;
        lab.set_hook_answer(&old, HookAnswer::Done).await
    };
    let (progress, ()) = tokio::try_join!(predrain(lab, rehearsal, 0), watch)?;
    says(
        &progress,
        &[
            "node1  Node cordoned",
            "node1  0 of 1 workload down or short of pods; drained",
            old.name(),
            "s to spare",
            "predrain drain --cancel node1",
        ],
    )?;
    ensure!(
        lab.list("interruptions", "").await?.len() == 1,
        "the second command began a second drain"
    );
    lab.moved("web", 1, "node1").await?;
    ensure!(
        lab.get("node", "node1").await?["metadata"]["labels"]
            .get(EXCLUDED)
            .is_some(),
        "node1 lacks {EXCLUDED}"
    );

    lab.kubectl("uncordon node1").await?;
    let is_clean = |node: &Value| {
        node["spec"].get("taints").is_none() && node["metadata"]["labels"].get(EXCLUDED).is_none()
    };
    lab.object("node", "node1", "to be given back", is_clean)
        .await?;
    says(
        &predrain(lab, "status node1", 0).await?,
        &["was uncordoned", "Node cordoned", "s to spare"],
    )?;

    let bare = Workload::bare_pod("bare").on(&["node1"]);
    lab.deploy([bare]).await?;
    says(
        &predrain(lab, "drain node1", 2).await?,
        &["bare has no owner", "--force"],
    )?;
    ensure!(
        is_clean(&lab.get("node", "node1").await?),
        "a refused drain closed the node"
    );
    predrain(lab, "drain node1 --force", 0).await?;
    says(
        &predrain(lab, "drain --cancel node1", 0).await?,
        &["back in service"],
    )?;
    // Kubernetes takes its own taint off a moment after the cordon.
    lab.object("node", "node1", "to be given back", is_clean)
        .await?;

    says(
        &predrain(lab, "drain node1 --cause freeze", 1).await?,
        &["the action for Freeze is notify"],
    )?;
    let status: Value = serde_json::from_str(&predrain(lab, "status -o json", 0).await?)?;
    ensure!(
        status.items("/interruptions").len() == 3 && status["warnings"] == json!([]),
        "status is {status}"
    );
    load.stop().await?.ensure_none_failed()?;
    an_outage_is_reported_and_fails_the_drain_only_if_asked(lab).await?;
    a_missed_deadline_fails_and_a_dead_node_is_put_out_of_service(lab).await
}

async fn an_outage_is_reported_and_fails_the_drain_only_if_asked(lab: &Lab) -> Result<()> {
    lab.deploy([Workload::stateful_set("cache").on(&["node1"]).start_up(3)])
        .await?;
    let report = [
        "workload DOWN; drained",
        "/cache was DOWN for ",
        "To avoid it: replicas: 2",
    ];
    says(&predrain(lab, "drain node1", 0).await?, &report)?;
    says(
        &predrain(lab, "drain node1 --fail-on down", 1).await?,
        &report,
    )?;
    predrain(lab, "drain --cancel node1", 0).await?;

    lab.deploy([Workload::deployment("pair")
        .on(&["node1", "node2"])
        .start_up(3)])
        .await?;
    predrain(lab, "drain node1 --fail-on down", 0).await?;
    predrain(lab, "drain node1 --fail-on dip", 1).await?;
    predrain(lab, "drain --cancel node1", 0).await.map(drop)
}

async fn a_missed_deadline_fails_and_a_dead_node_is_put_out_of_service(lab: &Lab) -> Result<()> {
    const TAINT: &str = "node.kubernetes.io/out-of-service";
    lab.deploy([Workload::stateful_set("db")
        .on(&["node1"])
        .budget(json!({"maxUnavailable": 0}))])
        .await?;
    let failure = predrain(lab, "drain node1 --cause termination --deadline 3s", 1).await?;
    says(&failure, &["db-0", "missed the deadline with 1 pod left"])?;
    ensure!(
        !lab.get("node", "node1").await?.has_taint(TAINT),
        "a node that runs was put out of service"
    );

    // Kubernetes would take most of a minute to say so.
    lab.power_off("node1").await?;
    lab.patch_status(
        "node",
        "node1",
        json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
    )
    .await?;
    lab.object("node", "node1", "to be out of service", |node| {
        node.has_taint(TAINT)
    })
    .await?;
    predrain(lab, "drain --cancel node1", 0).await?;
    ensure!(
        !lab.get("node", "node1").await?.has_taint(TAINT),
        "the taint outlasted the interruption"
    );
    Ok(())
}
