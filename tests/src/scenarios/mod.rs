//! The scenarios, one file to a topic.

mod lab;

use crate::harness::Scenario;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(lab::all());
    all
}
