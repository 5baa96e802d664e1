//! Noting the opted-in workloads whose pods go without replacements.

use foldhash::HashMap;

use super::{MAX_LISTED_PODS, report::Report};
use crate::{
    api::Interruption,
    planner::{
        departure::Departure,
        event::{Event, Reason},
        memory::Dip,
        waiting::Waiting,
    },
    snapshot::Uid,
};

/// A plan's Events that announce a dip, by the UID of the workload or the pod that each is about.
pub struct DipEvents<'e>(HashMap<&'e str, Vec<&'e Event>>);

impl<'e> DipEvents<'e> {
    pub fn among(events: &'e [Event]) -> Self {
        let mut by_uid = HashMap::<_, Vec<_>>::default();
        for event in events.iter().filter(|it| Reason::DIPS.contains(&it.reason)) {
            let uid = match event.reason {
                Reason::SurgeAbandoned => event.uid.as_str(),
                _ => &event.occasion,
            };
            by_uid.entry(uid).or_default().push(event);
        }
        Self(by_uid)
    }

    pub fn of<'d>(
        &self,
        interruption: &Uid,
        remaining: impl Iterator<Item = (&'d Departure<'d>, &'d Waiting)>,
    ) -> impl Iterator<Item = Dip> {
        let remaining = remaining.take_while(|_| !self.0.is_empty());
        let uids = remaining.flat_map(|(departure, _)| {
            let workload = departure.workload.map(|it| &it.meta.uid);
            workload.into_iter().chain([&departure.pod.meta.uid])
        });
        let events = uids.filter_map(|uid| self.0.get(uid.as_str())).flatten();
        events.map(|event| Dip {
            interruption: interruption.clone(),
            entry: format!("{} {}: {}", event.kind, event.key, event.reason),
            line: format!("{} {}: {}", event.kind, event.key, event.message),
        })
    }
}

/// Each once, and as many as the status has room for.
pub fn unstored(interruption: &Interruption, dips: Vec<Dip>) -> Vec<Dip> {
    let stored = interruption.status.as_ref().map_or(&[][..], |it| &it.dips);
    let mut new = Vec::<Dip>::new();
    for dip in dips {
        let is_known = stored.contains(&dip.entry) || new.iter().any(|it| it.entry == dip.entry);
        if !is_known && stored.len() + new.len() < MAX_LISTED_PODS {
            new.push(dip);
        }
    }
    new
}

impl Report<'_, '_> {
    pub fn add_dip(&mut self, dip: &Dip) {
        self.log(dip.line.clone());
        self.status.dips.push(dip.entry.clone());
    }
}
