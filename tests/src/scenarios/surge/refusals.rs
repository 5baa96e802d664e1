//! An admission policy that refuses a step of the surge.

use super::*;

const POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: house-rules}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments/scale]}
  variables:
    - {name: app, expression: \"object.metadata.?labels.?app.orValue('')\"}
  validations:
    - expression: \"variables.app != 'unwelcome' || request.operation != 'CREATE'\"
      message: no more of these
    - expression: \"!variables.app.startsWith('owned') || object.metadata.ownerReferences.all(it, it.kind != 'Surge')\"
      message: owners stay
    - expression: \"request.name != 'capped' || object.spec.replicas <= 3\"
      message: three at most
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: house-rules}
spec: {policyName: house-rules, validationActions: [Deny]}
";

pub async fn a_step_that_admission_refuses_strands_nothing(lab: &Lab) -> Result<()> {
    lab.deploy([
        app("unwelcome"),
        app("owned").set("strategy", "detach"),
        app("owned-by-default"),
        scaled("capped")
            .on(&["node1", "node2"])
            .replacements(Health::NeverReady),
    ])
    .await?;
    let given_up = [lab.pod("unwelcome").await?, lab.pod("owned").await?];
    lab.apply(POLICY).await?;
    until("the policy to be in force", async || {
        let path = format!(
            "{}/scale?dryRun=All",
            lab.path("deployment", "capped").await?
        );
        let answer = lab
            .request("PATCH", &path, &json!({"spec": {"replicas": 4}}))
            .await?;
        ensure!(
            answer.body.text("/message").contains("three at most"),
            "{}",
            answer.body
        );
        Ok(())
    })
    .await?;

    lab.place(("app", "capped"), &["node3"]);
    lab.place(("app", "owned-by-default"), &["node3"]);
    let first = lab.interrupt("node1", json!({})).await?;
    said(lab, "unwelcome", "SurgeAbandoned", &["no more of these"]).await?;
    said(
        lab,
        "owned",
        "SurgeAbandoned",
        &["detaching its pod was refused", "owners stay"],
    )
    .await?;
    for pod in &given_up {
        lab.evicted(pod).await?;
    }

    said(
        lab,
        "owned-by-default",
        "StrategyChanged",
        &["by scale", "owners stay"],
    )
    .await?;
    lab.moved("owned-by-default", 1, "node1").await?;
    active(lab, "capped", 3).await?;
    let second = lab.interrupt("node2", json!({})).await?;
    said(
        lab,
        "capped",
        "StrategyChanged",
        &["by detach", "three at most"],
    )
    .await?;
    until("capped's replacements to take over", async || {
        let pods = lab.pods("capped").await?;
        for pod in pods
            .iter()
            .filter(|pod| pod.node() == "node3" && !pod.is_ready() && !pod.is_terminating())
        {
            lab.set_ready(pod, true).await?;
        }
        ensure!(
            pods.iter().all(|pod| pod.node() == "node3"),
            "an old pod is left"
        );
        Ok(())
    })
    .await?;
    for drain in [first, second] {
        lab.phase(&drain, "Drained").await?;
    }
    no_surges(lab).await?;
    ensure!(
        scales(lab, "capped")? == [3, 2],
        "it was scaled to {:?}",
        scales(lab, "capped")?
    );
    ensure_no_excuse(lab, &["capped", "owned-by-default"])?;

    // A ReplicaSet is prompted for as long as it fails.
    lab.delete("validatingadmissionpolicybinding", "house-rules")
        .await?;
    active(lab, "unwelcome", 1).await.map(drop)
}
