//! The scenarios, one file to a topic.

mod demo;
mod examples;
mod lab;
mod main_job;
mod processes;
mod sidecar;

use crate::harness::Scenario;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(demo::all());
    all.extend(main_job::all());
    all.extend(sidecar::all());
    all.extend(examples::all());
    all.extend(processes::all());
    all.extend(lab::all());
    all
}
