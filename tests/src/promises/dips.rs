//! An opted-in workload never serves with fewer Ready pods than it had, unless an Event says why.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::audited::OWNERS;
use super::record::{Loss, Record, claims_replicas};
use super::{excuses, limits};
use crate::harness::history::{Change, PowerCut};
use crate::harness::object::Object;

/// How far apart evictions can land that were decided together.
const SIDE_BY_SIDE: Duration = Duration::from_secs(5);

/// A pod that has been unready for no longer may well recover.
const BRIEFLY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Workload<'a> {
    object: Option<&'a Value>,
    /// The replicas that its owner asks for, whatever predrain has made of them.
    wanted: usize,
    /// The pods that serve, by UID.
    serving: BTreeMap<&'a str, &'a Value>,
    /// How many served when a notice reached one of them.
    had: Option<usize>,
    /// When the last notice ended, and how many it had had. An eviction that was sent by then cannot be called back.
    had_until: Option<(Timestamp, usize)>,
    /// The pods that have turned unready by themselves, by UID: when, and how many served before.
    lapsed: HashMap<&'a str, (Timestamp, usize)>,
    /// When pods went with an excuse, and yet left enough behind.
    excused_early: Vec<Timestamp>,
}

struct Replay<'a> {
    record: &'a Record,
    workloads: HashMap<&'a str, Workload<'a>>,
    /// The node of each Interruption that has not ended, by UID.
    notices: HashMap<&'a str, &'a str>,
    /// Pods that lost power. The API goes on showing them Ready.
    dead: HashSet<&'a str>,
    dips: Vec<(&'a str, String)>,
}

pub fn unexcused(record: &Record, waived: &[String]) -> Vec<String> {
    let mut replay = Replay {
        record,
        workloads: HashMap::new(),
        notices: HashMap::new(),
        dead: HashSet::new(),
        dips: Vec::new(),
    };
    let mut cuts = record.power_cuts.iter().peekable();
    for change in &record.changes {
        while let Some(cut) = cuts.next_if(|cut| cut.revision < change.revision) {
            replay.cut_power(cut);
        }
        replay.apply(change);
    }
    cuts.for_each(|cut| replay.cut_power(cut));

    let dips = replay.dips.into_iter();
    dips.filter(|(workload, _)| !waived.iter().any(|name| name == workload))
        .map(|(_, dip)| dip)
        .collect()
}

impl<'a> Replay<'a> {
    fn apply(&mut self, change: &'a Change) {
        let object = &*change.object;
        match change.resource {
            "pods" => self.apply_pod(change),
            "deployments" | "replicasets" | "statefulsets" | OWNERS => {
                let workload = self.workloads.entry(object.uid()).or_default();
                // A Job or a DaemonSet wants all the pods that it has.
                let replicas = |object: &Value| {
                    let count = object["spec"]["replicas"].as_u64();
                    count.map_or(usize::MAX, |count| count as usize)
                };
                let rescaled = workload.object.is_none_or(|before| {
                    replicas(before) != replicas(object) || claims_replicas(before, object)
                });
                if change.deleted || object.is_terminating() {
                    workload.wanted = 0;
                } else if rescaled && !self.record.by_predrain(change) {
                    workload.wanted = replicas(object);
                }
                workload.object = Some(object);
            }
            "interruptions" if change.deleted || object.phase() == "Ended" => {
                self.notices.remove(object.uid());
            }
            "interruptions" => {
                self.notices.insert(object.uid(), object.node());
            }
            _ => return,
        }
        for workload in self.workloads.values_mut() {
            let noticed = workload
                .serving
                .values()
                .any(|pod| self.notices.values().any(|node| *node == pod.node()));
            if !noticed && let Some(had) = workload.had {
                workload.had_until = Some((change.at, had));
            }
            workload.had = noticed.then(|| workload.had.unwrap_or(workload.serving.len()));
        }
    }

    fn apply_pod(&mut self, change: &'a Change) {
        let pod = &*change.object;
        let Some(owner) = self.record.workload_of(pod.uid()) else {
            return;
        };
        let loss = self.record.loss(pod, change.revision, change.at);
        if !pod.is_ready() {
            self.dead.remove(pod.uid());
        }
        if change.deleted || pod.is_terminating() {
            let deleted_by_scenario = self.record.calls.iter().any(|call| {
                (call.verb.as_str(), call.resource.as_str()) == ("delete", "pods")
                    && call.by_scenario()
                    && (call.namespace.as_str(), call.name.as_str())
                        == (pod.namespace(), pod.name())
            });
            self.lose(
                owner,
                &loss,
                (!deleted_by_scenario).then_some("was removed"),
            );
            self.evict_lapsed(owner, &loss);
        } else if !pod.is_ready() {
            let workload = self.workloads.entry(owner).or_default();
            if workload.serving.contains_key(pod.uid()) {
                let had = workload.had.unwrap_or(workload.serving.len()) + workload.lapsed.len();
                workload.lapsed.insert(pod.uid(), (change.at, had));
            }
            // The app's own affair.
            self.lose(owner, &loss, None);
        } else if !self.dead.contains(pod.uid()) {
            let workload = self.workloads.entry(owner).or_default();
            workload.serving.insert(pod.uid(), pod);
            if let Some((_, before)) = workload.lapsed.remove(pod.uid()) {
                let regained = before.min(workload.serving.len());
                workload.had = workload.had.map(|had| had.max(regained));
            }
        }
    }

    /// Evicting a pod that is only briefly unready turns a blip into an outage.
    fn evict_lapsed(&mut self, owner: &'a str, loss: &Loss) {
        let (record, pod) = (self.record, loss.pod);
        let workload = self.workloads.entry(owner).or_default();
        let (Some((since, had)), Some(object)) =
            (workload.lapsed.remove(pod.uid()), workload.object)
        else {
            return;
        };
        let mut conditions = pod.items("/status/conditions").iter();
        let was_evicted = conditions.any(|it| it["reason"] == "EvictionByEvictionAPI");
        let could_recover = pod.phase() == "Running" && loss.at <= since + BRIEFLY;
        let had_time = self.notices.values().any(|node| *node == pod.node())
            && !limits::cut_off_had_come(record, loss, loss.at)
            && !limits::wait_had_ended(record, loss, loss.at);
        // Others that are in a lapse of their own are as good as this one was.
        let (left, floor) = (
            workload.serving.len() + workload.lapsed.len(),
            had.min(workload.wanted),
        );
        if was_evicted
            && could_recover
            && had_time
            && left < floor
            && opted_in(loss.setting("surge"))
            && let Err(objections) = excuses::find(record, loss)
        {
            let (name, pod) = (object.name(), pod.name());
            let unready = loss.at.duration_since(since).as_secs_f64();
            let dip = format!(
                "{name} lost {pod} unreplaced and with time left, when it had been unready for {unready:.1} s{objections}"
            );
            self.dips.push((name, dip));
        }
    }

    fn cut_power(&mut self, cut: &PowerCut) {
        let serving = self
            .workloads
            .iter()
            .flat_map(|(owner, it)| it.serving.values().map(|pod| (*owner, *pod)));
        for (owner, pod) in serving
            .filter(|(_, pod)| pod.node() == cut.node)
            .collect::<Vec<_>>()
        {
            self.dead.insert(pod.uid());
            self.lose(
                owner,
                &self.record.loss(pod, cut.revision, cut.at),
                cut.announced.then_some("lost power at the deadline"),
            );
        }
    }

    /// `how` is `None` for a loss that predrain need not have prevented.
    fn lose(&mut self, owner: &'a str, loss: &Loss, how: Option<&str>) {
        let workload = self.workloads.entry(owner).or_default();
        let before = workload.serving.len();
        if workload.serving.remove(loss.pod.uid()).is_none() {
            return;
        }
        let was_evicted_by = |time| {
            self.record.calls.iter().any(|call| {
                (call.resource == "pods/eviction" && call.took_effect() && call.received < time)
                    && (&*call.namespace, &*call.name) == (loss.pod.namespace(), loss.pod.name())
                    && call.request["deleteOptions"]["preconditions"]["uid"] == loss.pod.uid()
            })
        };
        let when_evicted = workload.had_until.filter(|it| was_evicted_by(it.0));
        let had = workload.had.or(when_evicted.map(|it| it.1));
        let (left, floor) = (before - 1, had.unwrap_or(before).min(workload.wanted));
        let Some(how) = how else {
            workload.had = workload.had.map(|had| had.min(left));
            return;
        };
        let is_promised = opted_in(loss.setting("surge")) && loss.setting("await") != "started";
        let Some(object) = workload.object.filter(|_| is_promised) else {
            return;
        };
        // Of two pods that go together with one replacement between them, the one with the Event may go first.
        // Its dip then shows when the other goes. The other may also be one that a rollout has just replaced.
        let early = &mut workload.excused_early;
        early.retain(|at| loss.at <= *at + SIDE_BY_SIDE);
        let is_noticed = self.notices.values().any(|node| *node == loss.pod.node());
        let is_other_version = |other: &&Value| {
            other.label("pod-template-hash") != loss.pod.label("pod-template-hash")
        };
        let is_due_too = is_noticed || workload.serving.values().any(is_other_version);
        match excuses::find(self.record, loss) {
            Ok(()) if left >= floor => early.push(loss.at),
            Err(objections) if left < floor && !(is_due_too && early.pop().is_some()) => {
                let (name, pod) = (object.name(), loss.pod.name());
                let dip = format!(
                    "{name} fell from {floor} Ready to {left} when {pod} {how}, with no Event to say why{objections}"
                );
                self.dips.push((name, dip));
            }
            _ => {}
        }
    }
}

fn opted_in(surge: &str) -> bool {
    surge.eq_ignore_ascii_case("true")
        || surge
            .trim_end_matches('%')
            .parse::<u32>()
            .is_ok_and(|count| count > 0)
}
