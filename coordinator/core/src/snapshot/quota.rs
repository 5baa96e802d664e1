//! Whether a replacement's place in a ResourceQuota could be the reason that another owner lacks a pod.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::{Meta, Row};
use crate::quantity;

#[derive(Clone, Debug)]
pub struct Quota {
    pub meta: Meta,
    pub may_refuse_pods: bool,
}

impl From<ResourceQuota> for Quota {
    fn from(quota: ResourceQuota) -> Self {
        let used = quota.status.and_then(|it| it.used).unwrap_or_default();
        let hard = quota.spec.and_then(|it| it.hard).unwrap_or_default();
        let is_contested = |(key, hard): (&String, _)| {
            // An old pod would count under any key that its replacement could fill.
            let used = used
                .get(key)
                .and_then(quantity::amount)
                .filter(|it| *it > 0.0);
            used.is_some_and(|used| match key.as_str() {
                // A place may have come free just now, for an owner that has yet to try again.
                "pods" | "count/pods" => quantity::amount(hard) <= Some(used * 2.0),
                // What the missing pod would ask for is not known.
                key => is_compute_resource(key),
            })
        };
        Self {
            meta: Meta::from(&quota.metadata),
            may_refuse_pods: hard.iter().any(is_contested),
        }
    }
}

/// <https://kubernetes.io/docs/concepts/policy/resource-quotas/#compute-resource-quota>
fn is_compute_resource(key: &str) -> bool {
    let prefixes = ["requests.", "limits.", "hugepages-"];
    ["cpu", "memory", "ephemeral-storage"].contains(&key)
        || key != "requests.storage" && prefixes.iter().any(|it| key.starts_with(it))
}

impl Row for Quota {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_limit_that_a_pod_could_meet_may_refuse_it() {
        for (key, hard, used, expected) in [
            ("pods", "5k", Some("12"), false),
            ("pods", "2", Some("1"), true),
            ("count/pods", "1", Some("1"), true),
            ("pods", "0", Some("0"), false),
            ("pods", "5k", None, false),
            ("cpu", "100", Some("1"), true),
            ("limits.memory", "1Ti", Some("1"), true),
            ("requests.nvidia.com/gpu", "8", Some("1"), true),
            ("requests.storage", "1Gi", Some("1Gi"), false),
            ("count/jobs.batch", "1", Some("1"), false),
        ] {
            let quota = json!({"metadata": {}, "spec": {"hard": {key: hard}}, "status": {"used": used.map(|it| json!({key: it}))}});
            let quota = Quota::from(from_value::<ResourceQuota>(quota).unwrap());
            assert_eq!(quota.may_refuse_pods, expected, "{key}: {used:?} of {hard}");
        }
    }
}
