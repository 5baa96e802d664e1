//! Which dip an Event explains: that of one workload and one pod, on one occasion, and only if its reason is true.

use jiff::Timestamp;

use super::{
    breach::{Breach, Remover},
    evidence::{Abandonment, Excuse},
};
use crate::{
    planner::{Event, Plan, Reason, Request},
    snapshot::{Pod, Uid},
    world::{World, surge_in},
};

impl World {
    /// Judges each decision to give up as it is made, since undoing the surge removes the signs of its obstacle.
    pub fn witness_plan(&mut self, plan: &Plan) {
        for change in &plan.changes {
            let Request::SaveSurge(surge) = &change.request else {
                continue;
            };
            let app = self.app_named(&surge.spec.workload.name);
            let (Some(app), Some(gave_up)) = (app, &surge.spec.gave_up) else {
                continue;
            };
            if gave_up.at != self.now {
                continue;
            }
            let key = (change.subject.uid.clone(), gave_up.at);
            let earlier = self.evidence.abandonments.get(&key);
            let pods = surge.spec.pods.iter();
            let abandonment = Abandonment {
                pods: pods.map(|pod| pod.uid.as_str().into()).collect(),
                had_obstacle: earlier.is_some_and(|earlier| earlier.had_obstacle)
                    || self.has_obstacle(&self.apps[app], &surge.spec),
            };
            self.evidence.abandonments.insert(key, abandonment);
        }
    }

    /// Records an Event, and what it would excuse.
    pub fn say(&mut self, event: Event) {
        for excuse in self.excuses_in(&event) {
            let excuses = &mut self.evidence.excuses;
            excuses.retain(|other| other.pod != excuse.pod || other.event.reason != event.reason);
            excuses.push(excuse);
        }
        if !self.events.contains(&event) {
            self.events.push(event);
        }
    }

    fn excuses_in(&self, event: &Event) -> Vec<Excuse> {
        let app = self.app_named(event.uid.as_str());
        let Some(app) = app.filter(|_| Reason::DIPS.contains(&event.reason)) else {
            return Vec::new();
        };
        let excuse = |pod: &Pod, was_true, gave_up_at| Excuse {
            event: event.clone(),
            pod: pod.meta.uid.clone(),
            notices: self.notice_uids(pod),
            was_true,
            gave_up_at,
        };
        if event.reason != Reason::SurgeAbandoned {
            let named = |pod: &&Pod| pod.meta.uid.as_str() == event.occasion;
            let pods = self.pods_of(app).filter(named);
            return pods
                .map(|pod| excuse(pod, self.is_true(event.reason, pod), None))
                .collect();
        }
        // One that cannot be stored is decided anew in each plan.
        let at = self.gave_up_at(&event.uid).last().unwrap_or(self.now);
        let Some(abandonment) = self.evidence.abandonments.get(&(event.uid.clone(), at)) else {
            return Vec::new();
        };
        // The surge's pods are those that it was for, and those that it brought.
        let began = surge_in(&self.cache, event.uid.as_str()).map(|surge| surge.spec.started_at);
        let is_of_the_surge = |pod: &&Pod| {
            abandonment.pods.contains(&pod.meta.uid)
                || began.is_some_and(|began| pod.meta.created.as_second() >= began.as_second())
        };
        let pods = self.pods_of(app).filter(is_of_the_surge);
        pods.map(|pod| excuse(pod, abandonment.had_obstacle, Some(at)))
            .collect()
    }

    /// When the workload's surge was given up: as it is stored, and then as it is cached.
    fn gave_up_at(&self, workload: &Uid) -> impl Iterator<Item = Timestamp> {
        let surges = self
            .views()
            .filter_map(|view| surge_in(view, workload.as_str()));
        surges.filter_map(|surge| Some(surge.spec.gave_up.as_ref()?.at))
    }

    fn is_true(&self, reason: Reason, pod: &Pod) -> bool {
        match reason {
            Reason::CutOffReached => self.cut_off_has_come(pod),
            Reason::SurgeTimedOut => self.has_timed_out(pod),
            Reason::NotSurged => self.rules_out_a_surge(&self.apps[self.app_of(pod).unwrap()]),
            _ => false,
        }
    }

    fn is_for_this_occasion(&self, excuse: &Excuse, pod: &Pod, by: Remover) -> bool {
        let same_notice = self.is_under_one_of(pod, &excuse.notices)
            || (excuse.notices.is_empty() && self.truth.node_of(pod).is_none());
        match excuse.gave_up_at {
            // The owner may take back the extra pods after the record is gone.
            Some(_) if by == Remover::Owner => true,
            Some(at) => {
                let mut decisions = self.gave_up_at(&excuse.event.uid).chain([self.now]);
                same_notice && decisions.any(|decided| decided == at)
            }
            None => same_notice,
        }
    }

    /// What is wrong with a dip that the pod's removal causes, if anything.
    pub fn judge_dip(&self, pod: &Pod, by: Remover) -> Option<Breach> {
        let mut breach = Breach::UnexplainedDip;
        for excuse in &self.evidence.excuses {
            if excuse.pod != pod.meta.uid || !self.is_for_this_occasion(excuse, pod, by) {
                continue;
            }
            let reason = excuse.event.reason;
            if excuse.was_true && (reason == Reason::SurgeAbandoned || self.is_true(reason, pod)) {
                return None;
            }
            breach = Breach::UntrueEvent(reason, excuse.event.message.clone());
        }
        Some(breach)
    }
}
