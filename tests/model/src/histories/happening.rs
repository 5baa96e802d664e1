//! The steps of a history. An index picks among whatever there is at the time, and does nothing if there is none.

use std::time::Duration;

use proptest::{option, prelude::*, sample::select};
use serde_json::json;

use crate::{
    checker::limits::notices_on,
    kubernetes::fault::Fault,
    planner::Change,
    snapshot::{Pod, PodState},
    time::Moment,
    world::{NODES, World},
};

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    /// For a node, with the seconds to its deadline. The last node never gets one, so there is somewhere to go.
    Notice(usize, Option<i64>),
    /// A rebalance hint, with the action `prepare`.
    Hint(usize),
    /// The node is said to be lost, and is not.
    FalseAlarm(usize),
    Withdraw(usize),
    MoveDeadline(usize, i64),
    /// Another drainer tries a pod, and would go on trying for this many seconds.
    DrainerEvicts(usize, i64),
    /// It tries all the pods that are under a notice.
    DrainerRetries,
    OwnerScales(usize, u32),
    ReconcilerApplies(usize),
    RolloutGoesOn(usize),
    PodCrashes(usize),
    /// Unlike one that crashes, it stays so.
    PodTurnsUnready(usize),
    /// For this many seconds, as with the next three.
    PodFlaps(usize, u64),
    HooksAreDown(u64),
    HooksLag(u64),
    WebhookIsDown(u64),
    HooksAnswer(bool),
    /// In milliseconds, while no one acts.
    TimePasses(u64),
    /// The controller hears of one kind of object.
    CacheHears(u8),
    ControllerWrites(usize),
    ControllerDiesAfter(usize),
    RequestFails(usize, Fault),
    /// One of Kubernetes' own controllers takes a step.
    KubernetesActs(u8),
    AllCatchUp,
    /// For this many seconds, everyone keeps up.
    AllRun(i64),
}

pub fn happenings() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let index = || 0..12usize;
    let faults = select(vec![
        Fault::LostBefore,
        Fault::LostAfter,
        Fault::Throttled,
        Fault::BudgetIsBusy,
    ]);
    let deadlines = option::weighted(0.5, 0..150i64);
    prop_oneof![
        5 => (0..NODES.len() - 1, deadlines).prop_map(|(node, seconds)| Notice(node, seconds)),
        2 => (0..NODES.len() - 1).prop_map(Hint),
        1 => (0..NODES.len() - 1).prop_map(FalseAlarm),
        2 => index().prop_map(Withdraw),
        1 => (index(), 0..300i64).prop_map(|(index, seconds)| MoveDeadline(index, seconds)),
        2 => (index(), 5..60i64).prop_map(|(index, seconds)| DrainerEvicts(index, seconds)),
        2 => Just(DrainerRetries),
        1 => (index(), 0..5u32).prop_map(|(app, replicas)| OwnerScales(app, replicas)),
        1 => index().prop_map(ReconcilerApplies),
        2 => index().prop_map(RolloutGoesOn),
        1 => index().prop_map(PodCrashes),
        1 => index().prop_map(PodTurnsUnready),
        3 => (index(), 1..5u64).prop_map(|(index, seconds)| PodFlaps(index, seconds)),
        1 => (1..4u64).prop_map(HooksAreDown),
        1 => (1..4u64).prop_map(HooksLag),
        1 => (1..20u64).prop_map(WebhookIsDown),
        1 => any::<bool>().prop_map(HooksAnswer),
        7 => (200..12_000u64).prop_map(TimePasses),
        14 => (0..5u8).prop_map(CacheHears),
        30 => index().prop_map(ControllerWrites),
        4 => index().prop_map(ControllerDiesAfter),
        6 => (index(), faults).prop_map(|(index, fault)| RequestFails(index, fault)),
        14 => (0..5u8).prop_map(KubernetesActs),
        3 => Just(AllCatchUp),
        1 => (1..15i64).prop_map(AllRun),
    ]
}

fn pick<T>(items: impl IntoIterator<Item = T>, index: usize) -> Option<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    Some(items.swap_remove(index.checked_rem(items.len())?))
}

impl World {
    fn notice_at(&self, index: usize) -> Option<String> {
        pick(self.truth.interruptions.iter(), index).map(|found| found.meta.key.name.to_string())
    }

    fn pods_that(&self, fit: impl Fn(&Pod) -> bool) -> Vec<String> {
        let pods = self.truth.pods.iter().filter(|pod| fit(pod));
        pods.map(|pod| pod.name().to_owned()).collect()
    }

    fn ready_pod_at(&self, index: usize) -> Option<String> {
        pick(self.pods_that(Pod::is_ready), index)
    }

    /// Lets the throttle start what it will, and picks one of the requests in flight.
    fn take_request(&mut self, index: usize) -> Option<Change> {
        self.start_requests();
        let index = index.checked_rem(self.in_flight.len())?;
        Some(self.in_flight.remove(index))
    }

    /// `None` if there was nothing for it to happen to.
    pub fn play(&mut self, happening: Happening) -> Option<()> {
        use Happening::*;
        let (now, second, apps) = (self.now, self.second(), self.apps.len());
        let in_seconds = |seconds| now.plus(Duration::from_secs(seconds));
        // Requests overtake each other and the cache, but none is held up while the world moves on.
        if !matches!(
            happening,
            ControllerWrites(_)
                | ControllerDiesAfter(_)
                | RequestFails(..)
                | CacheHears(_)
                | KubernetesActs(_)
        ) {
            self.land_requests();
        }
        match happening {
            Notice(node, seconds) => {
                let deadline = seconds.map(|seconds| World::at(second + seconds));
                let spec =
                    json!({"nodeName": NODES[node], "cause": "Preemption", "deadline": deadline});
                self.interrupt(&format!("notice{:04}", self.revision), spec);
            }
            Hint(node) => {
                let spec =
                    json!({"nodeName": NODES[node], "cause": "Rebalance", "action": "prepare"});
                self.interrupt(&format!("hint{:04}", self.revision), spec);
            }
            FalseAlarm(node) => {
                self.raise_alarm(&format!("loss{:04}", self.revision), NODES[node], now)
            }
            Withdraw(index) => {
                self.edit_interruption(&self.notice_at(index)?, |spec| spec.withdrawn = true)
            }
            MoveDeadline(index, seconds) => self
                .edit_interruption(&self.notice_at(index)?, |spec| {
                    spec.deadline = spec.pod.is_none().then(|| World::at(second + seconds))
                }),
            DrainerEvicts(index, seconds) => {
                self.drainer_evicts(&self.ready_pod_at(index)?, seconds);
            }
            DrainerRetries => {
                let is_noticed = |pod: &Pod| notices_on(&self.truth, pod).next().is_some();
                for name in self.pods_that(|pod| pod.is_active() && is_noticed(pod)) {
                    self.drainer_evicts(&name, 60);
                }
            }
            OwnerScales(app, replicas) => self.apply_replicas_of(app % apps, replicas),
            ReconcilerApplies(app) => {
                self.apply_replicas_of(app % apps, self.apps[app % apps].wanted)
            }
            RolloutGoesOn(app) => self.roll_on(app % apps),
            PodCrashes(index) => self.fail_pod(&self.ready_pod_at(index)?, PodState::Starting),
            PodTurnsUnready(index) => self.fail_pod(&self.ready_pod_at(index)?, PodState::Unready),
            PodFlaps(index, seconds) => self.flap(&self.ready_pod_at(index)?, seconds),
            HooksAreDown(seconds) => self.hooks_are_down_until = in_seconds(seconds),
            HooksLag(seconds) => self.hooks_lag_until = in_seconds(seconds),
            WebhookIsDown(seconds) => self.webhook_is_down_until = in_seconds(seconds),
            HooksAnswer(answer) => self.hooks_answer = answer,
            TimePasses(milliseconds) => {
                self.now = now.plus(Duration::from_millis(milliseconds));
                self.end_flaps();
            }
            CacheHears(kind) => self.hear(kind),
            ControllerWrites(index) => {
                let change = self.take_request(index)?;
                self.submit(&change);
            }
            ControllerDiesAfter(index) => {
                let change = self.take_request(index)?;
                let _unheard = self.carry_out(&change);
                self.change_leader();
            }
            RequestFails(index, fault) => {
                let change = self.take_request(index)?;
                self.faults.insert(change.request.step(), fault);
                self.submit(&change);
                self.faults.clear();
            }
            KubernetesActs(0) => self.run_deployment(),
            KubernetesActs(1) => self.inform_replica_set(),
            KubernetesActs(2) => self.run_replica_set(),
            KubernetesActs(3) => self.run_nodes(),
            KubernetesActs(_) => self.run_budget(),
            AllCatchUp => {
                self.settle();
                self.assert_overdue_pods_are_evicted();
                self.assert_limits_are_back();
                self.renew_promise();
            }
            AllRun(seconds) => {
                self.run_throttled_until(second + seconds);
                self.play(AllCatchUp);
            }
        }
        Some(())
    }

    fn hear(&mut self, kind: u8) {
        let (truth, cache) = (&self.truth, &mut self.cache);
        match kind {
            0 => cache.pods = truth.pods.clone(),
            1 => cache.interruptions = truth.interruptions.clone(),
            2 => cache.surges = truth.surges.clone(),
            3 => {
                (cache.nodes, cache.budgets) = (truth.nodes.clone(), truth.budgets.clone());
                cache.quotas = truth.quotas.clone();
            }
            _ => {
                for workload in truth.workload_tables().flat_map(|table| table.iter()) {
                    cache.table_for(workload).put(workload.clone());
                }
            }
        }
    }
}
