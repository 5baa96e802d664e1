//! The inject label must never get a valid pod refused.

use crate::harness::api::documents;
use crate::harness::mutation;
use crate::harness::object::merge;
use crate::harness::prelude::*;

const LABEL: &str = "predrain.dev/inject";

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(the_label_gets_no_valid_pod_refused).values(json!({"agent": {"enabled": false}})),
    ]
}

async fn the_label_gets_no_valid_pod_refused(lab: &Lab) -> Result<()> {
    let mut failures = Vec::new();
    for (index, case) in documents(include_str!("injection.yaml"))?
        .iter()
        .enumerate()
    {
        if let Err(error) = admitted_alike(lab, &format!("{}-{index}", lab.namespace), case).await {
            failures.push(format!("{}: {error:#}", case.text("/case")));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    // One is called before predrain's webhook, as Istio's is, and one after it.
    for injector in ["istio-sidecar-injector", "the-last-injector"] {
        istio_exempts_the_sidecars_port(lab, injector)
            .await
            .context(injector)?;
    }
    sidecars_leave_a_quota_room_for_every_replica(lab).await
}

/// A stand-in for Istio's injector, which is called once, and makes `istio-init`'s arguments from the annotation.
async fn istio_exempts_the_sidecars_port(lab: &Lab, injector: &str) -> Result<()> {
    const EXEMPT: &str = "traffic.sidecar.istio.io/excludeInboundPorts";
    let inject = |request: &Value| {
        let pod = &request["object"];
        let ports = format!("15090,15021,{},15020", pod.annotation(EXEMPT));
        let init = json!({"name": "istio-init", "image": BUSYBOX, "args": ["istio-iptables", "-b", "*", "-d", ports]});
        let containers = [pod.items("/spec/initContainers"), &[init]].concat();
        Some(json!([
            {"op": "add", "path": "/spec/initContainers", "value": containers},
            {"op": "add", "path": "/metadata/annotations/sidecar.istio.io~1status", "value": "{}"},
        ]))
    };
    let selector = json!({"matchLabels": {"mesh": injector}});
    mutation::serve(&lab.cluster, lab, (injector, 0), selector, inject).await?;

    let pod = Workload::bare_pod("meshed")
        .pod_label(LABEL, "true")
        .pod_label("mesh", injector)
        .pod_annotation(EXEMPT, "22");
    let path = format!("{}?dryRun=All", lab.path("pod", "").await?);
    let pod = until("the injector to be called", async || {
        let pod = lab
            .request("POST", &path, &pod.manifest())
            .await?
            .success()?;
        ensure!(
            pod.items("/spec/initContainers").len() == 2,
            "the pod is {pod}"
        );
        Ok(pod)
    })
    .await?;
    let lists = [
        pod.annotation(EXEMPT),
        pod.text("/spec/initContainers/1/args/4"),
    ];
    ensure!(
        lists == ["22,9797", "15090,15021,22,15020,9797"],
        "the exempt ports are {lists:?}"
    );
    Ok(())
}

/// Creates the case's pod in a dry run, without the label and with it.
async fn admitted_alike(lab: &Lab, namespace: &str, case: &Value) -> Result<()> {
    lab.create_namespace(namespace).await?;
    let api = lab.within(namespace);
    if let Some(level) = case.get("level") {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        lab.patch(
            "namespace",
            namespace,
            json!({"metadata": {"labels": labels}}),
        )
        .await?;
    }
    if let Some(spec) = case.get("quota") {
        add_quota(lab, namespace, spec).await?;
    }
    // The pod follows at once, as it would from the same file.
    for (index, item) in case.items("/ranges").iter().enumerate() {
        let metadata = json!({"name": format!("range-{index}")});
        api.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [item]}})).await?;
    }

    let part = |name| case.get(name).cloned().unwrap_or(json!({}));
    let mut pod = Workload::bare_pod("probe")
        .container(part("app"))
        .pod_spec(part("spec"))
        .manifest();
    merge(
        &mut pod["metadata"],
        json!({"annotations": part("annotations")}),
    );
    let path = format!("{}?dryRun=All", api.path("pod", "").await?);
    let mut labelled = pod.clone();
    labelled["metadata"]["labels"][LABEL] = json!("true");
    let injected = api.request("POST", &path, &labelled).await?.success();
    let plain = api
        .request("POST", &path, &pod)
        .await?
        .success()
        .context("without the label")?;
    let injected = injected.context("with the label")?;

    let hook = &injected["spec"]["containers"][0]["lifecycle"]["preStop"];
    let is_as_expected = match case["hook"].as_str().unwrap_or("sleep") {
        "none" => {
            hook.is_null()
                && injected["spec"]["terminationGracePeriodSeconds"]
                    == plain["spec"]["terminationGracePeriodSeconds"]
        }
        kind => hook.get(kind).is_some(),
    };
    ensure!(is_as_expected, "its preStop is {hook}");
    let first = &injected["spec"]["initContainers"][0];
    let outcome = if first["image"] == SIDECAR {
        &first["resources"]
    } else {
        &json!("left out")
    };
    ensure!(*outcome == case["sidecar"], "the sidecar is {outcome}");
    let [before, after] = [&plain, &injected].map(|pod| pod.text("/status/qosClass"));
    ensure!(
        before == after || before == "BestEffort",
        "it went from {before} to {after}"
    );
    Ok(())
}

async fn add_quota(lab: &Lab, namespace: &str, spec: &Value) -> Result<()> {
    let metadata = json!({"name": "quota", "namespace": namespace});
    let quota = lab.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})).await?;
    let is_counted = |quota: &Value| quota["status"]["used"].is_object();
    lab.object("resourcequota", &quota.key(), "to be counted", is_counted)
        .await
        .map(drop)
}

async fn sidecars_leave_a_quota_room_for_every_replica(lab: &Lab) -> Result<()> {
    add_quota(
        lab,
        &lab.namespace,
        &json!({"hard": {"requests.memory": "192Mi"}}),
    )
    .await?;
    let web = Workload::deployment("web")
        .replicas(3)
        .pod_label(LABEL, "true")
        .container(json!({"resources": {"requests": {"memory": "64Mi"}}}));
    lab.deploy([web]).await?;

    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    let small = Workload::bare_pod("small")
        .pod_label(LABEL, "true")
        .container(json!({"resources": {"requests": {"memory": "0"}}}));
    std::fs::write(&file, small.manifest().to_string())?;
    let mut create = lab.command("kubectl");
    create.args(["create", "--dry-run=server", "-n", &lab.namespace, "-f"]);
    let said = create.arg(&file).outcome().await?;
    let warning =
        "Warning: predrain left the sidecar out: its memory doesn't fit ResourceQuota quota";
    ensure!(
        said.code == Some(0) && said.stderr.contains(warning),
        "kubectl said: {said:?}"
    );
    Ok(())
}
