//! Surges that keep a budget closed, where a plain drain would have found it open.

use super::{
    fleet::{Fleet, count},
    release::Release,
    strategy,
};
use crate::{
    api::SurgeSpec,
    planner::view::View,
    snapshot::{Budget, Pod},
};

/// A budget that expects the extra replica, and so holds a pod that has to go.
/// `overdue` are the pods of any workload that are out of time, as a budget can cover several.
pub fn closed_by_scale<'a>(
    view: &View<'a>,
    fleet: &Fleet<'a>,
    release: &Release,
    record: &SurgeSpec,
    overdue: &[&Pod],
) -> Option<&'a Budget> {
    record.scale.as_ref().filter(|scale| scale.extra > 0)?;
    let extra_is_unready =
        fleet.coming(record).next().is_some() || count(fleet.attached()) < fleet.workload.replicas;
    fleet.surged_for().find_map(|(member, departure)| {
        let budgets = view.snapshot.budgets_of(member.pod);
        budgets.filter(|budget| budget.disruptions_allowed < 1 && budget.rule.grows_with_replicas()).find(
            |budget| {
                let never_opens = fleet.can_detach() && !strategy::opens_at(budget, fleet.workload.replicas);
                let is_held_too = |other: &&Pod| {
                    other.namespace() == member.pod.namespace()
                        && budget.covers(other)
                        && !fleet.has(other.meta.uid.as_str())
                };
                let is_due = departure.overdue.is_some() || overdue.iter().any(is_held_too);
                (is_due && (extra_is_unready || fleet.can_detach()))
                    || (never_opens && release.replaces(member.pod))
            },
        )
    })
}

/// A budget that Kubernetes cannot count, and that holds a detached pod which is out of time.
pub fn closed_by_detach<'a>(view: &View<'a>, fleet: &Fleet<'a>) -> Option<&'a Budget> {
    let due = fleet
        .detached()
        .filter(|member| member.has_a_home() && member.mover().is_some_and(|mover| mover.overdue.is_some()));
    due.flat_map(|member| view.snapshot.budgets_of(member.pod)).find(|budget| budget.count_failed)
}
