//! Other drainers' own annotations, which keep each from misreading a surge. They are lent to a pod while it is being moved.

use std::{collections::BTreeMap, time::Duration};

use super::{
    change::{Change, Step},
    departure::{Departure, Departures},
    plan::Plan,
    surge::Surges,
    view::View,
};
use crate::{
    api::{
        MANAGER,
        marks::{self, DO_NOT_DISRUPT, EVICTION_IN_PROGRESS, Loan, Loans, SAFE_TO_EVICT},
    },
    snapshot::{Budget, Pod, Tag},
    time::Moment,
};

const CLUSTER_AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";
/// The longest that Karpenter waits if predrain dies. It is renewed halfway, which leaves time for a change of leader.
const LEASE: Duration = Duration::from_secs(30);

pub fn plan(view: &View, departures: &Departures, surges: &Surges, plan: &mut Plan) {
    let marked = view.snapshot.pods.tagged(Tag::Marked);
    let mut wanted: BTreeMap<_, _> = marked
        .filter(|pod| pod.has_loans())
        .map(|pod| (&pod.meta.key, (pod, Vec::new())))
        .collect();
    for departure in departures.iter().filter(|it| it.is_leaving()) {
        let annotations = [
            for_descheduler(departure),
            for_cluster_autoscaler(view, departures, departure),
            for_karpenter(view, surges, departure),
        ];
        if annotations.iter().any(Option::is_some) {
            let annotations = annotations.into_iter().flatten().collect();
            wanted.insert(&departure.pod.meta.key, (departure.pod, annotations));
        }
    }
    let running = wanted
        .into_values()
        .filter(|(pod, _)| pod.meta.deleting.is_none());
    plan.changes
        .extend(running.filter_map(|(pod, annotations)| lend(pod, annotations)));
}

type Annotation = (&'static str, String);

/// The descheduler counts a marked pod as evicted and leaves it alone, until the pod or the mark is gone.
/// <https://github.com/kubernetes-sigs/descheduler/blob/v0.36.0/pkg/descheduler/evictions/evictions.go>
fn for_descheduler(departure: &Departure) -> Option<Annotation> {
    let pod = departure.pod;
    let is_moving =
        departure.disruption.evict && pod.is_active() && pod.takes_background_eviction();
    (is_moving && pod.own_annotation(EVICTION_IN_PROGRESS).is_none())
        .then(|| (EVICTION_IN_PROGRESS, MANAGER.into()))
}

/// The autoscaler looks again 5 s after its taint, and gives up at a detached pod, or at a budget that a surge has closed for the moment.
/// It had found the node fit to drain before the surge, and budgets still apply to its evictions.
/// <https://github.com/kubernetes/autoscaler/blob/master/cluster-autoscaler/simulator/drainability/rules/rules.go>
fn for_cluster_autoscaler(
    view: &View,
    departures: &Departures,
    departure: &Departure,
) -> Option<Annotation> {
    let (pod, node) = (departure.pod, departure.disruption.node);
    let covers_a_surge = |budget: &Budget| {
        let mut surged = departures
            .on_node(node.name())
            .filter(|it| it.wants_replacement());
        surged.any(|it| it.pod.namespace() == pod.namespace() && budget.covers(it.pod))
    };
    let is_needed = node.has_taint(CLUSTER_AUTOSCALER_TAINT)
        && pod.own_annotation(SAFE_TO_EVICT).is_none()
        && (departure.wants_replacement() || view.snapshot.budgets_of(pod).any(covers_a_surge));
    is_needed.then(|| (SAFE_TO_EVICT, "true".into()))
}

/// Karpenter launches room for the pods of a node that it disrupts, and again for their pending replacements. It does not count a pod
/// with this annotation, nor evict it, so predrain does that. The value is a time from the pod's start, so it runs out by itself.
/// <https://github.com/kubernetes-sigs/karpenter/blob/v1.14.0/pkg/utils/pdb/pdb.go>
fn for_karpenter(view: &View, surges: &Surges, departure: &Departure) -> Option<Annotation> {
    let pod = departure.pod;
    if !departure.disruption.node.has_taint(KARPENTER_TAINT)
        || !surges.doubled.contains(&pod.meta.uid)
        || departure.overdue.is_some()
        || view.asks_not_to_be_disrupted(pod)
    {
        return None;
    }
    let started = pod.scheduled_at()?;
    let lent = pod.loans().remove(DO_NOT_DISRUPT);
    let period = lent.and_then(|it| it.value.strip_suffix('s')?.parse().ok());
    let is_good =
        |seconds: &u64| !view.reached(started.plus(Duration::from_secs(*seconds)).minus(LEASE / 2));
    let renewed = || view.now.plus(LEASE).after(started).as_secs().max(1);
    Some((
        DO_NOT_DISRUPT,
        format!("{}s", period.filter(is_good).unwrap_or_else(renewed)),
    ))
}

/// The change that leaves the pod with these annotations, and gives back all others that it was lent.
fn lend(pod: &Pod, annotations: Vec<Annotation>) -> Option<Change> {
    let loan = |(key, value): Annotation| {
        let was = pod.own_annotation(key);
        (key.to_owned(), Loan { value, was })
    };
    let (before, after) = (
        pod.loans(),
        Loans::from_iter(annotations.into_iter().map(loan)),
    );
    if before == after && pod.has_loans() != after.is_empty() {
        return None;
    }
    let given_back = before.into_iter().map(|(key, loan)| (key, loan.was));
    let lent = after
        .iter()
        .map(|(key, loan)| (key.clone(), Some(loan.value.clone())));
    let record = serde_json::to_string(&after)
        .ok()
        .filter(|_| !after.is_empty());
    let writes = given_back
        .chain(lent)
        .chain([(marks::LENT.to_owned(), record)]);
    Some(Change::annotate(&pod.meta, Step::Lend, writes))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, sample::subsequence};

    use super::*;
    use crate::planner::Request;

    type Annotations = BTreeMap<String, String>;

    fn apply(annotations: &mut Annotations, wanted: &[Annotation]) -> bool {
        let pod = Pod {
            annotations: annotations
                .iter()
                .map(|(key, value)| (&**key, &**value))
                .collect(),
            ..Pod::default()
        };
        let Some(Request::Annotate {
            annotations: writes,
            ..
        }) = lend(&pod, wanted.to_vec()).map(|it| it.request)
        else {
            return false;
        };
        for (key, value) in writes {
            annotations.remove(&key);
            annotations.extend(value.map(|value| (key, value)));
        }
        true
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_pod_ends_with_what_its_owner_last_wrote(
            record in option::of(".{0,9}"),
            steps in vec((subsequence(&marks::LENDABLE, 0..=3), 1..3u8, option::of((0..3usize, "[a-c]"))), 0..8),
        ) {
            let mut owners = Annotations::new();
            let mut all = Annotations::from_iter(record.map(|it| (marks::LENT.to_owned(), it)));
            for (keys, value, edit) in steps {
                if let Some((key, value)) = edit {
                    owners.insert(marks::LENDABLE[key].into(), value.clone());
                    all.insert(marks::LENDABLE[key].into(), value);
                }
                let wanted = Vec::from_iter(keys.into_iter().map(|key| (key, format!("{value}s"))));
                apply(&mut all, &wanted);
                prop_assert!(wanted.iter().all(|(key, value)| all[*key] == *value));
                prop_assert!(!apply(&mut all, &wanted), "it would write for ever");
            }
            apply(&mut all, &[]);
            prop_assert_eq!(all, owners);
        }
    }
}
