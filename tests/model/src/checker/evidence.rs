//! What the checker remembers, because the objects do not show it later.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{planner::Event, snapshot::Uid};

#[derive(Default)]
pub struct Evidence {
    pub excuses: Vec<Excuse>,
    /// By workload and time: each decision to give a surge up.
    pub abandonments: BTreeMap<(Uid, Timestamp), Abandonment>,
    /// The pods whose eviction a budget has refused.
    pub refused_by_budget: BTreeSet<Uid>,
    /// The workloads that an admission policy has refused a scale.
    pub refused_scales: BTreeSet<Uid>,
    /// The pods whose hook last said that the app is working.
    pub working: BTreeSet<Uid>,
}

/// What one Event says of one pod.
pub struct Excuse {
    pub event: Event,
    pub pod: Uid,
    /// The notices that the pod was under.
    pub notices: Vec<Uid>,
    pub was_true: bool,
    /// For `SurgeAbandoned`, which decision it tells of.
    pub gave_up_at: Option<Timestamp>,
}

pub struct Abandonment {
    /// The pods that the surge was for.
    pub pods: Vec<Uid>,
    pub had_obstacle: bool,
}
