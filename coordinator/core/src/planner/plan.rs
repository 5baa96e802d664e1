//! What the planner returns.

use jiff::Timestamp;

use super::{change::Change, event::Event, memory::Notes};

#[derive(Debug, Default)]
pub struct Plan {
    /// Most urgent first.
    pub changes: Vec<Change>,
    /// What is worth an Event for as long as it holds. The same one comes again in later plans.
    pub events: Vec<Event>,
    /// For the leader's memory.
    pub notes: Notes,
    /// When the plan changes even if the cluster does not.
    pub wake: Option<Timestamp>,
}
