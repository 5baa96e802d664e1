//! Noting the opted-in workloads whose pods go without replacements.

use foldhash::HashMap;

use super::report::MAX_LISTED_PODS;
use crate::{
    api::{Dip, Interruption},
    planner::{
        departure::Departure,
        event::{Event, Reason},
        memory::UnsavedDip,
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
    ) -> impl Iterator<Item = UnsavedDip> {
        let remaining = remaining.take_while(|_| !self.0.is_empty());
        let uids = remaining.flat_map(|(departure, _)| {
            let workload = departure.workload.map(|it| &it.meta.uid);
            workload.into_iter().chain([&departure.pod.meta.uid])
        });
        let events = uids.filter_map(|uid| self.0.get(uid.as_str())).flatten();
        events.filter_map(|event| {
            Some(UnsavedDip {
                interruption: interruption.clone(),
                dip: Dip {
                    kind: event.kind.clone(),
                    namespace: event.key.namespace.to_string(),
                    name: event.key.name.to_string(),
                    cause: event.reason.dip_cause()?,
                },
                message: format!("{} {}: {}", event.kind, event.key, event.message),
            })
        })
    }
}

/// Each once, and as many as the status has room for.
pub fn unstored(interruption: &Interruption, dips: Vec<UnsavedDip>) -> Vec<UnsavedDip> {
    let stored = interruption.status.as_ref().map_or(&[][..], |it| &it.dips);
    let mut new = Vec::<UnsavedDip>::new();
    for dip in dips {
        let is_known = stored.contains(&dip.dip) || new.iter().any(|it| it.dip == dip.dip);
        if !is_known && stored.len() + new.len() < MAX_LISTED_PODS {
            new.push(dip);
        }
    }
    new
}
