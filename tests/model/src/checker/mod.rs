//! Holds predrain to its promises, by the model's own truth. Nothing here asks the planner what is true.
//!
//! A claim counts as true if it is so in the API server or in the controller's cache, which only ever shows what was.

pub mod breach;
pub mod evidence;
mod excuses;

pub mod limits;
mod obstacles;
mod outcome;
mod removal;
#[cfg(test)]
mod tests;
