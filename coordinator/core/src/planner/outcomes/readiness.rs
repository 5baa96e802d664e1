//! How many Ready pods a workload needs, and since when it has had them.

use jiff::Timestamp;

use super::observation::{Observation, WorkloadPods};
use crate::{api::Counting, snapshot::Pod};

pub struct Readiness<'a> {
    pub needed: u32,
    /// `None` while it is short.
    pub recovered_since: Option<Timestamp>,
    /// `None` while it is down.
    pub up_since: Option<Timestamp>,
    /// The pod that ended the shortage.
    pub last_needed: Option<&'a Pod>,
}

impl<'a> Readiness<'a> {
    /// `lost` is how many of its Ready pods have left service on the node since the last observation.
    pub fn of(
        seen: &Observation,
        members: &WorkloadPods<'a>,
        counting: &Counting,
        lost: u32,
    ) -> Self {
        let with_time = |&pod| Some((seen.serving_since(pod)?, pod));
        let mut serving: Vec<(_, &Pod)> = members.pods.iter().filter_map(with_time).collect();
        serving.sort_by_key(|(since, _)| *since);
        let ready: Vec<_> = serving.iter().filter(|(_, pod)| pod.is_active()).collect();

        let before = counting.ready_before;
        // Where no owner says how many it wants, more could be the extra pods of a rollout.
        let may_grow = members.wanted.is_some() && lost == 0 && counting.short_since.is_none();
        let most = match ready.len() as u32 {
            now if before == 0 => now + lost,
            now if may_grow => now.max(before),
            _ => before,
        };
        let needed = most.min(members.wanted.unwrap_or(most));
        let enough_since = |since: Option<Timestamp>, had_too_few: bool| {
            let since = if needed == 0 {
                Some(Timestamp::MIN)
            } else {
                since
            };
            // An owner that wants fewer pods ends an outage, and does not undo it.
            since.map(|at| {
                if had_too_few && needed < before {
                    seen.now
                } else {
                    at
                }
            })
        };
        let last_needed = needed
            .checked_sub(1)
            .and_then(|index| ready.get(index as usize));
        Self {
            needed,
            recovered_since: enough_since(
                last_needed.map(|it| it.0),
                counting.short_since.is_some(),
            ),
            up_since: enough_since(
                serving.first().map(|it| it.0),
                counting.down_since.is_some(),
            ),
            last_needed: last_needed.map(|it| it.1),
        }
    }
}
