//! Having a budget counted again once the extra replicas are taken back.
//!
//! Kubernetes counts a budget when one of its pods changes, and not when their owner does. After a step down that
//! removes no pod, the budget would go on expecting the extra ones, and could stay closed for good.

use super::{
    fleet::{Fleet, count},
    record,
};
use crate::{
    api::SurgeSpec,
    planner::{Change, Pace, Request, view::View},
    snapshot::{Pod, Step, Tag},
};

#[derive(Default)]
pub struct Recount {
    pub changes: Vec<Change>,
    /// A mark has yet to be made, so the record has to stay.
    pub is_owed: bool,
}

/// Marks one pod of each budget that expects too many. The mark names the state of the owners that it was made for,
/// so a budget that is right to expect more, as it covers other workloads too, gets one for each state and no more.
pub fn plan(view: &View, fleet: &Fleet, record: &SurgeSpec) -> Recount {
    let replicas = fleet.workload.replicas;
    let a_change_is_coming = count(fleet.attached()) > replicas
        || record.scale.as_ref().is_some_and(|scale| scale.next_extra.is_some());
    if fleet.stored.is_none() || a_change_is_coming {
        return Recount::default();
    }
    // The budget's controller shares its cache with the owners'. Until they have caught up, it may count the old size.
    let unobserved = count(fleet.family.iter().filter(|owner| owner.is_unobserved));
    let generations = fleet.family.iter().fold(0, |sum, owner| owner.generation.saturating_add(sum));
    let state = format!("{generations}/{unobserved}");

    let mut recount = Recount::default();
    let budgets = view.snapshot.budgets.in_namespace(&fleet.workload.meta.key.namespace);
    for budget in
        budgets.filter(|budget| budget.rule.grows_with_replicas() && budget.expected_pods > replicas)
    {
        let covered = || fleet.members.iter().map(|member| member.pod).filter(|pod| budget.covers(pod));
        let Some(pod) = covered().find(|pod| !view.has_failed(&pod.meta.uid, Step::MarkRecount)) else {
            continue;
        };
        let is_marked = covered().any(|pod| pod.recount_mark() == Some(&state));
        if !is_marked {
            let is_in_the_way = budget.disruptions_allowed < 1 && fleet.ready_movers().next().is_some();
            let mark = Change::new(&pod.meta, Request::MarkRecount(Some(state.clone())));
            recount.changes.push(if is_in_the_way { mark } else { mark.at(Pace::Tidying) });
        }
        recount.is_owed |= (!is_marked || unobserved > 0) && !record::is_too_old(view, fleet, record);
    }
    recount
}

/// A mark goes after its record, so that nothing asks for it again.
pub fn unmark(view: &View) -> impl Iterator<Item = Change> {
    let snapshot = view.snapshot;
    let is_surging =
        |pod: &Pod| snapshot.workload_of(pod).is_some_and(|owner| record::stored(snapshot, owner).is_some());
    let marked =
        snapshot.pods.tagged(Tag::Marked).filter(|pod| pod.is_active() && pod.recount_mark().is_some());
    marked
        .filter(move |pod| !is_surging(pod))
        .map(|pod| Change::new(&pod.meta, Request::MarkRecount(None)).at(Pace::Tidying))
}
