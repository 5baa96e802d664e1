//! Whether each of several replacements that start together is certain to be scheduled.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    cluster::{Cluster, Host},
    competition::CompetingPods,
    filters::{Filters, Obstacle, node_obstacle},
    moving::{DrainingNodes, Move, When},
    nodes::Candidate,
};
use crate::snapshot::{HostPort, NodeRequirement, Pod, Resources, Selector, Toleration};

#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    /// It fits, after waiting at most this long for preempted placeholders to stop.
    Room(Duration),
    /// It fits alone, but the other pods may take the room first.
    Uncertain { other_pods: usize },
    NoRoom {
        /// Why the nodes reject it.
        reasons: String,
        /// Its own node has no room for a second one either.
        own_node_is_full: bool,
    },
}

impl Fit {
    /// Describes the shortage, or returns `None` if the pod is certain to fit.
    pub fn shortage(&self) -> Option<String> {
        Some(match self {
            Self::Room(_) => return None,
            Self::Uncertain { other_pods } => format!(
                "{} opted-in pods need a place at once, and the other nodes may not have room for them all, so its \
                 replacement may wait for a new node",
                other_pods + 1
            ),
            Self::NoRoom { reasons, .. } => {
                format!(
                    "no other node has room now ({reasons}), so a replacement would wait for a new node"
                )
            }
        })
    }
}

/// Caches the suitable nodes for each `Shape`, so that a full cluster is searched once for all similar pods.
pub struct FitChecker<'m, 'a> {
    cluster: &'m Cluster<'a>,
    searches: BTreeMap<Shape<'m>, Search<'m, 'a>>,
}

/// Everything that decides whether a node suits a pod, except pod affinity, anti-affinity and topology spread.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'m> {
    requests: &'m Arc<Resources>,
    node_selector: &'m Selector,
    node_affinity: Option<&'m [Box<[NodeRequirement]>]>,
    tolerations: &'m [Toleration],
    host_ports: &'m [HostPort],
    preempts_below: i32,
}

/// A lazy search, which checks more nodes only when a caller asks for another suitable one.
#[derive(Default)]
struct Search<'m, 'a> {
    suitable: Vec<&'m Host<'a>>,
    rejected: BTreeMap<Obstacle<'m>, usize>,
    searched: usize,
}

impl<'m, 'a> FitChecker<'m, 'a> {
    pub fn new(cluster: &'m Cluster<'a>) -> Self {
        Self {
            cluster,
            searches: BTreeMap::new(),
        }
    }

    /// One answer for each pod's replacement, assuming that all the old pods are still running.
    pub fn fits(&mut self, closing: &DrainingNodes, pods: &[&'m Pod]) -> Vec<Fit> {
        let competing = CompetingPods::new(pods);
        let fit = |pod: &&'m Pod| {
            let without_preemption = self.fit(closing, pod, &competing, i32::MIN);
            if matches!(without_preemption, Fit::Room(_)) || !self.cluster.may_preempt(pod) {
                return without_preemption;
            }
            // Count only pods of negative priority as victims, since that marks them as placeholders.
            self.fit(closing, pod, &competing, pod.placement.priority.min(0))
        };
        pods.iter().map(fit).collect()
    }

    fn fit(
        &mut self,
        closing: &DrainingNodes,
        pod: &'m Pod,
        competing: &CompetingPods,
        preempts_below: i32,
    ) -> Fit {
        let (cluster, old_pods, rules) = (self.cluster, &[pod], &pod.placement);
        let moving = Move {
            cluster,
            closing,
            old_pods,
        };
        let alone = Move {
            closing: &DrainingNodes::default(),
            ..moving
        };
        let filters = Filters::new(moving, pod, When::Now);
        let victims = |host: &'m Host<'a>| {
            let pods = match preempts_below {
                i32::MIN => &[][..],
                _ => &cluster.load(host).pods[..],
            };
            pods.iter()
                .filter(move |it| it.placement.priority < preempts_below)
        };
        let free = |host: &'m Host<'a>, resource: &str| {
            let freed = victims(host).map(|it| it.requests.get(resource));
            freed.fold(filters.free(host, resource), i64::saturating_add)
        };
        let obstacle = |host: &'m Host<'a>| {
            let lacks = |(name, wanted): &(&str, i64)| *wanted > free(host, name);
            node_obstacle(alone, pod, host.node)
                .or_else(|| filters.has_port_taken(host).then_some(Obstacle::HostPort))
                .or_else(|| Some(Obstacle::Resource(pod.requests.iter().find(lacks)?.0)))
        };

        let shape = Shape {
            requests: &pod.requests,
            node_selector: &rules.node_selector,
            node_affinity: rules.node_affinity.as_deref(),
            tolerations: &rules.tolerations,
            host_ports: &rules.host_ports,
            preempts_below,
        };
        let search = self.searches.entry(shape).or_default();
        let (mut spare, mut wait) = (competing.spare_capacity_for(pod), None);
        let mut rejected = BTreeMap::<Obstacle, usize>::new();
        for host in (0..).map_while(|index| search.get(index, cluster, obstacle)) {
            if closing.contains(host.node.name()) {
                continue;
            }
            if let Some(rule) = filters.topology_obstacle(Candidate::existing(host.node)) {
                *rejected.entry(rule).or_default() += 1;
                continue;
            }
            let slowest = victims(host).map(|it| time_to_stop(it)).max();
            wait = wait.max(Some(slowest.unwrap_or_default()));
            spare.add_node(|resource| free(host, resource));
            if spare.fits_by_pod_count() {
                return Fit::Room(wait.unwrap_or_default());
            }
        }
        match wait {
            Some(wait) if spare.fits_by_total_requests() => return Fit::Room(wait),
            Some(_) => {
                let other_pods = competing.count() - 1;
                return Fit::Uncertain { other_pods };
            }
            None => rejected.extend(search.rejected.clone()),
        }

        let closing_hosts = closing.iter().filter_map(|name| cluster.host(name));
        for own in closing_hosts.filter_map(obstacle) {
            rejected.entry(own).and_modify(|nodes| *nodes -= 1);
        }
        let mut own_node = pod.node.iter().filter_map(|name| cluster.host(name));
        let own_node_is_full = own_node.any(|host| {
            node_obstacle(alone, pod, host.node).is_none()
                && !Filters::new(alone, pod, When::TerminatingPodsGone).admits(host)
        });
        Fit::NoRoom {
            reasons: describe(&rejected),
            own_node_is_full,
        }
    }
}

impl<'m, 'a> Search<'m, 'a> {
    fn get(
        &mut self,
        index: usize,
        cluster: &'m Cluster<'a>,
        obstacle: impl Fn(&'m Host<'a>) -> Option<Obstacle<'m>>,
    ) -> Option<&'m Host<'a>> {
        while self.suitable.len() <= index {
            let host = cluster.hosts().get(self.searched)?;
            self.searched += 1;
            match obstacle(host) {
                Some(obstacle) => *self.rejected.entry(obstacle).or_default() += 1,
                None => self.suitable.push(host),
            }
        }
        self.suitable.get(index).copied()
    }
}

fn time_to_stop(pod: &Pod) -> Duration {
    match pod.lifecycle.only_pause {
        true => pod.pre_stop_sleep.min(pod.grace),
        false => pod.grace,
    }
}

fn describe(rejected: &BTreeMap<Obstacle, usize>) -> String {
    let counted = rejected.iter().filter(|(_, nodes)| **nodes > 0);
    let reasons = counted.map(|(obstacle, nodes)| format!("{nodes} {}", obstacle.describe_nodes()));
    let reasons = Vec::from_iter(reasons).join(", ");
    match reasons.is_empty() {
        true => "there is no other node".into(),
        false => reasons,
    }
}
