//! A model of the scheduler's filters, to predict where a surge's pods can be scheduled.
//!
//! It follows kube-scheduler 1.34 with its default profile:
//! <https://github.com/kubernetes/kubernetes/tree/v1.34.3/pkg/scheduler/framework/plugins>.
//! It doesn't model scores, volumes or devices. For those it relies on the scheduler's message on a Pending pod. It
//! assumes that a new node has the labels of an existing one, so it misses a zone that has no node yet.

mod affinity;
mod cluster;
mod competition;
mod filters;
mod fit_checker;
mod misplacement;
mod moving;
mod nodes;
mod questions;
mod spread;
#[cfg(test)]
mod tests;

pub use self::{
    affinity::has_affinity_to_own_node,
    cluster::Cluster,
    fit_checker::{Fit, FitChecker},
    moving::{DrainingNodes, Move},
    nodes::{may_run_on, selects_new_node_like, tolerates_taint},
};
