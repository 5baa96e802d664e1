//! Spare capacity, reserved so that the opted-in pods of any one spot node can be rescheduled at once.
//!
//! Pods that can run on the same nodes share a `Reservation`, sized for the node on which they request the most. Each
//! placeholder pod holds one whole copy of it on one node, so that few nodes have to pull the images. `demand.rs` sizes
//! the reservations, `holding.rs` matches the placeholders to them, `images.rs` chooses what is pulled, and `report.rs` says who is covered.
//! `planner/headroom.rs` asks for the changes.

mod demand;
mod gap;
mod holding;
mod images;
mod pods;
mod quota;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use self::{
    demand::{Demand, Reservation},
    holding::{Mismatch, PlaceholderSet, PlaceholderSets},
    pods::{
        asked_images, image_puller, make_partial, partial_on, placeholder, pulled_images,
        reservation_id, size_of,
    },
};
pub use self::{
    gap::Gap,
    pods::{Role, own_pods},
    quota::quota_obstacle,
    report::{Report, Uncovered, report},
};
use crate::snapshot::Snapshot;

/// How long to reuse a sizing or a report. Each reads every pod, so a large cluster computes them less often.
pub fn interval(snapshot: &Snapshot) -> Duration {
    Duration::from_secs(2) + Duration::from_millis(snapshot.pods.count() as u64)
}
