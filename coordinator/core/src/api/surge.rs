//! The record of a surge: what was changed, written before the change, and how to undo it.

use std::fmt;

use jiff::Timestamp;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What predrain has changed on one workload. Only the controller writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "predrain.dev",
    version = "v1alpha1",
    kind = "Surge",
    doc = "What predrain has changed on one workload, and how to undo it.",
    category = "predrain",
    namespaced,
    // A GitOps tool that prunes predrain must leave the records that `predrain cleanup` needs.
    annotation("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
    annotation("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    derive = "PartialEq",
    printcolumn = r#"{"name": "Kind", "type": "string", "jsonPath": ".spec.workload.kind"}"#,
    printcolumn = r#"{"name": "Workload", "type": "string", "jsonPath": ".spec.workload.name"}"#,
    printcolumn = r#"{"name": "Strategy", "type": "string", "jsonPath": ".spec.strategy"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".spec.reason", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SurgeSpec {
    /// Always 0. A disruption budget adds up the scales of its pods' controllers, and a detached pod must add nothing.
    #[serde(default)]
    pub replicas: i32,
    pub workload: WorkloadRef,
    pub strategy: Strategy,
    /// Why this strategy.
    pub reason: String,
    pub started_at: Timestamp,
    /// The pods that are being replaced.
    #[serde(default)]
    pub pods: Vec<ReplacedPod>,
    /// How many pods were Ready when the surge began.
    #[serde(default)]
    pub ready_before: i32,
    /// The UIDs of pods that were not Ready when the surge began. Nothing waits for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready_before: Vec<String>,
    /// Present while the owner's replicas are raised, or about to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<ScaleRecord>,
    /// Present once the surge cannot work. Its changes are undone, and the pods are evicted without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<GaveUp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Scale,
    Detach,
}

impl fmt::Display for Strategy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Strategy::Scale => "scale",
            Strategy::Detach => "detach",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplacedPod {
    pub name: String,
    pub uid: String,
    pub since: Timestamp,
    /// When it is gone at the latest, where a replacement may need its place in a quota, or has crashed beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_by: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleRecord {
    /// The replicas that the owner wants.
    pub original: i32,
    /// The replicas that predrain has added to them.
    pub extra: i32,
    /// The value of `extra` that is about to be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_extra: Option<i32>,
    /// The owner's generation when this was recorded.
    pub generation: i64,
    pub recorded_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GaveUp {
    pub at: Timestamp,
    pub reason: String,
}
