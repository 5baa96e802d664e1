//! The model's predrain: it plans, sends the changes, and takes in the answers.

use super::{
    kubernetes::fault::{self, Answer, Fault},
    world::{World, surge_in, workload_in},
};
use crate::{
    api::marks::{self, HookOutcome},
    planner::{self, Change, HookAnswer, HookCall, Plan, Recheck, Request, RequestError, Step},
    snapshot::{Meta, Pod},
};

impl World {
    /// Every plan of the model is made here.
    pub fn plan(&mut self) -> Plan {
        let mut plan = planner::plan(&self.cache, &self.leader.memory, &self.policy, self.now);
        assert!(
            plan.wake.is_none_or(|wake| wake > self.now),
            "it would plan again without pause"
        );
        self.leader.memory.notes = plan.notes.clone();
        self.wake = plan.wake;
        self.witness_plan(&plan);
        for event in std::mem::take(&mut plan.events) {
            self.say(event);
        }
        plan
    }

    /// The first change of each sequence, with those that have failed last. This stands in for the throttle where a test
    /// wants whole seconds, or lets an hour pass.
    pub fn startable(&mut self) -> Vec<Change> {
        let (mut sequence, mut changes) = (Vec::new(), self.plan().changes);
        changes.sort_by_key(|change| {
            self.leader
                .memory
                .failure(&change.subject.uid, change.request.step())
                .is_some()
        });
        changes.retain(|change| {
            let is_first = !sequence.contains(&change.sequence);
            sequence.push(change.sequence.clone());
            is_first
        });
        changes
    }

    /// One plan, from a fresh cache.
    pub fn plan_once(&mut self) {
        self.catch_up();
        for change in self.startable() {
            self.submit(&change);
        }
    }

    /// Lets everyone act, with fresh caches, until nothing changes any more.
    pub fn settle(&mut self) {
        let state = |world: &Self| {
            let failures = world.leader.memory.failures.clone();
            (world.revision, world.faults.len(), failures)
        };
        for _ in 0..200 {
            let before = state(self);
            self.run_kubernetes();
            self.plan_once();
            if before == state(self) {
                return;
            }
        }
        panic!(
            "the writes never end: {:?}",
            &self.writes[self.writes.len().saturating_sub(12)..]
        );
    }

    /// Moves the clock on only to moments that the planner or Kubernetes asks for, so a forgotten timer shows.
    pub fn run_until(&mut self, second: i64) {
        loop {
            self.settle();
            // The executor calls a hook again and again, and so finds it as soon as it is back.
            let hooks_are_back = [self.hooks_are_down_until, self.hooks_lag_until];
            let timers = self.plan().wake.into_iter().chain(hooks_are_back);
            let next = timers
                .chain(self.next_kubelet_event())
                .chain(self.next_retries())
                .filter(|next| *next > self.now)
                .min();
            match next.filter(|next| *next <= Self::at(second)) {
                Some(next) => self.now = next,
                None => return self.now = self.now.max(Self::at(second)),
            }
        }
    }

    /// Makes the request, and takes in the answer.
    pub fn submit(&mut self, change: &Change) {
        let result = self.carry_out(change);
        if result.is_ok() {
            for event in &change.events {
                self.say(event.clone());
            }
            self.write_through(change);
        }
        let clocks = self.clocks();
        self.leader.end(change.clone(), result, clocks);
    }

    pub(crate) fn carry_out(&mut self, change: &Change) -> Result<(), RequestError> {
        match &change.request {
            Request::CallHook(call) => return self.call_hook(change, call),
            Request::Evict(Some(recheck)) | Request::DeletePod(Some(recheck))
                if !self.recheck(recheck) =>
            {
                let warning = recheck.warning_if_failed.clone();
                self.say(*warning.ok_or(RequestError::Outdated("it has changed".into()))?);
            }
            _ => {}
        }
        self.send(change, |world| {
            world.write(change)?;
            world.log(change);
            Ok(())
        })
    }

    /// Makes one request, which the fault that is waiting for it may spoil.
    fn send(
        &mut self,
        change: &Change,
        request: impl FnOnce(&mut Self) -> Answer,
    ) -> Result<(), RequestError> {
        let step = change.request.step();
        let lost = || RequestError::Broken("connection reset".into());
        let answer = match self.faults.remove(&step) {
            Some(Fault::LostBefore) => return Err(lost()),
            Some(Fault::LostAfter) => {
                let _unheard = request(self);
                return Err(lost());
            }
            _ if self.refused_steps.contains(&step) => Err(fault::forbidden()),
            Some(Fault::Throttled) => Err(fault::throttled()),
            Some(Fault::BudgetIsBusy) if self.is_up_to_a_budget(change) => {
                Err(self.refuse_for_budget(&change.subject.uid))
            }
            Some(Fault::BudgetIsBusy) | None => request(self),
        };
        answer.map_err(|status| RequestError::from_status(step, &status))
    }

    fn recheck(&self, recheck: &Recheck) -> bool {
        let is_as_seen = |(seen, was_ready): (&Meta, bool)| {
            let pod = self.truth.pods.get(&seen.key);
            pod.is_some_and(|pod| pod.meta.uid == seen.uid && pod.is_ready() == was_ready)
        };
        self.workload(&recheck.workload.key.name).generation == recheck.generation
            && recheck.pods().all(is_as_seen)
    }

    fn call_hook(&mut self, change: &Change, call: &HookCall) -> Result<(), RequestError> {
        let pod = &change.subject;
        let answer = self.hook_answer(pod);
        self.witness_hook(&pod.uid, &answer);
        let (outcome, explanation) = call.judge(answer);
        if outcome == call.known {
            return Err(RequestError::NotYet(explanation));
        }
        self.send(change, |world| {
            world.find_pod(pod)?;
            world.annotate(&pod.key.name, marks::HOOK, outcome.map(HookOutcome::as_str));
            world.log(change);
            Ok(())
        })?;
        if let Some(event) = HookCall::event(pod, outcome, &explanation) {
            self.say(event);
        }
        Ok(())
    }

    fn hook_answer(&self, pod: &Meta) -> HookAnswer {
        match self.find_pod(pod) {
            Ok(pod) if self.now >= self.hooks_are_down_until => {
                if pod.notice().is_none() || self.now < self.hooks_lag_until {
                    HookAnswer::NoNotice
                } else if self.hooks_answer {
                    HookAnswer::Ready
                } else {
                    HookAnswer::Working("busy".into())
                }
            }
            _ => HookAnswer::Failed("connection refused".into()),
        }
    }

    /// The answer to a write goes into the cache.
    fn write_through(&mut self, change: &Change) {
        let (truth, cache, key) = (&self.truth, &mut self.cache, &change.subject.key);
        match &change.request {
            Request::MarkNode { .. } => cache.nodes.refresh(truth.nodes.get(key).unwrap().clone()),
            Request::SaveSurge(_) => cache
                .surges
                .put(surge_in(truth, &key.name).unwrap().clone()),
            Request::DeleteSurge { surge, .. } => cache.surges.remove(&surge.key, &surge.uid),
            Request::Scale { .. } | Request::ReleaseFields { .. } | Request::MarkRetry(_) => {
                let workload = workload_in(truth, &key.name).clone();
                cache.table_for(&workload).refresh(workload);
            }
            Request::SaveStatus { .. } => cache
                .interruptions
                .refresh(truth.interruptions.get(key).unwrap().clone()),
            Request::CreatePlaceholder(_) => cache.pods.add(truth.pods.get(key).unwrap().clone()),
            Request::DeleteInterruption | Request::DeletePlaceholder { .. } => {}
            _ => cache.pods.refresh(truth.pods.get(key).unwrap().clone()),
        }
    }

    fn log(&mut self, change: &Change) {
        let name = &change.subject.key.name;
        let write = match &change.request {
            Request::MarkNode { marks: Some(_), .. } => format!("close {name}"),
            Request::MarkNode { marks: None, .. } => format!("open {name}"),
            Request::Annotate { step, annotations } => {
                match (step, annotations.values().any(Option::is_some)) {
                    (Step::Tell, true) => format!("tell {name}"),
                    (Step::Tell, false) => format!("untell {name}"),
                    (Step::MarkRecount, true) => format!("recount {name}"),
                    _ => return,
                }
            }
            Request::MarkUnready(_) => format!("unready {name}"),
            Request::MarkReady { .. } => format!("ready {name}"),
            Request::CallHook(_) => format!("hook {name}"),
            Request::Scale { replicas, .. } if &**name == "web" => format!("scale {replicas}"),
            Request::Scale { replicas, .. } => format!("scale {name} {replicas}"),
            Request::Detach { .. } => format!("detach {name}"),
            Request::Reattach { .. } => format!("reattach {name}"),

            Request::Evict(_) => format!("evict {name}"),
            Request::DeletePod(_) => format!("delete {name}"),
            Request::StopWaiting(call) => format!(
                "stop {name} by {}",
                call.by.as_second() - Self::at(0).as_second()
            ),
            Request::Boost(limits) | Request::Resize(limits) => format!("resize {}", limits["app"]),
            Request::CreatePlaceholder(pod) => match Pod::from((**pod).clone()) {
                pod if pod.node.is_none() => format!("hold {}", pod.requests.get("cpu") / 1000),
                pod => pod
                    .containers
                    .images()
                    .fold("pull".into(), |all, it| format!("{all} {it}")),
            },
            Request::DeletePlaceholder { .. } if !name.ends_with("-images") => {
                let seen = self.cache.pods.get(&change.subject.key);
                format!(
                    "release {}",
                    seen.map_or(0, |it| it.requests.get("cpu") / 1000)
                )
            }
            _ => return,
        };
        self.writes.push((self.second(), write));
    }
}
