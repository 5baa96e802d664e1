//! Whether a namespace's ResourceQuotas would admit one more pod.

use super::{inventory::Quota, result::Finding, sample::Sample};

pub fn finding(sample: &Sample, quotas: &[Quota]) -> Option<Finding> {
    // Without a pod, the quota's count does not include this workload yet.
    quotas.first().and(sample.running.first())?;
    let limits = sample.subject.template.limits();
    let needs = |key: &str| match key.strip_prefix("limits.") {
        Some(resource) => limits.get(resource),
        None => {
            let resource = key.strip_prefix("requests.").or(key.strip_prefix("count/"));
            sample.pod.requests.get(resource.unwrap_or(key))
        }
    };
    quotas.iter().find_map(|quota| {
        let (key, _) = quota.left.iter().find(|(key, left)| needs(key) > (*left).max(0))?;
        let message = format!(
            "ResourceQuota {} leaves no room in {key} for one more pod, so the surge would be given up; raise it",
            quota.name
        );
        Some(Finding::advice("quota-full", message))
    })
}
