//! The sources' sections of the configuration.

use serde::{Deserialize, Deserializer, de};

use crate::{
    api::Cause,
    notices::{cluster_api::ClusterApiConfig, taints::TaintRules},
    time::HumanDuration,
};

/// AKS sets both conditions for a preemption, and uses them for other events too, so the message decides.
pub(super) const AKS: [&str; 2] = ["VMEventScheduled", "PreemptionScheduled"];

pub struct SourceOptions {
    pub queue: Queues,
    pub lifecycle_hooks: LifecycleHooks,
    pub node_conditions: NodeConditions,
    pub drainers: Drainers,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Drainers {
    pub taints: TaintRules,
    /// Reads the termination time from Karpenter's NodeClaims.
    pub node_claims: bool,
    #[serde(rename = "clusterAPI")]
    pub cluster_api: Option<ClusterApiConfig>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queues {
    pub aws: AwsQueue,
    pub azure: AzureQueue,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AwsQueue {
    #[serde(deserialize_with = "unless_blank")]
    pub url: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    pub region: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AzureQueue {
    #[serde(deserialize_with = "unless_blank")]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LifecycleHooks {
    /// Also answers for the lifecycle state that an agent saw. Hooks that come by the queue are always answered.
    pub for_agents: bool,
    /// The hooks to answer. If empty: any hook from the queue, and for an agent's notice the group's only hook.
    pub names: Vec<String>,
    pub stall_timeout: HumanDuration,
}

impl Default for LifecycleHooks {
    fn default() -> Self {
        Self {
            for_agents: false,
            names: Vec::new(),
            stall_timeout: HumanDuration::seconds(600),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeConditions {
    pub aks: bool,
    pub rules: Vec<ConditionRule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ConditionRule {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default = "is_true", deserialize_with = "status")]
    pub status: ConditionStatus,
    pub reason: Option<String>,
    pub message_contains: Option<String>,
    pub cause: Cause,
    /// The deadline, counted from when the condition is first seen.
    pub notice: Option<HumanDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl NodeConditions {
    /// The types of condition that may announce something.
    pub fn types(&self) -> Vec<String> {
        let of_aks = AKS.into_iter().filter(|_| self.aks).map(String::from);
        of_aks
            .chain(self.rules.iter().map(|rule| rule.kind.clone()))
            .collect()
    }
}

fn is_true() -> ConditionStatus {
    ConditionStatus::True
}

/// YAML reads an unquoted `True` as a boolean.
fn status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ConditionStatus, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    match value
        .to_string()
        .trim_matches('"')
        .to_ascii_lowercase()
        .as_str()
    {
        "true" => Ok(ConditionStatus::True),
        "false" => Ok(ConditionStatus::False),
        "unknown" => Ok(ConditionStatus::Unknown),
        _ => Err(de::Error::custom(format!(
            "{value}: expected True, False or Unknown"
        ))),
    }
}

fn unless_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty()))
}
