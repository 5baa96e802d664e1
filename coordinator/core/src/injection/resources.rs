//! The sidecar's requests and limits, chosen so that the pod is still admitted and keeps its QoS class.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{LimitRangeItem, PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use super::{
    admission::Constraints,
    size::{Amounts, COMPUTE, Size, amount, compute_sizes, has_pod_level_resources},
};

const MEBIBYTE: f64 = 1e3 * (1 << 20) as f64;

/// The limits to try when the configured one won't do. The last is the least that the sidecar works well with.
fn fallback_limits(resource: &str) -> &'static [f64] {
    match resource {
        "cpu" => &[100.0, 50.0, 25.0],
        "memory" => &[32.0 * MEBIBYTE, 16.0 * MEBIBYTE],
        _ => &[],
    }
}

/// The size closest to the configured one with which the pod is admitted, or why there is none.
pub fn fit(
    wanted: &ResourceRequirements,
    pod: &PodSpec,
    constraints: &Constraints,
) -> Result<ResourceRequirements, String> {
    let mut fitted = wanted.clone();
    for resource in relevant_resources(wanted, constraints) {
        let sizes = candidates(Size::of(Some(wanted), resource), resource, pod, constraints);
        let rejected_by = |size: &Size| constraints.rejected_by(pod, resource, *size);
        let Some(size) = sizes.iter().find(|size| rejected_by(size).is_none()) else {
            let refused_by = sizes.iter().find_map(rejected_by).unwrap_or_default();
            return Err(format!("its {resource} doesn't fit {refused_by}"));
        };
        set(&mut fitted.requests, resource, size.request);
        set(&mut fitted.limits, resource, size.limit);
    }
    Ok(fitted)
}

fn relevant_resources<'a>(
    wanted: &'a ResourceRequirements,
    constraints: &'a Constraints,
) -> BTreeSet<&'a str> {
    let bounds = constraints.bounds("Container").flat_map(|(_, item)| {
        [
            &item.min,
            &item.max,
            &item.max_limit_request_ratio,
            &item.default,
            &item.default_request,
        ]
    });
    let lists = bounds.chain([&wanted.requests, &wanted.limits]).flatten();
    let named = lists.flat_map(|list| list.keys().map(String::as_str));
    named.chain(COMPUTE).collect()
}

/// The sizes worth trying, best first.
fn candidates(wanted: Size, resource: &str, pod: &PodSpec, constraints: &Constraints) -> Vec<Size> {
    let bounds = |field: fn(&LimitRangeItem) -> &Amounts| {
        let items = constraints.bounds("Container");
        items.filter_map(move |(_, item)| amount(field(item), resource))
    };
    let least = bounds(|it| &it.min).fold(0.0, f64::max);
    let most = bounds(|it| &it.max).fold(f64::INFINITY, f64::min);
    let ratio = bounds(|it| &it.max_limit_request_ratio).fold(f64::INFINITY, f64::min);
    let step = if resource == "cpu" { 1.0 } else { 1e3 };
    let within_bounds = |value: f64| (value.max(least).min(most) / step).ceil() * step;

    let shares = has_pod_level_resources(pod) && COMPUTE.contains(&resource);
    let is_fixed = |size: Size| size.limit > Some(0.0) && size.request.or(size.limit) == size.limit;
    let guaranteed = !shares && compute_sizes(pod).all(is_fixed);

    // With pod-level resources the containers share them, so the sidecar needs none of its own.
    let mut sizes = Vec::from_iter(shares.then(Size::default));
    let fallbacks = fallback_limits(resource).iter().copied().map(Some);
    for limit in [wanted.limit].into_iter().chain(fallbacks) {
        let limit = limit.map(within_bounds);
        if !guaranteed {
            let lowest = limit.map_or(0.0, |limit| limit * 1e3 / ratio);
            let request = if shares { Some(0.0) } else { wanted.request };
            let request = request.map(|request| request.min(limit.unwrap_or(request)));
            let request = request.map(|request| within_bounds(request.max(lowest)));
            sizes.push(Size { request, limit });
        }
        if limit.is_some() || !(guaranteed && COMPUTE.contains(&resource)) {
            sizes.push(Size {
                request: limit,
                limit,
            });
        }
    }
    // Omit the limit only if the app has none, or the sidecar would bypass the namespace's limits.
    if Size::of_containers(pod, resource).limit.is_none() {
        let request = wanted.request.map(within_bounds);
        sizes.extend([
            Size {
                request,
                limit: None,
            },
            Size::default(),
        ]);
    }
    sizes
}

/// Keeps the configured spelling of a value that has not changed.
fn set(amounts: &mut Amounts, resource: &str, value: Option<f64>) {
    if value == amount(amounts, resource) {
        return;
    }
    let mut list = amounts.take().unwrap_or_default();
    match value {
        Some(value) if resource == "cpu" => {
            list.insert(resource.into(), Quantity(format!("{value}m")))
        }
        Some(value) => list.insert(resource.into(), Quantity((value / 1e3).to_string())),
        None => list.remove(resource),
    };
    *amounts = Some(list).filter(|list| !list.is_empty());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn wanted() -> Value {
        json!({"requests": {"cpu": "5m", "memory": "8Mi"}, "limits": {"cpu": "100m", "memory": "32Mi"}})
    }

    fn app(resources: Value) -> Value {
        json!({"containers": [{"name": "app", "resources": resources}]})
    }

    fn range(bounds: Value) -> Constraints {
        let range = json!({"metadata": {"name": "bounds"}, "spec": {"limits": [bounds]}});
        Constraints {
            limit_ranges: vec![from_value(range).unwrap()],
            ..Constraints::default()
        }
    }

    fn fitted(pod: Value, constraints: &Constraints) -> Result<Value, String> {
        let (wanted, pod) = (from_value(wanted()).unwrap(), from_value(pod).unwrap());
        fit(&wanted, &pod, constraints).map(|resources| json!(resources))
    }

    #[test]
    fn a_limit_range_moves_only_what_it_would_refuse() {
        let under = |bounds| fitted(app(json!({})), &range(bounds)).unwrap();
        assert_eq!(
            under(json!({"type": "Container", "max": {"cpu": "2", "memory": "1Gi"}})),
            wanted()
        );
        assert_eq!(
            under(
                json!({"type": "Container", "min": {"memory": "64M"}, "maxLimitRequestRatio": {"cpu": "3"}})
            ),
            json!({"requests": {"cpu": "34m", "memory": "64000000"}, "limits": {"cpu": "100m", "memory": "64000000"}})
        );
        assert_eq!(
            under(json!({"type": "Container", "max": {"cpu": "50m"}}))["limits"]["cpu"],
            "50m"
        );
    }

    #[test]
    fn a_guaranteed_pod_stays_guaranteed() {
        let resources = json!({"requests": {"cpu": "1000m", "memory": "1Gi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
        assert_eq!(
            fitted(app(resources), &Constraints::default()).unwrap()["requests"],
            json!({"cpu": "100m", "memory": "33554432"})
        );
    }

    #[test]
    fn pod_level_resources_are_shared() {
        let pod = json!({"containers": [{"name": "app"}], "resources": {"limits": {"cpu": "1"}}});
        assert_eq!(fitted(pod, &Constraints::default()), Ok(json!({})));
    }

    #[test]
    fn under_a_pods_maximum_the_sidecar_shrinks_and_is_then_left_out() {
        let bounds = range(json!({"type": "Pod", "max": {"cpu": "1"}}));
        let beside = |cpu| fitted(app(json!({"limits": {"cpu": cpu}})), &bounds);
        assert_eq!(beside("940m").unwrap()["limits"]["cpu"], "50m");
        assert_eq!(
            beside("1"),
            Err("its cpu doesn't fit LimitRange bounds".into())
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn sidecars_never_cost_an_owner_a_pod(cpu in 1..400u32, hard in 0..2000u32, replicas in 1..8u32) {
            let pod = app(json!({"limits": {"cpu": format!("{cpu}m")}}));
            let (mut used, mut created) = (0, 0);
            for pods_to_follow in (0..replicas).rev() {
                let status = json!({"hard": {"limits.cpu": format!("{hard}m")}, "used": {"limits.cpu": format!("{used}m")}});
                let quotas = vec![from_value(json!({"status": status})).unwrap()];
                let sidecar = fitted(pod.clone(), &Constraints { quotas, pods_to_follow, ..Constraints::default() });
                let limits = sidecar.map_or(None, |it| from_value(it["limits"].clone()).unwrap());
                let takes = cpu + amount(&limits, "cpu").unwrap_or(0.0) as u32;
                if used + takes <= hard {
                    (used, created) = (used + takes, created + 1);
                }
            }
            prop_assert_eq!(created, replicas.min(hard / cpu));
        }
    }
}
