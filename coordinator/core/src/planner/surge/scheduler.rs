//! The model of the scheduler, as one plan asks it.

use crate::{
    planner::disruption::Disruptions,
    scheduling::{Cluster, DrainingNodes, Move},
    snapshot::{Pod, Snapshot},
};

pub struct Scheduler<'a> {
    cluster: Cluster<'a>,
    closing: DrainingNodes<'a>,
}

impl<'a> Scheduler<'a> {
    pub fn new(snapshot: &'a Snapshot, disruptions: &Disruptions<'a>) -> Self {
        let whole = disruptions.nodes().into_iter().filter(|it| it.surge);
        // `kubectl drain` cordons, and then shows only as one eviction after another.
        let cordoned = disruptions
            .single_pods()
            .filter(|it| it.surge && it.node.unschedulable);
        Self {
            cluster: Cluster::new(snapshot),
            closing: whole.chain(cordoned).map(|it| it.node.name()).collect(),
        }
    }

    pub fn moving<'m>(&'m self, old_pods: &'m [&'m Pod]) -> Move<'m, 'a> {
        Move {
            cluster: &self.cluster,
            closing: &self.closing,
            old_pods,
        }
    }
}
