//! What predrain writes, and in which second, case by case. Pods take 10 s to start and 2 s to stop.

mod budgets;
mod deadlines;
mod lagging;
mod order;
mod policy;
mod surges;

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{World, owner};
use crate::{
    api::{Phase, marks},
    planner::{Hold, Reason, Request, hold},
    snapshot::{Amount, BudgetRule, Labels, Pod, PodState},
};

const SURGE: (&str, &str) = ("surge", "true");

fn spot(seconds: i64) -> Value {
    json!({"nodeName": "n1", "cause": "Preemption", "deadline": World::at(seconds)})
}

fn drain() -> Value {
    json!({"nodeName": "n1", "cause": "Drain"})
}

impl World {
    fn after(mut self, notice: Value, seconds: i64) -> Self {
        self.interrupt("notice", notice);
        self.run_until(seconds);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The writes that begin with one of these words.
    fn story(&self, verbs: &str) -> String {
        let told =
            self.writes.iter().filter(|(_, write)| verbs.split(' ').any(|verb| write.starts_with(verb)));
        told.map(|(second, write)| format!("{second}: {write}")).collect::<Vec<_>>().join(", ")
    }

    fn moves(&self) -> String {
        self.story("scale detach reattach evict delete")
    }

    fn phase(&self) -> Phase {
        self.truth.interruptions.named("", "notice").unwrap().phase()
    }

    fn add_neighbour(
        &mut self,
        name: &str,
        kind: &str,
        annotations: &[(&str, &str)],
        edit: impl FnOnce(&mut Pod),
    ) {
        let annotations: Labels = annotations.iter().copied().collect();
        let mut pod = Pod {
            controller: Some(owner(kind, name)),
            annotations,
            grace: Duration::from_secs(5),
            ..Pod::default()
        };
        edit(&mut pod);
        self.add_running_pod(name, "n1", pod);
    }
}
