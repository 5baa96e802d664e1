//! The model's side of two benchmarks.

mod autoscaler;
mod downtime;
pub mod planner;
pub mod replay;

pub use downtime::Downtime;
