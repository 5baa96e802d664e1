//! Matches placeholders to reservations, and finds those that are missing or useless.

use std::collections::BTreeSet;

use super::{
    demand::Reservation,
    pods::{Role, own_pods, reservation_id},
};
use crate::{
    policy::Policy,
    scheduling::may_run_on,
    snapshot::{Node, Pod, PodState, Resources, Snapshot},
};

/// A placeholder up to 10% too large isn't worth replacing.
const SLACK_DIVISOR: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misfit {
    /// It holds nothing that a replacement could use.
    Useless,
    TooSmall,
    TooLarge,
    Unneeded,
}

pub struct Holdings<'a> {
    /// In the order of the reservations.
    pub all: Vec<Holding<'a>>,
    /// The placeholders that match no reservation.
    pub strays: Vec<(&'a Pod, Misfit)>,
}

pub struct Holding<'a> {
    pub reservation: &'a Reservation,
    /// At most one per node. Those on nodes without covered pods come first, then the oldest.
    pub placed: Vec<(&'a Pod, &'a Node)>,
    pub pending: Vec<&'a Pod>,
}

impl<'a> Holdings<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: &Policy, reservations: &'a [Reservation]) -> Self {
        let empty = |reservation| Holding {
            reservation,
            placed: Vec::new(),
            pending: Vec::new(),
        };
        let mut holdings = Self {
            all: reservations.iter().map(empty).collect(),
            strays: Vec::new(),
        };
        let mut placeholders = own_pods(snapshot, policy, Role::Placeholder);
        // Largest first, so that the larger of two on one node is kept.
        placeholders.sort_by(|a, b| b.requests.cmp(&a.requests));
        for pod in placeholders {
            if let Err(misfit) = holdings.assign(snapshot, pod) {
                holdings.strays.push((pod, misfit));
            }
        }
        for holding in &mut holdings.all {
            let reservation = holding.reservation;
            holding.placed.sort_by_key(|(pod, node)| {
                let has_covered_pods = reservation.homes.contains_key(node.name());
                (has_covered_pods, pod.meta.created, &pod.meta.key)
            });
        }
        holdings
    }

    fn assign(&mut self, snapshot: &'a Snapshot, pod: &'a Pod) -> Result<(), Misfit> {
        if pod.state == PodState::Finished {
            return Err(Misfit::Useless);
        }
        let has_its_id = |it: &Holding| Some(&*it.reservation.id) == reservation_id(pod);
        let own = self.all.iter().position(has_its_id);
        if pod.node.is_none() {
            let holding = &mut self.all[own.ok_or(Misfit::Useless)?];
            holding.pending.push(pod);
            return Ok(());
        }
        let is_open = |node: &&Node| node.ready && !node.unschedulable;
        let node = snapshot
            .node_of(pod)
            .filter(is_open)
            .ok_or(Misfit::Useless)?;
        let suits = |it: &Holding| may_run_on(node, &it.reservation.rules);
        let is_free = |it: &Holding| {
            it.placed
                .iter()
                .all(|(_, taken)| taken.name() != node.name())
        };
        // A reservation's id changes with its selector, so let it adopt placeholders whose id is gone.
        let successor = || self.all.iter().position(|it| suits(it) && is_free(it));
        let holding = own.or_else(successor).ok_or(Misfit::Unneeded)?;
        let holding = &mut self.all[holding];
        if !suits(holding) || !is_free(holding) {
            return Err(Misfit::Useless);
        }
        holding.placed.push((pod, node));
        Ok(())
    }
}

impl Holding<'_> {
    pub fn misfit(&self, pod: &Pod) -> Option<Misfit> {
        let (wanted, held) = (&self.reservation.requests, pod.requests.without("pods"));
        let has_slack = |(name, amount): (&str, i64)| {
            amount - wanted.get(name) > wanted.get(name) / SLACK_DIVISOR
        };
        if !wanted.fits(&held) {
            return Some(Misfit::TooSmall);
        }
        held.iter().any(has_slack).then_some(Misfit::TooLarge)
    }

    /// How many copies it takes to survive losing any `nodes` nodes, given the nodes that hold one now. A copy is lost
    /// with its node, so each that shares a node with covered pods needs a second. Assumes that a Pending copy will
    /// land on a node without covered pods.
    pub fn copies_needed<'n>(
        &self,
        nodes: usize,
        holders: impl Iterator<Item = &'n Node>,
    ) -> usize {
        let (shared, unshared): (Vec<_>, Vec<_>) =
            holders.partition(|it| self.reservation.homes.contains_key(it.name()));
        match unshared.len() >= nodes {
            true => nodes,
            false => nodes + shared.len().min(nodes),
        }
    }

    /// Whether a copy would fit on the node in place of the placeholder that is there.
    pub fn could_replace(&self, snapshot: &Snapshot, placeholder: &Pod) -> bool {
        let Some(node) = snapshot.node_of(placeholder) else {
            return false;
        };
        let others = snapshot
            .pods_on(node)
            .filter(|it| it.state != PodState::Finished && it.meta.uid != placeholder.meta.uid);
        let free = node
            .allocatable
            .less(&Resources::sum(others.map(|it| &*it.requests)));
        may_run_on(node, &self.reservation.rules) && self.reservation.requests.fits(&free)
    }

    /// The nodes whose covered pods request the most, which are the worst places for a copy.
    pub fn fullest_homes(&self, most: usize) -> BTreeSet<&str> {
        let mut homes: Vec<_> = self.reservation.homes.iter().collect();
        homes.sort_by(|a, b| b.1.cmp(a.1));
        homes
            .into_iter()
            .take(most)
            .map(|(name, _)| &**name)
            .collect()
    }
}
