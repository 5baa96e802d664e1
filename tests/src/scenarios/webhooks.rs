//! Injection, the webhooks' certificate, and what is left when they fail.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::cli::{predrain, says};
use super::other_drainers::opted_in;
use crate::drainers::define;
use crate::harness::prelude::*;

const WEBHOOK: &str = "predrain-webhook";
const SECRET: &str = "predrain/predrain-webhook";
const CONFIGURATIONS: [&str; 2] = [
    "validatingwebhookconfiguration",
    "mutatingwebhookconfiguration",
];

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(injection_outlasts_a_rotation_and_broken_webhooks_stop_nothing)
            .values(json!({"webhooks": {"certificateLifetime": "45s"}})),
        scenario!(a_certificate_from_cert_manager_is_served_and_renewed)
            .takes(40)
            .light()
            .without_predrain(),
    ]
}

async fn injection_outlasts_a_rotation_and_broken_webhooks_stop_nothing(lab: &Lab) -> Result<()> {
    injection_suits_a_strict_namespace(lab).await?;
    the_certificate_rotates_and_mends_itself(lab).await?;

    // With its right to mend the bundle gone, a wrong bundle stays.
    lab.delete("clusterrolebinding", WEBHOOK).await?;
    let stranger = rcgen::generate_simple_self_signed(["stranger".into()])?
        .cert
        .pem();
    until("the API server to distrust both webhooks", async || {
        trust_only(lab, &stranger).await?;
        tokio::time::sleep(secs(1)).await;
        ensure!(!injects(lab).await?, "pods are still injected");
        Ok(())
    })
    .await?;
    drains_as_without_predrain(lab, "distrusted").await?;

    lab.stop_controllers().await?;
    drains_as_without_predrain(lab, "absent").await
}

/// The scenario plays cert-manager: it fills the Secret that the Certificate names, and the CA bundles.
async fn a_certificate_from_cert_manager_is_served_and_renewed(lab: &Lab) -> Result<()> {
    let render = "template predrain charts/predrain --set image.registry=localhost";
    ensure!(
        lab.helm(render).await? == lab.helm(render).await?,
        "two renders of the chart differ"
    );

    for kind in ["Certificate", "Issuer"] {
        define(lab, "cert-manager.io", "v1", kind, "Namespaced").await?;
    }
    let webhooks = json!({"certManager": {"enabled": true}});
    let values =
        json!({"webhooks": webhooks, "controller": {"replicas": 1}, "agent": {"enabled": false}});
    let web = Workload::deployment("web").surge().pre_stop(3);
    tokio::try_join!(lab.install(values), lab.deploy([web]))?;
    // There is no certificate yet.
    forecast_despite(lab, json!(["eviction", "mutating"])).await?;
    says(
        &predrain(lab, "status", 0).await?,
        &["does not reach the eviction webhook"],
    )?;
    let metrics = lab.metrics(&lab.leader().await?).await?;
    let probes = |outcome| metrics.sum("predrain_webhook_probes_total", &[("outcome", outcome)]);
    ensure!(
        probes("missed") >= Some(4.0) && probes("reached") == Some(0.0),
        "{metrics:?}"
    );

    let certificate = lab.get("certificate", SECRET).await?;
    lab.within("predrain")
        .get("issuer", certificate.text("/spec/issuerRef/name"))
        .await?;
    for kind in CONFIGURATIONS {
        ensure!(
            lab.get(kind, WEBHOOK)
                .await?
                .annotation("cert-manager.io/inject-ca-from")
                == certificate.key()
        );
    }

    for issue in ["first", "renewed"] {
        let issued =
            rcgen::generate_simple_self_signed([certificate.text("/spec/dnsNames/0").to_owned()])?;
        trust_only(lab, &issued.cert.pem()).await?;
        until(
            "the API server to trust no certificate that is served",
            async || {
                ensure!(!injects(lab).await?);
                Ok(())
            },
        )
        .await?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": certificate["spec"]["secretName"], "namespace": "predrain"},
            "type": "kubernetes.io/tls",
            "stringData": {"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()},
        });
        lab.apply_as("cert-manager", &secret).await?;
        until(
            &format!("the {issue} certificate to be served"),
            async || {
                ensure!(injects(lab).await?, "pods are not injected");
                Ok(())
            },
        )
        .await?;
    }
    forecast_despite(lab, Value::Null).await
}

/// Waits until `check` names just these webhooks as unreachable, and each as a proviso of `survives`.
async fn forecast_despite(lab: &Lab, unreachable: Value) -> Result<()> {
    until(
        &format!("check to name the webhooks {unreachable}"),
        async || {
            tokio::time::sleep(secs(1)).await;
            let mut check = lab.command("predrain");
            check.args([
                "check",
                "--cloud",
                "none",
                "-o",
                "json",
                "-n",
                &lab.namespace,
            ]);
            let report: Value = serde_json::from_str(&check.run().await?)?;
            let provisos = report.items("/workloads/0/provided").iter();
            let provisos = provisos.filter(|it| it.text("").contains("webhook"));
            ensure!(
                report["unreachableWebhooks"] == unreachable
                    && report["workloads"][0]["outcome"] == "survives"
                    && provisos.count() == unreachable.items("").len(),
                "{report}"
            );
            Ok(())
        },
    )
    .await
}

async fn trust_only(lab: &Lab, certificate: &str) -> Result<()> {
    for kind in CONFIGURATIONS {
        let mut webhooks = lab.get(kind, WEBHOOK).await?["webhooks"].take();
        for webhook in webhooks.as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = json!(BASE64.encode(certificate));
        }
        lab.patch(kind, WEBHOOK, json!({"webhooks": webhooks}))
            .await?;
    }
    Ok(())
}

async fn injection_suits_a_strict_namespace(lab: &Lab) -> Result<()> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    lab.patch(
        "namespace",
        &lab.namespace,
        json!({"metadata": {"labels": labels}}),
    )
    .await?;
    lab.apply(
        "{apiVersion: v1, kind: LimitRange, metadata: {name: floor},
          spec: {limits: [{type: Container, min: {cpu: 20m}, maxLimitRequestRatio: {memory: '2'}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: all},
          spec: {hard: {requests.cpu: '2', requests.memory: 2Gi, limits.cpu: '8', limits.memory: 4Gi}}}",
    )
    .await?;
    lab.object("resourcequota", "all", "to be counted", |quota| {
        quota["status"]["used"].is_object()
    })
    .await?;

    let app =
        sized(opted_in("app", "node1")).pod_spec(json!({"automountServiceAccountToken": true}));
    let job = sized(Workload::job("job"))
        .pod_label("predrain.dev/inject", "true")
        .busybox("true");
    let clash = sized(opted_in("clash", "node2"))
        .container(json!({"ports": [{"name": "own", "containerPort": 9797}]}));
    lab.create(job.manifest()).await?;
    lab.deploy([app, clash]).await?;

    let pod = lab.pod("app").await?;
    ensure!(lab.http(&pod, 9797, "GET", "/v1/notice", "").await?.0 == 204);
    ensure!(pod["spec"]["terminationGracePeriodSeconds"] == 33);
    let mounts = pod.items("/spec/initContainers/0/volumeMounts");
    ensure!(
        mounts.iter().all(|mount| mount["name"] == "predrain"),
        "the sidecar has the pod's token: {mounts:?}"
    );
    ensure!(
        !has_sidecar(&lab.pod("clash").await?),
        "a pod with a port clash was injected"
    );
    lab.object("job", "job", "to complete", |job| job.condition("Complete"))
        .await?;
    ensure!(has_sidecar(&lab.pod("job").await?));

    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    std::fs::write(
        &path,
        probe()
            .pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}}))
            .manifest()
            .to_string(),
    )?;
    let mut create = lab.command("kubectl");
    let said = create
        .args(["create", "--dry-run=server", "-n", &lab.namespace, "-f"])
        .arg(&path)
        .output()
        .await?;
    let said = String::from_utf8_lossy(&said.stderr);
    ensure!(
        said.contains("Warning: predrain injected nothing"),
        "kubectl said: {said}"
    );
    lab.delete("deployment", "app").await
}

async fn the_certificate_rotates_and_mends_itself(lab: &Lab) -> Result<()> {
    let first = lab.get("secret", SECRET).await?;
    let mut missed = 0;
    let mut probe = async || {
        missed += u32::from(!injects(lab).await?);
        anyhow::Ok(())
    };
    until("the next certificate to be served", async || {
        probe().await?;
        ensure!(lab.get("secret", SECRET).await?["data"]["tls.crt"] != first["data"]["tls.crt"]);
        Ok(())
    })
    .await?;
    stays(secs(2), "pods can be created", probe).await?;
    ensure!(
        missed == 0,
        "{missed} pods were not injected during the rotation"
    );

    lab.delete("secret", SECRET).await?;
    until("a new certificate to be trusted", async || {
        let served = BASE64.decode(lab.get("secret", SECRET).await?.text("/data/tls.crt"))?;
        for kind in CONFIGURATIONS {
            let bundle = BASE64.decode(
                lab.get(kind, WEBHOOK)
                    .await?
                    .text("/webhooks/0/clientConfig/caBundle"),
            )?;
            ensure!(
                String::from_utf8(bundle)?.contains(str::from_utf8(&served)?),
                "the {kind} lacks it"
            );
        }
        ensure!(injects(lab).await?, "pods are not injected");
        Ok(())
    })
    .await
}

async fn drains_as_without_predrain(lab: &Lab, name: &str) -> Result<()> {
    lab.promises.may_dip(name, "nothing holds the drain");
    lab.deploy([sized(opted_in(name, "node1")).start_up(0)])
        .await?;
    ensure!(!has_sidecar(&lab.pod(name).await?));
    lab.kubectl("drain node1 --ignore-daemonsets --force --timeout=60s")
        .await?;
    ensure!(
        !lab.audit()?.iter().any(|call| call.code == 429),
        "an eviction was held"
    );
    lab.moved(name, 1, "node1").await.map(drop)
}

fn sized(workload: Workload) -> Workload {
    let resources = json!({"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}});
    workload.container(json!({"resources": resources}))
}

fn probe() -> Workload {
    sized(Workload::bare_pod("probe")).pod_label("predrain.dev/inject", "true")
}

fn has_sidecar(pod: &Value) -> bool {
    pod.text("/spec/initContainers/0/name") == "predrain"
}

async fn injects(lab: &Lab) -> Result<bool> {
    let path = format!("{}?dryRun=All", lab.path("pod", "").await?);
    Ok(has_sidecar(
        &lab.request("POST", &path, &probe().manifest())
            .await?
            .success()?,
    ))
}
