//! The model's Kubernetes. Each controller takes a step only when it is asked to, so a history can have any of them lag.

mod api_server;
mod budgets;
pub mod fault;
mod nodes;
pub mod owners;
mod scheduler;
