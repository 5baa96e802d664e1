//! Whether the API server would still admit a pod with a sidecar of a given size. This follows
//! <https://github.com/kubernetes/kubernetes/blob/master/plugin/pkg/admission/limitranger/admission.go> and
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/quota/v1/evaluator/core/pods.go>.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, PodSpec, ResourceQuota};
use kube_core::ResourceExt;

use super::size::{COMPUTE, Size, amount, compute_sizes, has_pod_level_resources};

/// The LimitRanges and ResourceQuotas of a pod's namespace.
#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
    /// How many more pods like this one will need room in the quotas.
    pub pods_to_follow: u32,
}

impl Constraints {
    /// The LimitRanges' items of this type, `Container` or `Pod`, each with its range.
    pub(super) fn bounds(
        &self,
        kind: &str,
    ) -> impl Iterator<Item = (&LimitRange, &LimitRangeItem)> {
        self.limit_ranges.iter().flat_map(move |range| {
            let items = range.spec.iter().flat_map(|spec| &spec.limits);
            items
                .filter(move |item| item.type_ == kind)
                .map(move |item| (range, item))
        })
    }

    /// Names what would refuse the pod, if its first sidecar had this size.
    pub(super) fn rejected_by(
        &self,
        pod: &PodSpec,
        resource: &str,
        sidecar: Size,
    ) -> Option<String> {
        // A missing request defaults to the limit. LimitRanger then runs again on what a webhook added.
        let sidecar = Size {
            request: sidecar.request.or(sidecar.limit),
            ..sidecar
        };
        let defaults = self.bounds("Container").map(|(_, item)| Size {
            request: amount(&item.default_request, resource),
            limit: amount(&item.default, resource),
        });
        let defaults: Vec<_> = defaults.collect();
        let all_defaults = defaults.iter().copied().fold(Size::default(), Size::or);
        // LimitRanger applies the defaults in no fixed order, so try each LimitRange as the first.
        let firsts = defaults.into_iter().chain([all_defaults]);
        let mut outcomes = firsts.map(|first| sidecar.or(first).or(all_defaults));
        outcomes.find_map(|sidecar| self.rejected_after_defaulting(pod, resource, sidecar))
    }

    fn rejected_after_defaulting(
        &self,
        pod: &PodSpec,
        resource: &str,
        sidecar: Size,
    ) -> Option<String> {
        let containers = Size::of_containers(pod, resource);
        let pod_level = Size::of(pod.resources.as_ref(), resource);
        // The first sidecar runs beside every other container.
        let together = containers.plus(sidecar);
        if exceeds(together.request, pod_level.request.or(pod_level.limit))
            || exceeds(sidecar.limit, pod_level.limit)
        {
            return Some("the pod's own `resources`".into());
        }
        if exceeds(sidecar.request, sidecar.limit) {
            return Some("the default limit".into());
        }

        let (before, after) = (pod_level.or(containers), pod_level.or(together));
        for (kind, size) in [("Container", sidecar), ("Pod", after)] {
            let mut bounds = self.bounds(kind);
            if let Some((range, _)) = bounds.find(|(_, item)| !allows(item, resource, size)) {
                return Some(format!("LimitRange {}", range.name_any()));
            }
        }

        let usage = Usage {
            pod,
            resource,
            sidecar,
            before,
            after,
        };
        let rejects = |quota: &&ResourceQuota| usage.is_refused_by(quota, self.pods_to_follow);
        let quota = self.quotas.iter().find(rejects)?;
        Some(format!("ResourceQuota {}", quota.name_any()))
    }
}

fn exceeds(value: Option<f64>, bound: Option<f64>) -> bool {
    value.zip(bound).is_some_and(|(value, bound)| value > bound)
}

fn allows(item: &LimitRangeItem, resource: &str, Size { request, limit }: Size) -> bool {
    let is_above = |min| request.is_some_and(|it| it >= min) && limit.is_none_or(|it| it >= min);
    let is_below = |max| limit.is_some_and(|it| it <= max) && request.is_none_or(|it| it <= max);
    let is_within = |ratio| {
        let both = request.zip(limit);
        both.is_some_and(|(request, limit)| limit > 0.0 && limit / request * 1e3 <= ratio)
    };
    amount(&item.min, resource).is_none_or(is_above)
        && amount(&item.max, resource).is_none_or(is_below)
        && amount(&item.max_limit_request_ratio, resource).is_none_or(is_within)
}

/// What a pod takes of one resource, before and after it gets the sidecar.
struct Usage<'a> {
    pod: &'a PodSpec,
    resource: &'a str,
    sidecar: Size,
    before: Size,
    after: Size,
}

impl Usage<'_> {
    fn is_refused_by(&self, quota: &ResourceQuota, pods_to_follow: u32) -> bool {
        let (pod, resource) = (self.pod, self.resource);
        let is_compute = COMPUTE.contains(&resource);
        let scopes = scopes(quota);
        // Any resources would move a BestEffort pod into this quota, or out of it.
        let has_qos_scope = scopes.iter().any(|it| it.name.ends_with("BestEffort"));
        if has_qos_scope && is_best_effort(pod) && is_compute && !self.sidecar.is_zero() {
            return true;
        }
        if !scopes.iter().all(|scope| scope.matches(pod)) {
            return false;
        }

        let status = quota.status.clone().unwrap_or_default();
        let wanted = quota.spec.as_ref().and_then(|spec| spec.hard.clone());
        let overhead = amount(&pod.overhead, resource).unwrap_or(0.0);
        let is_refused_under = |prefix: &str, part: fn(Size) -> Option<f64>| {
            let key = format!("{prefix}{resource}");
            // Admission uses the status, which lags the spec, so respect the lower of the two.
            let hard = [&status.hard, &wanted].map(|hard| amount(hard, &key));
            let Some(hard) = hard.into_iter().flatten().reduce(f64::min) else {
                return false;
            };
            if is_compute && part(self.sidecar).is_none() && !has_pod_level_resources(pod) {
                return true;
            }
            let room = hard - amount(&status.used, &key).unwrap_or(0.0);
            let [before, after] =
                [self.before, self.after].map(|size| part(size).unwrap_or(0.0) + overhead);
            // Sidecars must leave room for as many of the owner's pods as fit without them.
            let pods = (room / before)
                .floor()
                .min(f64::from(pods_to_follow) + 1.0)
                .max(1.0);
            after > before && pods * after > room
        };
        is_refused_under("", |size| size.request)
            || is_refused_under("requests.", |size| size.request)
            || is_refused_under("limits.", |size| size.limit)
    }
}

fn is_best_effort(pod: &PodSpec) -> bool {
    !has_pod_level_resources(pod) && compute_sizes(pod).all(Size::is_zero)
}

struct Scope<'a> {
    name: &'a str,
    operator: &'a str,
    values: &'a [String],
}

fn scopes(quota: &ResourceQuota) -> Vec<Scope<'_>> {
    let Some(spec) = &quota.spec else {
        return Vec::new();
    };
    let named = spec.scopes.iter().flatten().map(|name| Scope {
        name,
        operator: "Exists",
        values: &[],
    });
    let selector = spec.scope_selector.as_ref();
    let terms = selector.and_then(|it| it.match_expressions.as_ref());
    let selected = terms.into_iter().flatten().map(|term| Scope {
        name: &term.scope_name,
        operator: &term.operator,
        values: term.values.as_deref().unwrap_or_default(),
    });
    named.chain(selected).collect()
}

impl Scope<'_> {
    /// An unknown scope counts as a match, which at worst leaves a sidecar out.
    fn matches(&self, pod: &PodSpec) -> bool {
        let class = pod.priority_class_name.as_ref().filter(|it| !it.is_empty());
        let is_listed = class.is_some_and(|class| self.values.contains(class));
        match (self.name, self.operator) {
            ("Terminating", _) => pod.active_deadline_seconds.is_some(),
            ("NotTerminating", _) => pod.active_deadline_seconds.is_none(),
            ("BestEffort", _) => is_best_effort(pod),
            ("NotBestEffort", _) => !is_best_effort(pod),
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "Exists") => class.is_some(),
            ("PriorityClass", "DoesNotExist") => class.is_none(),
            ("CrossNamespacePodAffinity", _) => pod.affinity.is_some(),
            _ => true,
        }
    }
}
