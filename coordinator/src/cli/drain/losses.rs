//! Refuses a drain that would destroy something, as `kubectl drain` does.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::{Client, ResourceExt, api::ListParams};

use crate::{
    api::settings::Treatment,
    cli::cluster,
    policy::Policy,
    snapshot::{Pod, Snapshot},
};

pub async fn refuse(
    client: &Client,
    nodes: &[core::Node],
    may_lose_data: bool,
) -> anyhow::Result<()> {
    let mut losses = Vec::new();
    for node in nodes {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
        let pods: Vec<core::Pod> = cluster::list(client, on_node)
            .await
            .map_err(cluster::api_error)
            .context("cannot see what the drain would destroy; --force drains without looking")?;
        losses.extend(
            pods.into_iter()
                .filter_map(|it| loss(&it.into(), may_lose_data)),
        );
    }
    ensure!(
        losses.is_empty(),
        "nothing was drained, as {}; --force evicts them too",
        losses.join(", and ")
    );
    Ok(())
}

fn loss(pod: &Pod, may_lose_data: bool) -> Option<String> {
    let (policy, key) = (Policy::default(), &pod.meta.key);
    let settings = policy.settings_of(&Snapshot::default(), pod);
    if !pod.is_active() || policy.treatment(pod, &settings) != Treatment::Evict {
        return None;
    }
    if pod.controller.is_none() {
        return Some(format!("pod {key} has no owner to replace it"));
    }
    // A Job with a store's image runs its client.
    let is_at_risk = pod.claims.is_empty() && !may_lose_data && !pod.is_controlled_by("Job");
    let store = pod.lifecycle.store().filter(|_| is_at_risk)?;
    Some(format!("pod {key} runs {store} with its data in the pod"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_nothing_brings_back_is_a_loss() {
        let owned = |kind| json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "a", "controller": true}]});
        let redis = |volume| json!({"containers": [{"image": "redis:7"}], "volumes": [volume]});
        let (scratch, claim) = (
            json!({"emptyDir": {}}),
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        );
        for (pod, is_lost) in [
            (json!({}), true),
            (json!({"status": {"phase": "Succeeded"}}), false),
            (
                json!({"metadata": {"annotations": {"predrain.dev/drain": "skip"}}}),
                false,
            ),
            (json!({"metadata": owned("ReplicaSet")}), false),
            (
                json!({"metadata": owned("Job"), "spec": redis(&scratch)}),
                false,
            ),
            (
                json!({"metadata": owned("ReplicaSet"), "spec": redis(&scratch)}),
                true,
            ),
            (
                json!({"metadata": owned("StatefulSet"), "spec": redis(&claim)}),
                false,
            ),
            (
                json!({"metadata": owned("DaemonSet"), "spec": redis(&scratch)}),
                false,
            ),
        ] {
            let row = from_value::<core::Pod>(pod.clone()).unwrap().into();
            assert_eq!(loss(&row, false).is_some(), is_lost, "{pod}");
            assert_eq!(loss(&row, true).is_some(), pod == json!({}), "{pod}");
        }
    }
}
