//! Answers lifecycle hooks: heartbeats while a drain moves, and completion once it is done.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef},
        watcher,
    },
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::{
    hook::{self, HookAction, Step, Timeouts},
    sdk::{AutoScaling, Receipt},
};
use crate::{
    api::{Interruption, Phase},
    sources::{
        health::Health,
        machine::Machine,
        nodes::Nodes,
        options::LifecycleHooks,
        signal::Source,
        store::{Severity, Store},
    },
    time::{HumanDuration, Moment},
};

const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// An action that has just begun may be reported missing for a moment.
const MISSES_ALLOWED: u32 = 5;
/// An agent sees the state change first. The hook begins once the load balancers have let go, an hour later at most.
const LONGEST_DEREGISTRATION: Duration = Duration::from_mins(65);

const HEARTBEATING: &str = "Heartbeating";
const STALLED: &str = "Stalled";
const AT_LIMIT: &str = "AtLimit";
const COMPLETED: &str = "Completed";
const NOT_ANSWERED: &str = "NotAnswered";

type Interruptions = reflector::Store<Interruption>;

pub(in crate::sources) struct Lifecycle<'a> {
    pub auto_scaling: AutoScaling,
    pub options: &'a LifecycleHooks,
    pub nodes: &'a Nodes,
    pub store: &'a Store,
    pub health: &'a Health,
}

/// One `Interruption`, as the watch last saw it.
struct Drain<'a> {
    all: &'a Interruptions,
    first_seen: Arc<Interruption>,
}

impl Drain<'_> {
    fn latest(&self) -> Option<Arc<Interruption>> {
        self.all
            .get(&ObjectRef::from_obj(&*self.first_seen))
            .filter(|latest| latest.uid() == self.first_seen.uid())
    }
}

impl Lifecycle<'_> {
    pub(in crate::sources) async fn run(&self, client: Client) {
        let (all, writer) = reflector::store();
        let updates = watcher(Api::<Interruption>::all(client), watcher::Config::default().page_size(100));
        let mut updates = pin!(updates.default_backoff().modify(strip).reflect(writer));
        let (mut taken, mut attending) = (HashSet::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some(()) = attending.next() => {}
                Some(update) = updates.next() => match update {
                    Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                    Ok(_) => {
                        let waiting = all.state_filter(|entry| self.awaits_an_answer(entry));
                        taken.retain(|uid| waiting.iter().any(|entry| entry.uid() == *uid));
                        for first_seen in waiting.into_iter().filter(|entry| taken.insert(entry.uid())) {
                            attending.push(self.attend(Drain { all: &all, first_seen }));
                        }
                    }
                    Err(error) => warn!(%error, "cannot watch Interruptions for lifecycle hooks"),
                },
            }
        }
    }

    fn awaits_an_answer(&self, entry: &Interruption) -> bool {
        let seen_by_an_agent = entry.spec.source.as_deref() == Some(Source::AwsLifecycleState.name());
        (queued_action(entry).is_some() || seen_by_an_agent && self.options.for_agents)
            && !matches!(answer(entry), Some(COMPLETED | NOT_ANSWERED))
    }

    async fn attend(&self, drain: Drain<'_>) {
        let actions = loop {
            let Some(entry) = drain.latest().filter(|entry| !entry.spec.withdrawn) else { return };
            match self.find_actions(&entry).await {
                Ok(actions) => break actions,
                Err(error) => self.failed(&entry, &error),
            }
            if entry.phase() == Phase::Ended {
                return;
            }
            sleep(RETRY).await;
        };
        let completed = join_all(actions.iter().map(|action| self.answer_hook(&drain, action))).await;
        let outcome = if completed.contains(&true) { COMPLETED } else { NOT_ANSWERED };
        while let Some(entry) = drain.latest() {
            if self.note(&entry, outcome, None).await {
                break;
            }
            sleep(RETRY).await;
        }
    }

    /// An agent can write any annotation, so the instance is always the one behind the `Interruption`'s own node.
    async fn find_actions(&self, entry: &Interruption) -> anyhow::Result<Vec<HookAction>> {
        let Some(Machine::Aws { instance_id }) = self.machine(entry) else { return Ok(Vec::new()) };
        if let Some(action) = queued_action(entry) {
            return Ok(vec![HookAction { instance_id, ..action }]);
        }
        let Some(group) = self.auto_scaling.group_of(&instance_id).await? else { return Ok(Vec::new()) };
        let hooks =
            match hook::own_hooks(self.auto_scaling.termination_hooks(&group).await?, &self.options.names) {
                Ok(hooks) => hooks,
                Err(reason) => {
                    let message = format!("No lifecycle hook of {group} is answered: {reason}");
                    self.store.announce(entry, Severity::Warning, "LifecycleHookAmbiguous", &message).await;
                    Vec::new()
                }
            };
        let action = |(hook, _)| HookAction {
            group: group.clone(),
            hook,
            instance_id: instance_id.clone(),
            token: None,
        };
        Ok(hooks.into_iter().map(action).collect())
    }

    fn machine(&self, entry: &Interruption) -> Option<Machine> {
        let node = self.nodes.get(&ObjectRef::new(&entry.spec.node_name))?;
        Machine::of(&node).filter(|_| node.uid() == entry.spec.node_uid)
    }

    /// Returns whether the action was completed.
    async fn answer_hook(&self, drain: &Drain<'_>, action: &HookAction) -> bool {
        let mut noted = answer(&drain.first_seen).map(str::to_owned);
        let (mut timeouts, mut last_heartbeat, mut misses) = (None, None::<Timestamp>, 0);
        let (mut next_heartbeat, mut next_try) = (Instant::now(), Instant::now());
        let mut next_description = Instant::now();
        while let Some(entry) = drain.latest() {
            if timeouts.is_none() && Instant::now() >= next_description {
                timeouts = self.describe(&entry, action).await;
                next_description = Instant::now() + Duration::from_secs(30);
            }
            let (now, node_exists) = (Timestamp::now(), self.machine(&entry).is_some());
            let step = hook::next_step(&entry, node_exists, timeouts, self.options.stall_timeout.0, now);
            let receipt = match step {
                Step::Leave => break,
                _ if Instant::now() < next_try => None,
                Step::Complete => Some(self.auto_scaling.complete(action).await),
                Step::Heartbeat if Instant::now() >= next_heartbeat => {
                    Some(self.auto_scaling.heartbeat(action).await)
                }
                Step::Heartbeat | Step::Stalled | Step::AtLimit => None,
            };
            match receipt {
                None => {}
                Some(Ok(Receipt::Accepted)) if step == Step::Complete => {
                    let message = format!(
                        "Completed the lifecycle action of {} at the hook {}",
                        action.instance_id, action.hook
                    );
                    self.store.announce(&entry, Severity::Normal, "LifecycleActionCompleted", &message).await;
                    return true;
                }
                Some(Ok(Receipt::Accepted)) => {
                    debug!(node = entry.spec.node_name, hook = action.hook, "sent a heartbeat");
                    (last_heartbeat, misses) = (Some(now), 0);
                    next_heartbeat = Instant::now() + hook::heartbeat_interval(timeouts);
                }
                Some(Ok(Receipt::NotWaiting)) => {
                    let may_yet_begin = action.token.is_none()
                        && noted.is_none()
                        && node_exists
                        && now.after(entry.noticed_at()) < LONGEST_DEREGISTRATION;
                    misses += u32::from(!may_yet_begin);
                    if misses >= MISSES_ALLOWED {
                        info!(
                            node = entry.spec.node_name,
                            hook = action.hook,
                            "the instance no longer waits at the hook"
                        );
                        break;
                    }
                    next_try = Instant::now() + RETRY.max(hook::heartbeat_interval(timeouts) / 6);
                }
                Some(Err(error)) => {
                    self.failed(&entry, &error);
                    if !node_exists
                        && now.after(entry.noticed_at())
                            > timeouts.map_or(LONGEST_DEREGISTRATION, |timeouts| timeouts.total)
                    {
                        break;
                    }
                    next_try = Instant::now() + RETRY;
                }
            }
            self.publish(&entry, action, step, timeouts, last_heartbeat, &mut noted).await;
            sleep(TICK).await;
        }
        false
    }

    async fn describe(&self, entry: &Interruption, action: &HookAction) -> Option<Timeouts> {
        let hooks = self.auto_scaling.termination_hooks(&action.group).await;
        let hooks = hooks.context("heartbeats go every 5 s while the hook's timeout is unknown");
        let hooks = hooks.inspect_err(|error| self.failed(entry, error)).ok()?;
        hooks.into_iter().find(|(name, _)| *name == action.hook).map(|(_, timeouts)| timeouts)
    }

    /// When the answer changes, records it, and moves the deadline to when AWS will now end the instance.
    async fn publish(
        &self,
        entry: &Interruption,
        action: &HookAction,
        step: Step,
        timeouts: Option<Timeouts>,
        last_heartbeat: Option<Timestamp>,
        noted: &mut Option<String>,
    ) {
        let limit = timeouts.map(|timeouts| entry.noticed_at().plus(timeouts.total));
        let (answer, deadline, why) = match step {
            Step::Heartbeat if last_heartbeat.is_some() => (HEARTBEATING, limit, None),
            Step::Stalled => {
                let lapse = timeouts
                    .map(|timeouts| last_heartbeat.unwrap_or(Timestamp::now()).plus(timeouts.heartbeat));
                (
                    STALLED,
                    lapse.min(limit),
                    Some(format!("the drain has not moved for {}", self.options.stall_timeout)),
                )
            }
            Step::AtLimit => {
                let total = HumanDuration(timeouts.map(|timeouts| timeouts.total).unwrap_or_default());
                (AT_LIMIT, limit, Some(format!("AWS waits at most {total} in all")))
            }
            _ => return,
        };
        if noted.as_deref() == Some(answer) || !self.note(entry, answer, deadline).await {
            return;
        }
        *noted = Some(answer.to_owned());
        if let Some(why) = why {
            let message = format!(
                "Stopped the heartbeats for {} at the hook {}, as {why}. The hook's timeout now ends the instance.",
                action.instance_id, action.hook
            );
            self.store.announce(entry, Severity::Warning, "LifecycleHeartbeatStopped", &message).await;
        }
    }

    async fn note(&self, entry: &Interruption, answer: &str, deadline: Option<Timestamp>) -> bool {
        let mut patch = json!({"metadata": {"annotations": {hook::ANSWER: answer}}});
        if let Some(deadline) = deadline {
            patch["spec"] = json!({"deadline": deadline.whole_seconds()});
        }
        self.store
            .patch(&entry.name_any(), &patch)
            .await
            .inspect_err(|error| self.failed(entry, error))
            .is_ok()
    }

    fn failed(&self, entry: &Interruption, error: &anyhow::Error) {
        self.health.count(Source::AwsLifecycleHook.name(), "answer");
        warn!(
            node = entry.spec.node_name,
            error = format!("{error:#}"),
            "cannot answer a lifecycle hook; trying again"
        );
    }
}

fn queued_action(entry: &Interruption) -> Option<HookAction> {
    let action = entry.annotations().get(hook::ACTION)?;
    serde_json::from_str(action)
        .ok()
        .filter(|_| entry.spec.source.as_deref() == Some(Source::AwsLifecycleHook.name()))
}

fn answer(entry: &Interruption) -> Option<&str> {
    entry.annotations().get(hook::ANSWER).map(String::as_str)
}

fn strip(entry: &mut Interruption) {
    entry.metadata.managed_fields = None;
    if let Some(status) = &mut entry.status {
        (status.timeline, status.workloads, status.plan) = Default::default();
    }
}
