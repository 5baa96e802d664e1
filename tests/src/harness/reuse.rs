//! Whether the last scenario's release can serve the next one. In any doubt, it cannot.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::api::Api;
use super::audit::{AuditLog, Call};
use super::object::Object;
use super::release::{COMPONENT, CONTROLLER_NODES, RELEASE};
use super::wait::{secs, until};
use crate::cluster::User;

/// The kinds without a namespace that are no part of the release, and change nothing about how it works.
const HARMLESS: [&str; 7] = [
    "deviceclasses",
    "interruptions",
    "nodes",
    "persistentvolumes",
    "priorityclasses",
    "resourceslices",
    "storageclasses",
];

/// `replaced` are the nodes that the reset is about to replace.
pub async fn is_as_installed(api: &Api, calls: &[Call], replaced: &[&str]) -> Result<bool> {
    if calls.iter().any(spoils_the_release) {
        return Ok(false);
    }
    let api = api.within(RELEASE);
    // Helm's writes in `Lab::install` are not audited, but it stores each revision.
    let revisions = api.list("secrets", "owner=helm").await?;
    let pods = api.list("pods", "").await?;
    Ok(revisions.len() == 1 && are_as_started(&pods, replaced))
}

fn spoils_the_release(call: &Call) -> bool {
    let kind = call.resource.split('/').next().unwrap_or_default();
    if !call.took_effect() || call.user == User::Kubernetes.name() {
        false
    } else if call.by_predrain() {
        // A source remembers what it has announced, and how often.
        (call.verb.as_str(), call.resource.as_str()) == ("create", "interruptions")
    } else if kind == "namespaces" {
        call.name == RELEASE
    } else if call.namespace.is_empty() {
        !HARMLESS.contains(&kind)
    } else {
        call.namespace == RELEASE
    }
}

fn are_as_started(pods: &[Value], replaced: &[&str]) -> bool {
    let is_untouched = |pod: &Value| {
        let annotations = pod["metadata"]["annotations"].as_object();
        let mut keys = annotations.into_iter().flat_map(|it| it.keys());
        pod.is_ready()
            && pod["status"]["containerStatuses"][0]["restartCount"] == 0
            && !replaced.contains(&pod.node())
            && !keys.any(|key| key.starts_with("predrain.dev/"))
    };
    let controllers = pods.iter().filter(|it| it.label(COMPONENT) == "controller");
    let mut nodes: Vec<_> = controllers.map(Object::node).collect();
    nodes.sort_unstable();
    nodes == CONTROLLER_NODES && pods.iter().all(is_untouched)
}

/// A running predrain reacts to the reset. The next scenario must not see those writes and Events.
pub async fn await_silence(audit: &AuditLog) -> Result<()> {
    until("predrain to stop writing", async || {
        audit.restart()?;
        tokio::time::sleep(secs(1) / 2).await;
        let is_work = |call: &Call| {
            call.by_predrain() && call.is_write() && !call.is_probe() && call.resource != "leases"
        };
        let work = audit.calls()?.into_iter().find(is_work);
        ensure!(work.is_none(), "it sent {work:?}");
        Ok(())
    })
    .await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::harness::object::merge;

    #[test]
    fn a_write_to_the_release_or_a_notice_from_a_source_spoils_it() {
        let (scenario, predrain) = (User::Scenario.name(), "system:serviceaccount:predrain:a");
        for (user, resource, namespace, spoils) in [
            (scenario, "deployments", "scenario-1", false),
            (scenario, "nodes/status", "", false),
            (scenario, "interruptions", "", false),
            (scenario, "deployments/scale", RELEASE, true),
            (scenario, "validatingwebhookconfigurations", "", true),
            (scenario, "customresourcedefinitions", "", true),
            (User::Kubernetes.name(), "replicasets", RELEASE, false),
            (predrain, "leases", RELEASE, false),
            (predrain, "interruptions", "", true),
        ] {
            let call = Call {
                user: user.into(),
                verb: "create".into(),
                resource: resource.into(),
                namespace: namespace.into(),
                code: 201,
                ..Call::default()
            };
            assert_eq!(spoils_the_release(&call), spoils, "{call:?}");
        }
    }

    #[test]
    fn a_controller_that_has_moved_restarted_or_been_marked_spoils_it() {
        let pods = |patch: Value| {
            let mut pods = CONTROLLER_NODES.map(|node| {
                json!({"metadata": {"labels": {COMPONENT: "controller"}}, "spec": {"nodeName": node}, "status": {
                    "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"restartCount": 0}],
                }})
            });
            merge(&mut pods[0], patch);
            pods
        };
        assert!(are_as_started(&pods(json!({})), &["node1"]));
        assert!(!are_as_started(&pods(json!({})), &["node2"]));
        for patch in [
            json!({"spec": {"nodeName": "node1"}}),
            json!({"status": {"containerStatuses": [{"restartCount": 1}]}}),
            json!({"metadata": {"annotations": {"predrain.dev/notice": "{}"}}}),
            json!({"metadata": {"deletionTimestamp": "now"}}),
        ] {
            assert!(!are_as_started(&pods(patch.clone()), &[]), "{patch}");
        }
    }
}
