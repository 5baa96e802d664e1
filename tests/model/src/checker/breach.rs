//! The ways in which the removal of a pod can break a promise.

use crate::planner::Reason;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remover {
    /// predrain, through the Eviction API.
    Eviction,
    /// predrain, past any budget.
    Delete,
    /// One that the webhook let through.
    OtherDrainer,
    /// The pod's controller, which has more pods than it wants.
    Owner,
    /// The same, where it would have happened without predrain.
    User,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Breach {
    /// A dip, with no Event about this workload, this pod and this occasion.
    UnexplainedDip,
    /// A dip, with such an Event, whose reason was not true.
    UntrueEvent(Reason, String),
    /// It was Ready under the notice and would have been again in a moment, with time left and no replacement.
    BrieflyUnready,
    /// Its hook had said that the app is working, and there was time left.
    HookCutShort,
    /// Deleted, though no budget had refused its eviction.
    NoBudgetRefused,
    /// Deleted before its cut-off, or without `on-deadline: delete`.
    DeleteNotAllowed,
}
