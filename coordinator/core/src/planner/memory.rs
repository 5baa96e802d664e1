//! What only the leader knows: how its own requests went. A new leader starts without it, and finds out again.
//!
//! It is no part of the snapshot, so an answer that every replica gives cannot depend on it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    change::{Change, RequestError, Step},
    headroom::HeadroomMemory,
    outcomes::Tally,
    plan::Plan,
    status::Turn,
};
use crate::snapshot::{Key, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// The pod that the leader runs in.
    pub own_pod: Option<Key>,
    /// When it began to lead.
    pub began: Option<Timestamp>,
    /// The steps whose last attempt did not succeed. A hook that is still working counts too.
    pub failures: BTreeMap<(Uid, Step), Failure>,
    /// What the last plan could not store yet. Once a pod is evicted, nothing else shows that it had no replacement.
    pub unsaved_dips: Vec<Dip>,
    /// By interruption. Outcomes change more often than they are worth writing.
    pub tallies: BTreeMap<Uid, Tally>,
    /// By interruption.
    pub turns: BTreeMap<Uid, Turn>,
    pub headroom: HeadroomMemory,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub message: String,
    /// The API server said no. Otherwise the outcome is unknown, or the request may pass next time.
    pub refused: bool,
    /// It was a PodDisruptionBudget that said no.
    pub by_budget: bool,
    /// For a scale, what it asked for. A refusal says nothing of another count.
    pub replicas: Option<u32>,
    /// When the attempts began to fail.
    pub since: Timestamp,
    /// When the last one did.
    pub at: Timestamp,
}

/// An entry for an interruption's `status.dips`, and its line for the timeline.
#[derive(Clone, Debug, PartialEq)]
pub struct Dip {
    pub interruption: Uid,
    pub entry: String,
    pub line: String,
}

impl Memory {
    /// Takes what a plan leaves for the next.
    pub fn carry_over(&mut self, plan: &mut Plan) {
        self.headroom = std::mem::take(&mut plan.headroom);
        self.unsaved_dips = std::mem::take(&mut plan.unsaved_dips);
        self.turns = std::mem::take(&mut plan.turns);
        self.tallies = std::mem::take(&mut plan.tallies);
    }

    /// Takes in how a change went.
    pub fn record(&mut self, change: &Change, error: Option<&RequestError>, now: Timestamp) {
        let last = self.failures.remove(&change.id());
        // A new notice gives the sidecar its time afresh.
        if change.request.step() == Step::Tell {
            self.failures
                .remove(&(change.subject.uid.clone(), Step::CallHook));
        }
        let Some(error) = error else { return };
        // A hook's answer that could not be stored is still an answer, so the time before it was no silence.
        let was_heard =
            change.request.step() == Step::CallHook && !matches!(error, RequestError::NotYet(_));
        let last = last.filter(|_| !was_heard);
        let failure = Failure {
            message: error.to_string(),
            refused: matches!(error, RequestError::Refused(_) | RequestError::Budget(_)),
            by_budget: matches!(error, RequestError::Budget(_)),
            replicas: change.request.replicas(),
            since: last.map_or(now, |last| last.since),
            at: now,
        };
        self.failures.insert(change.id(), failure);
    }

    pub fn failure(&self, uid: &Uid, step: Step) -> Option<&Failure> {
        self.failures.get(&(uid.clone(), step))
    }

    pub fn refusal(&self, uid: &Uid, step: Step) -> Option<&str> {
        let failure = self.failure(uid, step)?;
        failure.refused.then_some(&failure.message)
    }
}
