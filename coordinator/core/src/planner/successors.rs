//! The pods that are starting in place of those that predrain moves.

use foldhash::HashMap;
use jiff::Timestamp;

use super::{departure::Departures, disruption::Disruption, view::View};
use crate::{
    api::{Action, InterruptionStatus, Phase},
    snapshot::{Pod, Tag, Uid, Workload},
    time::Moment,
};

pub struct Successor<'a> {
    pub pod: &'a Pod,
    pub workload: &'a Workload,
    pub interruption: &'a Uid,
}

/// The pods that may be successors. There are none to look at while nothing is interrupted.
pub fn candidates<'a>(view: &View<'a>) -> impl Iterator<Item = &'a Pod> {
    let snapshot = view.snapshot;
    let could_move = snapshot.interruptions.iter().any(|it| {
        let is_counting = |status: &InterruptionStatus| status.counted_at.is_some();
        it.phase() != Phase::Ended || it.status.as_ref().is_some_and(is_counting)
    });
    let starting = could_move.then(|| snapshot.pods.tagged(Tag::Starting));
    starting
        .into_iter()
        .flatten()
        .filter(|it| !it.is_controlled_by("DaemonSet"))
}

/// When each workload's move began, and for which interruption. The move lasts until the workload has recovered, since a
/// StatefulSet makes the successor only once the old pod has gone, and perhaps its node too.
pub struct Moves<'a>(HashMap<Uid, (Timestamp, &'a Uid)>);

impl<'a> Moves<'a> {
    pub fn new(view: &View<'a>, departures: &Departures<'a>) -> Self {
        let mut moves = HashMap::<_, (Timestamp, &Uid)>::default();
        let mut add = |workload, since, interruption| {
            let earliest = moves.entry(workload).or_insert((since, interruption));
            *earliest = (since, interruption).min(*earliest);
        };
        for departure in departures.iter().filter(|it| it.is_leaving()) {
            if let Some(workload) = departure.workload {
                let Disruption {
                    since,
                    interruption,
                    ..
                } = departure.disruption;
                add(workload.meta.uid.clone(), since, &interruption.meta.uid);
            }
        }
        for interruption in view.snapshot.interruptions.iter() {
            if let Some(status) = &interruption.object.status
                && let (Some(since), true) =
                    (status.started_at, status.action >= Some(Action::Surge))
            {
                let recovering = status.outcomes.iter().flat_map(|it| &it.counting);
                recovering
                    .for_each(|it| add(it.uid.as_str().into(), since, &interruption.meta.uid));
            }
        }
        Self(moves)
    }

    /// If its workload has made it since its move began.
    pub fn successor(&self, view: &View<'a>, pod: &'a Pod) -> Option<Successor<'a>> {
        let workload = view.snapshot.workload_of(pod)?;
        let &(since, interruption) = self.0.get(&workload.meta.uid)?;
        (pod.meta.created >= since.whole_seconds()).then_some(Successor {
            pod,
            workload,
            interruption,
        })
    }
}
