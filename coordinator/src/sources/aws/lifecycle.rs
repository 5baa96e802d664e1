//! Answers lifecycle hooks: heartbeats while a drain moves, and completion once it is done.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::sdk::{AutoScaling, HookCallResult};
use crate::{
    api::{Interruption, Phase},
    cluster::Cache,
    executor::events::Recorder,
    notices::{
        lifecycle::{self, COMPLETED, HookAction, NOT_ANSWERED, Response, Timeouts},
        signal::Source,
        write::Write,
    },
    planner::{Event, Reason},
    snapshot::{Key, Meta, Snapshot, Whole},
    sources::{health::Health, machine::Machine, options::LifecycleHooks, store::Store},
    time::Moment,
};

const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// An action that has just begun may be reported missing for a moment.
const MISSES_ALLOWED: u32 = 5;
/// An agent sees the state change before the hook starts. Load balancer deregistration delays that by up to an hour.
const LONGEST_DEREGISTRATION: Duration = Duration::from_mins(65);

pub(in crate::sources) struct Lifecycle<'a> {
    pub auto_scaling: AutoScaling,
    pub options: &'a LifecycleHooks,
    pub cache: &'a Cache,
    pub events: &'a Recorder,
    pub store: &'a Store,
    pub health: &'a Health,
}

impl Lifecycle<'_> {
    pub(in crate::sources) async fn run(&self) {
        let mut cache_changes = self.cache.debounced_changes();
        let (mut started, mut sessions) = (HashSet::new(), FuturesUnordered::new());
        loop {
            let waiting = self.cache.read(|snapshot| self.waiting(snapshot));
            started.retain(|uid| waiting.iter().any(|drain| drain.uid == *uid));
            let new = waiting
                .into_iter()
                .filter(|drain| started.insert(drain.uid.clone()));
            sessions.extend(new.map(|drain| self.answer_hooks(drain)));
            tokio::select! {
                Some(()) = sessions.next() => {}
                _ = cache_changes.next() => {}
            }
        }
    }

    fn waiting(&self, snapshot: &Snapshot) -> Vec<Meta> {
        let all = snapshot.interruptions.iter();
        let waiting = all.filter(|it| lifecycle::awaits_an_answer(it, self.options.for_agents));
        waiting.map(|it| it.meta.clone()).collect()
    }

    fn latest(&self, drain: &Meta) -> Option<Whole<Interruption>> {
        let found = self
            .cache
            .read(|snapshot| snapshot.interruptions.get(&drain.key).cloned());
        found.filter(|found| found.meta.uid == drain.uid)
    }

    async fn answer_hooks(&self, drain: Meta) {
        let (actions, entry) = loop {
            let Some(entry) = self.latest(&drain).filter(|entry| !entry.spec.withdrawn) else {
                return;
            };
            match self.find_actions(&entry).await {
                Ok(actions) => break (actions, entry),
                Err(error) => self.failed(&entry, &error),
            }
            if entry.phase() == Phase::Ended {
                return;
            }
            sleep(RETRY).await;
        };
        let hold = |action| HookSession::new(self, action, &entry).hold(&drain);
        let completed = join_all(actions.iter().map(hold)).await;
        let outcome = if completed.contains(&true) {
            COMPLETED
        } else {
            NOT_ANSWERED
        };
        while let Some(entry) = self.latest(&drain) {
            if self.note(&entry, outcome, None).await {
                break;
            }
            sleep(RETRY).await;
        }
    }

    /// The instance ID always comes from the Interruption's Node, so a forged Interruption cannot name another instance.
    async fn find_actions(&self, entry: &Interruption) -> anyhow::Result<Vec<HookAction>> {
        let Some(Machine::Aws { instance_id }) = self.machine(entry) else {
            return Ok(Vec::new());
        };
        if let Some(action) = lifecycle::queued_action(entry) {
            // The queue gets the messages of all the group's hooks. It has been filtered by `names`, if there are any.
            let is_own = !self.options.names.is_empty()
                || lifecycle::is_named_for_predrain(&action.hook)
                || self
                    .own_hooks(entry, &action.group)
                    .await?
                    .contains(&action.hook);
            return Ok(Vec::from_iter(is_own.then_some(HookAction {
                instance_id,
                ..action
            })));
        }
        let Some(group) = self.auto_scaling.group_of(&instance_id).await? else {
            return Ok(Vec::new());
        };
        let hooks = self.own_hooks(entry, &group).await?;
        let action = |hook| HookAction {
            group: group.clone(),
            hook,
            instance_id: instance_id.clone(),
            token: None,
        };
        Ok(hooks.into_iter().map(action).collect())
    }

    async fn own_hooks(&self, entry: &Interruption, group: &str) -> anyhow::Result<Vec<String>> {
        let hooks = self.auto_scaling.termination_hooks(group).await?;
        let hooks = lifecycle::own_hooks(hooks, &self.options.names).unwrap_or_else(|reason| {
            let message = format!("No lifecycle hook of {group} is answered: {reason}");
            self.record(entry, Reason::LifecycleHookAmbiguous, message);
            Vec::new()
        });
        Ok(hooks.into_iter().map(|(name, _)| name).collect())
    }

    fn machine(&self, entry: &Interruption) -> Option<Machine> {
        self.cache.read(|snapshot| {
            let node = snapshot.node(&entry.spec.node_name)?;
            let is_the_same = entry.spec.node_uid.as_deref() == Some(node.meta.uid.as_str());
            Machine::parse(&node.provider_id).filter(|_| is_the_same)
        })
    }

    /// Records an Event on the Node, which may be deleted by now.
    fn record(&self, entry: &Interruption, reason: Reason, message: String) {
        let node = Meta {
            key: Key::new("", &entry.spec.node_name),
            uid: entry.spec.node_uid.as_deref().unwrap_or_default().into(),
            ..Meta::default()
        };
        self.events
            .record([Event::on("v1", "Node", &node, reason, message)]);
    }

    async fn note(&self, entry: &Interruption, answer: &str, deadline: Option<Timestamp>) -> bool {
        let mut patch = json!({"metadata": {"annotations": {lifecycle::ANSWER: answer}}});
        if let Some(deadline) = deadline {
            patch["spec"] = json!({"deadline": deadline.whole_seconds()});
        }
        let noted = self.store.write(Write::update(entry, patch)).await;
        noted.inspect_err(|error| self.failed(entry, error)).is_ok()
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

/// The heartbeats and the completion for one hook and one instance.
struct HookSession<'a> {
    lifecycle: &'a Lifecycle<'a>,
    action: &'a HookAction,
    timeouts: Option<Timeouts>,
    /// The answer that the `Interruption` records.
    noted: Option<String>,
    last_heartbeat: Option<Timestamp>,
    misses: u32,
    next_describe: Instant,
    next_heartbeat: Instant,
    next_call: Instant,
}

impl<'a> HookSession<'a> {
    fn new(lifecycle: &'a Lifecycle<'a>, action: &'a HookAction, entry: &Interruption) -> Self {
        let now = Instant::now();
        Self {
            lifecycle,
            action,
            timeouts: None,
            noted: lifecycle::answer(entry).map(str::to_owned),
            last_heartbeat: None,
            misses: 0,
            next_describe: now,
            next_heartbeat: now,
            next_call: now,
        }
    }

    /// Returns whether the action was completed.
    async fn hold(mut self, drain: &Meta) -> bool {
        let (hooks, auto_scaling) = (self.lifecycle, &self.lifecycle.auto_scaling);
        while let Some(entry) = hooks.latest(drain).filter(|_| self.misses < MISSES_ALLOWED) {
            self.learn_timeouts(&entry).await;
            let node_exists = hooks.machine(&entry).is_some();
            let (stall, time) = (hooks.options.stall_timeout.0, Timestamp::now());
            let response = lifecycle::respond(&entry, node_exists, self.timeouts, stall, time);
            let now = Instant::now();
            match response {
                Response::Leave => break,
                Response::Complete if now >= self.next_call => {
                    let receipt = auto_scaling.complete(self.action).await;
                    if self.was_accepted(receipt, &entry, node_exists) {
                        let message = format!("Completed the lifecycle action of {}", self.action);
                        hooks.record(&entry, Reason::LifecycleActionCompleted, message);
                        return true;
                    }
                }
                Response::Heartbeat if now >= self.next_call.max(self.next_heartbeat) => {
                    let receipt = auto_scaling.heartbeat(self.action).await;
                    if self.was_accepted(receipt, &entry, node_exists) {
                        debug!(
                            node = entry.spec.node_name,
                            hook = self.action.hook,
                            "sent a heartbeat"
                        );
                        self.last_heartbeat = Some(Timestamp::now());
                        self.next_heartbeat = now + lifecycle::heartbeat_interval(self.timeouts);
                    }
                }
                _ => {}
            }
            self.publish(&entry, response).await;
            sleep(TICK).await;
        }
        false
    }

    async fn learn_timeouts(&mut self, entry: &Interruption) {
        if self.timeouts.is_some() || Instant::now() < self.next_describe {
            return;
        }
        self.next_describe = Instant::now() + Duration::from_secs(30);
        let hooks = self
            .lifecycle
            .auto_scaling
            .termination_hooks(&self.action.group)
            .await;
        match hooks.context("heartbeats go every 5 s while the hook's timeout is unknown") {
            Ok(hooks) => {
                self.timeouts = hooks
                    .iter()
                    .find(|hook| hook.0 == self.action.hook)
                    .map(|hook| hook.1)
            }
            Err(error) => self.lifecycle.failed(entry, &error),
        }
    }

    /// On a failure, also schedules the retry and counts towards [`MISSES_ALLOWED`].
    fn was_accepted(
        &mut self,
        receipt: anyhow::Result<HookCallResult>,
        entry: &Interruption,
        node_exists: bool,
    ) -> bool {
        let may_not_have_started = self.action.token.is_none()
            && self.noted.is_none()
            && Timestamp::now().after(entry.noticed_at()) < LONGEST_DEREGISTRATION;
        let (counts, pause) = match receipt {
            Ok(HookCallResult::Accepted) => {
                self.misses = 0;
                return true;
            }
            Ok(HookCallResult::NotWaiting) => {
                debug!(
                    node = entry.spec.node_name,
                    hook = self.action.hook,
                    "the instance does not wait at the hook"
                );
                (
                    !may_not_have_started,
                    RETRY.max(lifecycle::heartbeat_interval(self.timeouts) / 6),
                )
            }
            Err(error) => {
                self.lifecycle.failed(entry, &error);
                (false, RETRY)
            }
        };
        self.misses += u32::from(counts || !node_exists);
        self.next_call = Instant::now() + pause;
        false
    }

    /// When the answer changes, records it, and moves the deadline to when AWS will now end the instance.
    async fn publish(&mut self, entry: &Interruption, response: Response) {
        let (stall, now) = (self.lifecycle.options.stall_timeout, Timestamp::now());
        let answer_to_record = lifecycle::answer_to_record(
            entry,
            response,
            self.timeouts,
            self.last_heartbeat,
            stall,
            now,
        );
        let Some((answer, deadline, why)) = answer_to_record else {
            return;
        };
        if self.noted.as_deref() == Some(answer) {
            return;
        }
        if !self.lifecycle.note(entry, answer, deadline).await {
            return sleep(RETRY).await;
        }
        self.noted = Some(answer.to_owned());
        if let Some(why) = why {
            let message = format!(
                "Stopped the heartbeats for {}, as {why}. Its timeout now ends the instance.",
                self.action
            );
            self.lifecycle
                .record(entry, Reason::LifecycleHeartbeatStopped, message);
        }
    }
}
