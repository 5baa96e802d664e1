//! Small clusters, written as the API server would give them.

mod fit_checker;
mod properties;
mod tables;

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, from_value, json};

use super::*;
use crate::snapshot::HOSTNAME;
use crate::snapshot::{Pod, PodState, Snapshot};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// Ready, with 4 CPUs.
fn node(name: &str, zone: &str, patch: Value) -> crate::snapshot::Node {
    let node = json!({
        "metadata": {"name": name, "labels": {HOSTNAME: name, "zone": zone}},
        "status": {"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    from_value::<core::Node>(merged(node, &patch))
        .unwrap()
        .into()
}

/// In the namespace `shop`, and with the label `app` of its name's first word.
fn pod(name: &str, node: &str, patch: &Value) -> Pod {
    let labels = json!({"app": name.split('-').next()});
    let pod = json!({
        "metadata": {"name": name, "uid": name, "namespace": "shop", "labels": labels},
        "spec": {"nodeName": node, "containers": []},
    });
    from_value::<core::Pod>(merged(pod, patch)).unwrap().into()
}

fn container(container: Value) -> Value {
    json!({"spec": {"containers": [container]}})
}

fn cpu(amount: &str) -> Value {
    container(json!({"resources": {"requests": {"cpu": amount}}}))
}

fn term(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn apart(term: Value) -> Value {
    json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}})
}

fn together(term: Value) -> Value {
    json!({"spec": {"affinity": {"podAffinity": {REQUIRED: [term]}}}})
}

fn spread(key: &str, patch: Value) -> Value {
    let rule = merged(
        term("web", key),
        &json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}),
    );
    json!({"spec": {"topologySpreadConstraints": [merged(rule, &patch)]}})
}

/// Asks about the move of the pod `web-old`, under a drain of its node or by itself.
fn ask<T>(snapshot: &Snapshot, is_drain: bool, question: impl FnOnce(Move, &Pod) -> T) -> T {
    let old = snapshot.pods.named("shop", "web-old").unwrap();
    let closing = old
        .node
        .as_deref()
        .filter(|_| is_drain)
        .into_iter()
        .collect();
    let moving = Move {
        cluster: &Cluster::new(snapshot),
        closing: &closing,
        old_pods: &[old],
    };
    question(moving, old)
}

fn pending(like: &Pod, message: &str) -> Pod {
    let mut pod = Pod {
        node: None,
        state: PodState::Unschedulable(message.into()),
        ..like.clone()
    };
    pod.meta.uid = "pending".into();
    pod
}
