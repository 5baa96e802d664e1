//! What a queue message says, whichever cloud sent it.

use jiff::Timestamp;

use super::{aws::hook::HookAction, machine::Machine, signal::Signal};

/// News about one machine. A message holds any number of them: none when it concerns nothing that interrupts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub machine: Machine,
    pub news: News,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum News {
    Announced(Signal),
    /// A termination that waits for an answer.
    Hooked(Signal, HookAction),
    /// Completed or cancelled.
    Over(Signal),
    /// The machine was started at this time, so whatever stopped it before is over.
    Running(Timestamp),
}
