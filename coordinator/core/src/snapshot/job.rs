//! How a Job stands.

use k8s_openapi::api::batch::v1::{Job, JobSpec, PodFailurePolicyRule};

const DEFAULT_BACKOFF_LIMIT: i32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Running,
    /// An eviction would fail it, or one of its indexes.
    OnLastTry,
    /// Until its controller has seen it resumed.
    Suspended,
    Complete,
    Failed,
}

impl JobState {
    pub(super) fn of(job: &Job) -> Self {
        let conditions = job
            .status
            .iter()
            .flat_map(|it| it.conditions.iter().flatten());
        let holds = |kinds: &[&str]| {
            conditions
                .clone()
                .any(|it| it.status == "True" && kinds.contains(&&*it.type_))
        };
        let failed = job.status.as_ref().and_then(|it| it.failed).unwrap_or(0);
        // An index that has failed is never run again.
        let has_lost_index = job
            .status
            .iter()
            .flat_map(|it| &it.failed_indexes)
            .any(|it| !it.is_empty());
        if holds(&["Failed", "FailureTarget"]) || has_lost_index {
            Self::Failed
        } else if holds(&["Complete", "SuccessCriteriaMet"]) {
            Self::Complete
        } else if holds(&["Suspended"]) || job.spec.iter().any(|it| it.suspend == Some(true)) {
            Self::Suspended
        } else if job.spec.iter().any(|it| fails_on_eviction(it, failed)) {
            Self::OnLastTry
        } else {
            Self::Running
        }
    }
}

/// <https://kubernetes.io/docs/concepts/workloads/controllers/job/#pod-failure-policy>
fn fails_on_eviction(spec: &JobSpec, failed: i32) -> bool {
    let is_for_evictions = |rule: &&PodFailurePolicyRule| {
        rule.on_pod_conditions
            .iter()
            .flatten()
            .any(|it| it.type_ == "DisruptionTarget")
    };
    let mut rules = spec.pod_failure_policy.iter().flat_map(|it| &it.rules);
    match rules.find(is_for_evictions).map(|it| &*it.action) {
        Some("Ignore") => false,
        Some("FailJob" | "FailIndex") => true,
        _ => match spec.backoff_limit_per_index {
            Some(each) => each == 0 || spec.backoff_limit.is_some_and(|it| failed >= it),
            None => failed >= spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{JobState::*, *};

    #[test]
    fn the_last_try_goes_by_the_limit_the_failures_and_the_policy() {
        let policy = |action| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]});
        let failing = json!({"conditions": [{"type": "FailureTarget", "status": "True"}]});
        for (spec, status, expected) in [
            (json!({}), json!({"failed": 5}), Running),
            (json!({}), json!({"failed": 6}), OnLastTry),
            (json!({"backoffLimit": 0}), json!({}), OnLastTry),
            (
                json!({"backoffLimit": 0, "podFailurePolicy": policy("Ignore")}),
                json!({}),
                Running,
            ),
            (
                json!({"podFailurePolicy": policy("FailJob")}),
                json!({}),
                OnLastTry,
            ),
            (
                json!({"backoffLimitPerIndex": 1}),
                json!({"failed": 9}),
                Running,
            ),
            (json!({"backoffLimitPerIndex": 0}), json!({}), OnLastTry),
            (json!({}), json!({"failedIndexes": "0"}), Failed),
            (json!({"suspend": true}), json!({}), Suspended),
            (json!({}), failing, Failed),
        ] {
            let job = json!({"spec": spec, "status": status});
            assert_eq!(
                JobState::of(&from_value(job.clone()).unwrap()),
                expected,
                "{job}"
            );
        }
    }
}
