//! Reading a surge's state from its `Surge`, bringing it up to date, and storing it again.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    observe::{Observed, Replica, count},
    restart,
    state::{Replicas, State, Trigger},
    triggers,
};
use crate::{
    api::{ReplacedPod, Strategy, Surge},
    planner::{
        change::{Change, Request, Step, Urgency},
        event::{Event, Reason},
    },
    snapshot::Pod,
    time::Moment,
};

/// The stored state, or a new one, with the latest facts in it. An error says why there is to be no surge.
pub fn current_state(observed: &Observed) -> Result<State, String> {
    let (view, workload) = (observed.view, observed.workload);
    let stored = match observed.stored {
        Some(stored) => State::from(&stored.spec),
        None => begin(observed)?,
    };
    let before = stored.replicas;
    let failure = view.memory.failure(&workload.meta.uid, Step::Scale);
    let (replicas, interference) = before.observe(workload, failure, view.now);
    let state = State {
        replicas,
        ..with_current_pods(observed, stored)
    };
    Ok(
        match interference.and_then(|it| triggers::from_interference(observed, before, it)) {
            Some(trigger) => state.after(trigger, view.now),
            None => state,
        },
    )
}

fn begin(observed: &Observed) -> Result<State, String> {
    let (view, workload) = (observed.view, observed.workload);
    if let Some(refusal) = view.memory.refusal(&workload.meta.uid, Step::SaveSurge) {
        return Err(format!("its Surge cannot be stored: {refusal}"));
    }
    let (strategy, reason) = match &observed.choice {
        _ if workload.meta.deleting.is_some() => return Err("it is being deleted".into()),
        _ if observed.detached().next().is_some() => {
            (Strategy::Detach, "it has a detached pod".into())
        }
        Some(Ok(choice)) => (choice.strategy, choice.reason.clone()),
        Some(Err(obstacle)) => return Err(obstacle.clone()),
        None => return Err("no Ready pod has to move".into()),
    };
    let available_before = count(
        observed
            .pods
            .iter()
            .filter(|it| it.counts_towards_availability()),
    );
    let shortfall = workload.replicas.saturating_sub(available_before) as usize;
    let unready = observed
        .attached()
        .filter(|it| !it.is_ready() && !it.counts_towards_availability())
        .take(shortfall);
    Ok(State {
        phase: strategy.into(),
        reason,
        replicas: Replicas::Untouched,
        started_at: view.now,
        pods: Vec::new(),
        available_before,
        unready_before: unready.map(|it| it.pod.meta.uid.to_string()).collect(),
    })
}

fn with_current_pods(observed: &Observed, mut state: State) -> State {
    let view = observed.view;
    let has_recovered = |uid: &str| {
        observed
            .find(uid)
            .is_some_and(Replica::counts_towards_availability)
    };
    state.unready_before.retain(|uid| !has_recovered(uid));

    let needs_listing = |it: &Replica| it.is_detached() || it.needs_replacement;
    let unlisted: Vec<_> = observed
        .pods
        .iter()
        .filter(|it| !state.lists(it.pod))
        .collect();
    let has_new_pod = unlisted.iter().any(|it| needs_listing(it));
    let can_forget = has_new_pod && state.replicas == Replicas::Untouched;
    if can_forget || observed.to_replace().next().is_some() {
        record_terminating_pods(observed, &mut state);
    }
    record_gone_pods(observed, &mut state);
    if !has_new_pod {
        return state;
    }

    let mut state = state.after(Trigger::NewPod, view.now);
    // A `Surge` outlives its pods' shutdown, and the workload may have grown healthier since it began.
    let available = count(
        unlisted
            .iter()
            .filter(|it| it.counts_towards_availability()),
    );
    state.available_before = state.available_before.max(available);
    // Pods that have left matter only to a step down, and for as long as they may hold a place in a quota.
    if can_forget {
        state
            .pods
            .retain(|it| observed.find(&it.uid).is_some() || triggers::is_freeing_room(view, it));
    }
    let new = unlisted.iter().filter(|it| needs_listing(it));
    state.pods.extend(new.map(|it| listing(it.pod, view.now)));
    state
}

/// Once a pod is gone, nothing else shows that its place in a quota is about to be free.
fn record_terminating_pods(observed: &Observed, state: &mut State) {
    for pod in &observed.terminating {
        if is_short_of_quota(observed) && !state.lists(pod) {
            state.pods.push(listing(pod, observed.view.now));
        }
        let mut listed = state.pods.iter_mut();
        if let Some(listed) = listed.find(|it| it.uid == pod.meta.uid.as_str()) {
            listed.gone_by = listed.gone_by.or(pod.meta.deleting);
        }
    }
}

/// Most pods are gone long before their grace period ends, and what waits for them counts from then.
fn record_gone_pods(observed: &Observed, state: &mut State) {
    let awaits_a_crash = restart::all_unready_have_crashed(observed, state);
    if !awaits_a_crash && !is_short_of_quota(observed) {
        return;
    }
    let now = observed.view.now;
    for listed in &mut state.pods {
        let mut terminating = observed.terminating.iter();
        if observed.find(&listed.uid).is_none()
            && terminating.all(|it| it.meta.uid.as_str() != listed.uid)
        {
            let known = listed.gone_by.map(|it| it.min(now));
            listed.gone_by = known.or(awaits_a_crash.then_some(now));
        }
    }
}

fn is_short_of_quota(observed: &Observed) -> bool {
    let failure = observed.create_failure();
    failure.is_some_and(|it| it.is_full_quota())
}

fn listing(pod: &Pod, since: Timestamp) -> ReplacedPod {
    ReplacedPod {
        name: pod.name().into(),
        uid: pod.meta.uid.to_string(),
        since,
        gone_by: None,
    }
}

/// Saves the state if it is new or has changed.
pub fn save(observed: &Observed, state: &State) -> Option<Change> {
    let workload = observed.workload;
    let event = |reason, words: &str| {
        let message = format!("{words} by {}, as {}", state.strategy(), state.reason);
        Event::on_workload(workload, reason, message)
    };
    let saving = |surge: Surge| Change::new(&workload.meta, Request::SaveSurge(surge.into()));
    let Some(stored) = observed.stored else {
        let owner = workload.reference();
        let mut surge = Surge::new(&workload.surge_name(), state.to_spec(owner.clone()));
        surge.metadata.namespace = Some(workload.meta.key.namespace.to_string());
        surge.metadata.owner_references = Some(vec![OwnerReference {
            api_version: owner.api_version,
            kind: owner.kind,
            name: owner.name,
            uid: owner.uid,
            ..OwnerReference::default()
        }]);
        return Some(saving(surge).with_events([event(Reason::SurgeStarted, "Surging")]));
    };

    let before = State::from(&stored.spec);
    if before == *state {
        return None;
    }
    let change = saving(Surge {
        metadata: stored.metadata.clone(),
        spec: state.to_spec(stored.spec.workload.clone()),
    });
    let has_switched = before.strategy() != state.strategy();
    let is_written =
        before.replicas.next_extra().is_some() && state.replicas.next_extra().is_none();
    Some(if has_switched {
        change.with_events([event(Reason::StrategyChanged, "Going on")])
    } else if is_written
        && *state
            == (State {
                replicas: state.replicas,
                ..before
            })
    {
        // No pod waits for the outcome of a scale to be stored.
        change.at(Urgency::Cleanup)
    } else {
        change
    })
}

/// Deletes the `Surge` if the replicas are back and none of its pods is left.
pub fn delete(observed: &Observed, state: &State) -> Option<Change> {
    let (workload, stored) = (observed.workload, observed.stored?);
    let policy = observed.view.policy;
    let may_restart = observed.ready_pods() < workload.replicas
        && !observed.view.undoes_all
        && !policy.drops(workload);
    // A budget cannot be counted while one of its pods, even a terminating one, has a controller that is gone.
    // https://kubernetes.io/docs/tasks/run-application/configure-pdb/#arbitrary-controllers-and-selectors
    let has_pods = observed
        .pods
        .iter()
        .any(|it| state.lists(it.pod) || it.pod.is_marked_surplus())
        || observed
            .terminating
            .iter()
            .any(|pod| pod.detached.is_some())
        || (may_restart && observed.stopping().any(|pod| state.lists(pod)));
    if has_pods || state.replicas != Replicas::Untouched {
        return None;
    }
    let new_pods = observed.pods.iter().filter(|it| state.is_new(it.pod));
    let last_ready = new_pods.filter_map(|it| it.pod.ready_since()).max();
    let request = Request::DeleteSurge {
        surge: stored.meta.clone(),
        time_to_ready: last_ready.map(|ready| ready.after(state.started_at.whole_seconds())),
    };
    let message = format!("The surge is over; replicas are at {}", workload.replicas);
    let event = Event::on_workload(workload, Reason::SurgeFinished, message);
    Some(Change::new(&workload.meta, request).with_events([event]))
}
