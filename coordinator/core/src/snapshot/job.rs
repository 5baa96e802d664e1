//! How a Job stands.

use k8s_openapi::api::batch::v1::{Job, JobSpec, PodFailurePolicyRule};

const DEFAULT_BACKOFF_LIMIT: i32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Running,
    /// An eviction would fail it, or one of its indexes.
    OnLastTry,
    Complete,
    Failed,
}

impl JobState {
    pub(super) fn of(job: &Job) -> Self {
        let failed = job.status.as_ref().and_then(|it| it.failed).unwrap_or(0);
        // An index that has failed is never run again.
        let has_lost_index = job
            .status
            .iter()
            .flat_map(|it| &it.failed_indexes)
            .any(|it| !it.is_empty());
        if holds(job, &["Failed", "FailureTarget"]) || has_lost_index {
            Self::Failed
        } else if holds(job, &["Complete", "SuccessCriteriaMet"]) {
            Self::Complete
        } else if job.spec.iter().any(|it| fails_on_eviction(it, failed)) {
            Self::OnLastTry
        } else {
            Self::Running
        }
    }
}

fn holds(job: &Job, any_of: &[&str]) -> bool {
    let mut conditions = job
        .status
        .iter()
        .flat_map(|it| it.conditions.iter().flatten());
    conditions.any(|it| it.status == "True" && any_of.contains(&&*it.type_))
}

/// Whether its controller has looked at it, and has left it with fewer pods than it wants. The controller creates pods
/// before it writes the status, so the usual moment between one pod and the next does not show here. A back-off does.
pub(super) fn lacks_pods(job: &Job) -> bool {
    let (Some(spec), Some(status)) = (&job.spec, &job.status) else {
        return false;
    };
    let stops = [
        "Suspended",
        "FailureTarget",
        "Failed",
        "SuccessCriteriaMet",
        "Complete",
    ];
    if status.start_time.is_none() || spec.suspend == Some(true) || holds(job, &stops) {
        return false;
    }
    let uncounted = status.uncounted_terminated_pods.iter();
    let uncounted = uncounted
        .flat_map(|it| it.succeeded.iter().flatten())
        .count();
    let succeeded = i64::from(status.succeeded.unwrap_or(0)) + uncounted as i64;
    let parallelism = i64::from(spec.parallelism.unwrap_or(1));
    let wanted = match spec.completions {
        Some(completions) => parallelism.min(i64::from(completions) - succeeded),
        // A work queue is empty once one pod has succeeded.
        None if succeeded > 0 => 0,
        None => parallelism,
    };
    let waits_for_them = spec.pod_replacement_policy.as_deref() == Some("Failed");
    let terminating = status.terminating.filter(|_| waits_for_them);
    i64::from(status.active.unwrap_or(0)) + i64::from(terminating.unwrap_or(0)) < wanted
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

    #[test]
    fn it_lacks_pods_if_fewer_are_active_than_the_work_that_is_left_can_use() {
        let holds = |kind| json!({"conditions": [{"type": kind, "status": "True"}]});
        let three_of_five = || json!({"parallelism": 3, "completions": 5});
        #[rustfmt::skip]
        let cases = [
            (json!({}), json!({}), true),
            (json!({}), json!({"startTime": null}), false),
            (json!({}), json!({"active": 1}), false),
            (json!({"parallelism": 0}), json!({}), false),
            (json!({"suspend": true}), json!({}), false),
            (json!({}), holds("Suspended"), false),
            (json!({}), holds("FailureTarget"), false),
            (json!({"podReplacementPolicy": "Failed"}), json!({"terminating": 1}), false),
            (json!({}), json!({"terminating": 1}), true),
            (three_of_five(), json!({"active": 2, "failedIndexes": "0"}), true),
            (three_of_five(), json!({"active": 2}), true),
            (three_of_five(), json!({"active": 2, "succeeded": 3}), false),
            (three_of_five(), json!({"active": 2, "succeeded": 2, "uncountedTerminatedPods": {"succeeded": ["a"]}}), false),
            (json!({"parallelism": 3}), json!({"active": 2, "succeeded": 1}), false),
        ];
        for (spec, mut status, expected) in cases {
            let fields = status.as_object_mut().unwrap();
            fields
                .entry("startTime")
                .or_insert(json!("2027-01-01T10:00:00Z"));
            let job = json!({"spec": spec, "status": status});
            assert_eq!(
                lacks_pods(&from_value(job.clone()).unwrap()),
                expected,
                "{job}"
            );
        }
    }
}
