//! Starting replacements and putting owners back, one workload at a time, over all nodes at once.
//!
//! For each workload, `Surges::add` observes it, moves its state machine on, and gives a verdict on each pod.
//! `state.rs` has the states.

mod detach;
mod observe;
mod races;
mod record;
mod recount;
mod release;
mod restart;
mod retire;
mod retry;
mod scale;
mod scheduler;
mod state;
mod strategy;
mod triggers;
mod unplaced;
mod verdict;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use self::{
    observe::{Observed, count},
    release::Release,
    scheduler::Scheduler,
    state::{Replicas, State},
};
pub use self::{
    retire::is_retiring,
    retry::retried_sets,
    strategy::{Choice, assess, obstacle, original_replicas},
    unplaced::UnplacedReplacements,
    verdict::{Removal, Verdict},
};
use super::{
    change::{Change, Request, Step},
    departure::{Departure, Departures},
    disruption::Disruptions,
    event::{Event, Reason},
    plan::Plan,
    view::View,
};
use crate::{
    api::Strategy,
    snapshot::{Pod, Snapshot, Tag, Uid, Workload},
    time::Moment,
};

/// A `Surge` without a workload is deleted only when the cache has had this long to show one.
const ORPHAN_GRACE: Duration = Duration::from_secs(10);

/// What the surges mean for the rest of the plan.
#[derive(Default)]
pub struct Surges {
    /// By pod.
    pub verdicts: HashMap<Uid, Verdict>,
    /// The pods that go although nobody drains them, as when their notice ended after their replacement had turned Ready.
    pub finishing: BTreeSet<Uid>,
    /// The evictions that a surge needs for itself.
    pub removals: Vec<Removal>,
    /// The pods that an extra pod will take over from, so that they need no room of their own.
    pub doubled: HashSet<Uid>,
    /// By workload, each with its reason.
    pub strategies: HashMap<Uid, (Strategy, String)>,
    /// By pod: why it gets no replacement.
    pub obstacles: BTreeMap<Uid, String>,
    /// By the node that they come from: the replacements that have no node yet.
    pub unplaced: BTreeMap<Arc<str>, UnplacedReplacements>,
    /// While there are any: the budgets that cannot let all their leaving pods go at once.
    pub tight_budgets: HashSet<Uid>,
    /// What `limits.extraPods` has left.
    room: u32,
    /// The ReplicaSets that are being prompted to create a pod.
    prompted: BTreeSet<Uid>,
}

pub fn plan<'a>(
    view: &'a View<'a>,
    disruptions: &Disruptions<'a>,
    departures: &Departures<'a>,
    plan: &mut Plan,
) -> Surges {
    let snapshot = view.snapshot;
    let scaled = snapshot
        .surges
        .iter()
        .map(|surge| Replicas::from(&surge.spec).most_extra());
    let detached = count(marked_pods(snapshot).filter(|pod| pod.detached.is_some()));
    let in_use = scaled.fold(detached, u32::saturating_add);
    let mut surges = Surges {
        room: view.policy.limits.extra_pods.saturating_sub(in_use),
        ..Surges::default()
    };

    let scheduler = &Scheduler::new(snapshot, disruptions);
    let workloads = concerned_workloads(view, departures, &mut surges, plan);
    let overdue = triggers::overdue_pods(view, departures);
    for workload in workloads {
        let observed = Observed::new(view, disruptions, scheduler, workload);
        surges.add(&observed, &overdue, plan);
        plan.events.extend(misplacement(&observed, scheduler));
        let evicted = observed.terminating.iter();
        plan.events
            .extend(evicted.filter_map(|pod| races::explain(&observed, disruptions, pod)));
    }
    unplaced::ignore_plentiful_pod_slots(snapshot, departures, &mut surges.unplaced);
    if !surges.unplaced.is_empty() {
        surges.tight_budgets = unplaced::tight_budgets(snapshot, departures);
    }
    plan.changes.extend(recount::unmark(view));
    plan.changes
        .extend(retry::follow_up(view, &surges.prompted));
    plan.changes
        .extend(marked_pods(snapshot).filter_map(detach::unmark));
    surges
}

pub fn marked_pods(snapshot: &Snapshot) -> impl Iterator<Item = &Pod> {
    snapshot
        .pods
        .tagged(Tag::Marked)
        .filter(|it| it.is_active())
}

/// Those with a pod to replace, or with something to undo. It deals with the pods and `Surge`s that have no workload.
fn concerned_workloads<'a>(
    view: &View<'a>,
    departures: &Departures<'a>,
    surges: &mut Surges,
    plan: &mut Plan,
) -> Vec<&'a Workload> {
    let snapshot = view.snapshot;
    let mut leaving: Vec<_> = departures
        .iter()
        .filter(|it| it.wants_replacement())
        .collect();
    // `limits.extraPods` is given out in drain order. Otherwise a later pod could hold the last place, while it waits
    // for earlier ones that need it.
    leaving.sort_by_key(|it| {
        (
            it.disruption.deadline().unwrap_or(Timestamp::MAX),
            it.disruption.node.name(),
            it.stage,
        )
    });
    let mut workloads = Vec::new();
    for departure in leaving {
        if let Some(workload) = departure.workload {
            workloads.push(workload);
        } else if let Err(obstacle) = assess(snapshot, &[departure.pod], &departure.settings) {
            surges.rule_out(departure, &obstacle, plan);
        }
    }
    for surge in snapshot.surges.iter() {
        let wanted = &surge.spec.workload;
        if let Some(workload) = snapshot.workload(&surge.meta.key.namespace, wanted) {
            workloads.push(workload);
        } else if snapshot.watches(&wanted.api_version, &wanted.kind)
            && view.reached(surge.meta.created.plus(ORPHAN_GRACE))
        {
            let request = Request::DeleteSurge {
                surge: surge.meta.clone(),
                time_to_ready: None,
            };
            plan.changes.push(Change::new(&surge.meta, request));
        }
    }
    // Someone may have deleted the `Surge` that these changes belong to.
    let changed =
        marked_pods(snapshot).filter(|pod| pod.detached.is_some() || pod.is_marked_surplus());
    workloads.extend(changed.filter_map(|pod| snapshot.workload_of(pod)));

    let mut seen = HashSet::default();
    workloads.retain(|it| seen.insert(&it.meta.uid));
    workloads
}

/// The verdicts on one pod's workload, at the cost of planning that alone.
pub fn plan_alone(view: &View, disruptions: &Disruptions, departure: &Departure) -> Surges {
    let mut surges = Surges {
        room: view.policy.limits.extra_pods,
        ..Surges::default()
    };
    let scheduler = Scheduler::new(view.snapshot, disruptions);
    if let Some(workload) = departure.workload.filter(|_| departure.wants_replacement()) {
        let observed = Observed::new(view, disruptions, &scheduler, workload);
        surges.add(&observed, &[], &mut Plan::default());
    }
    surges
}

impl Surges {
    pub fn awaits_replacement(&self, pod: &Uid) -> bool {
        matches!(self.verdicts.get(pod), Some(Verdict::Wait(_)))
    }

    fn add(&mut self, observed: &Observed, overdue: &[&Pod], plan: &mut Plan) {
        let current = match record::current_state(observed) {
            Ok(state) => state,
            Err(obstacle) => {
                for (_, departure) in observed.to_replace() {
                    self.rule_out(departure, &obstacle, plan);
                }
                return plan
                    .changes
                    .extend(scale::unmark_surplus(observed, |_| true));
            }
        };
        let release = Release::new(observed, &current, self.room);
        if release.finishing.is_empty()
            && let Some(changes) = retire::changes(observed, &current)
        {
            return plan.changes.extend(changes);
        }
        let state = advance(observed, current, &release, overdue);

        let to_detach = detach::next_pods(observed, &state, &release);
        let mut writes = detach::changes(observed, &state, &release, &to_detach);
        let (replicas, scale_writes) =
            scale::next(observed, &state, &release, !to_detach.is_empty());
        writes.extend(scale_writes);

        let promised = replicas
            .most_extra()
            .saturating_add(count(to_detach.iter()));
        self.room = self
            .room
            .saturating_sub(promised.saturating_sub(state.replicas.most_extra()));

        let next = State { replicas, ..state };
        let restarts = restart::crash_looping_replacements(observed, &next);
        let owes_a_restart = !restarts.is_empty() || restart::may_be_needed(observed, &next);
        let changes = changes(observed, &next, writes, owes_a_restart);
        let is_stored = !changes
            .iter()
            .any(|it| it.request.step() == Step::SaveSurge);
        for pod in release.finishing.iter().filter(|_| is_stored) {
            self.removals.push(Removal {
                pod: pod.meta.clone(),
                recheck: release::recheck(observed, &next),
                message: format!("Evicted, as {} no longer needs it", observed.workload),
            });
        }
        plan.changes.extend(changes);
        self.removals.extend(restarts);
        plan.changes
            .extend(retry::plan(observed, &next, &mut self.prompted));
        self.verdicts.extend(verdict::verdicts(
            observed,
            &next,
            &release,
            &mut plan.events,
        ));
        // A StatefulSet's member comes back, while the extra pod is still there.
        if !next.is_abandoned() && !observed.workload.is_built_in("StatefulSet") {
            let doubled = observed.old_pods().into_iter().take(release.limit as usize);
            self.doubled.extend(
                doubled
                    .chain(release.replaced.iter().copied())
                    .map(|pod| pod.meta.uid.clone()),
            );
        }
        unplaced::note(observed, &next, &release, &mut self.unplaced);
        self.finishing
            .extend(release.finishing.iter().map(|pod| pod.meta.uid.clone()));
        self.strategies.insert(
            observed.workload.meta.uid.clone(),
            (next.strategy(), next.reason),
        );
    }

    fn rule_out(&mut self, departure: &Departure, obstacle: &str, plan: &mut Plan) {
        let pod = departure.pod;
        let (reason, fate) = match departure.disruption.is_forced {
            true => (Reason::NotSurged, "goes without a replacement"),
            false => (Reason::NotPrepared, "stays"),
        };
        let event = departure.event(reason, format!("Pod {} {fate}, as {obstacle}", pod.name()));
        plan.events.push(event.once_for(&pod.meta.uid));
        self.obstacles.insert(pod.meta.uid.clone(), obstacle.into());
    }
}

/// Lets go of the pods that no longer have to leave, and makes the transition that an obstacle asks for.
/// `record::current_state` has made those for a new pod and for a refused or overwritten scale.
fn advance(observed: &Observed, mut state: State, release: &Release, overdue: &[&Pod]) -> State {
    let stays = |uid| {
        observed
            .attached()
            .any(|it| it.pod.meta.uid == uid && !release.still_removes(it))
    };
    state
        .pods
        .retain(|listed| !stays(Uid::from(listed.uid.as_str())));
    match triggers::from_obstacles(observed, &state, release, overdue) {
        Some(trigger) => state.after(trigger, observed.view.now),
        None => state,
    }
}

/// Puts the surge's `writes` behind the storing of its state, and adds the tidying up.
fn changes(
    observed: &Observed,
    state: &State,
    writes: Vec<Change>,
    owes_a_restart: bool,
) -> Vec<Change> {
    let (workload, memory) = (observed.workload, observed.view.memory);
    let in_sequence = |change: Change| change.in_sequence_of(&workload.meta);
    let recount = recount::plan(observed, state);
    let owns_fields = workload.has_our_fields
        && memory
            .refusal(&workload.meta.uid, Step::ReleaseFields)
            .is_none();
    let owes_a_prompt = retry::unaware_sets(observed, state).next().is_some();
    let is_idle = writes.is_empty()
        && !owes_a_restart
        && !recount.is_pending
        && !owes_a_prompt
        && !owns_fields;
    let deletion = record::delete(observed, state).filter(|_| is_idle);

    // The `Surge` describes a change before it is made, so nothing else moves until it is stored.
    let stored_first = deletion.or_else(|| record::save(observed, state));
    let writes = stored_first.map_or(writes, |change| vec![change]);
    let mut changes: Vec<_> = writes
        .into_iter()
        .map(in_sequence)
        .chain(recount.changes)
        .collect();
    if owns_fields {
        let kind = workload.kind.clone();
        changes.push(in_sequence(Change::new(
            &workload.meta,
            Request::ReleaseFields { kind },
        )));
    }
    changes
}

/// Judged once every replacement has its node, as a later one can even out what an earlier one skewed.
fn misplacement(observed: &Observed, scheduler: &Scheduler) -> Option<Event> {
    let (surge, workload) = (observed.stored?, observed.workload);
    let state = State::from(&surge.spec);
    let staying = observed.attached().filter(|it| it.departure.is_none());
    let mut placed: Vec<_> = staying
        .map(|it| it.pod)
        .filter(|pod| pod.node.is_some())
        .collect();
    if count(placed.iter()) != observed.desired(&state) {
        return None;
    }
    placed.retain(|pod| state.is_new(pod));
    let old_pods = observed.old_pods();
    old_pods.first()?;
    let message = scheduler.moving(&old_pods).misplacement(&placed)?;
    let event = Event::on_workload(workload, Reason::ReplacementMisplaced, message);
    Some(event.once_for(&surge.meta.uid))
}
